"""The functions and the estimator that Python users call."""
