"""The score test of proportional odds, which follows the fit of ordered classes."""
