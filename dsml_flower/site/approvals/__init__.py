"""A site's requests, and what its operator has approved."""
