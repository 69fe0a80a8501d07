"""The weighted means, standard deviations and quartiles of Table 1, where the unweighted ones may be given.

Frequency weights give those of the repeated rows. Any others give those of R's survey package: `svymean`, the root of
`svyvar`, and `svyquantile`, whose quartile is the least value with that share of the weight at or below it.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import GAP, is_printed, numbers_of
from dsml_flower.analyses.describe.measurements import (
    MIN_VALUES_FOR_QUARTILES,
    QUARTILES,
    Figures,
    Numbers,
    rounded_moments,
)
from dsml_flower.analyses.describe.report.contents import StatisticName
from dsml_flower.analyses.describe.weighted.messages import WeighBins
from dsml_flower.analyses.describe.weighted.scale import Scale, policy_in_force
from dsml_flower.analyses.describe.weighted.table_sums import means_and_squares
from dsml_flower.analyses.describe.weighted.totals import WeightTotals
from dsml_flower.disclosure.table_numbers import NO_QUARTILE_OF_ONE_PATIENT, Spread
from dsml_flower.disclosure.weighted_cells import NO_WEIGHT_OF_A_FEW
from dsml_flower.protocol.quantile_messages import Series
from dsml_flower.protocol.sites import Federation
from dsml_flower.study.quantiles import Histogram, Query, search_for_quantiles
from dsml_flower.tables.feature import Feature


class WeightedNumbers:
    """An array's axes are the numeric columns, and the groups followed by all rows."""

    def __init__(self, counts: Counts, numbers: Numbers, totals: WeightTotals, scale: Scale) -> None:
        self.has_smoothed_quartiles = False
        self._counts = counts
        self._numbers = numbers
        self._totals = totals
        self._scale = scale
        self._features = numbers_of(counts.schema)
        self._too_few = numbers.too_few | totals.hidden_groups
        self._quartiles: dict[tuple[int, int], dict[float, float]] = {}

        # Where a few gaps were summed with the values, they are taken to have had the mean weight.
        weight, sums, squares = totals.moments
        weight = weight * numbers.n_values / np.maximum(totals.rows_summed, 1)
        means, squares = means_and_squares(weight, sums, squares)
        self._n_values = weight if scale.are_frequencies else numbers.n_values
        centres = np.reshape([feature.mean for feature in self._features], (-1, 1))
        scales = np.reshape([feature.scale for feature in self._features], (-1, 1))
        with np.errstate(all="ignore"):
            self._means = np.where(weight > 0, centres + scales * means, np.nan)
            variances = squares / weight * self._n_values / (self._n_values - 1)
            self._sds = np.where(self._n_values > 1, scales * np.sqrt(variances), np.nan)
        # The few gaps must not make a constant seem to vary.
        is_constant = numbers.sds == 0
        self._means[is_constant] = numbers.means[is_constant]
        self._sds[is_constant] = 0

    def find_quartiles(self, sites: Federation) -> None:
        """Search the sites' weighted histograms for every quartile that the rules allow."""
        counts = self._counts
        has_enough = ~self._too_few & (self._n_values >= MIN_VALUES_FOR_QUARTILES) & np.isfinite(self._sds)
        has_enough[[not is_printed(feature, counts.schema) for feature in self._features]] = False
        queries: dict[tuple[int, int], Query] = {}
        units: dict[Series, float] = {}
        for number, group in np.argwhere(has_enough).tolist():
            if self._sds[number, group] == 0:
                self._quartiles[number, group] = dict.fromkeys(QUARTILES, self._means[number, group])
                continue
            unit = self._unit(group)
            query = self._allowed_query(number, group, unit)
            if query.shares:
                queries[number, group] = query
                units[query.series] = unit

        self.has_smoothed_quartiles = any(query.window > 1 for query in queries.values())
        weigh = partial(_weigh_bins, sites, units, counts.gaps_join)
        for (place, query), answer in zip(
            queries.items(), search_for_quantiles(list(queries.values()), weigh), strict=True
        ):
            if answer is not None:
                self._quartiles[place] = dict(zip(query.shares, answer.values, strict=True))

    def _unit(self, group: int) -> float:
        counts = self._counts
        mean_weight = self._totals.weight[group] / counts.rows[group]
        return NO_WEIGHT_OF_A_FEW.unit_of_histograms(mean_weight, self._scale.are_frequencies, policy_in_force(counts))

    def _allowed_query(self, number: int, group: int, unit: float) -> Query:
        """Return the query for those quartiles that the policy allows. Unequal weights make a group smaller."""
        counts = self._counts
        series = Series(self._features[number].name, None if group == counts.overall else group)
        query = Query(series, self._means[number, group], self._sds[number, group], sorted(QUARTILES))
        if not NO_WEIGHT_OF_A_FEW.applies(counts.policy):
            return query
        weight = self._totals.weight[group]
        squares = self._totals.squares[group]
        share_with_a_value = self._numbers.n_values[number, group] / counts.rows[group]
        allowed = NO_QUARTILE_OF_ONE_PATIENT.allowed(
            round(share_with_a_value * weight / unit),
            round(share_with_a_value * weight**2 / squares),
            NO_WEIGHT_OF_A_FEW.units_of_a_patient(weight, squares, unit),
            counts.policy,
        )
        return query._replace(shares=allowed.shares, window=allowed.window)

    def figures(self, feature: Feature) -> dict[StatisticName, Figures]:
        """Return a column's figures, once the totals have been judged and the quartiles found."""
        number = self._features.index(feature)
        is_dominated = self._totals.means_withheld[number]
        is_hidden = self._numbers.figures[feature]["mean"].hidden | self._totals.hidden_groups
        figures = self._mean_and_sd(number, is_hidden | is_dominated)
        for share, name in QUARTILES.items():
            found = [self._quartiles.get((number, group), {}) for group in range(len(self._counts.rows))]
            values = np.array([quartiles.get(share, np.nan) for quartiles in found])
            if is_dominated:  # The same patient would make the quartiles.
                values[:] = np.nan
            has_values = self._too_few[number] | (self._numbers.n_values[number] > 0)
            figures[name] = Figures(values, np.isnan(values) & has_values)
        return figures

    def _mean_and_sd(self, number: int, hidden: np.ndarray) -> dict[StatisticName, Figures]:
        """Return the means and SDs, rounded where their last digits could give away the weight of the gaps."""
        means = self._means[number].copy()
        sds = self._sds[number].copy()
        n_values = self._numbers.n_values[number]
        spreads = [Spread(n, mean, (n - 1) * sd**2) for n, mean, sd in zip(n_values, means, sds, strict=True)]
        gaps_hidden = self._totals.cells(self._features[number]).hidden[GAP]
        return rounded_moments(means, sds, spreads, hidden, gaps_hidden)


def _weigh_bins(
    sites: Federation, units: dict[Series, float], gaps_join: int | None, histograms: Sequence[Histogram]
) -> list[np.ndarray]:
    """Return each histogram's weights over all sites, in whole units, in one trip."""
    request = WeighBins(
        series=tuple(histogram.series for histogram in histograms),
        sizes=tuple(len(histogram.edges) for histogram in histograms),
        units=tuple(float(units[histogram.series]) for histogram in histograms),
        edges=np.concatenate([histogram.edges for histogram in histograms]),
        gaps_join=gaps_join,
    )
    return np.split(sites.total(request).units, np.cumsum(np.add(request.sizes, 1))[:-1])
