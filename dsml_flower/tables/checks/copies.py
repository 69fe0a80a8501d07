"""Rows that are there twice, in one table or in two, beyond what coarse columns bring about by chance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.table import Column, Table

_FIRST_LOOK = 4  # of the most varied columns; rows that differ in these need no further look
_CHANCE_OF_FALSE_ALARM = 0.002  # in a whole study


class Shared(NamedTuple):
    one: str
    other: str
    rows: int


def doubled_row(table: Table) -> int | None:
    """One of the copies, if many rows are there exactly twice.

    Rows that agree by chance, however unevenly they are spread, also agree in threes: for any mixture of Poisson
    counts, twice^2 <= 1.5 * once * thrice.
    """
    columns = [*filter(None, [table.labels]), *table.columns.values()]
    columns += [Column(numbers) for numbers in (table.groups, table.declared_patients) if numbers is not None]
    varied = sorted(columns, key=lambda column: -len(np.unique(column.values[:100])))
    for looked_at in (varied[:_FIRST_LOOK], columns):
        keys = _row_keys(looked_at)
        ordered = np.sort(keys)
        if np.sum(ordered[1:] == ordered[:-1]) < max(10, 0.05 * table.rows):
            return None
    once, twice, thrice = np.bincount(np.minimum(np.unique(keys, return_counts=True)[1], 4), minlength=4)[1:4].tolist()
    if twice < 10 or twice**2 <= 1.5 * (once + 3) * (3 * thrice + 5):
        return None
    return int(np.argmax(pd.Series(keys).duplicated()))


def shared_rows(tables: Mapping[str, Table]) -> list[Shared]:
    """The pairs of tables with rows in common. `rows` counts those of the later table."""
    by_key = [{column_key(name): column for name, column in table.columns.items()} for table in tables.values()]
    common = [key for key in by_key[0] if all(key in columns for columns in by_key)]
    if len(tables) < 2 or not common:
        return []
    labels = [[*filter(None, [table.labels])] for table in tables.values()]
    varied = sorted(common, key=lambda key: -len(np.unique(by_key[0][key].values[:100])))
    for looked_at in (varied[:_FIRST_LOOK], common):
        keys = [
            _row_keys([*own, *map(columns.__getitem__, looked_at)]) for own, columns in zip(labels, by_key, strict=True)
        ]
        if np.count_nonzero(np.diff(np.sort(np.concatenate(keys))) == 0) < 3:
            return []
        distinct, counts = zip(*(np.unique(one, return_counts=True) for one in keys), strict=True)
        every, index = np.unique(np.concatenate(distinct), return_inverse=True)
        if len(every) > len(index) - 3:
            return []
    from scipy.sparse import csr_array

    holds = csr_array((np.ones(len(index)), (np.repeat(range(len(tables)), list(map(len, distinct))), index)))
    shared, rows = np.triu((holds @ holds.T).toarray(), 1), np.array(list(map(len, keys)), float)
    beyond = _beyond_chance(shared, rows, counts) & (shared >= 0.02 * np.minimum.outer(rows, rows))
    whole = np.array([[len(a) >= 10 and np.array_equal(a, b) for b in keys] for a in keys]) & (shared > 0)
    names = list(tables)
    return [
        Shared(names[one], names[other], int(np.isin(keys[other], distinct[one]).sum()))
        for one, other in np.argwhere((beyond & (shared >= 3)) | whole)[:20]
    ]


def _beyond_chance(shared: np.ndarray, rows: np.ndarray, counts: Sequence[np.ndarray]) -> np.ndarray:
    """The chance that two rows of one table agree says how many would agree between two tables."""
    from scipy.special import pdtrc

    agreeing, pairs = np.array([np.sum(one * (one - 1.0)) for one in counts]), rows**2 - rows
    in_the_two = np.add.outer(agreeing, agreeing) / np.maximum(np.add.outer(pairs, pairs), 1)
    in_all = (agreeing.sum() + 1) / max(pairs.sum(), 1)  # two small tables may show none by luck
    expected = 1.5 * np.outer(rows, rows) * np.maximum(in_the_two, in_all)
    comparisons = len(rows) * (len(rows) - 1) / 2
    return pdtrc(np.maximum(shared - 1, 0), expected) < _CHANCE_OF_FALSE_ALARM / comparisons


def _row_keys(columns: Sequence[Column]) -> np.ndarray:
    keys = np.zeros(len(columns[0].values), np.uint64)
    for column in columns:
        if column.levels is None:
            cells = np.where(np.isnan(column.values), np.inf, column.values + 0.0).view(np.uint64)
        else:
            cells = hash_array(np.array([*map(folded_key, column.levels), ""], object))[column.values]
        keys = hash_array(keys ^ cells)
    return keys
