"""A site's part of a masked study's totals.

A site whose rules are not for the total applies them to its own part, as if that went in the clear. `rows.min_cell` is
then its policy's limit, and is otherwise 1.

The *jobs* here are the fit to all rows, and then each fold's. The *condition* is ⟦where⟧, the setting that chooses the
study's rows.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.patients import CLASSES_OF_ENOUGH_PATIENTS
from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.disclosure.thin_parts import NO_THIN_PARTS
from dsml_flower.evaluation.class_mix import excess
from dsml_flower.models.tally import rows_by_class
from dsml_flower.protocol.total_messages import (
    ClassWeights,
    ColumnTotals,
    Compare,
    SumColumns,
    SumWeightedMoments,
    SumWeights,
    Unlikeness,
    WeightedMoments,
)
from dsml_flower.site.answers.census import own_size
from dsml_flower.site.answers.line_counts import count_columns, holders_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.checks.units import (
    FEWEST_DURATIONS,
    FEWEST_VALUES,
    Moments,
    advice_on_units,
    apart_from_the_rest,
)
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.table import LEFT_OUT, Column

_COMPARED_ROWS = 2_000  # A unit shows in a sample.


class _ExactMoments(NamedTuple):
    """Fractions, so that no scale and no offset costs a digit when the coordinator takes the sum's square away."""

    n_values: Fraction = Fraction(0)
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    squares_about_mean: Fraction = Fraction(0)


class _RoughSize(NamedTuple):
    """A site's part in the size of a column that chooses rows. It is all zeros if that is no measurement here."""

    n_sites: Fraction = Fraction(0)
    mean: Fraction = Fraction(0)
    mean_square: Fraction = Fraction(0)


@handles(SumColumns)
def sum_columns(request: SumColumns, rows: Rows) -> ColumnTotals:
    """Return the counts and moments of all rows, and of each fold's training rows."""
    table = rows.table
    y = rows.outcome.classes_of(rows.schema.encode_outcome(table))
    held_back = [rows.parts == fold for fold in rows.header.split.folds]
    training = [~is_held_back for is_held_back in held_back]

    present, moments = _measure_columns(request, rows, held_back, training)
    # The axes are turned from (column, job, moment) to (moment, job, column).
    shape = (-1, 1 + len(training), len(_ExactMoments._fields))
    counts, sums, squares, squares_within = np.array(moments, object).reshape(shape).T

    n_classes = rows.outcome.count
    class_rows = np.array([rows_by_class(y, n_classes), *(rows_by_class(y[mask], n_classes) for mask in training)])
    if not request.classes_by_fold:
        class_rows[1:] = 0
    lines = count_columns(rows, request.enough, request.within_sites)
    origin = table.origin  # It counts the rows that each step of `LEFT_OUT` took from the file.
    if not rows.on_totals:
        origin = NO_SMALL_STEPS.withheld(origin, rows.schema.options, rows.site.policy)
    condition = _condition_sizes(rows)
    return ColumnTotals(
        rows=table.n_rows,
        value_counts=counts,
        value_sums=sums,
        value_squares=squares,
        squares_within_sites=squares_within,
        present=NO_SMALL_COUNTS.without_few(np.reshape(present, shape[:2]), rows.min_cell).T,
        class_rows=CLASSES_OF_ENOUGH_PATIENTS.told(class_rows, table, y, rows.min_cell),
        behind=lines.behind,
        varying=lines.varying,
        holders=holders_of(lines.varying[0], rows),
        sparse_sites=lines.is_sparse.astype(int),
        left_out=np.array([[getattr(origin, step), origin.patients_at(step)] for step in LEFT_OUT]).T,
        sites_withholding=np.array([step in origin.withheld_steps for step in LEFT_OUT], int),
        condition_sites=np.array([size.n_sites for size in condition], object),
        condition_means=np.array([size.mean for size in condition], object),
        condition_mean_squares=np.array([size.mean_square for size in condition], object),
    )


