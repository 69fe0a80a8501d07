"""Knowing which rows are one patient's, and knowing them again in another study."""
