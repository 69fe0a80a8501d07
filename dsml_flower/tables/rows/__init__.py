"""Choosing a study's rows, and dealing them to sites and folds."""
