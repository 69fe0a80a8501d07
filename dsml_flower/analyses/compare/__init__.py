"""Comparing strategies with each other, and with pooled training."""
