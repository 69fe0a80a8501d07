"""A site's half of a weighted description.

A site's rules on small numbers are either *for the total*, which the coordinator then judges, or its *own rules*, which
it applies to its part before sending it. A *stretch* is some neighbouring bins of time.
"""

from dataclasses import replace

import numpy as np

from dsml_flower.analyses.describe.curves import site as curves
from dsml_flower.analyses.describe.grouped_rows import GroupedRows
from dsml_flower.analyses.describe.layout import OVERALL
from dsml_flower.analyses.describe.site import grouped_rows, ordered_values, weights_in_bins, weights_of
from dsml_flower.analyses.describe.weighted.messages import (
    CrossColumns,
    DominantWeights,
    FindDominantWeights,
    FindFractions,
    FractionalWeights,
    ImputedScore,
    SharedPatients,
    StretchSums,
    SumWeightedCells,
    SumWeightedLogRank,
    WeighBins,
    WeighStretches,
    WeightedBins,
    WeightedCells,
    WeightedLogRankSums,
)
from dsml_flower.analyses.describe.weighted.table_sums import WeightedRows, crossed, withheld_by_own_rules
from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.disclosure.imputed_steps import ONE_SUM_FOR_EACH_STEP
from dsml_flower.disclosure.log_rank import ENOUGH_MEET
from dsml_flower.disclosure.weighted_cells import NO_DOMINATED_WEIGHTED_SUM
from dsml_flower.disclosure.weighted_steps import WEIGHTED_STEPS
from dsml_flower.families.likelihoods.spells import CENSORED, NO_STATUS, Spells
from dsml_flower.protocol.quantile_messages import Series
from dsml_flower.site.derived_rows import derived
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.outcome import events_in

_WHOLE = 1e-9  # what rounding may add to a whole weight


@handles(FindFractions)
def find_fractions(request: FindFractions, rows: Rows) -> FractionalWeights:
    """Say whether any weight is not a whole number, which makes them all sampling weights."""
    weights = weights_of(rows)
    fractional = np.any(np.abs(weights - np.rint(weights)) > _WHOLE * np.minimum(weights, 1))
    return FractionalWeights(rows=rows.table.n_rows, fractional=np.array([fractional], float))


@handles(CrossColumns)
def cross_columns(request: CrossColumns, rows: Rows) -> SharedPatients:
    """Count the patients whom each pair of lines shares, as far as the rule on the total needs to know."""
    grouped = grouped_rows(rows, request.gaps_join)
    if grouped.has_own_rules:
        return SharedPatients(rows=rows.table.n_rows, patients=np.zeros(request.shapes(rows.schema)["patients"]))
    return SharedPatients(rows=rows.table.n_rows, patients=np.minimum(crossed(grouped, request).patients, request.most))


@handles(SumWeightedCells)
def sum_weighted_cells(request: SumWeightedCells, rows: Rows) -> WeightedCells:
    """Sum the weights of each group and cell, and each number's weighted moments."""
    grouped = grouped_rows(rows, request.gaps_join)
    weighted = WeightedRows(grouped, weights_of(rows), request)
    sums = weighted.sums()
    withheld = {name: np.zeros(shape) for name, shape in request.shapes_of_flags(rows.schema).items()}
    if not rows.on_totals and NO_DOMINATED_WEIGHTED_SUM.applies(grouped.policy):
        dominated = weighted.dominated(sums.cells, sums.moments, grouped.policy)
        withheld = {name: getattr(dominated, name).astype(float) for name in withheld}
    if grouped.has_own_rules:
        withheld["in_columns"][weighted.columns_with_a_few()] = 1

    for column in np.flatnonzero(withheld["in_columns"]):
        sums.cells[weighted.cells_of_columns[column]] = 0
    sums.moments[:, withheld["in_means"] > 0] = 0
    return WeightedCells(rows=rows.table.n_rows, **sums._asdict(), **withheld)


@handles(FindDominantWeights)
def find_dominant_weights(request: FindDominantWeights, rows: Rows) -> DominantWeights:
    """Judge the site's patients against the sums over all sites."""
    weighted = WeightedRows(grouped_rows(rows, request.gaps_join), weights_of(rows), request)
    dominated = weighted.dominated(request.cells, request.moments, rows.site.policy)
    flags = {name: values.astype(float) for name, values in dominated._asdict().items()}
    return DominantWeights(rows=rows.table.n_rows, **flags)


@handles(WeighBins)
def weigh_bins(request: WeighBins, rows: Rows) -> WeightedBins:
    """Give each series' weight in its bins, in whole units."""
    grouped = grouped_rows(rows, request.gaps_join)
    edges_by_series = np.split(request.edges, np.cumsum(request.sizes)[:-1])
    units = []
    for series, edges, unit in zip(request.series, edges_by_series, request.units, strict=True):
        ordered = ordered_values(grouped, series)
        if ordered is None:
            units.append(np.zeros(len(edges) + 1))
            continue
        running = np.cumsum(weights_in_bins(ordered, edges, _in_order_of_values(weights_of(rows), grouped, series)))
        units.append(np.diff(np.rint(running / unit), prepend=0))
    return WeightedBins(rows=rows.table.n_rows, units=np.concatenate(units))


