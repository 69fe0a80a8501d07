"""A site's half of a description's curves and of its log-rank test.

A *group* is a value of the column ⟦by⟧. A site's rules on small numbers are either *for the total*, which the
coordinator then judges, or its *own rules*, which it applies to its part before sending it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.curves import episodes
from dsml_flower.analyses.describe.curves.messages import (
    CountMeetings,
    CountTimes,
    Episodes,
    ExamineEpisodes,
    LogRankSums,
    MeetingCounts,
    OfTimes,
    SumLogRank,
    TimeCounts,
)
from dsml_flower.analyses.describe.curves.risk_sets import GroupsAtRisk
from dsml_flower.analyses.describe.grouped_rows import GroupedRows, rounded_up_rows
from dsml_flower.analyses.describe.layout import described, stated_follow_up
from dsml_flower.analyses.describe.site import as_doublings, grouped_rows, weights_in_bins, weights_of
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Times
from dsml_flower.disclosure.log_rank import ENOUGH_MEET
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.families.likelihoods.spells import CENSORED, COMPETING, EVENT, NO_STATUS, Spells
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.spells import spells_of


class _Counted(NamedTuple):
    times: Times
    joined: float  # the rows that continue an earlier one


def _spells(rows: Rows) -> Spells:
    return rows.remember("spells", lambda: spells_of(rows.table, rows.schema))


def followed(rows: Rows, members: np.ndarray) -> np.ndarray:
    """Return those of these rows that have a status and are ever at risk."""
    return members[_spells(rows).status[members] != NO_STATUS]


def counted_spells(rows: Rows, members: np.ndarray) -> tuple[Spells, np.ndarray]:
    """Return the spells behind the curve of these rows, and a row of each.

    A policy's steps grow with the most spells of a patient, so consecutive episodes are joined.
    """
    row_indices = followed(rows, members)
    spells = _spells(rows).take(row_indices)
    if rows.table.patient_numbers is None:
        return spells, row_indices
    spells, first = episodes.joined(spells, rows.table.patient_numbers[row_indices], _weights(rows)[row_indices])
    return spells, row_indices[first]


def _weights(rows: Rows) -> np.ndarray:
    return np.ones(rows.table.n_rows) if rows.schema.options.weights is None else weights_of(rows)


def _spells_of_a_patient(rows: Rows, grouped: GroupedRows) -> np.ndarray:
    """Return the most spells of any patient in each group, rounded up."""
    patients = rows.table.patient_numbers
    if patients is None:
        return np.ones(len(grouped.members), int)
    return np.array([rounded_up_rows(patients[counted_spells(rows, members)[1]]) for members in grouped.members])


def own_step(request: OfTimes, rows: Rows, grouped: GroupedRows) -> int:
    """Return the step to which a site with rules of its own rounds these groups' counts."""
    return WHOLE_STEPS.step(_spells_of_a_patient(rows, grouped)[list(request.groups)], grouped.policy)


@handles(ExamineEpisodes)
def examine_episodes(request: ExamineEpisodes, rows: Rows) -> Episodes:
    """Say whether the rows are independent, and roughly how many spells a patient can have in each group."""
    table = rows.table
    row_indices = followed(rows, np.arange(table.n_rows))
    dependent = any(
        episodes.are_dependent(_spells(rows).take(row_indices), patients[row_indices], _weights(rows)[row_indices])
        for patients in (table.groups, table.declared_patients)
        if patients is not None
    )
    return Episodes(
        rows=table.n_rows,
        dependent=np.array([dependent], float),
        repeats=as_doublings(_spells_of_a_patient(rows, grouped_rows(rows, request.gaps_join)), rows),
    )


@handles(CountTimes)
def count_times(request: CountTimes, rows: Rows) -> TimeCounts:
    """Count each group's events, censored times and entries in the bins of the request."""
    grouped = grouped_rows(rows, request.gaps_join)
    as_copies = request.as_copies and not WHOLE_STEPS.applies(rows.site.policy)
    curves = shown_times(request, rows, np.rint(weights_of(rows)) if as_copies else None)
    sums = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
    for index, group in enumerate(request.groups):
        if group not in curves:
            sums["withheld"][index] = grouped.sizes.rows[group] > 0
            continue
        sums["joined"][index] = curves[group].joined
        for name, counts in curves[group].times._asdict().items():
            sums[name][index] = counts
    return TimeCounts(rows=rows.table.n_rows, **sums)


