"""The lines of a weighted Table 1. Percentages and standardised differences come from what is shown, and no more.

Frequency weights give the table of the repeated rows. With any others, the rows, the patients and the missing values
are still counted, and the other figures are weighted.
"""

from collections.abc import Iterator

import numpy as np

from dsml_flower.analyses.describe import differences
from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import GAP, LEVELS, lines_of
from dsml_flower.analyses.describe.measurements import Figures, Numbers
from dsml_flower.analyses.describe.report.contents import Statistic, StatisticName
from dsml_flower.analyses.describe.table import (
    columns_in_order,
    count_line,
    has_a_line,
    lines_of_a_number,
    lines_of_sizes,
    statistic_line,
    visible_values,
)
from dsml_flower.analyses.describe.weighted.measurements import WeightedNumbers
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.analyses.describe.weighted.totals import WeightTotals, pools_of
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature

_LOOSEST_SHARE = 0.1  # A group has no percentages if the weight of its gaps is hidden, and they may be more than this.


class WeightedTable:
    def __init__(self, sites: Federation, counts: Counts, numbers: Numbers, scale: Scale) -> None:
        """Sum the weights where the unweighted rules allow it, and judge the sums."""
        self._counts = counts
        self._scale = scale
        self._numbers = numbers
        pools = pools_of(sites, counts, scale)
        self._totals = WeightTotals(sites, counts, scale, pools, self._numbers.too_few)
        self._weighted = WeightedNumbers(counts, self._numbers, self._totals, scale)
        sites.together([(sites.schema, self._totals.judge), (sites.schema, self._weighted.find_quartiles)])
        self._numbers.has_smoothed_quartiles = self._weighted.has_smoothed_quartiles

    def statistics(self) -> Iterator[Statistic]:
        """Yield the table's lines: the groups' sizes, and then each column's."""
        counts = self._counts
        yield from self._lines_of_sizes()
        for feature in columns_in_order(counts):
            cells = self._totals.cells(feature)
            if feature in self._numbers.figures:
                yield from lines_of_a_number(counts, feature, self._weighted.figures(feature))
            else:
                yield from self._lines_of_a_category(feature, cells)
            if self._scale.are_frequencies:
                yield self._line_of_weights(feature.name, None, "missing", cells.at(GAP))
            else:
                yield count_line(counts, feature.name, None, "missing", counts.tables[feature].at(GAP))

    def _lines_of_sizes(self) -> Iterator[Statistic]:
        counts = self._counts
        totals = self._totals
        rows, *patients = lines_of_sizes(counts)
        weight = Figures(totals.weight, totals.hidden_groups)
        if self._scale.are_frequencies:
            yield self._line_of_weights("", None, "rows", weight)
            yield from patients
            return
        yield rows
        yield from patients
        yield self._line_of_weights("", None, "weight", weight)
        with np.errstate(all="ignore"):
            effective = totals.weight**2 / totals.squares  # Kish (1965)
        yield statistic_line(counts, "", None, "effective", Figures(effective, weight.hidden))

    def _lines_of_a_category(self, feature: Feature, cells: Figures) -> Iterator[Statistic]:
        """Yield a line of weights and a line of percentages for each level."""
        counts = self._counts
        weights = visible_values(cells)
        # As in the unweighted table, a few gaps are not taken off.
        gaps = NO_SMALL_CELLS.printable(counts.tables[feature], counts.policy).at(GAP)
        most_gaps = np.maximum(_LOOSEST_SHARE * counts.sizes.low, counts.policy.min_group_rows)
        is_vague = cells.hidden[GAP] & ((gaps.low > 0) | (gaps.high > most_gaps))
        with np.errstate(all="ignore"):
            percentages = 100 * weights[LEVELS] / (self._totals.weight - np.nan_to_num(weights[GAP]))
            shares = weights[LEVELS] / weights[LEVELS].sum(axis=0)

        smd = differences.averaged(differences.of_shares, list(shares.T[counts.compared]))
        for index, level in enumerate(lines_of(feature, counts.schema)[LEVELS]):
            if not has_a_line(counts, feature, index, level):
                continue
            yield self._line_of_weights(feature.name, level, "count", cells.at(index))._replace(smd=smd)
            is_hidden = cells.hidden[index] | is_vague | self._totals.hidden_groups
            yield statistic_line(counts, feature.name, level, "percent", Figures(percentages[index], is_hidden))
            smd = None  # It stands on the first line only.

    def _line_of_weights(self, column: str, level: str | None, name: StatisticName, figures: Figures) -> Statistic:
        line = statistic_line(self._counts, column, level, "weight", figures)._replace(statistic=name)
        if not self._scale.are_frequencies:
            return line
        return line._replace(values=[None if value is None else round(value) for value in line.values])

    def notes(self) -> Iterator[Notice]:
        """Yield notes on the figures that the unweighted table would give, and this one withholds."""
        counts = self._counts
        groups = [
            counts.name(group)
            for group in counts.shown
            if self._totals.hidden_groups[group] and not counts.sizes.hidden[group]
        ]
        if groups:
            yield Notice.general(
                f"There are no weighted figures for {listed(groups)}. In one of them a few patients' weights stand "
                "apart from the others' (max-leverage), and the others cover for it."
            )
        names = []
        for feature in columns_in_order(counts):
            if feature in self._numbers.figures:
                is_hidden = self._weighted.figures(feature)["mean"].hidden
                was_hidden = self._numbers.figures[feature]["mean"].hidden
            else:
                is_hidden = self._totals.cells(feature).hidden
                was_hidden = counts.tables[feature].hidden
            if np.any(is_hidden & ~was_hidden & ~self._totals.hidden_groups):
                names.append(feature.name)
        if names:
            yield Notice.general(
                f"More is withheld of {listed(names)} than without weights. With the margins or with another column, "
                "the figures would give the weight of a few patients (min-group-rows), or one patient's weight "
                "dominates them (max-leverage)."
            )
