"""What weights change in a description. The unweighted rules go first, and say which figures may be weighted at all."""
