"""A simulated study as a scikit-learn estimator."""
