"""A column that a site lacks: its file has no such name, or no value under it.

An imputation fills such a column from the other sites, and a description counts it as missing. Either way the site
reads it as an empty column. A name that is nearly that of another column is more likely misspelt, and stops the study.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

_NEARLY_ALIKE = 0.8  # difflib's ratio, which one wrong letter in five just reaches
_SHORTEST_STEM = 3  # letters, as in `bmi` and `bmi_kgm2`
_WORD = re.compile(r"[^\W_]+")
_MADE_UP_LEVELS = ("a", "b")


def near_name(name: str, others: Iterable[str]) -> str | None:
    """Return the first of the `others` that may be this column under another spelling."""
    return next((other for other in others if _are_nearly_alike(name, other)), None)


def _are_nearly_alike(name: str, other: str) -> bool:
    """Whether two names differ by a slip, by punctuation, or by a further word such as a unit."""
    short, long = sorted((_WORD.findall(column_key(name)), _WORD.findall(column_key(other))), key=len)
    letters, other_letters = "".join(short), "".join(long)
    if letters != other_letters and re.sub(r"\d+", "0", letters) == re.sub(r"\d+", "0", other_letters):
        return False  # They are two of a numbered series.
    if sorted(letters) == sorted(other_letters):
        return True
    if len(letters) >= _SHORTEST_STEM and set(short) <= set(long):
        return True
    return SequenceMatcher(None, letters, other_letters).ratio() >= _NEARLY_ALIKE


def with_agreed_columns(table: Table, schema: Schema | None) -> Table:
    """Return the table with an empty column for each agreed one that it lacks, where the study allows that.

    Without a formula that names it, a site hears of such a column only from the schema.
    """
    if schema is None or not schema.options.allows_lacking_columns or table.origin.positional:
        return table
    keys = set(map(column_key, table.columns))
    lacking = [feature.name for feature in schema.design.features if column_key(feature.name) not in keys]
    if not lacking:
        return table
    return replace(table, columns=table.columns | {name: Column(np.full(table.n_rows, np.nan)) for name in lacking})


def with_made_up_columns(table: Table, options: ColumnOptions) -> Table:
    """Return the table with random values in its empty columns, for a rehearsal without the other sites."""
    if not options.allows_lacking_columns:
        return table
    random = np.random.default_rng(0)
    needed = set(map(column_key, options.never_imputed()))
    empty = [name for name, column in table.columns.items() if not column.complete and column.missing().all()]
    made_up = [name for name in empty if column_key(name) not in needed]
    columns = dict(table.columns)
    kinds = dict(table.origin.kinds_in_file)
    for name in made_up:
        if columns[name].levels is None:
            columns[name] = Column(random.uniform(1, 2, table.n_rows))
        else:
            levels = options.levels_of(name) or _MADE_UP_LEVELS
            columns[name] = Column((random.permutation(table.n_rows) % len(levels)).astype(np.int32), levels)
        kinds.pop(name, None)
    lacking = set(map(column_key, options.may_be_lacking()))
    absent = tuple(name for name in table.origin.absent_columns if column_key(name) not in lacking)
    return replace(table, columns=columns, origin=replace(table.origin, kinds_in_file=kinds, absent_columns=absent))