def _measure_columns(
    request: SumColumns, rows: Rows, held_back: list[np.ndarray], training: list[np.ndarray]
) -> tuple[list[list[np.intp]], list[list[_ExactMoments]]]:
    """Return, by column and then by job, every column's rows with a value, and every numeric column's moments."""
    table = rows.table
    present = []
    moments = []
    for (feature, column), by_fold in zip(rows.design.paired_with(table), request.by_fold, strict=True):
        has_value = ~column.missing()
        present.append([np.count_nonzero(has_value), *(np.count_nonzero(has_value & mask) for mask in training)])
        if feature.levels is not None:
            continue
        patients = [int(n_rows) for n_rows in present[-1]]
        if table.patient_numbers is not None:
            patients = [table.patients(has_value), *(table.patients(has_value & mask) for mask in training)]
        by_fold &= NO_THIN_PARTS.allows_moments_by_fold(column, table, held_back, patients, rows.min_cell)
        moments.append(_moments_by_job(column, training, patients, by_fold, rows.min_cell))
    return present, moments


def _moments_by_job(
    column: Column, training: list[np.ndarray], patients: list[int], by_fold: bool, min_cell: int
) -> list[_ExactMoments]:
    """Return a column's moments in all rows, and in each fold's `training` rows. Those that are withheld are zeros.

    `patients` counts those with a value, in the same order.
    """
    moments = [_ExactMoments()] * len(patients)
    if column.levels is not None:  # It holds text here.
        return moments
    if NO_SMALL_COUNTS.allows_mean(patients[0], min_cell):
        moments[0] = _exact_moments(column.values)
    for job, mask in enumerate(training, start=1):
        if by_fold and NO_SMALL_COUNTS.allows_mean(patients[job], min_cell):
            moments[job] = _exact_moments(column.values[mask])
    return moments


def _exact_moments(values: np.ndarray) -> _ExactMoments:
    """Return the moments of the values that are not missing."""
    is_missing = np.isnan(values)
    if is_missing.any():
        values = values[~is_missing]
    n_values = len(values)
    if not n_values:
        return _ExactMoments()
    # The values are centred in two steps, so that a large offset takes no digit from their spread.
    deviations = values - values[0]
    offset = deviations.mean()
    deviations -= offset
    mean = Fraction(values[0]) + Fraction(offset)
    about_mean = Fraction(deviations @ deviations)
    return _ExactMoments(Fraction(n_values), n_values * mean, about_mean + n_values * mean**2, about_mean)


def _condition_sizes(rows: Rows) -> list[_RoughSize]:
    """Return the rough size of each column that ⟦where⟧ names."""
    by_key = {column_key(column.name): column for column in rows.table.origin.condition}
    min_cell = rows.site.policy.min_group_rows
    sizes = []
    for name in rows.schema.options.condition_columns():
        column = by_key.get(column_key(name))
        if column is None or column.mean is None or not NO_SMALL_COUNTS.allows_mean(column.rows, min_cell):
            sizes.append(_RoughSize())
        else:
            mean = Fraction(column.mean)
            sizes.append(_RoughSize(Fraction(1), mean, mean**2 + Fraction(column.spread) ** 2))
    return sizes


@handles(Compare)
def compare(request: Compare, rows: Rows) -> Unlikeness:
    """Say in which columns the site seems to have another unit, and how far its mix of classes is from the total's."""
    _require_condition_alike(request, rows)
    numeric = [(feature, column) for feature, column in rows.design.paired_with(rows.table) if feature.levels is None]
    totals = map(Moments, request.value_counts, request.means, request.variances)
    unlike = []
    for (feature, column), total in zip(numeric, totals, strict=True):
        if _seems_in_another_unit(feature, column, total, rows):
            unlike.append(feature.name)
    class_rows = rows_by_class(rows.outcome.classes_of(rows.y), rows.outcome.count)
    class_rows[_hidden_classes(rows)] = 0
    return Unlikeness(
        rows=len(rows.y),
        excess=np.array([excess(class_rows, request.class_rows)]),
        unlike=() if rows.table.origin.dealt else tuple(unlike),  # Sites that were dealt from one file share its units.
        size=own_size(rows) if rows.site.name in request.to_count else None,
    )


