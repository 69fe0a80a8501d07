"""Regression with differential privacy. `server.py` has the course of a fit."""
