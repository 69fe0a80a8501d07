"""The description's section of the report: Table 1 and the survival curves."""
