"""Table 1 with differential privacy."""
