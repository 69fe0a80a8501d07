"""Rows that are there twice, in one table or in two, beyond what coarse columns bring about by chance.

Rows are compared by their keys, which are hashes of their cells.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.table import Column, Table

_FEWEST_SHARED = 3
_SHARE_THAT_MATTERS = 0.02  # of the smaller table's rows
_MAX_PAIRS = 20  # that are reported

_FIRST_LOOK = 4  # of the most varied columns; rows that differ in these need no further look
_CHANCE_OF_FALSE_ALARM = 0.002  # in a whole study
_ROWS_TO_JUDGE_VARIETY = 100
_FEWEST_EQUAL_ROWS = 10  # for two tables that are the same, row for row, to be reported whatever the chance
_MARGIN_ON_CHANCE = 1.5  # times the rows that two tables are estimated to share by chance

# Copies within one table.
_FEWEST_DOUBLED = 10
_MIN_DOUBLED_SHARE = 0.05
_POISSON_BOUND = 1.5  # See `doubled_row`.
# The bound is for expected counts, so the observed ones are given these empirical margins.
_MARGIN_ON_ONCE = 3
_FACTOR_ON_THRICE = 3
_MARGIN_ON_THRICE = 5


class Shared(NamedTuple):
    """Two tables by name, and the number of rows of the second that the first has too."""

    first: str
    second: str
    rows: int


def doubled_row(table: Table) -> int | None:
    """Return the index of one of the copies, if many rows are there exactly twice.

    Rows that agree by chance, however unevenly they are spread, also agree in threes: for any mixture of Poisson
    counts, twice^2 <= 1.5 * once * thrice, where each is the number of distinct rows that occur so often.
    """
    columns = [*filter(None, [table.labels]), *table.columns.values()]
    columns += [Column(numbers) for numbers in (table.groups, table.declared_patients) if numbers is not None]
    varied = sorted(columns, key=lambda column: -_variety(column))
    for looked_at in (varied[:_FIRST_LOOK], columns):
        keys = _row_keys(looked_at)
        ordered = np.sort(keys)
        if np.sum(ordered[1:] == ordered[:-1]) < max(_FEWEST_DOUBLED, _MIN_DOUBLED_SHARE * table.n_rows):
            return None
    _, n_copies = np.unique(keys, return_counts=True)
    once, twice, thrice = (int(np.sum(n_copies == times)) for times in (1, 2, 3))
    chance_bound = _POISSON_BOUND * (once + _MARGIN_ON_ONCE) * (_FACTOR_ON_THRICE * thrice + _MARGIN_ON_THRICE)
    if twice < _FEWEST_DOUBLED or twice**2 <= chance_bound:
        return None
    return int(np.argmax(pd.Series(keys).duplicated()))


def shared_rows(tables: Mapping[str, Table]) -> list[Shared]:
    """Return the pairs of tables that have more rows in common than chance explains."""
    keys = _keys_if_shared(list(tables.values()))
    if keys is None:
        return []
    distinct, counts = zip(*(np.unique(table_keys, return_counts=True) for table_keys in keys), strict=True)
    n_shared = _count_shared(distinct)
    n_rows = np.array(list(map(len, keys)), float)
    are_many = (n_shared >= _FEWEST_SHARED) & (n_shared >= _SHARE_THAT_MATTERS * np.minimum.outer(n_rows, n_rows))
    are_equal = np.array([[_are_equal(first, second) for second in keys] for first in keys])
    is_suspect = (_beyond_chance(n_shared, n_rows, counts) & are_many) | (are_equal & (n_shared > 0))
    names = list(tables)
    return [
        Shared(names[first], names[second], int(np.isin(keys[second], distinct[first]).sum()))
        for first, second in np.argwhere(is_suspect)[:_MAX_PAIRS]
    ]


def _are_equal(first_keys: np.ndarray, second_keys: np.ndarray) -> bool:
    return len(first_keys) >= _FEWEST_EQUAL_ROWS and np.array_equal(first_keys, second_keys)


def _variety(column: Column) -> int:
    """Return the number of distinct values in a column's first rows."""
    return len(np.unique(column.values[:_ROWS_TO_JUDGE_VARIETY]))


