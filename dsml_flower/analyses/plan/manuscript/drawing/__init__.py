"""The figures. `pictures` and what it imports need matplotlib, and so are imported late."""
