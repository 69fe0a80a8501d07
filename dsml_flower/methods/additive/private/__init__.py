"""The additive model under differential privacy: curves from a fixed number of noisy totals by cell."""
