"""A site's part of a masked study's totals.

A site whose rules are not for the total applies them to its own part, as if that went in the clear.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.patients import CLASSES_OF_ENOUGH_PATIENTS
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.evaluation.class_mix import excess
from dsml_flower.federation.total_messages import (
    ClassWeights,
    ColumnTotals,
    Compare,
    CountTerms,
    SumColumns,
    SumWeightedMoments,
    SumWeights,
    TermTotals,
    Unlikeness,
    WeightedMoments,
)
from dsml_flower.site.census import own_size
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.design import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.support import compound_terms, patients_behind
from dsml_flower.tables.table import LEFT_OUT, Column, Table
from dsml_flower.tables.units import FEWEST_DURATIONS, FEWEST_VALUES, Moments, advice_on_units, apart_from_the_rest
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import quoted

_PLENTY = 100
_COMPARED_ROWS = 2_000


@handles(SumColumns)
def sum_columns(request: SumColumns, rows: Rows) -> ColumnTotals:
    table, least, classes, policy = rows.table, rows.least, rows.outcome.count, rows.site.policy
    y, columns = rows.outcome.classes_of(rows.schema.encode_outcome(table)), list(rows.design.paired_with(table))
    held = [rows.parts == fold for fold in rows.header.split.folds]
    jobs: list[Any] = [slice(None), *(~part for part in held)]
    moments, present, measured = [], [], []
    for (feature, column), by_fold in zip(columns, request.by_fold, strict=True):
        gaps = column.missing()
        present.append([np.count_nonzero(~gaps[job]) for job in jobs])
        patients_by_job = list(map(int, present[-1]))
        if table.patient_numbers is not None:
            patients_by_job = [table.patients(~gaps & _mask(table, job)) for job in jobs]
        measured.append(patients_by_job[0])
        if feature.levels is None:
            by_fold &= not any(0 < patients_by_job[0] - count < least for count in patients_by_job[1:])
            values = column.values if column.levels is None else np.full(table.rows, np.nan)
            own = [values, *(values[job] if by_fold else values[:0] for job in jobs[1:])]
            enough = [count >= least for count in patients_by_job]
            moments.append(
                [_moments(part if is_enough else part[:0]) for part, is_enough in zip(own, enough, strict=True)]
            )
    class_rows = np.array([np.bincount(y[job] + 1, minlength=classes + 1)[1:] for job in jobs])
    lines = [_lines(rows, feature, column) for feature, column in columns] + [(y, classes)]
    widths, parts = [width for _, width in lines], [*jobs, *held]

    def patients(among: list[np.ndarray]) -> np.ndarray:
        return np.array([np.concatenate([_patients(table, *line, part) for line in lines]) for part in among])

    behind, counted = patients(parts), rows.schema.contributing(table)
    varying = behind.copy() if counted.all() else patients(parts := [counted & _mask(table, part) for part in parts])
    if request.within_sites:  # a site adds nothing for what is the same in all its rows, the outcome included
        levels = np.repeat([*(feature.levels is not None for feature, _ in columns), False], widths)
        rest = np.array([_patients(table, np.ones(table.rows, bool), 1, part) for part in parts]) - varying
        varying[:, levels & (rest[0] == 0)] = 0
        varying = np.where(levels & (varying > 0) & (rest > 0), np.minimum(varying, rest), varying)
        if rows.outcome.kind == "classes":
            varying[:, :-classes] *= np.count_nonzero(class_rows[0]) > 1
    sparse = np.repeat(
        [*(0 < count < rows.site.policy.min_group_rows and least == 1 for count in measured), False], widths
    )
    class_rows[1:] *= request.classes_by_fold
    if least > 1:
        class_rows[0, CLASSES_OF_ENOUGH_PATIENTS.hidden(table, y, classes, least)] = 0
        class_rows[1:], behind, varying = 0, least * (behind >= least), least * (varying >= least)
    origin = table.origin if rows.on_totals else NO_SMALL_STEPS.withheld(table.origin, rows.schema.options, policy)
    # A small site is not counted among those that hold a level, or the count would tell that it has a patient.
    is_counted = not FEW_LOOK_LIKE_NONE.is_small(table, policy)
    return ColumnTotals(
        rows=table.rows,
        moments=np.array(moments, object).reshape(-1, len(jobs), 4).swapaxes(0, 1),
        present=np.array(present).T,
        class_rows=class_rows,
        behind=behind,
        varying=varying,
        holders=np.array([(varying[0] > 0) & is_counted, sparse], int),
        left_out=np.array([[getattr(origin, step), origin.patients_at(step)] for step in LEFT_OUT]).T,
        sites_withholding=np.array([step in origin.withheld_steps for step in LEFT_OUT], int),
        condition=_condition_moments(rows),
    )


def _condition_moments(rows: Rows) -> np.ndarray:
    """For each column of the condition that is a measurement here: 1, its rough mean, and its rough mean square."""
    own = {column_key(column.name): column for column in rows.table.origin.condition}
    moments = []
    for name in rows.schema.options.condition_columns():
        column = own.get(column_key(name))
        if column is None or column.mean is None or column.rows < rows.site.policy.min_group_rows:
            moments.append([Fraction(0)] * 3)
        else:
            mean, spread = Fraction(column.mean), Fraction(column.spread)
            moments.append([Fraction(1), mean, mean**2 + spread**2])
    return np.array(moments, object).reshape(-1, 3)


def _mask(table: Table, part: np.ndarray | slice) -> np.ndarray:
    return np.ones(table.rows, bool) if isinstance(part, slice) else part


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


def _lines(rows: Rows, feature: Feature, column: Column) -> tuple[np.ndarray, int]:
    """Each row's level or -1, or whether it is off a number's commonest value; and the feature's lines in a Hessian."""
    if feature.levels is not None:
        return rows.design.slots_of(feature, column), feature.width
    present = ~column.missing()
    for looked_at in (slice(2 * _PLENTY), slice(None)):  # most columns show at once that plenty of rows stand apart
        values, counts = np.unique(column.values[looked_at][present[looked_at]], return_counts=True)
        if counts.sum() - counts.max(initial=0) >= _PLENTY:
            break
    return present & (column.values != (values[counts.argmax()] if len(values) else 0)), 1


