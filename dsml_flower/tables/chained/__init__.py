"""Chained equations on one site's rows: what each column is predicted from, and how its gaps are drawn."""
