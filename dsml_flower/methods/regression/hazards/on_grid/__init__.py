"""A site's rows on the grid of times."""
