"""The risk or mean under each level of a column, standardised over all patients (g-computation)."""
