"""Reading rows for a model that already has its columns."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.checks.audit import unmatched
from dsml_flower.tables.checks.drift import departures
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.formula.structure import Variable
from dsml_flower.tables.formula.variables import made_of
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.label_column import take_labels
from dsml_flower.tables.read.sheet import Sheet, numbered
from dsml_flower.tables.rows.selection import select
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Origin, Table
from dsml_flower.tables.typing.columns import Cells, Marks, spelling
from dsml_flower.tables.typing.level_order import by_declared_codes


def read_like(
    source: Any, schema: Schema, file_format: FileFormat, *, labelled: bool = False, keep: tuple[str, ...] = ()
) -> tuple[Table, dict[str, list[str]]]:
    """Read the columns that `schema` needs, as the types that it gave them, and the `keep` columns as text."""
    schema = schema.for_prediction()
    features = schema.design.features
    needed = schema.design.columns
    categories = [feature.name for feature in features if feature.levels is not None]
    numbering = partial(_names_by_position, schema)
    # New rows need none of the columns that only the training did, and a test file only those of the condition.
    options = replace(keeping_levels(schema), formula=None, against=None, time=None, exposure=None, weights=None)
    if not labelled:
        options = replace(options, where=None)
    sheet = Sheet(source, options, file_format, expected=needed, as_text=[*categories, *keep], numbering=numbering)
    lacking = [name for name in needed if column_key(name) not in sheet.cells]
    if lacking:
        raise InputError(f"the model needs {listed(lacking, 30)}, which the table lacks. Add or rename these columns.")
    if sheet.raw.positional and not labelled:
        _refuse_shifted(sheet, schema)
    as_written = {name: sheet.as_written[column_key(sheet.find(name, "⟦keep⟧").name)] for name in keep}
    selection = select(sheet)

    labels = None
    origin = Origin(form=sheet.raw.form)
    if labelled:
        labels, origin = take_labels(sheet, partial(_as_levels, options=options))
    wanted = {name: sheet.find(name, "the model") for name in needed}
    marks = sheet.marks(cells for name, cells in wanted.items() if name not in categories)

    columns = _feature_columns(features, wanted, sheet, marks, options)

    row_index = next(iter((wanted or sheet.cells).values())).series.index
    kept = {name: list(map(_as_written, series.loc[row_index])) for name, series in as_written.items()}
    unmatched_settings = unmatched(sheet, wanted) + unmatched(sheet, wanted, by_site=True)
    counts: dict[str, Any] = sheet.rows_left_out
    origin = replace(
        origin, positional=False, unmatched=unmatched_settings, by_site=sheet.site_cells is not None, **counts
    )
    table = Table(len(row_index), columns, labels, replace(origin, condition=selection.columns))
    cells_by_feature = {feature.name: sheet.find(feature.columns[0], "the model") for feature in features}
    return replace(table, findings=departures(schema, table, cells_by_feature, marks)), kept


def keeping_levels(schema: Schema) -> ColumnOptions:
    """Return the model's options, under which its levels stay levels even if a later release takes one for missing."""
    levels_by_column = {feature.name: feature.levels or () for feature in schema.design.features}
    levels_by_column[schema.outcome.column] = schema.outcome.names
    not_missing = list(schema.options.not_missing)
    for name, levels in levels_by_column.items():
        not_missing += [f"{name}={level}" for level in USUAL_MISSING.intersection(levels)]
    return replace(schema.model_options(), not_missing=tuple(not_missing))


def _feature_columns(
    features: Iterable[Feature], wanted: dict[str, Cells], sheet: Sheet, marks: Marks, options: ColumnOptions
) -> dict[str, Column]:
    """Return each feature's column, or refuse all those that cannot be made at once."""
    columns = {}
    problems = []
    for feature in features:
        try:
            if feature.source is not None:
                variable = Variable(feature.source, feature.levels is not None)
                columns[feature.name] = made_of(feature.name, variable, sheet.cells, marks, bounds_of=options.bounds_of)
            elif feature.levels is None:
                columns[feature.name] = wanted[feature.name].as_numbers(marks)
            else:
                columns[feature.name] = _as_levels(wanted[feature.name], marks, options)
        except InputError as problem:
            problems.append(problem)
    if problems:
        raise InputError.joined(problems)
    return columns


def _as_levels(cells: Cells, marks: Marks, options: ColumnOptions) -> Column:
    return by_declared_codes(cells.as_levels(marks), cells, options)


def _as_written(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return "" if pd.isna(cell) is True else spelling(cell)


def _names_by_position(schema: Schema, count: int) -> list[str]:
    """Name `count` bare columns: they are the model's own, or the training files' with or without the label."""
    if count == len(schema.design.order):
        return list(schema.design.order)
    known = {*schema.design.order, *schema.options.drop}
    if schema.outcome.column.isdecimal():
        known.add(schema.outcome.column)
    if schema.options.group:
        known.add(schema.options.group)
    if known == set(numbered(len(known))):
        if count == len(known) or (count > len(known) and schema.outcome.column == str(len(known))):
            return numbered(count)
        if count == len(known) - 1 and schema.outcome.column in known:
            return [name for name in numbered(len(known)) if name != schema.outcome.column]
    if not schema.design.order:
        raise InputError("the sites ordered their columns differently, so the model needs a table with column names.")
    raise InputError(f"the table has {count} columns without names, but the model takes {len(schema.design.order)}.")


def _refuse_shifted(sheet: Sheet, schema: Schema) -> None:
    """Refuse a file whose last separator on each line may make it look as wide as one with the label."""
    names = sheet.raw.names
    if schema.outcome.column in names[:-1] and sheet.raw.last_is_blank:
        raise InputError(
            "the last column is empty, so it is unclear whether the file holds the label. Remove the separator at "
            "the end of each line, or write NA after it."
        )
