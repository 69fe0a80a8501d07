"""The rows of a text table. pyarrow parses them, and `csv` takes over for a block that needs mending or a refusal."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow

from dsml_flower.support.cores import available_cores, granted_or_all
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.read.decoding import Text
from dsml_flower.tables.typing.columns import UNDECLARED

_BLANK = " \t\u00a0\x1a"  # DOS programs end a file with Ctrl-Z
_TEXT = pa.dictionary(pa.int32(), pa.string())
_MAX_BLOCK_SIZE = 64  # In the units of `Text.block`.
_MIN_ARROW_BLOCK_BYTES = 2**19
_ARROW_BLOCK_BYTES_PER_COLUMN = 4000
_LARGEST_EXACT_INTEGER = 2**53


class RowWidths(NamedTuple):
    """How many cells the rows of a text table have."""

    required: int  # A row must have this many.
    fillable: int  # Any cells beyond these must be empty.
    usual: int  # Most rows have this many, counting empty ones at the end.


def split_lines(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[tuple[range, list[str]]]:
    """Yield the line numbers that each row spans, and its cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield range(line, first_line + reader.line_num), cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"line {line} has a quote that is never closed, or a cell of over 128 KB.") from None


def _text_series(chunks: list[pa.Array]) -> pd.Series:
    """Join the chunks of a text column, without the spaces that follow a separator."""
    series = pa.chunked_array(chunks, _TEXT).to_pandas(use_threads=False)
    series.attrs[UNDECLARED] = True
    if series.cat.categories.str.startswith(" ").any():
        return series.str.lstrip(" ")
    return series


def _is_filled(cells: pa.ChunkedArray) -> bool:
    """Return whether every cell is a number, or starts with a letter or a digit."""
    if cells.type != _TEXT:
        return not cells.null_count
    words = pa.chunked_array([chunk.dictionary for chunk in cells.chunks], pa.string())
    return bool(pc.all(pc.match_substring_regex(words, r"^[\pL\pN]")).as_py())


def _has_padded_quote(table: pa.Table) -> bool:
    """Return whether spaces come before a cell's opening quote, which pyarrow then takes for part of the text."""
    text_columns = [cells for cells in table.columns if cells.type == _TEXT]
    words = [chunk.dictionary for cells in text_columns for chunk in cells.chunks]
    return bool(pc.any(pc.match_substring_regex(pa.chunked_array(words, pa.string()), '^ +"')).as_py())


