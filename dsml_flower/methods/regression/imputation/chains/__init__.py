"""Chained equations across the sites: the totals that they need, the draws of their parameters, and their report."""
