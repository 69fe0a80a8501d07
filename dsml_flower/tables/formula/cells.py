"""The cells into which some columns divide the rows: each combination of their levels, or of their few values."""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Table


def has_few_values(feature: Feature) -> bool:
    return feature.levels is not None or bool(feature.codes)


def count_cells(features: Sequence[Feature]) -> int:
    return math.prod(map(_count_values, features))


def cell_of_each_row(features: Sequence[Feature], design: Design, table: Table) -> np.ndarray:
    """Return each row's cell, or -1 if it lacks a value. Each of the features must have few values."""
    cells = np.zeros(table.n_rows, np.int64)
    is_known = np.ones(table.n_rows, bool)
    for feature, column in design.paired_with(table, features):
        values = design.cells_of(feature, column)
        possible = sorted(feature.codes) if feature.levels is None else list(range(feature.width))
        is_known &= np.isin(values, possible)
        cells = cells * len(possible) + np.searchsorted(possible, values)
    return np.where(is_known, cells, -1)


def _count_values(feature: Feature) -> int:
    return len(feature.codes) if feature.levels is None else feature.width
