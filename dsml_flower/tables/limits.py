"""Limits on a table, set well above real use. docs/data-files.md states them."""

from dsml_flower.support.errors import InputError

LARGEST_NUMBER = 1e150  # its square still fits a float
MAX_COLUMNS = 10_000
MAX_LEVELS = 2_000
MAX_CLASSES = 256
MAX_ENCODED_COLUMNS = 20_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_CELLS = 1_000_000_000  # of a binary file or a sparse matrix, which are far smaller than what they unfold to
MAX_SHEET_CELLS = 100_000_000
# A sheet is laid out in full, at 32 bytes a cell, from A1 to its last value.
MAX_CELLS_PER_VALUE = 50
FREELY_EMPTY_CELLS = 2_000_000
# Tables pack to between a half and a fiftieth of their size.
MAX_PACKING_RATIO = 200
FREELY_UNPACKED_BYTES = 20_000_000


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"the table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(f"the table has {rows * columns:,} cells, and the limit is {MAX_CELLS:,}.")
