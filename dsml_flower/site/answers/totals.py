"""A site's part of a masked study's totals.

A site whose rules are not for the total applies them to its own part, as if that went in the clear.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.patients import CLASSES_OF_ENOUGH_PATIENTS
from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.disclosure.thin_parts import NO_THIN_PARTS
from dsml_flower.evaluation.class_mix import excess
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
from dsml_flower.tables.names import column_key
from dsml_flower.tables.table import LEFT_OUT

_COMPARED_ROWS = 2_000


@handles(SumColumns)
def sum_columns(request: SumColumns, rows: Rows) -> ColumnTotals:
    table, least, classes, policy = rows.table, rows.least, rows.outcome.count, rows.site.policy
    y, columns = rows.outcome.classes_of(rows.schema.encode_outcome(table)), list(rows.design.paired_with(table))
    held = [rows.parts == fold for fold in rows.header.split.folds]
    jobs: list[Any] = [slice(None), *(~part for part in held)]
    moments, present = [], []
    for (feature, column), by_fold in zip(columns, request.by_fold, strict=True):
        gaps = column.missing()
        present.append([np.count_nonzero(~gaps[job]) for job in jobs])
        patients_by_job = list(map(int, present[-1]))
        if table.patient_numbers is not None:
            patients_by_job = [table.patients(~gaps), *(table.patients(~gaps & ~part) for part in held)]
        if feature.levels is None:
            by_fold &= NO_THIN_PARTS.allows_moments_by_fold(column, table, held, patients_by_job, least)
            values = column.values if column.levels is None else np.full(table.rows, np.nan)
            own = [values, *(values[job] if by_fold else values[:0] for job in jobs[1:])]
            enough = [NO_SMALL_COUNTS.allows_mean(count, least) for count in patients_by_job]
            moments.append(
                [_moments(part if is_enough else part[:0]) for part, is_enough in zip(own, enough, strict=True)]
            )
    class_rows = np.array([np.bincount(y[job] + 1, minlength=classes + 1)[1:] for job in jobs])
    class_rows[1:] *= request.classes_by_fold
    counts = count_columns(rows, request.enough, request.within_sites)
    origin = table.origin if rows.on_totals else NO_SMALL_STEPS.withheld(table.origin, rows.schema.options, policy)
    return ColumnTotals(
        rows=table.rows,
        moments=np.array(moments, object).reshape(-1, len(jobs), 4).swapaxes(0, 1),
        present=NO_SMALL_COUNTS.without_few(np.array(present), least).T,
        class_rows=CLASSES_OF_ENOUGH_PATIENTS.told(class_rows, table, y, least),
        behind=counts.behind,
        varying=counts.varying,
        holders=holders_of(counts.varying[0], rows),
        sparse_sites=1 * counts.is_sparse,
        left_out=np.array([[getattr(origin, step), origin.patients_at(step)] for step in LEFT_OUT]).T,
        sites_withholding=np.array([step in origin.withheld_steps for step in LEFT_OUT], int),
        condition=_condition_moments(rows),
    )


def _condition_moments(rows: Rows) -> np.ndarray:
    """For each column of the condition that is a measurement here: 1, its rough mean, and its rough mean square."""
    own = {column_key(column.name): column for column in rows.table.origin.condition}
    least = rows.site.policy.min_group_rows
    moments = []
    for name in rows.schema.options.condition_columns():
        column = own.get(column_key(name))
        if column is None or column.mean is None or not NO_SMALL_COUNTS.allows_mean(column.rows, least):
            moments.append([Fraction(0)] * 3)
        else:
            mean, spread = Fraction(column.mean), Fraction(column.spread)
            moments.append([Fraction(1), mean, mean**2 + spread**2])
    return np.array(moments, object).reshape(-1, 3)


def _moments(values: np.ndarray) -> list[Fraction]:
    """Exact fractions, so that no scale and no offset costs a digit when the server takes the sum's square away."""
    gaps = np.isnan(values)
    values = values[~gaps] if gaps.any() else values
    if not len(values):
        return [Fraction(0)] * 4
    shifted = values - values[0]
    shifted -= (offset := shifted.mean())
    mean, within = Fraction(values[0]) + Fraction(offset), Fraction(shifted @ shifted)
    return [Fraction(len(values)), len(values) * mean, within + len(values) * mean**2, within]


