"""One dataclass for each message, and the only code that knows how they travel in Flower's records."""
