"""A site's lasting privacy budget: what its private studies have spent, and the noisy replies that they were given."""
