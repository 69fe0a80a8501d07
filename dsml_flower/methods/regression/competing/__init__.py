"""The number of competing events behind a survival model."""
