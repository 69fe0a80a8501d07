"""Studies on one machine, whose owner holds every table."""