def _keys_if_shared(tables: list[Table]) -> list[np.ndarray] | None:
    """Return each table's row keys over the columns that all have, or None if hardly any row is in two tables."""
    by_key = [{column_key(name): column for name, column in table.columns.items()} for table in tables]
    common = [key for key in by_key[0] if all(key in columns for columns in by_key)]
    if len(tables) < 2 or not common:
        return None
    varied = sorted(common, key=lambda key: -_variety(by_key[0][key]))
    for looked_at in (varied[:_FIRST_LOOK], common):
        keys = []
        for table, columns in zip(tables, by_key, strict=True):
            labels = [] if table.labels is None else [table.labels]
            keys.append(_row_keys(labels + [columns[key] for key in looked_at]))
        if _count_repeats(keys) < _FEWEST_SHARED:  # This counts repeats within a table too, but is quicker.
            return None
        if _count_repeats([np.unique(table_keys) for table_keys in keys]) < _FEWEST_SHARED:
            return None
    return keys


def _count_repeats(keys: list[np.ndarray]) -> int:
    """Return the number of keys, over all the arrays, that repeat an earlier one."""
    return int(np.count_nonzero(np.diff(np.sort(np.concatenate(keys))) == 0))


def _count_shared(distinct: Sequence[np.ndarray]) -> np.ndarray:
    """Return an upper triangular matrix of the number of distinct keys that each two tables share."""
    from scipy.sparse import csr_array

    _, key_indices = np.unique(np.concatenate(distinct), return_inverse=True)
    table_indices = np.repeat(range(len(distinct)), list(map(len, distinct)))
    holds = csr_array((np.ones(len(key_indices)), (table_indices, key_indices)))
    return np.triu((holds @ holds.T).toarray(), 1)


def _beyond_chance(n_shared: np.ndarray, n_rows: np.ndarray, counts: Sequence[np.ndarray]) -> np.ndarray:
    """Flag the pairs of tables that share more rows than a Poisson count would.

    The chance that two rows of one table agree says how many would agree between two tables."""
    from scipy.special import pdtrc

    # These count, for each table, the ordered pairs of its rows that agree, and all its ordered pairs.
    agreeing = np.array([np.sum(n_copies * (n_copies - 1.0)) for n_copies in counts])
    pairs = n_rows**2 - n_rows
    in_the_two = np.add.outer(agreeing, agreeing) / np.maximum(np.add.outer(pairs, pairs), 1)
    in_all = (agreeing.sum() + 1) / max(pairs.sum(), 1)  # two small tables may show none by luck
    expected = _MARGIN_ON_CHANCE * np.outer(n_rows, n_rows) * np.maximum(in_the_two, in_all)
    comparisons = len(n_rows) * (len(n_rows) - 1) / 2
    # pdtrc(n - 1, mean) is the chance of n or more, and the limit has Bonferroni's correction.
    return pdtrc(np.maximum(n_shared - 1, 0), expected) < _CHANCE_OF_FALSE_ALARM / comparisons


def _row_keys(columns: Sequence[Column]) -> np.ndarray:
    """Return a 64-bit hash of each row, which does not depend on how its levels are numbered or spelled."""
    keys = np.zeros(len(columns[0].values), np.uint64)
    for column in columns:
        if column.levels is None:
            # The bits are hashed, so all NaNs must become one pattern, and adding 0.0 turns -0.0 into 0.0.
            cells = np.where(np.isnan(column.values), np.inf, column.values + 0.0).view(np.uint64)
        else:
            cells = hash_array(np.array([*map(folded_key, column.levels), ""], object))[column.values]
        keys = hash_array(keys ^ cells)
    return keys
