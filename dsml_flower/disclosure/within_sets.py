"""The patients behind a line of a survival model whose strata or entry times divide a site into compared sets.

Such a model sums only what differs within a set. A hundred treated patients whose sets hold no other kind add nothing,
and one treated patient beside a control is then all that the estimate rests on.
"""

from collections.abc import Sequence

import numpy as np

from dsml_flower.models.matrix import Matrix
from dsml_flower.tables.compared_sets import NOT_COMPARED, compared_sets
from dsml_flower.tables.formula.lines import Line, column_lines, lines_of_feature, patients_behind_columns
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_FIRST_ROWS = 2_000  # As a rule these hold enough patients, and the rest need no sorting.


def behind_lines_within_sets(
    schema: Schema, table: Table, chosen: Sequence[np.ndarray], in_the_sums: np.ndarray, enough: int
) -> np.ndarray:
    """Return the patients behind each of `column_lines`, by mask. `in_the_sums` counts them without regard to sets."""
    options = schema.options
    dividing = {
        column_key(name) for name in (options.entry, options.grouping_column, *options.formulas().strata) if name
    }
    in_all_rows = patients_behind_columns(schema, table, chosen, enough)
    within_sets = _differing_within_sets(schema, table, chosen, enough)
    counts = in_the_sums.copy()
    for index, line in enumerate(column_lines(schema)):
        # A stratum or a late entry takes its patients out of risk sets, and a model without it would show by how much.
        if column_key(line.name) in dividing:
            counts[:, index] = in_all_rows[:, index]
        elif line in within_sets:
            counts[:, index] = within_sets[line]
    return counts


def _differing_within_sets(
    schema: Schema, table: Table, chosen: Sequence[np.ndarray], enough: int
) -> dict[Line, np.ndarray]:
    """Count the patients who are unlike their set, for each line of a predictor and each mask of `chosen` rows.

    Past `enough`, a count may fall short.
    """
    design = schema.design
    sets = compared_sets(table, schema)
    compared = np.flatnonzero(sets != NOT_COMPARED)
    compared = compared[np.argsort(sets[compared], kind="stable")]
    shares = _shares_of_patients(table)

    def count(values: np.ndarray) -> np.ndarray:
        for rows in (compared[:_FIRST_ROWS], compared):
            unlike = rows[_off_the_commonest(values[rows], sets[rows], shares[rows])]
            counts = np.array([table.patients(unlike[mask[unlike]]) for mask in chosen])
            if counts.min() >= enough:
                break
        return counts

    by_line = {}
    for feature, column in design.paired_with(table, design.predictors):
        cells = design.cells_of(feature, column)
        for slot, line in enumerate(lines_of_feature(feature, schema.exact)):
            by_line[line] = count(cells if feature.levels is None else cells == slot)
    return by_line


def apart_within_sets(X: Matrix, table: Table, schema: Schema, enough: int) -> np.ndarray:
    """Count, up to `enough`, the patients who are unlike their set in each column of the table's matrix."""
    sets = compared_sets(table, schema)
    compared = np.flatnonzero(sets != NOT_COMPARED)
    shares = _shares_of_patients(table)[compared]

    def count(values: np.ndarray) -> int:
        return table.patients(compared[_off_the_commonest(values[compared], sets[compared], shares)])

    counts = np.zeros(X.width, int)
    for column, values in zip(X.places, X.numbers, strict=True):
        counts[column] = count(values)
    for codes in X.codes:
        for column in np.unique(codes[codes < X.width]):
            counts[column] = count(codes == column)
    return np.minimum(counts, enough)


def _shares_of_patients(table: Table) -> np.ndarray:
    """Return each row's share of its patient, whose rows make one together."""
    if table.patient_numbers is None:
        return np.ones(table.n_rows)
    return 1 / np.bincount(table.patient_numbers)[table.patient_numbers]


def _off_the_commonest(values: np.ndarray, sets: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Flag the rows whose value is not the one that most patients of their set have. A gap is a value."""
    distinct, value_of_row = np.unique(values, return_inverse=True)
    pairs, pair_of_row = np.unique(sets * len(distinct) + value_of_row, return_inverse=True)
    set_of_pair = pairs // max(len(distinct), 1)
    order = np.lexsort((-np.bincount(pair_of_row, shares), set_of_pair))  # by set, and within it the commonest first
    is_commonest = np.zeros(len(pairs), bool)
    is_commonest[order] = np.diff(set_of_pair[order], prepend=-1) > 0
    return ~is_commonest[pair_of_row]
