"""The test of proportional hazards, and each effect over a few periods of time."""
