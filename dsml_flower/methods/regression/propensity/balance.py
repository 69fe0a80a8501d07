"""The balance of the score's lines between the groups, before and after weighting, as R's cobalt computes it.

A difference is divided by one standard deviation, the same before and after: the root of the groups' mean variance for
ate, that of the treated for att, and that of all weighted patients for ato. A share p has the variance p(1 - p).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.disclosure.propensity_weights import ROUNDED_OVERLAP
from dsml_flower.methods.regression.levels.columns import has_levels
from dsml_flower.methods.regression.levels.counting import min_cell_of
from dsml_flower.methods.regression.propensity.contents import Balance, Comparison
from dsml_flower.methods.regression.propensity.messages import (
    BASE,
    CONTROL,
    FINAL,
    TREATED,
    BalanceSums,
    ScoreSpread,
    SumBalance,
)
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.specification import with_terms
from dsml_flower.tables.formula.structure import Factor, Formula, Term, name_of
from dsml_flower.tables.schema import Schema

_NO_VARIANCE = 1e-12  # of a scaled column


class _Column(NamedTuple):
    """One scaled column's totals, each shaped (groups, base and final)."""

    sums: np.ndarray
    squares: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray
    centre: float
    scale: float
    is_share: bool

    def comparison(self, kind: int, estimand: str) -> Comparison:
        """Compare the groups under their base weights, or their final ones."""
        control, treated = self.sums[:, kind] / self.weights[:, kind]
        variance = self._variance_for(estimand)
        difference = float(treated - control) / math.sqrt(variance) if variance > _NO_VARIANCE else None
        return Comparison(self._in_own_units(control), self._in_own_units(treated), difference)

    def _in_own_units(self, mean: float) -> float:
        value = float(self.centre + self.scale * mean)
        return min(max(value, 0.0), 1.0) if self.is_share else value

    def _variance_for(self, estimand: str) -> float:
        if estimand == "ato":
            return self._variance([CONTROL, TREATED], FINAL)
        if estimand == "att":
            return self._variance([TREATED], BASE)
        return (self._variance([CONTROL], BASE) + self._variance([TREATED], BASE)) / 2

    def _variance(self, groups: list[int], kind: int) -> float:
        weight = self.weights[groups, kind].sum()
        variance = self.squares[groups, kind].sum() / weight - (self.sums[groups, kind].sum() / weight) ** 2
        lost_to_the_mean = self.squared_weights[groups, kind].sum() / weight**2  # 1/n, without weights
        if self.is_share or lost_to_the_mean >= 1:
            return float(variance)
        return float(variance / (1 - lost_to_the_mean))


def balance_schema(score: Schema) -> Schema:
    """Return the schema whose columns are compared: each variable by itself, and the interactions, without splines."""
    straight = [tuple(dict.fromkeys(Factor(factor.feature) for factor in term)) for term in score.design.model_terms]
    main_effects = [(factor,) for term in straight for factor in term]
    return with_terms(score, Formula(tuple(dict.fromkeys([*main_effects, *straight])), intercept=True))


def balance_of(sites: Federation, spread: ScoreSpread, estimand: str) -> list[Balance]:
    """Return the balance of each line, in one trip. `sites` are under the `balance_schema`."""
    min_cell = min_cell_of(sites)
    total = sites.evidence(SumBalance(enough=min_cell))
    design = sites.design
    names = design.names
    squared_weights = spread.weight_products.diagonal(axis1=1, axis2=2)
    lines = []
    start = 0
    for index, (term, width) in enumerate(zip(design.model_terms, design.widths, strict=True)):
        columns = range(start, start + width)
        is_withheld = _withheld(total, index, columns, _levels_of(term, design) is not None, min_cell)
        is_share = all(has_levels(design.feature(factor.feature)) for factor in term)
        for position, level in _shown_columns(term, design, width):
            column = columns[position]
            line = Balance(names[column], name_of(term), level, is_share)
            if not is_withheld[position]:
                sums = total.sums[..., column], total.squares[..., column], spread.weights, squared_weights
                totals = _Column(*sums, *design.scaling_of(term), is_share)
                line = line._replace(before=totals.comparison(BASE, estimand), after=totals.comparison(FINAL, estimand))
            lines.append(line)
        start += width
    return lines


def _levels_of(term: Term, design: Design) -> list[str] | None:
    """Return the levels of a term that is one category."""
    feature = design.feature(term[0].feature)
    return feature.slots if len(term) == 1 and feature.levels is not None else None


def _shown_columns(term: Term, design: Design, width: int) -> Iterator[tuple[int, str | None]]:
    """Yield the positions of a term's lines, with their levels. Of two levels, the first says nothing more."""
    levels = _levels_of(term, design)
    for position in range(width):
        if levels is None:
            yield position, None
        elif position or width != 2:
            yield position, levels[position]


def _withheld(total: BalanceSums, term_index: int, columns: range, is_category: bool, min_cell: int) -> np.ndarray:
    """Flag the columns of one term that would show a few patients of a group, and those that cover for them."""
    behind = np.rint(total.behind[:, columns])
    if total.withholding[term_index] > 0:
        return np.ones(len(columns), bool)
    if is_category:
        return ROUNDED_LEVELS.withheld(np.column_stack([behind.sum(axis=0), behind.T]), min_cell)
    return np.full(len(columns), ROUNDED_OVERLAP.is_too_thin(behind, min_cell))
