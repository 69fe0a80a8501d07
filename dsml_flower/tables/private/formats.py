"""Every kind of source, read so that its columns and their names do not depend on its rows."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.private.header import SEARCHED_LINES, find_header
from dsml_flower.tables.private.patients import marked_as_identifier
from dsml_flower.tables.private.settings import parse_bounds
from dsml_flower.tables.private.source import Naming, Source
from dsml_flower.tables.private.text import read_text
from dsml_flower.tables.read import workbook
from dsml_flower.tables.read.arff import read_arff
from dsml_flower.tables.read.decoding import open_text
from dsml_flower.tables.read.formats import find_format_by_first_line
from dsml_flower.tables.read.layout import Layout, Row
from dsml_flower.tables.read.merges import fill_merged_cells, widen_header
from dsml_flower.tables.read.pairs import given_labels
from dsml_flower.tables.read.parquet import read_parquet
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.sheet import numbered
from dsml_flower.tables.read.sheet_survey import Survey
from dsml_flower.tables.read.sources import read_memory, unreadable
from dsml_flower.tables.read.statistical import PACKAGES, read_statistical
from dsml_flower.tables.typing.columns import spelling


def read_source(source: Any, options: ColumnOptions, file_format: FileFormat, naming: Naming) -> Source:
    """Read a path, a data frame, an array or a pair `(X, y)`."""
    if isinstance(source, tuple) and len(source) == 2:
        X, y = source
        return _with_labels(read_source(X, replace(options, label=None), file_format, naming), X, y, options)
    if not isinstance(source, str | os.PathLike):
        index_names = getattr(getattr(source, "index", None), "names", [])
        return _of_raw(read_memory(source, _request(options, naming, index_names)))
    path = Path(source)
    try:
        with path.open("rb") as opened:
            file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
            return _read_file(file, path, options, file_format, naming)
    except OSError as error:
        raise unreadable(path, error) from None


def naming_of(options: ColumnOptions, guard: Guard | None, patient: str | None) -> Naming:
    """Return the columns that settings name. Without a guard, the study is the owner's own."""
    names = [options.label, options.group, options.site_column, *options.named_columns(), patient]
    names += [name for _, name in options.used_columns()]
    names += parse_bounds(options.bounds)
    used = frozenset(column_key(name) for name in names if name)
    if guard is None:
        return Naming(used, used)
    own = frozenset(column_key(name) for name in (*guard.own_columns, patient) if name)
    return Naming(own, used | own)


def _read_file(file: BinaryIO, path: Path, options: ColumnOptions, file_format: FileFormat, naming: Naming) -> Source:
    kind = "por" if path.suffix.lower() == ".por" else find_format_by_first_line(file)
    request = _request(options, naming)
    if kind in PACKAGES:
        return _of_raw(read_statistical(file, path, kind, file_format.encoding, request))
    if kind == "arff":
        return _of_raw(read_arff(file, file_format.encoding, request))
    if kind == "libsvm":
        return _read_libsvm(file, file_format, naming, options.label or "label")
    if kind == "workbook":
        return _read_workbook(file, file_format, naming)
    if kind == "parquet" or path.suffix.lower() in {".parquet", ".pq"}:
        return _of_raw(read_parquet(file, _request(options, naming, _names_in_parquet(file))))
    return read_text(file, file_format, naming)


def _request(options: ColumnOptions, naming: Naming, index_names: Any = ()) -> ReadRequest:
    """Return the request for a reader that the exact study shares. An index that names the patient is a column."""
    identifier = marked_as_identifier([name for name in index_names if isinstance(name, str)])
    expected = naming.used | {column_key(identifier or "")}
    return ReadRequest(options=options, expected=expected, as_text=frozenset(), numbering=numbered, row_by_row=True)


def _names_in_parquet(file: BinaryIO) -> list[str]:
    try:
        return pyarrow.parquet.read_schema(file).names
    except (pa.ArrowException, OSError):
        return []  # Its reader names the damage.


def _of_raw(raw: RawTable) -> Source:
    doubts = [_on_malformed(raw.n_malformed_rows)] if raw.n_malformed_rows else []
    return Source(names=raw.names, cells=raw.cells, form=raw.form, labels=raw.value_labels, doubts=tuple(doubts))


