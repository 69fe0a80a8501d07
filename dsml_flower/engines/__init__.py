"""Studies on one machine: simulated sites, and the two engines that carry their messages."""
