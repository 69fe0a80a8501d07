"""A table of characteristics and survival curves, from totals of counts and moments. It fits no model."""
