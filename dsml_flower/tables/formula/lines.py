"""The groups of patients that a model's sums can single out, and how many patients each has.

A site sends sums such as X'X. The line of such a sum that belongs to one level is a sum over just that level's rows,
so each such group is called a line: a level, a class, or the rows that are off a number's commonest value.
A reference level has a line too, which is the intercept's less the other levels'.

A slot is a one-hot column, and a gap is a missing value.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.tables.feature import Feature
from dsml_flower.tables.gaps import imputable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.outcome import events_in
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

COMPETING_EVENT = "(competing event)"
_FIRST_ROWS = (200, 10_000)  # most columns show in these that enough patients differ


class Line(NamedTuple):
    """A group of rows that one of a model's sums can single out.

    `other` is a category's unnamed values taken as one level. The values that are `unlisted` have no place."""

    kind: Literal["level", "other", "gaps", "class", "unlisted", "number", "term", "sets"]
    name: str  # of the column, or of the interaction or spline
    value: str | None = None  # the level or the class


def summed_features(schema: Schema) -> list[Feature]:
    """Return the predictors, the strata, and whatever else multiplies a row in the sums. A time only orders them."""
    options = schema.options
    design = schema.design
    roles = [options.entry, options.exposure, options.weights, None if options.has_classes else schema.outcome.column]
    names = [feature.name for feature in design.predictors] + list(options.formulas().strata)
    names += [feature.name for feature in imputable(schema)]  # The chains sum these, auxiliary ones too.
    wanted = {column_key(name) for name in (*names, *roles) if name}
    if options.time is not None:
        wanted.discard(column_key(options.time))
    return [feature for feature in design.features if column_key(feature.name) in wanted]


def lines_of_feature(feature: Feature, exact: bool) -> list[Line]:
    """Return a line for each of a feature's columns in the matrix.

    An `exact` schema is a regression's, which may not merge the values that no site named into one level.
    """
    if feature.levels is None:
        return [Line("number", feature.name)]
    lines = [Line("level", feature.name, level) for level in feature.levels]
    if feature.other_level:
        lines.append(Line("unlisted" if exact else "other", feature.name))
    if feature.missing_level:
        lines.append(Line("gaps", feature.name))
    return lines


def lines_of_outcome(schema: Schema) -> list[Line]:
    """Return a line for each class that is summed, and one for unlisted values where there can be any."""
    outcome = schema.outcome
    lines = [Line("class", outcome.column, name) for name in outcome.names]
    if outcome.kind == "survival":
        # A censored time is in no sum by itself. Set against Cox's sums, Fine and Gray's give the competing events'.
        competing = [Line("class", outcome.column, COMPETING_EVENT)] if schema.family.keeps_competing_at_risk else []
        return lines[1:] + competing
    if outcome.kind == "classes" and (schema.exact or schema.options.levels_of(outcome.column)):
        lines.append(Line("unlisted", outcome.column))
    return lines


def column_lines(schema: Schema) -> list[Line]:
    """Return the lines of the summed features, and then those of the outcome."""
    lines = [line for feature in summed_features(schema) for line in lines_of_feature(feature, schema.exact)]
    matched_sets = schema.options.formulas().matched_sets if schema.options.has_terms else None
    if matched_sets is not None and not schema.options.applies_saved_model:
        lines.append(Line("sets", matched_sets))  # the patients outside their site's largest set
    return lines + lines_of_outcome(schema)


def patients_behind_columns(schema: Schema, table: Table, chosen: Sequence[np.ndarray], enough: int) -> np.ndarray:
    """Count the patients behind each of `column_lines`, in each mask of rows. Past `enough`, it may fall short."""
    design = schema.design
    outcome = schema.outcome
    indices = [np.flatnonzero(mask) for mask in chosen]
    blocks = [np.zeros((len(chosen), 0), int)]
    for feature, column in design.paired_with(table, summed_features(schema)):
        cells = design.cells_of(feature, column)
        if feature.levels is None:
            blocks.append(np.array([[patients_apart(cells, table.patient_numbers, rows, enough)] for rows in indices]))
        else:
            blocks.append(patients_by_slot(table, cells, feature.width, chosen))
    if any(line.kind == "sets" for line in column_lines(schema)):
        sets = np.zeros(table.n_rows) if table.random_groups is None else table.random_groups.astype(float)
        blocks.append(np.array([[patients_apart(sets, table.patient_numbers, rows, enough)] for rows in indices]))
    if outcome.count:
        classes = schema.encode_outcome(table)
        if schema.family.keeps_competing_at_risk:
            classes = events_in(table.label_column(), schema.options)
        by_class = patients_by_slot(table, np.where(classes < 0, outcome.count, classes), outcome.count + 1, chosen)
        # The last slot is for unlisted values or competing events. A status's first, the censored, has no line.
        first = 1 if outcome.kind == "survival" else 0
        blocks.append(by_class[:, first : first + len(lines_of_outcome(schema))])
    return np.hstack(blocks)


def patients_by_slot(table: Table, slots: np.ndarray, width: int, chosen: Sequence[np.ndarray]) -> np.ndarray:
    """Count the patients in each slot, for each mask of `chosen` rows. A row whose slot is -1 counts nowhere."""
    return np.array([table.patients_by(np.where(mask, slots, -1), width) for mask in chosen])


def patients_apart(values: np.ndarray, patients: np.ndarray | None, row_indices: np.ndarray, enough: int) -> int:
    """Count the patients in these rows who are off the commonest value. Past `enough`, it may fall short.

    The column less that value times the intercept's line leaves just their rows."""
    for n_looked_at in (*_FIRST_ROWS, len(row_indices)):
        present = row_indices[:n_looked_at][~np.isnan(values[row_indices[:n_looked_at]])]
        n_apart = _off_one_value(values[present], None if patients is None else patients[present])
        if n_apart >= enough or n_looked_at >= len(row_indices):
            break
    if n_apart or len(present) == len(row_indices):
        return n_apart
    # Beside a single value, the mean that fills the gaps is a second one.
    return _off_one_value(np.isnan(values[row_indices]), None if patients is None else patients[row_indices])


def _off_one_value(cells: np.ndarray, patients: np.ndarray | None) -> int:
    """Return the fewest patients who have a row off one value, whichever value that is."""
    if patients is None:
        return len(cells) - int(np.unique(cells, return_counts=True)[1].max(initial=0))
    _, first_row, patient = np.unique(patients, return_index=True, return_inverse=True)
    first_value = cells[first_row]
    has_one_value = np.bincount(patient, cells != first_value[patient], len(first_row)) == 0
    return len(first_row) - int(np.unique(first_value[has_one_value], return_counts=True)[1].max(initial=0))
