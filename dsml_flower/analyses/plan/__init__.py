"""A whole paper from one file: several analyses of one cohort, and their manuscript."""
