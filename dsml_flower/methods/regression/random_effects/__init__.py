"""Using a mixed model: its refusals, its rules, its report and the sites' own effects. `mixed/` has its solver."""
