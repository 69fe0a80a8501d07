"""A site in a study with differential privacy. Nothing that leaves depends on its rows, but for noisy totals."""