def _patients(table: Table, lines: np.ndarray, width: int, chosen: Any) -> np.ndarray:
    if (own := lines[chosen]).dtype == bool:
        return np.array(
            [
                np.count_nonzero(own)
                if table.patient_numbers is None
                else len(np.unique(table.patient_numbers[chosen][own]))
            ]
        )
    own, behind = own[own >= 0], own >= 0
    if table.patient_numbers is not None:
        own = np.unique(table.patient_numbers[chosen][behind].astype(np.int64) * width + own) % width
    return np.bincount(own, minlength=width)


@handles(CountTerms)
def count_terms(request: CountTerms, rows: Rows) -> TermTotals:
    held, least = [rows.parts == fold for fold in rows.header.split.folds], rows.least
    counted = rows.schema.contributing(rows.table)
    chosen = [counted, *(counted & ~part for part in held), *(counted & part for part in held)]
    behind = np.hstack([patients_behind(rows.design, term, rows.table, chosen) for term in compound_terms(rows.design)])
    behind = behind if least == 1 else least * (behind >= least)
    is_counted = not FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy)
    return TermTotals(rows=rows.table.rows, behind=behind, holders=1 * ((behind[0] > 0) & is_counted))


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
        if rows.table.patients(~column.missing()) < rows.site.policy.min_group_rows:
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
    """A few gaps count as values at the mean, or their rows' weights would be told."""
    numeric, moments = [one for one in rows.design.features if one.levels is None], []
    for feature, column in rows.design.paired_with(without_thin_columns(rows.training, rows.least), numeric):
        values = (rows.design.cells_of(feature, column) - feature.mean) / feature.scale
        gaps = np.isnan(values)
        present = ~gaps | (not gaps.all() and rows.table.patients(rows.kept[gaps]) < rows.least)
        values = np.nan_to_num(values)
        moments.append(np.array([np.ones(len(values)), present, values, values**2]) @ rows.copies)
    return WeightedMoments(rows=len(rows.y), moments=np.reshape(moments, (-1, 4)))
