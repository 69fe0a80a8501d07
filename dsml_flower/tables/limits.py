"""Limits on a table, set well above real use. docs/data-files.md states them."""

MAX_COLUMNS = 10_000
MAX_LEVELS = 2_000
MAX_CLASSES = 256
MAX_ENCODED_COLUMNS = 20_000
