"""Scoring a saved model at the sites."""
