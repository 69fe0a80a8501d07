"""The patients and the events at each level of a regression's categories."""
