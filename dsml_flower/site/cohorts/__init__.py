"""A site's memory of the sets of patients that it has answered for."""