def _seems_in_another_unit(feature: Feature, column: Column, total: Moments, rows: Rows) -> bool:
    """Whether the column's values here are far from the other sites', given enough on both sides to compare."""
    if feature.constant or feature.codes == (0, 1):  # These have no unit.
        return False
    has_value = ~column.missing()
    n_present = int(np.count_nonzero(has_value))
    sample = column.values[:: len(column.values) // _COMPARED_ROWS + 1]
    sample = sample[~np.isnan(sample)]
    if len(sample) < FEWEST_VALUES or total.weight - n_present < FEWEST_VALUES:
        return False
    if not NO_SMALL_COUNTS.allows_mean(rows.table.patients(has_value), rows.site.policy.min_group_rows):
        return False
    is_duration = rows.schema.options.is_duration(feature.name) and n_present >= FEWEST_DURATIONS
    return apart_from_the_rest(Moments(n_present, sample.mean(), sample.var()), total, bool(is_duration))


def _hidden_classes(rows: Rows) -> list[int]:
    """Return the classes of which the site has too few patients to add anything to a total."""
    if rows.min_cell == 1:
        return []
    classes = rows.outcome.classes_of(rows.y)
    return CLASSES_OF_ENOUGH_PATIENTS.hidden(rows.training, classes, rows.outcome.count, rows.min_cell)


def _require_condition_alike(request: Compare, rows: Rows) -> None:
    """Refuse a column of ⟦where⟧ whose values here are unlike the other sites'.

    Each site counts as one, since the total of all rows, less that of the chosen ones, would tell of the others.
    """
    names = rows.schema.options.condition_columns()
    totals = map(_RoughSize, request.condition_sites, request.condition_means, request.condition_mean_squares)
    for name, here, total in zip(names, _condition_sizes(rows), totals, strict=False):
        if not here.n_sites or total.n_sites < 2:
            continue
        if apart_from_the_rest(Moments.of_sums(*here), Moments.of_sums(*total)):
            raise InputError(
                f"its values of {quoted(name)} are unlike the other sites' taken together, so ⟦where⟧ may choose "
                f"other rows there than is meant. {advice_on_units(name)}"
            )


@handles(SumWeights)
def sum_weights(request: SumWeights, rows: Rows) -> ClassWeights:
    """Return each class's sum of frequency weights, or 0 for a class of too few patients."""
    weights = np.bincount(rows.y, rows.frequency_weights, rows.outcome.count)
    weights[_hidden_classes(rows)] = 0
    return ClassWeights(rows=len(rows.y), weights=weights)


@handles(SumWeightedMoments)
def sum_weighted_moments(request: SumWeightedMoments, rows: Rows) -> WeightedMoments:
    """Return the weighted sums of the standardised numeric columns, in which a missing value counts as the mean."""
    training = without_thin_columns(rows.training, rows.min_cell)
    numeric = [feature for feature in rows.design.features if feature.levels is None]
    by_feature = []
    for feature, column in rows.design.paired_with(training, numeric):
        values = (rows.design.cells_of(feature, column) - feature.mean) / feature.scale
        is_present = NO_FEW_GAPS.counts_as_present(np.isnan(values), training, rows.min_cell)
        values = np.nan_to_num(values)
        by_feature.append(np.array([np.ones(len(values)), is_present, values, values**2]) @ rows.frequency_weights)
    all_weights, present_weights, sums, squares = np.reshape(by_feature, (-1, 4)).T
    return WeightedMoments(
        rows=len(rows.y),
        all_weights=all_weights,
        present_weights=present_weights,
        value_sums=sums,
        value_squares=squares,
    )
