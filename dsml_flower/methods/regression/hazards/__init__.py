"""A survival model's baseline hazard, from totals on a grid of times; and the fit in which all sites share it."""
