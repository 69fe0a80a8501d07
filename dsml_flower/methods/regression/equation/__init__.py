"""A fitted regression written out, so that a reader can compute its predictions."""
