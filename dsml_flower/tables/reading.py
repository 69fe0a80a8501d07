"""A source to a typed table, for training or for a model that already has its columns."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.columns import Cells
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, FileFormat
from dsml_flower.tables.raw import RawTable, Wishes
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.screening import type_feature, type_label
from dsml_flower.tables.sources import read_raw
from dsml_flower.tables.table import Column, Origin, Table
from dsml_flower.text import listed, nearest, quoted

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def read_table(source: Any, options: ColumnOptions, file_format: FileFormat | None = None) -> Table:
    table, problems = inspect_table(source, options, file_format or FileFormat())
    if problems:
        raise InputError.joined(problems)
    return table


def inspect_table(source: Any, options: ColumnOptions, file_format: FileFormat) -> tuple[Table, list[InputError]]:
    """The table, and the problem of each column that could not be typed (it is then left empty)."""
    sheet = _Sheet(source, options, file_format, (), options.categorical)
    labels, origin = sheet.take_labels()
    features = [cells for cells in sheet.cells.values() if not options.lists("drop", cells.name)]
    marks = sheet.marks(features)
    columns, problems = {}, []
    for cells in features:
        try:
            columns[cells.name] = type_feature(cells, options, marks, named=not sheet.raw.positional)
        except InputError as problem:
            problems.append(problem)
            columns[cells.name] = Column(np.full(len(cells.series), np.nan))
    if not columns:
        raise InputError("the table has no column but its label. Check --drop and --separator.")
    absent = tuple(name for name in options.named_columns() if column_key(name) not in sheet.keys)
    table = Table(len(labels.values), columns, labels, replace(origin, absent_columns=absent))
    return _complete_cases(table) if options.complete_cases and not problems else table, problems


def read_like(
    source: Any, schema: Schema, file_format: FileFormat, *, labelled: bool = False, keep: tuple[str, ...] = ()
) -> tuple[Table, dict[str, list[str]]]:
    """Read the columns that `schema` needs, as the types that it gave them, and the `keep` columns as text."""
    categories = [column.name for column in schema.columns if column.levels is not None]
    sheet = _Sheet(source, schema.options, file_format, [c.name for c in schema.columns], [*categories, *keep], schema)
    labels, origin = sheet.take_labels() if labelled else (None, Origin())
    kept = {}
    for name in keep:
        series = sheet.find(name, "--keep").series
        kept[name] = ["" if pd.isna(cell) else str(cell) for cell in series]
    lacking = [column.name for column in schema.columns if column_key(column.name) not in sheet.cells]
    if lacking:
        raise InputError(f"the model needs {listed(lacking)}, which the table lacks. Add or rename these columns.")
    wanted = [sheet.cells[column_key(column.name)] for column in schema.columns]
    marks = sheet.marks(wanted)
    columns = {
        column.name: cells.as_numbers(marks) if column.levels is None else cells.as_levels(marks)
        for column, cells in zip(schema.columns, wanted, strict=True)
    }
    return Table(len(wanted[0].series), columns, labels, replace(origin, positional=False)), kept


class _Sheet:
    """A raw table's columns by key, without its index and its empty columns."""

    def __init__(
        self,
        source: Any,
        options: ColumnOptions,
        file_format: FileFormat,
        expected: Any,
        as_text: Any,
        schema: Schema | None = None,
    ) -> None:
        self.options = options
        source, self.given_labels = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
        label = [options.label] if options.label else []
        wishes = Wishes(
            frozenset(map(column_key, [*label, *expected])),
            frozenset(map(column_key, [*label, *as_text])),
            plain_missing=not options.not_missing,
        )
        self.raw: RawTable = read_raw(source, file_format, wishes)
        self.cells: dict[str, Cells] = {}
        for at, (name, series) in enumerate(zip(self._names(schema), self.raw.cells, strict=True)):
            if _UNNAMED.fullmatch(name):
                if series.isna().all() or not any(map(str.strip, map(str, series.dropna()))):
                    continue
                if not self.cells:  # the index that pandas and R write
                    continue
                name = f"column {at + 1}"
                if not options.lists("drop", name) and schema is None:
                    raise InputError(f"{name} holds values but has no name. Name it, or use --drop '{name}'.")
            if column_key(name) in self.cells:
                if options.lists("drop", name):
                    continue
                raise InputError(
                    f"the header ({self.raw.form}) names {quoted(name)} twice, the second time in column {at + 1}. "
                    "Rename one, or leave both out with --drop."
                )
            self.cells[column_key(name)] = self._cells(name, series)
        self.keys = set(self.cells)

    def _names(self, schema: Schema | None) -> list[str]:
        count = len(self.raw.names)
        if not self.raw.positional:
            return self.raw.names
        if schema is not None and len(schema.order) == count:
            return list(schema.order)
        if schema is not None and self.raw.in_memory:
            raise InputError(
                f"the array has {count} columns, but the model takes {len(schema.order)}."
                if schema.order
                else "the sites ordered their columns differently, so the model needs a table with column names."
            )
        return [str(number + 1) for number in range(count)]

    def _cells(self, name: str, series: pd.Series) -> Cells:
        return Cells(name, series, self.options.missing_in(name), self.raw.place)

    def find(self, name: str, option: str) -> Cells:
        if column_key(name) in self.cells:
            return self.cells[column_key(name)]
        names = [cells.name for cells in self.cells.values()]
        if self.raw.positional:
            raise InputError(f"the columns have no names, so {option} takes a number from 1 to {len(names)}.")
        advice = "" if len(names) > 1 else " The table has one column only; is its separator one of , ; | or tab?"
        raise InputError(
            f"there is no column {quoted(name)}. Correct {option}.{advice}",
            f"The columns are {listed(names)}.{nearest(name, names)}",
        )

    def marks(self, used: list[Cells]) -> frozenset[str]:
        return self.raw.marks or frozenset().union(*(cells.marks_shown() for cells in used if cells.series.dtype == object or cells.series.dtype == "str"))

    def take_labels(self) -> tuple[Column, Origin]:
        """Type the label, and remove it and the rows without one from the other columns."""
        rows = len(self.raw.cells[0]) if self.raw.cells else 0
        if self.given_labels is not None:
            given = np.asarray(self.given_labels)
            if given.shape not in {(rows,), (rows, 1)}:
                raise InputError(f"y must hold one label for each of the {rows:,} rows of X, not {given.shape}.")
            cells = self._cells(self.options.label or "label", pd.Series(given.ravel()))
            if not self.raw.positional:
                self.cells.pop(column_key(cells.name), None)
        elif self.options.label is None:
            raise InputError("no label column was named. Use --label (in Python, label=).")
        else:
            cells = self.find(self.options.label, "--label")
            del self.cells[column_key(cells.name)]
        labels = type_label(cells, self.raw.marks)
        labelled = labels.values >= 0
        if not labelled.any():
            raise InputError(f"the table has no rows{' with a label' * bool(rows)}. Export it again, or leave it out.")
        if not labelled.all():
            self.cells = {key: self._cells(old.name, old.series[labelled]) for key, old in self.cells.items()}
        origin = Origin(
            form=self.raw.form,
            label=cells.name,
            positional=self.raw.positional and self.raw.in_memory,
            text_labels=self.raw.in_memory and isinstance(cells.series[labelled].iloc[0], str),
            unlabelled_rows=int(np.sum(~labelled)),
        )
        return labels.take(np.flatnonzero(labelled)), origin


def _complete_cases(table: Table) -> Table:
    gaps = {name: column.missing() for name, column in table.columns.items()}
    complete = np.flatnonzero(~np.logical_or.reduce(list(gaps.values())))
    if not len(complete):
        worst = max(gaps, key=lambda name: gaps[name].sum())
        raise InputError(
            f"no row is complete; column {quoted(worst)} lacks the most. Leave it out with --drop, or go without "
            "--complete-cases."
        )
    return replace(table.take(complete), origin=replace(table.origin, incomplete_rows=table.rows - len(complete)))
