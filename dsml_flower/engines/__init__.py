"""The ways to reach the sites."""
