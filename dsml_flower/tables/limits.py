"""Limits on a table, set well above real use. docs/data-files.md states them."""

MAX_COLUMNS = 10_000
MAX_LEVELS = 2_000
MAX_CLASSES = 256
MAX_ENCODED_COLUMNS = 20_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_CELLS = 1_000_000_000  # of a Parquet file or a sparse matrix, which are far smaller than what they unfold to
MAX_SHEET_CELLS = 100_000_000
# Tables pack to between a half and a fiftieth of their size.
MAX_PACKING_RATIO = 200
FREELY_UNPACKED_BYTES = 20_000_000
