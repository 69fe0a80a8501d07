"""The functions and the estimators that Python users call."""
