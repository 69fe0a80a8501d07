"""A site's half of a description. Unless its rules are for the total, it applies them to its own part."""

from dataclasses import replace

import numpy as np

from dsml_flower.analyses.describe.grouped_rows import GroupedRows
from dsml_flower.analyses.describe.layout import described, levels_for_rules, numbers_of, stated_follow_up, summed
from dsml_flower.analyses.describe.messages import (
    DOUBLINGS,
    Bins,
    CellCounts,
    CountBins,
    CountCells,
    CountPartlyMeasured,
    CountTimes,
    FindInputs,
    FindOutliers,
    Inputs,
    Moments,
    Outliers,
    PartlyMeasured,
    Series,
    SumMoments,
    TimeCounts,
)
from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Stated, Times
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.disclosure.table_numbers import NO_DOMINATED_MEAN, NO_QUARTILE_OF_ONE_PATIENT, Outlying, Spread
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.outcome import CENSORED, EVENT, events_in


def _grouped(rows: Rows, gaps_join: int | None) -> GroupedRows:
    return GroupedRows(
        table=rows.table,
        schema=rows.schema,
        gaps_join=gaps_join,
        policy=replace(rows.site.policy, min_group_rows=rows.least),
        on_totals=rows.on_totals,
        remember=rows.remember,
    )


@handles(CountCells)
def count_cells(request: CountCells, rows: Rows) -> CellCounts:
    grouped = _grouped(rows, request.gaps_join)
    policy = grouped.policy
    tables = {feature: grouped.cells(feature) for feature in described(rows.schema)}
    ranges = [grouped.size_ranges, *(grouped.ranges(feature, cells) for feature, cells in tables.items())]
    counts = NO_SMALL_CELLS.printable(Ranges(*map(np.vstack, zip(*ranges, strict=True))), policy)
    patients = np.vstack([grouped.sizes.patients, *(cells.patients for cells in tables.values())])
    apart = np.array([grouped.behind(feature)[1:] for feature in numbers_of(rows.schema)])
    repeats = grouped.rows_of_a_patient > 2 ** np.arange(DOUBLINGS)[:, None]

    naming = [np.zeros(1, bool)]
    for feature, cells in tables.items():
        is_declared = levels_for_rules(feature, rows.schema).are_declared
        naming.append(NO_SMALL_CELLS.are_enough(cells.patients[:, -1], rows.site.policy) & is_declared)

    patients_withheld = NO_SMALL_CELLS.few_are_in_two_groups(grouped.sizes.patients, policy)
    if grouped.has_own_rules:
        vague = counts.hidden.copy()
        if grouped.has_repeats:  # the server prints only the groups' numbers of patients
            vague[1:] = True
            vague[0, :-1] |= patients_withheld
        patients = np.where(vague, NO_SMALL_CELLS.enough_or_none(patients, policy), patients)
        apart = NO_SMALL_CELLS.enough_or_none(apart, policy)
    if not rows.on_totals:
        repeats[:] = False
    return CellCounts(
        rows=rows.table.rows,
        counts=counts.low,
        most=counts.high,
        patients=patients.astype(float),
        apart=apart.reshape(request.shapes(rows.schema)["apart"]).astype(float),
        withheld=counts.hidden.astype(float),
        patients_withheld=np.array([patients_withheld], float),
        naming_sites=np.concatenate(naming).astype(float),
        own_rules=np.array([grouped.has_own_rules], float),
        repeats=repeats.astype(float),
    )


@handles(SumMoments)
def sum_moments(request: SumMoments, rows: Rows) -> Moments:
    grouped = _grouped(rows, request.gaps_join)
    sums = np.zeros((3, *request.wanted.shape))
    withheld = np.zeros(request.wanted.shape)
    in_doubt = rows.on_totals and NO_DOMINATED_MEAN.are_too_few_to_tell(rows.table.patients(), rows.site.policy)
    for number, feature in enumerate(numbers_of(rows.schema)):
        withheld[number] = grouped.withheld_numbers(feature)
        hidden = (request.wanted[number] == 0) | (withheld[number] > 0)
        for group in np.flatnonzero(~hidden):
            values, _ = grouped.standardised(feature, grouped.members[group])
            sums[:, number, group] = len(values), values.sum(), values @ values
        if rows.on_totals and not in_doubt:
            groups = (grouped.standardised(feature, members) for members in grouped.members_and_rest(hidden))
            in_doubt = any(NO_DOMINATED_MEAN.is_in_doubt(*group, rows.site.policy) for group in groups)

    related = np.zeros(len(summed(rows.schema)))
    if NO_FEW_BY_RELATED_COLUMNS.applies(rows.site.policy):
        inputs = grouped.inputs(range(len(related)))
        related[inputs.any(axis=0) | inputs.any(axis=1)] = 1
    return Moments(
        rows=rows.table.rows, sums=sums, withheld=withheld, in_doubt=np.array([in_doubt], float), related=related
    )


