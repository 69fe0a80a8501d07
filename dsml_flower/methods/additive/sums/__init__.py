"""The loss, and its derivatives summed over each cell."""
