"""The rows of a text table. pyarrow parses them, and `csv` takes over for a block that needs mending or a refusal."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, compress, repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow

from dsml_flower.support.cores import available_cores, granted_or_all
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted
from dsml_flower.tables.options import USUAL_MISSING
from dsml_flower.tables.read.decoding import Text
from dsml_flower.tables.typing.columns import UNDECLARED

_BLANK = " \t\u00a0\x1a"  # DOS programs end a file with Ctrl-Z
_TEXT = pa.dictionary(pa.int32(), pa.string())


def split_lines(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[tuple[range, list[str]]]:
    """Each row's lines and cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield range(line, first_line + reader.line_num), cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"line {line} has a quote that is never closed, or a cell of over 128 KB.") from None


def _as_text(chunks: list[pa.Array]) -> pd.Series:
    series = pa.chunked_array(chunks, _TEXT).to_pandas(use_threads=False)
    series.attrs[UNDECLARED] = True
    return series.str.lstrip(" ") if series.cat.categories.str.startswith(" ").any() else series


def _is_filled(cells: pa.ChunkedArray) -> bool:
    if cells.type != _TEXT:
        return not cells.null_count
    words = pa.chunked_array([chunk.dictionary for chunk in cells.chunks], pa.string())
    return bool(pc.all(pc.match_substring_regex(words, r"^[\pL\pN]")).as_py())


