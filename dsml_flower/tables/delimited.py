"""CSV and its relatives: a small front end finds the separator and the header, and pandas' C parser does the rest."""

import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.layout import SAMPLE_ROWS, Layout, Row, find_layout, make_row, table_rows, usual
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.numbers import is_number, marks_shown
from dsml_flower.tables.options import SEPARATORS, USUAL_MISSING, FileFormat
from dsml_flower.tables.raw import RawTable, Wishes

_HEAD_CHARACTERS = 1 << 20


def read_delimited(path: Path, file_format: FileFormat, wishes: Wishes) -> RawTable:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = file_format.encoding or "utf-8"
    try:
        with opener(path, "rt", encoding=encoding) as file:
            head = (file.read(_HEAD_CHARACTERS) + file.readline(_HEAD_CHARACTERS)).removeprefix("\ufeff")
            if "\0" in head:
                raise UnicodeError
            separator, rows = _find_separator(head, file_format, wishes)
            layout = find_layout(rows, file_format, wishes.expected)  # refuses before the rest is read
            first_line = rows[layout.start].line if layout.start < len(rows) else head.count("\n") + 2
            body = io.BytesIO()
            body.write("\n".join(head.split("\n", first_line - 1)[first_line - 1 :]).encode())
            while block := file.read(_HEAD_CHARACTERS):
                body.write(block.encode())
    except UnicodeError:
        raise InputError(
            f"the file is not {encoding} text. Save it as UTF-8, or name its encoding with --encoding "
            "(cp1252 is usual on Windows, and Excel's 'Unicode text' is utf-16)."
        ) from None
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the file is not a whole gzip file. Copy or export it again.") from None
    text = _Body(body.getvalue(), separator, first_line, layout)
    return text.parse([row for row in rows[layout.start :] if row.filled], file_format.decimal, wishes)


def _records(lines: Iterator[str], separator: str, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"line {line} has a quote that is never closed, or a cell of over 128 KB.") from None


def _find_separator(head: str, file_format: FileFormat, wishes: Wishes) -> tuple[str, list[Row]]:
    lines = head.split("\n", SAMPLE_ROWS + (file_format.header_line or 0))[:-1] if "\n" in head else [head]
    if len(lines) < SAMPLE_ROWS:
        lines = head.split("\n")
    given = file_format.separator
    if hint := re.fullmatch(r"sep=([,;|\t])", lines[0]):  # Excel's way to say it
        given, lines[0] = given or hint[1], ""
    # A quote in a comment opens no cell.
    lines = [f"{line}\n".replace('"', "") if line.startswith("#") and line.count('"') % 2 else f"{line}\n" for line in lines]

    def rows_by(separator: str) -> list[Row]:
        return [make_row(line, cells) for line, cells in _records(iter(lines), separator)]

    def merit(separator: str) -> tuple[bool, bool, float, bool, int]:
        rows = splits[separator]
        widths = [len(row.cells) for row in table_rows(rows)]
        width = usual(widths)
        named = any(row.holds(wishes.expected) for row in rows[:30] if len(row.cells) > 1)
        # Decimal commas split rows evenly too, so a comma loses every tie.
        return width > 1, named, round(widths.count(width) / max(len(widths), 1), 1), separator != ",", width

    present = [mark for mark in SEPARATORS.values() if any(mark in line for line in lines)]
    splits = {separator: rows_by(separator) for separator in ([given] if given else present)}
    best = max(splits, key=merit, default=";")
    if given or (splits and merit(best)[0]):
        return best, splits[best]
    return ";", rows_by(";")  # a single column


