"""A study as a Flower app, on stock SuperNodes."""
