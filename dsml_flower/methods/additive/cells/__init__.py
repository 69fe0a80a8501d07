"""Finding cells that have enough patients."""