@handles(Compare)
def compare(request: Compare, rows: Rows) -> Unlikeness:
    _require_condition_alike(request.condition, rows)
    numeric = [pair for pair in rows.design.paired_with(rows.table) if pair[0].levels is None]
    unlike = []
    for (feature, column), (count, mean, variance) in zip(numeric, request.moments, strict=True):
        own = column.values[:: len(column.values) // _COMPARED_ROWS + 1]  # a unit shows in a sample
        present, own = np.count_nonzero(~column.missing()), own[~np.isnan(own)]
        if feature.constant or feature.codes == (0, 1):  # these have no unit
            continue
        if len(own) < FEWEST_VALUES or count - present < FEWEST_VALUES:
            continue
        if not NO_SMALL_COUNTS.allows_mean(rows.table.patients(~column.missing()), rows.site.policy.min_group_rows):
            continue
        is_duration = rows.schema.options.is_duration(feature.name) and present >= FEWEST_DURATIONS
        site, whole = Moments(int(present), own.mean(), own.var()), Moments(count, mean, variance)
        if apart_from_the_rest(site, whole, bool(is_duration)):
            unlike.append(feature.name)
    counts = np.bincount(rows.outcome.classes_of(rows.y) + 1, minlength=rows.outcome.count + 1)[1:]
    counts[_hidden_classes(rows)] = 0
    unlike = [] if rows.table.origin.dealt else unlike
    return Unlikeness(
        rows=len(rows.y),
        excess=np.array([excess(counts, request.class_rows)]),
        unlike=tuple(unlike),
        size=own_size(rows) if rows.site.name in request.to_count else None,
    )


def _hidden_classes(rows: Rows) -> list[int]:
    if rows.least == 1:
        return []
    classes = rows.outcome.classes_of(rows.y)
    return CLASSES_OF_ENOUGH_PATIENTS.hidden(rows.training, classes, rows.outcome.count, rows.least)


def _require_condition_alike(total: np.ndarray, rows: Rows) -> None:
    """Each site counts as one, since the total of all rows, less that of the chosen ones, would tell of the others."""
    names = rows.schema.options.condition_columns()
    for name, own, whole in zip(names, _condition_moments(rows), total, strict=False):
        is_measured_here, measuring_sites = own[0], whole[0]
        if not is_measured_here or measuring_sites < 2:
            continue
        if apart_from_the_rest(Moments.of_sums(*own), Moments.of_sums(*whole)):
            raise InputError(
                f"its values of {quoted(name)} are unlike the other sites' taken together, so ⟦where⟧ may choose "
                f"other rows there than is meant. {advice_on_units(name)}"
            )


@handles(SumWeights)
def sum_weights(request: SumWeights, rows: Rows) -> ClassWeights:
    copies = np.bincount(rows.y, rows.copies, rows.outcome.count)
    copies[_hidden_classes(rows)] = 0
    return ClassWeights(rows=len(rows.y), copies=copies)


@handles(SumWeightedMoments)
def sum_weighted_moments(request: SumWeightedMoments, rows: Rows) -> WeightedMoments:
    training = without_thin_columns(rows.training, rows.least)
    numeric, moments = [one for one in rows.design.features if one.levels is None], []
    for feature, column in rows.design.paired_with(training, numeric):
        values = (rows.design.cells_of(feature, column) - feature.mean) / feature.scale
        present = NO_FEW_GAPS.counts_as_present(np.isnan(values), training, rows.least)
        values = np.nan_to_num(values)
        moments.append(np.array([np.ones(len(values)), present, values, values**2]) @ rows.copies)
    return WeightedMoments(rows=len(rows.y), moments=np.reshape(moments, (-1, 4)))