def shown_times(request: OfTimes, rows: Rows, copies: np.ndarray | None = None) -> dict[int, _Counted]:
    """Return the counts of each group that may have a curve, as the site's rules let it tell them."""
    grouped = grouped_rows(rows, request.gaps_join)
    if copies is None:
        copies = np.ones(rows.table.n_rows)
    curves = {}
    for group in request.groups:
        members = grouped.members[group]
        spells, row_indices = counted_spells(rows, members)
        joined = copies[followed(rows, members)].sum() - copies[row_indices].sum()
        curves[group] = _Counted(in_bins_of(request, spells, copies[row_indices]), joined)
    if grouped.has_own_rules:
        return _coarsened(grouped, curves, own_step(request, rows, grouped))
    return curves


def in_bins_of(request: OfTimes, spells: Spells, weights: np.ndarray) -> Times:
    """Add up the spells' weights by the bins of their exits, and by those of their entries."""

    def exits(status: int, edges: np.ndarray) -> np.ndarray:
        has_status = spells.status == status
        return weights_in_bins(spells.exit[has_status], edges, weights[has_status])

    return Times(
        events=exits(EVENT, request.event_edges),
        censored=exits(CENSORED, request.censored_edges),
        competing=exits(COMPETING, request.event_edges),
        entries=weights_in_bins(spells.entry, request.entry_edges, weights),
    )


def _coarsened(grouped: GroupedRows, curves: dict[int, _Counted], step: int) -> dict[int, _Counted]:
    """Round the counts to whole steps of patients, and drop the groups that may have no curve."""
    tables = {feature: grouped.ranges(feature, grouped.cells(feature)) for feature in described(grouped.schema)}
    stated = stated_follow_up(grouped.schema, grouped.size_ranges, tables)
    allowed = WHOLE_STEPS.may_have_curves(stated, step)

    groups = [group for group in curves if allowed[group]]
    coarse = WHOLE_STEPS.coarsened([curves[group].times for group in groups], stated.at(groups), step)
    shown = {}
    for group, times in zip(groups, coarse, strict=True):
        counted, joined = curves[group]
        if joined:
            joined = WHOLE_STEPS.rows_beyond(times, counted.n_rows + joined, stated.rows.low[group], step)
        shown[group] = _Counted(times, joined)
    return shown


@handles(CountMeetings)
def count_meetings(request: CountMeetings, rows: Rows) -> MeetingCounts:
    """Count the patients by whom the groups meet, and name the groups that the site's own rules keep from a test."""
    meetings = groups_at_risk(rows, request.groups).meetings(rows.table)
    return MeetingCounts(
        rows=rows.table.n_rows,
        events=NO_SMALL_COUNTS.enough_or_none(meetings.events, rows.min_cell).astype(float),
        at_risk=NO_SMALL_COUNTS.enough_or_none(meetings.at_risk, rows.min_cell).astype(float),
        withheld=ENOUGH_MEET.withheld(meetings, grouped_rows(rows, None).policy).astype(float),
    )


@handles(SumLogRank)
def sum_log_rank(request: SumLogRank, rows: Rows) -> LogRankSums:
    """Sum the groups' events less those expected, over the site's strata."""
    grouped = grouped_rows(rows, None)
    at_risk = groups_at_risk(rows, request.groups)
    if grouped.has_own_rules:
        ENOUGH_MEET.require(at_risk.meetings(rows.table), grouped.policy)
    excess, covariance = at_risk.log_rank_sums()
    return LogRankSums(rows=rows.table.n_rows, excess=excess, covariance=covariance)


def groups_at_risk(rows: Rows, groups: Sequence[int]) -> GroupsAtRisk:
    """Return the risk sets of these groups. A row with a gap in a column of strata() is left out, as in R."""
    members = grouped_rows(rows, None).members
    places = np.full(rows.table.n_rows, -1)
    for place, group in enumerate(groups):
        places[followed(rows, members[group])] = place

    strata = np.zeros(rows.table.n_rows, np.int64)
    for name in rows.schema.options.formulas().strata_columns():
        column = rows.table.column(name)
        places[column.missing()] = -1
        values, codes = np.unique(column.values, return_inverse=True)
        _, strata = np.unique(strata * len(values) + codes, return_inverse=True)
    return GroupsAtRisk(_spells(rows)._replace(stratum=strata), places, len(groups))
