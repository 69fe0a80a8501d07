"""Every rule on what may leave a site, and nothing else. `rules.py` lists them."""
