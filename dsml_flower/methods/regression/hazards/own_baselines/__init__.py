"""Each site's own baseline hazards."""
