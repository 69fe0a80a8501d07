"""Everything that depends on how Flower works."""
