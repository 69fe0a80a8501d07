"""The means, standard deviations and quartiles of Table 1, asked for only where enough patients have a value."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import have_means, numbers_of, summed
from dsml_flower.analyses.describe.messages import CountPartlyMeasured, FindInputs, FindOutliers, Series, SumMoments
from dsml_flower.analyses.describe.quantiles import Wanted, quantiles
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS, Relation
from dsml_flower.disclosure.table_numbers import (
    ENOUGH_BEHIND_A_MEAN,
    NO_DOMINATED_MEAN,
    NO_QUARTILE_OF_ONE_PATIENT,
    Outlying,
    Spread,
)
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import StatisticName
from dsml_flower.tables.design import Feature

QUARTILES: dict[float, StatisticName] = {0.5: "median", 0.25: "q1", 0.75: "q3"}
_FEWEST_FOR_QUARTILES = 5  # so that none is a minimum or a maximum
_CANCELLATION = 1e-13  # a variance below this share of the mean square is rounding error


class Figures(NamedTuple):
    """One statistic in each group, and in all rows. NaN is unknown."""

    values: np.ndarray
    hidden: np.ndarray


class Numbers:
    """An array's axes are the numeric columns, and the groups followed by all rows."""

    def __init__(self, sites: Federation, counts: Counts) -> None:
        self.figures: dict[Feature, dict[StatisticName, Figures]] = {}
        self.has_outliers = False
        self.derived: list[Feature] = []  # their means are withheld for their relation to other columns
        self.has_smoothed_quartiles = False
        self._sites, self._counts = sites, counts
        self._features = numbers_of(sites.schema)
        if not self._features:
            return

        policy, behind = counts.policy, np.array(counts.behind)
        too_few = np.array(
            [ENOUGH_BEHIND_A_MEAN.withheld(own, counts.sizes.hidden, counts.has_repeats, policy) for own in behind]
        )
        total = sites.total(SumMoments(wanted=np.where(too_few, 0, 1), gaps_join=counts.gaps_join))
        self._sums = total.sums
        standardised = _spreads(total.sums)
        self._rows = total.sums[0]
        centres = np.array([[feature.mean] for feature in self._features])
        scales = np.array([[feature.scale] for feature in self._features])
        self._squares = scales**2 * standardised[..., 2]
        with np.errstate(all="ignore"):
            self._means = np.where(self._rows > 0, centres + scales * standardised[..., 1], np.nan)
            self._sds = np.where(self._rows > 1, np.sqrt(self._squares / (self._rows - 1)), np.nan)

        too_few |= total.withheld > 0
        too_few |= ENOUGH_BEHIND_A_MEAN.differ_only_by_site(behind[:, 1], self._sds, policy)
        hidden = self._without_outliers(too_few) if total.in_doubt[0] else too_few
        self.has_outliers = bool(np.any(hidden & ~too_few))
        self.derived = self._find_derived(np.flatnonzero(total.related).tolist())
        for number, feature in enumerate(self._features):
            self.figures[feature] = self._mean_and_sd(number, hidden[number] | (feature in self.derived))
        self._add_quartiles(too_few)

    def _find_derived(self, related: list[int]) -> list[Feature]:
        """A site may be too small to see a relation, so all count their gaps in those that any has found."""
        schema = self._sites.schema
        withheld = NO_FEW_BY_RELATED_COLUMNS.withheld(related, have_means(schema), self._find_telling)
        return [summed(schema)[column] for column in withheld]

    def _find_telling(self, columns: list[int]) -> list[Relation]:
        inputs = self._sites.evidence(FindInputs(columns=tuple(columns)))
        relations = NO_FEW_BY_RELATED_COLUMNS.relations(columns, inputs.sites, have_means(self._sites.schema))
        if not relations:
            return []
        total = self._sites.evidence(CountPartlyMeasured(relations=tuple(relations), gaps_join=self._counts.gaps_join))
        are_few = NO_FEW_BY_RELATED_COLUMNS.are_few_left(total.patients, self._counts.policy)
        return list(compress(relations, are_few | (total.withheld > 0)))

    def _without_outliers(self, hidden: np.ndarray) -> np.ndarray:
        """A site's own rows have left it in doubt, so each site judges its patients against the totals."""
        while True:
            shown = np.where(hidden, 0, self._sums)
            rest = np.where(hidden[:, -1], 0, shown[..., -1] - shown[..., :-1].sum(axis=-1))
            spreads = _spreads(np.concatenate([shown, rest[..., None]], axis=-1))
            request = FindOutliers(hidden=hidden.astype(int), spreads=spreads, gaps_join=self._counts.gaps_join)
            total = self._sites.evidence(request)
            outlying = Outlying(total.dominant, total.far_patients, total.scatter)
            dominated = NO_DOMINATED_MEAN.is_dominated(outlying, self._counts.policy)
            columns = zip(hidden, dominated, self._rows, strict=True)
            wider = np.array([NO_DOMINATED_MEAN.withheld(*column) for column in columns])
            if np.array_equal(wider, hidden):
                return hidden
            hidden = wider

    def _mean_and_sd(self, number: int, hidden: np.ndarray) -> dict[StatisticName, Figures]:
        means, sds = self._means[number].copy(), self._sds[number].copy()
        spreads = [Spread(*parts) for parts in zip(self._rows[number], means, self._squares[number], strict=True)]
        overall = Spread(0, 0, 0) if hidden[-1] else spreads[-1]
        gaps_hidden = self._counts.tables[self._features[number]].hidden[-1]
        for group in np.flatnonzero(gaps_hidden & ~hidden):
            decimals = ENOUGH_BEHIND_A_MEAN.decimals(spreads[group], overall)
            if decimals is not None:
                means[group], sds[group] = round(means[group], decimals), round(sds[group], decimals)
        return {"mean": Figures(means, hidden), "sd": Figures(sds, hidden)}

    def _add_quartiles(self, too_few: np.ndarray) -> None:
        """An outlier does not move them, so they are given even where the mean is not."""
        counts = self._counts
        asked, wanted = [], []
        for number, feature in enumerate(self._features):
            figures = self.figures[feature]
            for name in QUARTILES.values():
                figures[name] = Figures(np.full(too_few.shape[1], np.nan), too_few[number] | (self._rows[number] > 0))
            for group in np.flatnonzero(~too_few[number] & (self._rows[number] >= _FEWEST_FOR_QUARTILES)).tolist():
                mean, sd = self._means[number, group], self._sds[number, group]
                if sd == 0:
                    self._give(feature, group, dict.fromkeys(QUARTILES, mean))
                    continue
                rows, patients = self._rows[number, group], counts.behind[number][0, group]
                rows_of_a_patient = int(counts.rows_of_a_patient[group])
                allowed = NO_QUARTILE_OF_ONE_PATIENT.allowed(rows, patients, rows_of_a_patient, counts.policy)
                if allowed.shares:
                    series = Series(feature.name, None if group == counts.everyone else group)
                    asked.append((feature, group, allowed.shares))
                    wanted.append(Wanted(series, mean, sd, allowed.shares, allowed.window))
                    self.has_smoothed_quartiles |= allowed.window > 1

        answers = quantiles(self._sites, wanted, gaps_join=counts.gaps_join)
        for (feature, group, shares), answer in zip(asked, answers, strict=True):
            if answer is not None:
                self._give(feature, group, dict(zip(shares, answer[0], strict=True)))

    def _give(self, feature: Feature, group: int, quartiles: dict[float, float]) -> None:
        for share, value in quartiles.items():
            figures = self.figures[feature][QUARTILES[share]]
            figures.values[group] = value
            figures.hidden[group] = False


def _spreads(sums: np.ndarray) -> np.ndarray:
    """From the counts, sums and sums of squares on the first axis, a `Spread` on the last."""
    rows, totals, squares = sums
    means = totals / np.maximum(rows, 1)
    about_the_mean = squares - totals * means
    return np.stack([rows, means, np.where(about_the_mean > _CANCELLATION * squares, about_the_mean, 0)], axis=-1)
