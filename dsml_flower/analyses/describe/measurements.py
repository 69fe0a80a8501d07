"""The means, standard deviations and quartiles of Table 1, asked for only where enough patients have a value.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. A *relation*
is a set of columns of which one is *derived* from the others, as a change is from a first and a last value. Their means
together give away the values of the patients who have only some of them.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import GAP, OVERALL, columns_in_file_order, have_means, numbers_of
from dsml_flower.analyses.describe.messages import CountPartlyMeasured, FindInputs, FindOutliers, SumMoments
from dsml_flower.analyses.describe.report.contents import StatisticName
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS, Relation
from dsml_flower.disclosure.table_numbers import (
    ENOUGH_BEHIND_A_MEAN,
    NO_DOMINATED_MEAN,
    NO_QUARTILE_OF_ONE_PATIENT,
    Outlying,
    Spread,
)
from dsml_flower.protocol.quantile_messages import Series
from dsml_flower.protocol.sites import Federation
from dsml_flower.study.quantiles import Query, quantiles
from dsml_flower.tables.feature import Feature

QUARTILES: dict[float, StatisticName] = {0.5: "median", 0.25: "q1", 0.75: "q3"}
MIN_VALUES_FOR_QUARTILES = 5  # so that none is a minimum or a maximum
_CANCELLATION = 1e-13  # a variance below this share of the mean square is rounding error


class Figures(NamedTuple):
    """One statistic in each group, and in all rows. NaN is unknown."""

    values: np.ndarray
    hidden: np.ndarray

    def at(self, line: int) -> "Figures":
        """Return one line of a statistic that has several."""
        return Figures(self.values[line], self.hidden[line])


class Numbers:
    """The figures of the numeric columns. An array's axes are those columns, and the groups followed by all rows."""

    def __init__(self, sites: Federation, counts: Counts) -> None:
        """Ask the sites for the moments, and apply the rules to them."""
        self.figures: dict[Feature, dict[StatisticName, Figures]] = {}
        self.has_outliers = False
        self.derived: list[Feature] = []  # Their means are withheld for their relation to other columns.
        self.has_smoothed_quartiles = False
        self._sites = sites
        self._counts = counts
        self._features = numbers_of(sites.schema)
        self.too_few = np.zeros((0, len(counts.rows)), bool)  # Too few patients stand behind any figure.
        self.n_values = self.means = self.sds = np.zeros(self.too_few.shape)
        if not self._features:
            return

        policy = counts.policy
        # For each column and group: the patients with a value, and those off its one or two commonest values.
        behind = np.array(counts.behind)
        too_few = np.array(
            [
                ENOUGH_BEHIND_A_MEAN.withheld(column, counts.sizes.hidden, counts.has_repeats, policy)
                for column in behind
            ]
        )
        total = sites.total(SumMoments(wanted=np.where(too_few, 0, 1), gaps_join=counts.gaps_join))
        self._set_moments(total.sums)
        too_few |= total.withheld > 0
        off_the_commonest = behind[:, 1]
        too_few |= ENOUGH_BEHIND_A_MEAN.differ_only_by_site(off_the_commonest, self.sds, policy)

        may_have_outliers = total.in_doubt[0] > 0
        hidden = self._hide_dominated(too_few) if may_have_outliers else too_few
        self.has_outliers = bool(np.any(hidden & ~too_few))
        self.derived = self._find_derived(np.flatnonzero(total.related).tolist())
        for number, feature in enumerate(self._features):
            self.figures[feature] = self._mean_and_sd(number, hidden[number] | (feature in self.derived))
        self.too_few = too_few

    def _set_moments(self, sums: np.ndarray) -> None:
        """Work out the means and SDs, in the columns' own units, from the sums of the standardised values."""
        self._sums = sums
        self.n_values, standardised_means, standardised_squares = np.moveaxis(_spreads(sums), -1, 0)
        centres = np.array([[feature.mean] for feature in self._features])
        scales = np.array([[feature.scale] for feature in self._features])
        self._squares = scales**2 * standardised_squares
        with np.errstate(all="ignore"):
            self.means = np.where(self.n_values > 0, centres + scales * standardised_means, np.nan)
            self.sds = np.where(self.n_values > 1, np.sqrt(self._squares / (self.n_values - 1)), np.nan)

    def _find_derived(self, related: list[int]) -> list[Feature]:
        """Return the columns whose means are withheld for their relation to others.

        A site may be too small to see a relation, so all count their gaps in the columns that any has found `related`.
        """
        schema = self._sites.schema
        withheld = NO_FEW_BY_RELATED_COLUMNS.withheld(related, have_means(schema), self._find_disclosive)
        return [columns_in_file_order(schema)[column] for column in withheld]

    def _find_disclosive(self, columns: list[int]) -> list[Relation]:
        """Return the relations among these columns in which only a few patients lack some of the values."""
        inputs = self._sites.evidence(FindInputs(columns=tuple(columns)))
        relations = NO_FEW_BY_RELATED_COLUMNS.relations(columns, inputs.sites, have_means(self._sites.schema))
        if not relations:
            return []
        total = self._sites.evidence(CountPartlyMeasured(relations=tuple(relations), gaps_join=self._counts.gaps_join))
        are_few = NO_FEW_BY_RELATED_COLUMNS.are_few_left(total.patients, self._counts.policy)
        return list(compress(relations, are_few | (total.withheld > 0)))

    def _hide_dominated(self, hidden: np.ndarray) -> np.ndarray:
        """Hide further groups until an outlier dominates neither a shown group nor the hidden ones together.

        A site's own rows have left that in doubt, so each site judges its patients against the totals.
        """
        while True:
            shown = np.where(hidden, 0, self._sums)
            # Anyone can work out the sums of the hidden groups together, unless the overall sums are hidden too.
            rest = shown[..., OVERALL] - shown[..., :OVERALL].sum(axis=-1)
            rest = np.where(hidden[:, OVERALL], 0, rest)
            spreads = _spreads(np.concatenate([shown, rest[..., None]], axis=-1))
            request = FindOutliers(hidden=hidden.astype(int), spreads=spreads, gaps_join=self._counts.gaps_join)
            total = self._sites.evidence(request)
            outlying = Outlying(total.dominant, total.far_patients, total.scatter)
            dominated = NO_DOMINATED_MEAN.is_dominated(outlying, self._counts.policy)
            columns = zip(hidden, dominated, self.n_values, strict=True)
            wider = np.array([NO_DOMINATED_MEAN.withheld(*column) for column in columns])
            if np.array_equal(wider, hidden):
                return hidden
            hidden = wider

    def _mean_and_sd(self, number: int, hidden: np.ndarray) -> dict[StatisticName, Figures]:
        """Return a column's means and SDs, rounded where their last digits could give away a hidden count of gaps."""
        means = self.means[number].copy()
        sds = self.sds[number].copy()
        spreads = [Spread(*parts) for parts in zip(self.n_values[number], means, self._squares[number], strict=True)]
        gaps_hidden = self._counts.tables[self._features[number]].hidden[GAP]
        return rounded_moments(means, sds, spreads, hidden, gaps_hidden)

    def add_quartiles(self) -> None:
        """Add the quartiles to `figures`. An outlier does not move them, so they are given even without the mean."""
        too_few = self.too_few
        queries: dict[tuple[Feature, int], Query] = {}
        for number, feature in enumerate(self._features):
            n_values = self.n_values[number]
            for name in QUARTILES.values():
                hidden = too_few[number] | (n_values > 0)  # A quartile is withheld until it is filled in below.
                self.figures[feature][name] = Figures(np.full(len(n_values), np.nan), hidden)
            has_enough = ~too_few[number] & (n_values >= MIN_VALUES_FOR_QUARTILES)
            for group in np.flatnonzero(has_enough).tolist():
                if self.sds[number, group] == 0:
                    self._show_quartiles(feature, group, dict.fromkeys(QUARTILES, self.means[number, group]))
                    continue
                query = self._allowed_query(number, group)
                if query.shares:
                    queries[feature, group] = query

        self.has_smoothed_quartiles = any(query.window > 1 for query in queries.values())
        answers = quantiles(self._sites, list(queries.values()), gaps_join=self._counts.gaps_join)
        for (feature, group), answer in zip(queries, answers, strict=True):
            if answer is not None:
                shares = queries[feature, group].shares
                self._show_quartiles(feature, group, dict(zip(shares, answer.values, strict=True)))

    def _allowed_query(self, number: int, group: int) -> Query:
        """Return the query for those quartiles of a column in a group that the policy allows, which may be none."""
        counts = self._counts
        n_values = self.n_values[number, group]
        n_patients = counts.behind[number][0, group]
        rows_of_a_patient = int(counts.rows_of_a_patient[group])
        allowed = NO_QUARTILE_OF_ONE_PATIENT.allowed(n_values, n_patients, rows_of_a_patient, counts.policy)
        series = Series(self._features[number].name, None if group == counts.overall else group)
        return Query(series, self.means[number, group], self.sds[number, group], allowed.shares, allowed.window)

    def _show_quartiles(self, feature: Feature, group: int, quartiles: dict[float, float]) -> None:
        for share, value in quartiles.items():
            figures = self.figures[feature][QUARTILES[share]]
            figures.values[group] = value
            figures.hidden[group] = False


def _spreads(sums: np.ndarray) -> np.ndarray:
    """Convert counts, sums and sums of squares on the first axis to the fields of a `Spread` on the last."""
    n_values, totals, squares = sums
    means = totals / np.maximum(n_values, 1)
    about_the_mean = squares - totals * means
    about_the_mean = np.where(about_the_mean > _CANCELLATION * squares, about_the_mean, 0)
    return np.stack([n_values, means, about_the_mean], axis=-1)


def rounded_moments(
    means: np.ndarray, sds: np.ndarray, spreads: list[Spread], hidden: np.ndarray, gaps_hidden: np.ndarray
) -> dict[StatisticName, Figures]:
    """Return each group's mean and SD. Where its count of gaps is hidden, they are rounded in place, to keep it so."""
    overall = Spread(0, 0, 0) if hidden[OVERALL] else spreads[OVERALL]
    for group in np.flatnonzero(gaps_hidden & ~hidden):
        decimals = ENOUGH_BEHIND_A_MEAN.decimals(spreads[group], overall)
        if decimals is not None:
            means[group] = round(means[group], decimals)
            sds[group] = round(sds[group], decimals)
    return {"mean": Figures(means, hidden), "sd": Figures(sds, hidden)}