def _in_order_of_values(weights: np.ndarray, grouped: GroupedRows, series: Series) -> np.ndarray:
    members = grouped.members[OVERALL if series.group is None else series.group]
    values = grouped.values(grouped.schema.design.feature(series.column))[members]
    order = np.argsort(values, kind="stable")  # The gaps come last.
    return weights[members][order[: np.count_nonzero(~np.isnan(values))]]


@handles(WeighStretches)
def weigh_stretches(request: WeighStretches, rows: Rows) -> StretchSums:
    """Sum the weights of each group's events, censored times and entries over the stretches of the request."""
    ONE_SUM_FOR_EACH_STEP.require(rows.header.imputation is not None and len(request.mean_over) < 2, rows.site.policy)
    grouped = grouped_rows(rows, request.gaps_join)
    powers = _powers_of_weights(request, rows)
    sums = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
    is_withheld = withheld_by_own_rules(grouped)
    shown = curves.shown_times(request, rows) if grouped.has_own_rules else {}
    for index, group in enumerate(request.groups):
        members = grouped.members[group]
        if len(members) == 0:
            continue
        by_bin: list[Times] | None
        if grouped.has_own_rules:
            by_bin = (
                _by_own_rules(request, rows, powers, grouped, group, shown[group].times) if group in shown else None
            )
        else:
            by_bin = _sums_by_bin(request, rows, powers, members, group in request.with_unfollowed)
        if by_bin is None or is_withheld[group]:
            sums["withheld"][index] = 1
            continue
        for name, times in zip(("spells", "weights", "squares"), by_bin, strict=True):
            sums[name][index] = _by_stretch(times, request.stretches[index], sums[name].shape[1])
    return StretchSums(rows=rows.table.n_rows, **sums)


def _powers_of_weights(request: WeighStretches, rows: Rows) -> np.ndarray:
    """Return lines of each row's 1, weight and squared weight, averaged over any imputations of the request."""
    by_copy = [weights_of(_in_imputation(rows, score)) for score in request.mean_over] or [weights_of(rows)]
    weights = np.array(by_copy) / request.unit
    return np.array([np.mean(weights**power, axis=0) for power in range(3)])


def _in_imputation(rows: Rows, score: ImputedScore) -> Rows:
    header = replace(rows.header, imputation=score.imputation, weighting=score.weighting)
    table = rows.table if rows.with_gaps is None else rows.with_gaps
    return derived(replace(rows, header=header, table=table, without_weighting=None))


def _by_stretch(times: Times, stretches: np.ndarray, n_stretches: int = 0) -> np.ndarray:
    return np.bincount(stretches.astype(int), np.concatenate(times), n_stretches)


def _sums_by_bin(
    request: WeighStretches, rows: Rows, powers: np.ndarray, members: np.ndarray, with_unfollowed: bool
) -> list[Times]:
    """Return the number of these rows' spells in each bin, their weights, and their squared weights."""
    spells, row_indices = curves.counted_spells(rows, members)
    if with_unfollowed:  # They end in the last bin of their status, and enter in the last.
        unfollowed = np.setdiff1d(members, curves.followed(rows, members))
        options = rows.schema.options
        statuses = events_in(rows.table.column(options.label or ""), options)[unfollowed]
        never = np.full(len(unfollowed), np.inf)
        added = Spells(never, never, np.where(statuses == NO_STATUS, CENSORED, statuses), np.zeros(len(never), int))
        spells = Spells(*map(np.concatenate, zip(spells, added, strict=True)))
        row_indices = np.concatenate([row_indices, unfollowed])
    return [curves.in_bins_of(request, spells, amounts[row_indices]) for amounts in powers]


def _by_own_rules(
    request: WeighStretches, rows: Rows, powers: np.ndarray, grouped: GroupedRows, group: int, shown: Times
) -> list[Times] | None:
    """Return what `_sums_by_bin` does, for the site's rounded counts at the mean weights of its own stretches."""
    members = grouped.members[group]
    step = curves.own_step(request, rows, grouped)
    by_bin = _sums_by_bin(request, rows, powers, members, with_unfollowed=False)
    counted = by_bin[0]
    stretches = WEIGHTED_STEPS.stretches(counted, step)
    sums = np.column_stack([_by_stretch(times, np.concatenate(stretches)) for times in by_bin])
    weighted = WEIGHTED_STEPS.weighted(shown, counted, stretches, sums, step, grouped.policy)
    return None if weighted is None else [shown, *weighted]


@handles(SumWeightedLogRank)
def sum_weighted_log_rank(request: SumWeightedLogRank, rows: Rows) -> WeightedLogRankSums:
    """Sum the groups' weighted events less those expected, over the site's strata."""
    grouped = grouped_rows(rows, None)
    at_risk = curves.groups_at_risk(rows, request.groups)
    if grouped.has_own_rules:
        ENOUGH_MEET.require(at_risk.meetings(rows.table), grouped.policy)
    if request.are_frequencies:
        excess, covariance = at_risk.log_rank_sums(np.rint(weights_of(rows)))
    else:
        patients = rows.table.patient_numbers
        excess, covariance = at_risk.robust_sums(weights_of(rows) / request.unit, patients)
    return WeightedLogRankSums(rows=rows.table.n_rows, excess=excess, covariance=covariance)