@dataclass
class Records:
    separator: str
    least: int  # the cells that a row must have
    most: int  # the cells that it may fill
    length: int  # the cells that rows usually have, with empty ones at the end
    decimal: str
    numeric: dict[int, frozenset[str]]  # the columns that have held only numbers so far, and their words for missing
    doubted: set[int]  # those in which `1.234` may be whole, so that a point makes them text
    swallowed: set[str] = field(default_factory=set)  # words for missing that were met among numbers

    def read(self, text: Text) -> tuple[list[pd.Series], np.ndarray]:
        """The rest of the text as columns, and the line of each row."""
        numbers = {at: bytearray() for at in self.numeric}  # they grow in place, where joining chunks would copy
        texts: list[list[pa.Array]] = [[] for _ in range(self.length)]
        places = [np.empty(0, int)]
        # Each column of a block has its cost, so a wide table has larger blocks.
        plain, first = True, text.next_line
        while block := text.block(min(self.length // 2 + 1, 64)):
            if not block.lstrip(f"{_BLANK}{self.separator}\n".encode()):
                first = text.next_line
                continue
            # A column with a value in every row shows that none is empty, without a look at each line.
            columns = self._parse(block, text.next_line - first) if plain else None
            if columns and (plain := any(map(_is_filled, columns))):
                places.append(np.arange(first, text.next_line))
            else:
                columns, lines = self._without_empty_rows(io.BytesIO(block).readlines(), text)
                places.append(lines)
            first = text.next_line
            for at, cells in enumerate(columns):
                if at not in self.numeric:
                    texts[at] += cells.chunks
                elif (values := self._as_numbers(at, cells)) is not None:
                    numbers[at] += values.data
                else:
                    del self.numeric[at]
        series = [
            pd.Series(np.frombuffer(numbers[at]), copy=False) if at in self.numeric else _as_text(chunks)
            for at, chunks in enumerate(texts)
        ]
        return series, np.concatenate(places)

    def _without_empty_rows(self, lines: list[bytes], text: Text) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        filled = list(map(bool, map(bytes.lstrip, lines, repeat(f"{_BLANK}{self.separator}\n".encode()))))
        kept = list(compress(lines, filled))
        unquoted = all(map(bytes.lstrip, kept, repeat(f'{_BLANK}{self.separator}"\n'.encode())))
        if unquoted and (columns := self._parse(b"".join(kept), len(kept))):
            return columns, text.next_line - len(lines) + np.flatnonzero(filled)
        rows = dict(self._mend(lines, text))
        columns = [pa.chunked_array([[row[at] for row in rows.values()]], _TEXT) for at in range(self.length)]
        return columns, np.fromiter(rows, int)

    def _parse(self, block: bytes, lines: int) -> list[pa.ChunkedArray] | None:
        """The columns, if each line is a whole row and no quote is padded: pyarrow would not see it."""
        # pyarrow closes a quote at the end in silence. An open one takes in this extra row, which then is lacking.
        if extra := b'"' in block:
            block += self.separator.encode() * (self.length - 1)
        names = list(map(str, range(self.length)))
        threads = granted_or_all() >= max(available_cores(), 2)  # its pool belongs to the process: all cores or one
        reading = arrow.ReadOptions(column_names=names, use_threads=threads, block_size=max(2**19, 4000 * self.length))
        parsing = arrow.ParseOptions(delimiter=self.separator)
        for numeric in (self.numeric.keys() - (self.doubted if b"." in block else ()), ()):
            typing = arrow.ConvertOptions(
                column_types={name: pa.float64() if at in numeric else _TEXT for at, name in enumerate(names)},
                null_values=USUAL_MISSING.intersection(*set(self.numeric.values())),
                decimal_point=self.decimal,
                check_utf8=False,
            )
            with suppress(pa.ArrowInvalid):
                table = arrow.read_csv(pa.BufferReader(block), reading, parsing, typing)
                words = [chunk.dictionary for cells in table.columns if cells.type == _TEXT for chunk in cells.chunks]
                padded = pc.any(pc.match_substring_regex(pa.chunked_array(words, pa.string()), '^ +"')).as_py()
                return None if padded or len(table) != lines + extra else table[:lines].columns
        return None

    def _as_numbers(self, at: int, cells: pa.ChunkedArray) -> np.ndarray | None:
        if cells.type == _TEXT:  # perhaps only for padding, the user's words for missing, or another column's sake
            cells = pc.ascii_trim_whitespace(cells.cast(pa.string()))
            absent = pc.is_in(cells, pa.array(self.numeric[at], pa.string()))
            self.swallowed.update(cells.filter(absent).unique().to_pylist())
            cells = pc.if_else(absent, None, cells)
            if (self.decimal == "," or at in self.doubted) and pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            try:
                cells = pc.replace_substring(cells, self.decimal, ".").cast(pa.float64())
            except pa.ArrowInvalid:
                return None
        values = cells.to_numpy()
        # To pyarrow `Nan` is a number, and a long identifier has to keep its digits.
        return values if np.count_nonzero(values <= 2**53) + cells.null_count == len(values) else None

    def _mend(self, lines: list[bytes], text: Text) -> Iterator[tuple[int, list[str]]]:
        """Each row's line, and its cells at the usual length."""
        end = text.next_line
        # A cell may run on past the block. The extra line shows one that runs on past the file.
        source = chain(map(bytes.decode, lines), iter(text.line, ""), ["\n"])
        for span, cells in split_lines(source, self.separator, end - len(lines)):
            if len(span) > 1 and (self._swallows_rows(cells) or span.stop > text.next_line):
                raise InputError(f"line {span.start} has a quote that is not closed on that line. Correct the line.")
            if self._is_row(cells):
                if len(cells) < self.least or "".join(cells[self.most :]).strip(_BLANK):
                    raise InputError(
                        f"line {span.start} has {counted(len(cells), 'cell')}, but the table has {self.least} columns. "
                        "Correct or remove the line (a cell that holds the separator needs quotes), or use "
                        "⟦separator⟧ or ⟦header_line⟧ if the file was misread."
                    )
                yield span.start, cells + [""] * (self.length - len(cells))
            if span.stop >= end:
                return

    def _is_row(self, cells: list[str]) -> bool:
        if not "".join(cells).strip(_BLANK):
            return self.length == len(cells) == 1  # `""` is how a single column writes a missing value
        return len(cells) >= self.least or not cells[0].startswith("# ")

    def _swallows_rows(self, cells: list[str]) -> bool:
        """A stray quote takes in every row up to the next one."""
        return all(line.count(self.separator) >= self.least - 1 for line in self.separator.join(cells).split("\n"))
