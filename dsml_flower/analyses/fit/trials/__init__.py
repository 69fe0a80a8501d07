"""How `auto` tries its two methods on held-back rows."""
