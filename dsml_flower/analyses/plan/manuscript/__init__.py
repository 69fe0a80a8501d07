"""The manuscript of a plan, as a Word file and as one page."""
