"""A site's counts at each level. A patient with several rows counts once at each level and outcome that they have."""

import numpy as np

from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.methods.regression.levels.columns import levels_of
from dsml_flower.methods.regression.levels.messages import (
    CompareHazards,
    CountLevels,
    HazardsApart,
    LevelCounts,
    kinds_of_patients,
    n_classes_of,
)
from dsml_flower.site.cohorts.guard import hazards_are_one_apart, is_one_apart
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Column, Table


@handles(CountLevels)
def count_levels(request: CountLevels, rows: Rows) -> LevelCounts:
    """Send each column's table. Under its own rules, the site rounds it and withholds what is small."""
    features = [rows.design.feature(name) for name in request.features]
    if not set(features) <= set(rows.design.predictors):
        raise RunError("it was asked to count the levels of a column that is not in the model.")
    has_own_rules = ROUNDED_LEVELS.applies(rows.min_cell)
    has_policy = ROUNDED_LEVELS.applies(rows.site.policy.min_group_rows)
    training = rows.training
    has_events = kinds_of_patients(rows.schema) > 1
    one_apart = {feature.name: has_events and is_one_apart(feature.name, rows) for feature in features}
    tables = []
    weighted_tables = []
    withheld = []
    for feature, column in rows.design.paired_with(training, features):
        slots = _slots(rows.design, feature, column)
        n_levels = len(levels_of(feature))
        counts = _counts(rows, training, slots, n_levels)
        is_withheld = ROUNDED_LEVELS.withheld(counts[:, : kinds_of_patients(rows.schema)], rows.min_cell)
        if has_own_rules:
            is_withheld |= one_apart[feature.name]
            counts = ROUNDED_LEVELS.rounded(counts, rows.min_cell)
            counts[is_withheld, 1:] = 0
        tables.append(counts)
        withheld.append(is_withheld)
        if request.by_frequency and not has_policy:
            weighted_tables.append(_counts(rows, training, slots, n_levels, rows.frequency_weights))
        else:
            weighted_tables.append(np.zeros(counts.shape))
    return LevelCounts(
        rows=len(rows.y),
        counts=np.vstack(tables),
        copies=np.vstack(weighted_tables),
        sites=np.append(np.concatenate(withheld), has_own_rules).astype(float),
        one_apart=np.array([one_apart[feature.name] for feature in features], float),
    )


@handles(CompareHazards)
def compare_hazards(request: CompareHazards, rows: Rows) -> HazardsApart:
    return HazardsApart(rows=len(rows.y), one_apart=np.array([float(hazards_are_one_apart(rows))]))


def _slots(design: Design, feature: Feature, column: Column) -> np.ndarray:
    """Return each row's level, or -1 if it has none."""
    cells = design.cells_of(feature, column)
    if feature.levels is not None:
        return cells
    return np.select([cells == 0, cells == 1], [0, 1], -1)


def _counts(rows: Rows, table: Table, slots: np.ndarray, n_levels: int, copies: np.ndarray | None = None) -> np.ndarray:
    """Return one column's table. With `copies`, each row stands for so many patients."""
    has_level = slots >= 0

    def patients_in(cells: np.ndarray, is_counted: np.ndarray, n_cells: int) -> np.ndarray:
        if copies is None:
            return table.patients_by(np.where(is_counted, cells, -1), n_cells)
        return np.bincount(cells[is_counted], copies[is_counted], n_cells)

    columns = [patients_in(slots, has_level, n_levels)]
    n_classes = n_classes_of(rows.schema)
    if n_classes:
        classes = rows.y if rows.outcome.count else rows.y > 0
        by_class = patients_in(slots * n_classes + classes, has_level, n_levels * n_classes)
        columns.append(by_class.reshape(n_levels, n_classes))
    elif rows.outcome.kind == "count":
        columns.append(patients_in(slots, has_level & (rows.y > 0), n_levels))
    if rows.outcome.kind == "count":
        events = rows.y if copies is None else rows.y * copies
        columns.append(np.bincount(slots[has_level], events[has_level], n_levels))
    return np.column_stack(columns).astype(float)
