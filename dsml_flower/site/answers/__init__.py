"""The handlers that every study uses, whatever its method."""
