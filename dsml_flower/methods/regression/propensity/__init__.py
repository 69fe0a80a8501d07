"""Weighting the rows by a propensity score, which is fitted from the same totals as any logistic regression."""
