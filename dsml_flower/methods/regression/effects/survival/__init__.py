"""Standardised risks by a time, from a survival model and its baseline hazard."""