@dataclass
class Records:
    """A reader of the rows below the header. It removes a column from `numeric` when it meets text there."""

    separator: str
    widths: RowWidths
    decimal: str
    numeric: dict[int, frozenset[str]]  # The columns that have held only numbers so far, and their words for missing.
    ambiguous: set[int]  # The columns in which `1.234` may be a whole number, so that a point makes them text.
    missing_words_seen: set[str] = field(default_factory=set)  # In numeric columns.

    @property
    def _blank_bytes(self) -> bytes:
        """The bytes that an empty row may consist of."""
        return f"{_BLANK}{self.separator}\n".encode()

    def read(self, text: Text) -> tuple[list[pd.Series], np.ndarray]:
        """Return the rest of the text as columns, and the line number of each row."""
        # A bytearray grows in place, where joining chunks would copy.
        number_buffers = {index: bytearray() for index in self.numeric}
        text_chunks: list[list[pa.Array]] = [[] for _ in range(self.widths.usual)]
        line_numbers = [np.empty(0, int)]
        for columns, block_line_numbers in self._parse_blocks(text):
            line_numbers.append(block_line_numbers)
            for index, cells in enumerate(columns):
                if index not in self.numeric:
                    text_chunks[index] += cells.chunks
                    continue
                values = self._as_numbers(index, cells)
                if values is None:
                    del self.numeric[index]
                else:
                    number_buffers[index] += values.data
        series = []
        for index, chunks in enumerate(text_chunks):
            if index in self.numeric:
                series.append(pd.Series(np.frombuffer(number_buffers[index]), copy=False))
            else:
                series.append(_text_series(chunks))
        return series, np.concatenate(line_numbers)

    def _parse_blocks(self, text: Text) -> Iterator[tuple[list[pa.ChunkedArray], np.ndarray]]:
        """Yield the columns of each block of lines, and the line numbers of its rows."""
        # Each column of a block has its cost, so a wide table has larger blocks.
        block_size = min(self.widths.usual // 2 + 1, _MAX_BLOCK_SIZE)
        try_whole_blocks = True  # Once a block may have held empty rows, all later ones are read line by line.
        while True:
            first_line = text.next_line
            block = text.block(block_size)
            if not block:
                return
            if not block.lstrip(self._blank_bytes):
                continue
            columns = self._parse(block, text.next_line - first_line) if try_whole_blocks else None
            if columns:
                # A column with a value in every row shows that no row is empty, without a look at each line.
                try_whole_blocks = any(map(_is_filled, columns))
            if columns and try_whole_blocks:
                yield columns, np.arange(first_line, text.next_line)
            else:
                columns = None  # Free them before parsing again.
                yield self._parse_without_empty_rows(io.BytesIO(block).readlines(), text)

    def _parse_without_empty_rows(self, lines: list[bytes], text: Text) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        """Return the columns and line numbers of the rows that hold anything, using pyarrow if it can parse them."""
        # `map` keeps these loops over every line out of Python.
        is_filled = list(map(bool, map(bytes.lstrip, lines, repeat(self._blank_bytes))))
        filled_lines = list(compress(lines, is_filled))
        all_hold_more_than_quotes = all(map(bytes.lstrip, filled_lines, repeat(self._blank_bytes + b'"')))
        if all_hold_more_than_quotes:
            columns = self._parse(b"".join(filled_lines), len(filled_lines))
            if columns:
                return columns, text.next_line - len(lines) + np.flatnonzero(is_filled)
        rows_by_line = dict(self._parse_irregular(lines, text))
        columns = []
        for index in range(self.widths.usual):
            cells = [row[index] for row in rows_by_line.values()]
            columns.append(pa.chunked_array([cells], _TEXT))
        return columns, np.fromiter(rows_by_line, int)

    def _parse(self, block: bytes, n_lines: int) -> list[pa.ChunkedArray] | None:
        """Return a block's columns by pyarrow, or None unless each line is a whole row and no quote is padded."""
        n_expected_rows = n_lines
        if b'"' in block:
            # pyarrow closes a quote at the end in silence. An open one takes in this extra row, which then is lacking.
            block += self.separator.encode() * (self.widths.usual - 1)
            n_expected_rows += 1
        numeric = set(self.numeric)
        if b"." in block:
            numeric -= self.ambiguous
        table = self._read_with_arrow(block, numeric)
        if table is None:
            table = self._read_with_arrow(block, numeric=())
        if table is None or _has_padded_quote(table) or len(table) != n_expected_rows:
            return None
        return table[:n_lines].columns

    def _read_with_arrow(self, block: bytes, numeric: Collection[int]) -> pa.Table | None:
        """Return a block with the `numeric` columns as floats and the rest as text, or None if it does not fit."""
        names = list(map(str, range(self.widths.usual)))
        # pyarrow's thread pool belongs to the process, so it takes all cores or one.
        use_threads = granted_or_all() >= max(available_cores(), 2)
        block_bytes = max(_MIN_ARROW_BLOCK_BYTES, _ARROW_BLOCK_BYTES_PER_COLUMN * self.widths.usual)
        read_options = arrow.ReadOptions(column_names=names, use_threads=use_threads, block_size=block_bytes)
        parse_options = arrow.ParseOptions(delimiter=self.separator)
        convert_options = arrow.ConvertOptions(
            column_types={name: pa.float64() if index in numeric else _TEXT for index, name in enumerate(names)},
            null_values=USUAL_MISSING.intersection(*set(self.numeric.values())),
            decimal_point=self.decimal,
            check_utf8=False,
        )
        try:
            return arrow.read_csv(pa.BufferReader(block), read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            return None

    def _as_numbers(self, index: int, cells: pa.ChunkedArray) -> np.ndarray | None:
        """Return a block's cells of one column as floats, or None if the column has to be text."""
        # It may be text only because of padding, the user's words for missing, or another column.
        if cells.type == _TEXT:
            cells = pc.ascii_trim_whitespace(cells.cast(pa.string()))
            is_missing = pc.is_in(cells, pa.array(self.numeric[index], pa.string()))
            self.missing_words_seen.update(cells.filter(is_missing).unique().to_pylist())
            cells = pc.if_else(is_missing, None, cells)
            point_makes_text = self.decimal == "," or index in self.ambiguous
            if point_makes_text and pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            try:
                cells = pc.replace_substring(cells, self.decimal, ".").cast(pa.float64())
            except pa.ArrowInvalid:
                return None
        values = cells.to_numpy()
        # To pyarrow `Nan` is a number, and a long identifier has to keep its digits.
        n_exact = np.count_nonzero(values <= _LARGEST_EXACT_INTEGER)
        return values if n_exact + cells.null_count == len(values) else None

    def _parse_irregular(self, lines: list[bytes], text: Text) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and its cells, padded to the usual width. Refuse a malformed row."""
        end = text.next_line
        required, fillable, usual = self.widths
        # A cell may run on past the block. The extra line shows one that runs on past the file.
        source = chain(map(bytes.decode, lines), iter(text.line, ""), ["\n"])
        for span, cells in split_lines(source, self.separator, end - len(lines)):
            if len(span) > 1 and (self._swallows_rows(cells) or span.stop > text.next_line):
                raise InputError(f"line {span.start} has a quote that is not closed on that line. Correct the line.")
            if self._is_row(cells):
                if len(cells) < required or "".join(cells[fillable:]).strip(_BLANK):
                    raise InputError(
                        f"line {span.start} has {counted(len(cells), 'cell')}, but the table has {required} columns. "
                        "Correct or remove the line (a cell that holds the separator needs quotes), or use "
                        "⟦separator⟧ or ⟦header_line⟧ if the file was misread."
                    )
                yield span.start, cells + [""] * (usual - len(cells))
            if span.stop >= end:
                return

    def _is_row(self, cells: list[str]) -> bool:
        """Return whether the cells are data, and neither a blank line nor a comment."""
        if not "".join(cells).strip(_BLANK):
            return self.widths.usual == len(cells) == 1  # `""` is how a single column writes a missing value.
        return len(cells) >= self.widths.required or not cells[0].startswith("# ")

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Return whether each line of a row is a whole row: a stray quote takes in every row up to the next quote."""
        lines = self.separator.join(cells).split("\n")
        return all(line.count(self.separator) >= self.widths.required - 1 for line in lines)
