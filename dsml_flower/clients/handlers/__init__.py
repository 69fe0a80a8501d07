"""A site's half of each method. A module's `HANDLERS` maps each request to its function; imports stay light."""
