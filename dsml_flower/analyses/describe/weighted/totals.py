"""The sums of a weighted Table 1 over all sites, asked for only where the rules allow them.

A column has a *line* for each level, and a last one for its gaps. Its withheld lines make one *pool*. A *number* is a
column that is described by a mean. An array's last axis is the groups, and then all rows.
"""

from typing import Any

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import GAP, described, is_printed, numbers_of
from dsml_flower.analyses.describe.measurements import Figures
from dsml_flower.analyses.describe.weighted.messages import (
    CrossColumns,
    FindDominantWeights,
    SumWeightedCells,
    WeightedCells,
)
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.analyses.describe.weighted.table_sums import slices_of
from dsml_flower.disclosure.weighted_cells import NO_DOMINATED_WEIGHTED_SUM, NO_WEIGHT_OF_A_FEW, Crossed
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.feature import Feature

_GROUPS = np.s_[..., :-1]  # The last place of a reply, which is the hidden groups together, is only for the rules.


def pools_of(sites: Federation, counts: Counts, scale: Scale) -> dict[Feature, np.ndarray]:
    """Return a mask of the pooled lines of each category, and then of each number with gaps.

    A line that is hidden in one group is pooled in all, since the margins would give differences of a few weights.
    """
    numbers = numbers_of(sites.schema)
    columns = [feature for feature in counts.tables if feature not in numbers]
    columns.sort(key=lambda feature: is_printed(feature, sites.schema))  # The score's balance has shown the others.
    columns += [feature for feature in numbers if counts.tables[feature].high[GAP].any()]
    in_shown_groups = [np.delete(counts.tables[feature].hidden, scale.hidden_groups, axis=1) for feature in columns]
    hidden = [np.asarray(cells.any(axis=1)) for cells in in_shown_groups]
    if columns and NO_WEIGHT_OF_A_FEW.applies(counts.policy):
        request = CrossColumns(**_of_cells(counts, scale, columns), most=counts.policy.min_group_rows)
        crossed = Crossed(sites.evidence(request).patients, slices_of(list(map(len, hidden))), counts.has_repeats)
        hidden = NO_WEIGHT_OF_A_FEW.pools(crossed, hidden, counts.policy)
    return dict(zip(columns, hidden, strict=True))


def _of_cells(counts: Counts, scale: Scale, columns: list[Feature]) -> dict[str, Any]:
    return {
        "columns": tuple(map(described(counts.schema).index, columns)),
        "hidden_groups": scale.hidden_groups,
        "gaps_join": counts.gaps_join,
    }


class WeightTotals:
    """The weights of the groups and of their cells, and the numbers' moments, all in the weights' own units."""

    def __init__(
        self,
        sites: Federation,
        counts: Counts,
        scale: Scale,
        pools: dict[Feature, np.ndarray],
        hidden_means: np.ndarray,
    ) -> None:
        """Ask for the sums in one trip. They may not be shown before `judge` has run."""
        gaps = [counts.patients_by_line[feature][GAP] for feature in numbers_of(sites.schema)]
        few_gaps = NO_WEIGHT_OF_A_FEW.have_few_gaps(np.reshape(gaps, hidden_means.shape), counts.policy)
        self._counts = counts
        self._pools = pools
        self._request = SumWeightedCells(
            **_of_cells(counts, scale, list(pools)),
            unit=scale.unit,
            pools=tuple(tuple(np.flatnonzero(pool).tolist()) for pool in pools.values()),
            hidden_means=hidden_means.astype(int),
            few_gaps=few_gaps.astype(int),
        )
        self._total: WeightedCells = sites.total(self._request)
        self.weight = scale.unit * self._total.sizes[0][_GROUPS]
        self.squares = scale.unit**2 * self._total.sizes[1][_GROUPS]
        self.rows_summed = self._total.moments[0][_GROUPS]
        self.moments = scale.unit * self._total.moments[[1, 3, 4]][_GROUPS]  # the weight, the sums and the squares
        self.hidden_groups = np.isin(np.arange(len(counts.rows)), scale.hidden_groups)
        self.columns_withheld = self._total.in_columns > 0
        self.means_withheld = self._total.in_means > 0

    def judge(self, sites: Federation) -> None:
        """Have each site judge its patients against the totals, and withhold what one of them dominates."""
        if not NO_DOMINATED_WEIGHTED_SUM.applies(self._counts.policy):
            return
        asked = vars(self._request)
        total = self._total
        found = sites.evidence(FindDominantWeights(**asked, cells=total.cells, moments=total.moments))
        self.columns_withheld |= found.in_columns > 0
        self.means_withheld |= found.in_means > 0

    def cells(self, feature: Feature) -> Figures:
        """Return the weight of each of a column's lines. A number without gaps has all its weight in the first."""
        hidden_groups = self.hidden_groups
        if feature not in self._pools:
            weights = np.array([self.weight, np.zeros(len(self.weight))])
            return Figures(weights, np.tile(hidden_groups, (2, 1)))
        column = list(self._pools).index(feature)
        lines = slices_of([len(pool) + 1 for pool in self._pools.values()])[column]
        weights = self._request.unit * self._total.cells[lines][:-1][_GROUPS]
        is_pooled = self._pools[feature] | self.columns_withheld[column]
        is_empty = self._counts.tables[feature].high == 0  # The unweighted table says so.
        return Figures(np.where(is_empty, 0, weights), (is_pooled[:, None] | hidden_groups) & ~is_empty)
