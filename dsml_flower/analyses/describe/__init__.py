"""A table of characteristics and survival curves, from totals of counts and moments. It fits no model."""

NAME = "describe"  # in the place of a strategy's, and at the start of its messages' names
