"""A site's half of a description.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. A *line* is
one level of a column, or its gaps. A *relation* is a set of columns of which one follows from the others.

A site's rules on small numbers are either *for the total*, which the coordinator then judges, or its *own rules*, which
it applies to its part before sending it. `on_totals` means the first.
"""

from dataclasses import replace

import numpy as np

from dsml_flower.analyses.describe.grouped_rows import GroupedRows
from dsml_flower.analyses.describe.layout import (
    OVERALL,
    columns_in_file_order,
    described,
    levels_for_rules,
    numbers_of,
)
from dsml_flower.analyses.describe.messages import (
    DOUBLINGS,
    CellCounts,
    CountCells,
    CountPartlyMeasured,
    FindInputs,
    FindOutliers,
    Inputs,
    Moments,
    Outliers,
    PartlyMeasured,
    SumMoments,
)
from dsml_flower.disclosure.covering import Cells, Ranges
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.disclosure.table_numbers import NO_DOMINATED_MEAN, NO_QUARTILE_OF_ONE_PATIENT, Outlying, Spread
from dsml_flower.protocol.quantile_messages import Bins, CountBins, Series
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.feature import Feature


def grouped_rows(rows: Rows, gaps_join: int | None) -> GroupedRows:
    """Return the rows by group. If the rules are for the total, the site's min_cell for its own part is 1."""
    return GroupedRows(
        table=rows.table,
        schema=rows.schema,
        gaps_join=gaps_join,
        policy=replace(rows.site.policy, min_group_rows=rows.min_cell),
        on_totals=rows.on_totals,
        remember=rows.remember,
    )


def weights_of(rows: Rows) -> np.ndarray:
    """Return each row's weight, in a weighted description."""
    return rows.table.column(rows.schema.options.weights or "").values


@handles(CountCells)
def count_cells(request: CountCells, rows: Rows) -> CellCounts:
    """Count the rows and the patients in every cell of the table."""
    grouped = grouped_rows(rows, request.gaps_join)
    policy = grouped.policy
    tables = {feature: grouped.cells(feature) for feature in described(rows.schema)}
    ranges = [grouped.size_ranges]
    ranges += [grouped.ranges(feature, cells) for feature, cells in tables.items()]
    counts = NO_SMALL_CELLS.printable(_stacked(ranges), policy)
    patients = np.vstack([grouped.sizes.patients, *(cells.patients for cells in tables.values())])
    # For each number, these are the patients off its commonest value, and those off its commonest two.
    apart = np.array([grouped.behind(feature)[1:] for feature in numbers_of(rows.schema)])

    patients_withheld = NO_SMALL_CELLS.few_are_in_two_groups(grouped.sizes.patients, policy)
    if grouped.has_own_rules:
        # Of a vague cell, the site tells only whether it has min_cell patients.
        is_vague = counts.hidden.copy()
        if grouped.has_repeats:  # The server prints only the groups' numbers of patients, which are the first line.
            is_vague[1:] = True
            is_vague[0, :OVERALL] |= patients_withheld
        patients = np.where(is_vague, NO_SMALL_CELLS.enough_or_none(patients, policy), patients)
        apart = NO_SMALL_CELLS.enough_or_none(apart, policy)

    return CellCounts(
        rows=rows.table.n_rows,
        counts=counts.low,
        most=counts.high,
        patients=patients.astype(float),
        apart=apart.reshape(request.shapes(rows.schema)["apart"]).astype(float),
        withheld=counts.hidden.astype(float),
        patients_withheld=np.array([patients_withheld], float),
        naming_sites=_can_name(rows, tables).astype(float),
        own_rules=np.array([grouped.has_own_rules], float),
        repeats=as_doublings(grouped.rows_of_a_patient, rows),
    )


def as_doublings(rows_of_a_patient: np.ndarray, rows: Rows) -> np.ndarray:
    """Return flags for over 1, 2, 4... rows, which can be added up under masks, where a maximum cannot be taken.

    Only rules for the total need them.
    """
    is_over = rows_of_a_patient > 2 ** np.arange(DOUBLINGS)[:, None]
    return (is_over & rows.on_totals).astype(float)


def _stacked(ranges: list[Ranges]) -> Ranges:
    return Ranges(
        np.vstack([part.low for part in ranges]),
        np.vstack([part.high for part in ranges]),
        np.vstack([part.hidden for part in ranges]),
    )


def _can_name(rows: Rows, tables: dict[Feature, Cells]) -> np.ndarray:
    """Return, for each line, whether it is a declared level of which the site has enough patients to name it."""
    can_name = [np.zeros(1, bool)]  # The first line is the groups' sizes.
    for feature, cells in tables.items():
        is_declared = levels_for_rules(feature, rows.schema).are_declared
        can_name.append(NO_SMALL_CELLS.are_enough(cells.patients[:, OVERALL], rows.site.policy) & is_declared)
    return np.concatenate(can_name)


