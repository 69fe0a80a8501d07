"""Files, then typed columns, then the agreed numeric matrix. Knows no Flower."""
