"""The figures of a regression that are about one site alone."""