@handles(SumMoments)
def sum_moments(request: SumMoments, rows: Rows) -> Moments:
    """Sum each number and its square by group, and flag what the server must look into: outliers and relations."""
    grouped = grouped_rows(rows, request.gaps_join)
    sums = np.zeros((3, *request.wanted.shape))
    withheld = np.zeros(request.wanted.shape)
    # The site is in doubt if its own rows cannot show that no outlier dominates a mean over all sites.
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

    related = np.zeros(len(columns_in_file_order(rows.schema)))
    if NO_FEW_BY_RELATED_COLUMNS.applies(rows.site.policy):
        inputs = grouped.inputs(range(len(related)))
        related[inputs.any(axis=0) | inputs.any(axis=1)] = 1
    return Moments(
        rows=rows.table.n_rows, sums=sums, withheld=withheld, in_doubt=np.array([in_doubt], float), related=related
    )


@handles(FindInputs)
def find_inputs(request: FindInputs, rows: Rows) -> Inputs:
    """Say which of these columns follow from which others in the site's rows."""
    return Inputs(rows=rows.table.n_rows, sites=grouped_rows(rows, None).inputs(request.columns).astype(float))


@handles(CountPartlyMeasured)
def count_partly_measured(request: CountPartlyMeasured, rows: Rows) -> PartlyMeasured:
    """Count the patients who have only some of the columns of each relation."""
    grouped = grouped_rows(rows, request.gaps_join)
    patients = grouped.partly_measured(request.relations)
    withheld = NO_FEW_BY_RELATED_COLUMNS.are_few_left(patients, grouped.policy)
    if grouped.has_own_rules:
        patients[:] = 0  # It tells only whether they are few.
    return PartlyMeasured(rows=rows.table.n_rows, patients=patients, withheld=withheld.astype(float))


@handles(FindOutliers)
def find_outliers(request: FindOutliers, rows: Rows) -> Outliers:
    """Judge the site's patients against each number's mean and spread over all sites."""
    grouped = grouped_rows(rows, request.gaps_join)
    outlying = np.zeros((len(Outlying._fields), *request.spreads.shape[:2]))
    for number, feature in enumerate(numbers_of(rows.schema)):
        for index, members in enumerate(grouped.members_and_rest(request.hidden[number] > 0)):
            values, patients = grouped.standardised(feature, members)
            pooled = Spread(*request.spreads[number, index])
            evidence = NO_DOMINATED_MEAN.measure(values, patients, pooled, rows.site.policy)
            outlying[:, number, index] = np.array(evidence)
    dominant, far_patients, scatter = outlying
    if not rows.on_totals:
        far_patients[:] = 0  # The site has judged them among its own rows.
    return Outliers(rows=rows.table.n_rows, dominant=dominant, far_patients=far_patients, scatter=scatter)


@handles(CountBins)
def count_bins(request: CountBins, rows: Rows) -> Bins:
    """Count each series' values in its bins. One that is withheld counts as empty."""
    grouped = grouped_rows(rows, request.gaps_join)
    edges_by_series = np.split(request.edges, np.cumsum(request.sizes)[:-1])
    counts = [np.empty(0)]
    withheld = []
    for series, edges in zip(request.series, edges_by_series, strict=True):
        ordered = ordered_values(grouped, series)
        withheld.append(ordered is None)
        counts.append(in_bins(np.empty(0) if ordered is None else ordered, edges))
    return Bins(rows=rows.table.n_rows, counts=np.concatenate(counts), withheld=np.array(withheld, float))


def ordered_values(grouped: GroupedRows, series: Series) -> np.ndarray | None:
    """Return a series' values in order, merged as the site's rules require, or None if they are withheld."""
    feature = grouped.schema.design.feature(series.column)
    group = OVERALL if series.group is None else series.group
    if grouped.withheld_numbers(feature)[group]:
        return None
    values, patients = grouped.present(feature, grouped.members[group])
    return NO_QUARTILE_OF_ONE_PATIENT.in_lumps(values, patients, grouped.policy)


def weights_in_bins(values: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add up the weights of the values in each of the bins of `in_bins`."""
    return np.bincount(np.searchsorted(edges, values), weights, len(edges) + 1).astype(float)


def in_bins(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count sorted values up to each edge, that edge included, and beyond the last."""
    return np.diff(np.searchsorted(ordered, edges, "right"), prepend=0, append=len(ordered))
