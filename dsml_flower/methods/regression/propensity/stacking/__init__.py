"""Standard errors that allow for the estimated score, by stacked estimating equations."""