def _on_malformed(n_lines: int) -> str:
    return f"Left out {counted(n_lines, 'line')} that the file's format does not allow."


def _with_labels(table: Source, X: Any, y: Any, options: ColumnOptions) -> Source:
    """Return the table with y as its label, in the place of any column of that name."""
    label = options.label or "label"
    labels = given_labels(X, y, len(table.cells[0]) if table.cells else len(y))
    kept = [place for place, name in enumerate(table.names) if column_key(name) != column_key(label)]
    names = [table.names[place] for place in kept]
    return replace(table, names=[*names, label], cells=[*(table.cells[place] for place in kept), labels])


def _read_libsvm(file: BinaryIO, file_format: FileFormat, naming: Naming, label: str) -> Source:
    """Read the label and the features that settings can name. A value that a line does not give is 0."""
    if label.isdecimal():
        raise InputError("a LIBSVM file's features are called by number, so its label needs a word: ⟦label=label⟧.")
    features = naming.numbered_columns(first=0 if "0" in naming.used else 1)
    rows = []
    n_malformed = 0
    with open_text(file, file_format.encoding, tolerant=True) as text:
        for line in iter(text.line, ""):
            words = line.partition("#")[0].split()
            if not all(":" in word for word in words[1:]):
                n_malformed += 1
            elif words:
                values = dict(word.split(":", 1) for word in words[1:])
                rows.append([words[0], *(values.get(feature, "0") for feature in features)])
    names = [label, *features]
    cells = [pd.Series([row[place] for row in rows], dtype=object) for place in range(len(names))]
    return Source(names=names, cells=cells, form="LIBSVM", doubts=(_on_malformed(n_malformed),) if n_malformed else ())


def _read_workbook(file: BinaryIO, file_format: FileFormat, naming: Naming) -> Source:
    sheets, surveys = workbook.open_sheets(file, file_format.sheet)
    heads = {name: _head_of(sheet, file_format) for name, sheet in sheets.items()}
    name = _choose_sheet(heads, file_format, naming)
    survey = surveys.get(name, Survey())
    merges = workbook.excel_merges(sheets[name]) or survey.merges
    if file_format.no_header:
        layout = Layout(None, (file_format.header_line or 1) - 1)
        names = naming.numbered_columns()
    else:
        header = find_header(heads[name], file_format.header_line, naming.expected, naming.used)
        layout = widen_header(Layout(header, header.line), heads[name], merges)
        names = layout.names(layout.header.reach if layout.header else 0)
    row_indices, cells = workbook.read_body(sheets[name], layout.start, len(names))
    fill_merged_cells(cells, row_indices, names[: cells.shape[1]], merges)
    frame = pd.DataFrame(cells, dtype=object).reindex(columns=range(len(names)))
    doubts = []
    if survey.uncomputed:
        doubts.append(
            "The sheet has formulas with no stored value, which are misread. Open the workbook in Excel or "
            "LibreOffice, recalculate it and save it."
        )
    columns = [series for _, series in frame.items()]
    return Source(names=names, cells=columns, form="workbook", doubts=tuple(doubts))


def _head_of(sheet: Any, file_format: FileFormat) -> list[Row]:
    rows = sheet.to_python(skip_empty_area=False, nrows=(file_format.header_line or 0) + SEARCHED_LINES)
    return [Row(number, list(map(spelling, cells))) for number, cells in enumerate(rows, start=1)]


def _choose_sheet(heads: dict[str, list[Row]], file_format: FileFormat, naming: Naming) -> str:
    """Return the only sheet whose header names an expected column or, failing that, the only one that is not empty."""
    filled = [name for name, rows in heads.items() if any(row.n_filled for row in rows)] or list(heads)[:1]
    candidates = [name for name in filled if _has_expected_header(heads[name], file_format, naming)] or filled
    if len(candidates) != 1:
        raise InputError(
            "the workbook has several sheets that could be the table. Choose one with ⟦sheet⟧.",
            f"They are {listed(candidates)}.",
        )
    return candidates[0]


def _has_expected_header(head: list[Row], file_format: FileFormat, naming: Naming) -> bool:
    try:
        return find_header(head, file_format.header_line, naming.expected, naming.used).names_any(naming.expected)
    except InputError:
        return False
