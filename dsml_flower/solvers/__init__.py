"""The mathematics of the methods that span sites: what a site sums, and what the server does with the sums."""
