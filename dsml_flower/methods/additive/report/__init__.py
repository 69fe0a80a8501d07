"""How an additive model explains itself."""