@handles(FindInputs)
def find_inputs(request: FindInputs, rows: Rows) -> Inputs:
    return Inputs(rows=rows.table.rows, sites=_grouped(rows, None).inputs(request.columns).astype(float))


@handles(CountPartlyMeasured)
def count_partly_measured(request: CountPartlyMeasured, rows: Rows) -> PartlyMeasured:
    grouped = _grouped(rows, request.gaps_join)
    patients = grouped.partly_measured(request.relations)
    withheld = NO_FEW_BY_RELATED_COLUMNS.are_few_left(patients, grouped.policy)
    if grouped.has_own_rules:
        patients[:] = 0
    return PartlyMeasured(rows=rows.table.rows, patients=patients, withheld=withheld.astype(float))


@handles(FindOutliers)
def find_outliers(request: FindOutliers, rows: Rows) -> Outliers:
    grouped = _grouped(rows, request.gaps_join)
    outlying = np.zeros((len(Outlying._fields), *request.spreads.shape[:2]))
    for number, feature in enumerate(numbers_of(rows.schema)):
        for place, members in enumerate(grouped.members_and_rest(request.hidden[number] > 0)):
            values, patients = grouped.standardised(feature, members)
            whole = Spread(*request.spreads[number, place])
            outlying[:, number, place] = np.array(NO_DOMINATED_MEAN.measure(values, patients, whole, rows.site.policy))
    dominant, far_patients, scatter = outlying
    if not rows.on_totals:
        far_patients[:] = 0  # it has judged them among its own rows
    return Outliers(rows=rows.table.rows, dominant=dominant, far_patients=far_patients, scatter=scatter)


@handles(CountBins)
def count_bins(request: CountBins, rows: Rows) -> Bins:
    grouped = _grouped(rows, request.gaps_join)
    edges_of_each = np.split(request.edges, np.cumsum(request.sizes)[:-1])
    counts, withheld = [np.empty(0)], []
    for series, edges in zip(request.series, edges_of_each, strict=True):
        ordered = _ordered_values(grouped, series)
        withheld.append(ordered is None)
        counts.append(_in_bins(np.empty(0) if ordered is None else ordered, edges))
    return Bins(rows=rows.table.rows, counts=np.concatenate(counts), withheld=np.array(withheld, float))


def _ordered_values(grouped: GroupedRows, series: Series) -> np.ndarray | None:
    """None is withheld."""
    feature = grouped.schema.design.feature(series.column)
    group = -1 if series.group is None else series.group
    if grouped.withheld_numbers(feature)[group]:
        return None
    values, patients = grouped.present(feature, grouped.members[group])
    return NO_QUARTILE_OF_ONE_PATIENT.in_lumps(values, patients, grouped.policy)


def _in_bins(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.diff(np.searchsorted(ordered, edges, "right"), prepend=0, append=len(ordered))


@handles(CountTimes)
def count_times(request: CountTimes, rows: Rows) -> TimeCounts:
    grouped, options = _grouped(rows, request.gaps_join), rows.schema.options
    time = rows.design.feature(options.time or "")
    statuses = events_in(rows.table.column(options.label or ""), options)

    def counted(group: int, status: int, edges: np.ndarray) -> np.ndarray:
        members = grouped.members[group]
        times, _ = grouped.present(time, members[statuses[members] == status])
        return _in_bins(np.sort(times), edges)

    curves = {
        group: Times(counted(group, EVENT, request.event_edges), counted(group, CENSORED, request.censored_edges))
        for group in request.groups
    }
    if grouped.has_own_rules:
        curves = _coarsened(grouped, curves)

    shapes = request.shapes(rows.schema)
    events, censored, withheld = np.zeros(shapes["events"]), np.zeros(shapes["censored"]), np.zeros(shapes["withheld"])
    for place, group in enumerate(request.groups):
        if group in curves:
            events[place], censored[place] = curves[group]
        else:
            withheld[place] = grouped.sizes.rows[group] > 0
    return TimeCounts(rows=rows.table.rows, events=events, censored=censored, withheld=withheld)


def _coarsened(grouped: GroupedRows, curves: dict[int, Times]) -> dict[int, Times]:
    """Without the groups that may have no curve."""
    sizes, policy = grouped.size_ranges, grouped.policy
    tables = {feature: grouped.ranges(feature, grouped.cells(feature)) for feature in described(grouped.schema)}
    stated = stated_follow_up(grouped.schema, sizes, tables)
    step = WHOLE_STEPS.step(grouped.rows_of_a_patient[list(curves)], policy)
    allowed = WHOLE_STEPS.may_have_curves(stated, step)

    groups = [group for group in curves if allowed[group]]
    stated = Stated(stated.rows.at(groups), stated.events.at(groups))
    coarse = WHOLE_STEPS.coarsened([curves[group] for group in groups], stated, step)
    return dict(zip(groups, coarse, strict=True))
