"""The Methods, as one text for all of a plan's analyses."""