class _Body:
    """The lines below the header."""

    def __init__(self, data: bytes, separator: str, first_line: int, layout: Layout) -> None:
        self.data, self.separator, self.first_line, self.layout = data, separator, first_line, layout
        self.width = len(layout.names)

    def parse(self, sample: list[Row], decimal: str | None, wishes: Wishes) -> RawTable:
        names = self.layout.names
        # Wide tables show their habits within a few rows.
        sample = sample[: max(10, 20_000 // self.width)]
        columns = [[row.cells[at] for row in sample if at < len(row.cells)] for at in range(self.width)]
        spelled = {at for at, name in enumerate(names) if column_key(name) in wishes.as_text}
        numeric = [at for at, cells in enumerate(columns) if all(is_number(c) or c in USUAL_MISSING for c in cells)]
        shown = {at: marks_shown(columns[at]) for at in numeric if at not in spelled}
        marks = {decimal} if decimal else set().union(*shown.values())
        mark = "," if marks == {","} else "."
        # `1.234` is left to the parser only once the mark is known: a later row may yet prove the comma.
        unsettled = {at for at in shown if not shown[at] and marks != {"."} and any("." in c for c in columns[at])}
        as_text = spelled | unsettled | (set(range(self.width)) - set(numeric))
        frame = self._frame(max([self.width, *(len(row.cells) for row in sample[:1])]), as_text, mark, wishes)
        cells = [frame[at] for at in range(self.width)]
        form = f"text, {next(name for name, mark in SEPARATORS.items() if mark == self.separator)}-separated"
        form += ", decimal comma" * (mark == ",")
        form += f", header on line {self.layout.header_line}" if self.layout.header_line else ", no header"
        return RawTable(names, cells, form, self._place, frozenset(marks), self.layout.header_line is None)

    def _frame(self, width: int, as_text: set[int], mark: str, wishes: Wishes) -> pd.DataFrame:
        try:
            frame = self._read(width, as_text, mark, wishes)
        except pd.errors.ParserError as error:
            if "EOF inside string" in str(error):
                line = max(line for line, _ in self._records())
                raise InputError(f"line {line} has a quote that is never closed. Correct the file.") from None
            frame = self._read(self._check_lengths()[0], as_text, mark, wishes)
        # The parser works in chunks, and forgets the spelling of what it took for a number or a truth value.
        mixed = {at for at in range(self.width) if at not in as_text and frame[at].dtype.kind not in "iuf"}
        if mixed and len(frame):
            again = self._read(frame.shape[1], mixed, mark, wishes, usecols=sorted(mixed))
            frame = pd.DataFrame({at: again[at] if at in mixed else frame[at] for at in frame.columns})
        return frame.drop(index=empty) if (empty := self._empty_rows(frame)) else frame

    def _read(self, width: int, as_text: set[int], mark: str, wishes: Wishes, **more: Any) -> pd.DataFrame:
        usual_missing = sorted(USUAL_MISSING) if wishes.plain_missing else [""]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                io.BytesIO(self.data),
                sep=self.separator,
                header=None,
                names=range(width),
                dtype=dict.fromkeys(as_text, object),
                decimal=mark,
                keep_default_na=False,
                na_values={at: [""] if at in as_text else usual_missing for at in range(width)},
                skipinitialspace=True,
                skip_blank_lines=False,
                **more,
            )

    def _empty_rows(self, frame: pd.DataFrame) -> list[int]:
        """The rows to leave out. The parser pads short rows in silence, so they are looked for here."""
        if not isinstance(frame.index, pd.RangeIndex) or frame.iloc[:, self.width :].notna().any(axis=None):
            self._check_lengths()
        suspects = np.flatnonzero(frame[self.width - 1].isna())
        if not len(suspects):
            return []
        data = np.frombuffer(self.data, np.uint8)
        ends = np.concatenate([np.flatnonzero(data[at : at + 2**24] == 10) + at for at in range(0, len(data), 2**24)])
        ends = np.append(ends, len(data)) if not self.data.endswith(b"\n") else ends
        if len(ends) != len(frame):  # some cell spans lines
            return self._check_lengths()[1]
        mark, empty = self.separator.encode(), []
        starts = np.append(0, ends[:-1] + 1)
        for row, start, end in zip(suspects.tolist(), starts[suspects].tolist(), ends[suspects].tolist(), strict=True):
            line = self.data[start:end]
            if not line.strip(mark + b' \t"'):
                empty.append(row)
            elif (re.sub(b'"[^"]*"', b"", line) if b'"' in line else line).count(mark) < self.width - 1:
                return self._check_lengths()[1]
        return empty

    def _check_lengths(self) -> tuple[int, list[int]]:
        """Refuse a row of the wrong length. Return the greatest length, and the empty rows."""
        widest, empty = self.width, []
        for row, (line, cells) in enumerate(self._records()):
            widest = max(widest, len(cells))
            if not any(map(tidy, cells)):
                empty.append(row)
            elif len(cells) < self.width or any(map(tidy, cells[self.width :])):
                raise InputError(
                    f"line {line} has {len(cells)} cells, but the table has {self.width} columns. Correct the line "
                    "(a cell that holds the separator needs quotes), or use --separator or --header-line if the "
                    "file was misread."
                )
        return widest, empty

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        return _records(io.TextIOWrapper(io.BytesIO(self.data), "utf-8"), self.separator, self.first_line)

    def _place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._records(), row, None))[0]}"
