"""The part of a description that has a time to an event: the curves, and the log-rank test."""
