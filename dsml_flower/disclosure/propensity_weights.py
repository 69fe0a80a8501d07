"""What propensity weights, and the report on them, may show.

A weighted total of a group, less any multiple of the unweighted one, is a total under the weights less a constant. A
patient whose weight stands far from all others' in their group is nearly all of that, though their share of the weights
be modest. So a weight is judged by its leverage in a regression on the weights, within its group.
"""

import numpy as np

from dsml_flower.disclosure.leverage import LOW_LEVERAGE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.cells import count_cells, has_few_values

WAYS_OUT = (
    "Use ⟦estimand=ato⟧, whose weights are all below 1; keep to the patients who could have had either treatment "
    "(⟦where⟧); or make ⟦propensity⟧ simpler."
)
_MAX_CELLS_SOLVED = 4
_COLLINEAR = 1e-10  # as the treated's weights under att are with a constant


class NoOutlyingWeight(Limit[bool]):
    """The evidence is whether some patient's weight stands out."""

    setting = "max-leverage"
    promise = "No total under propensity weights, alone or less the unweighted one, is nearly all one patient's."

    def judge(self, evidence: bool, policy: Policy) -> Refusal | None:
        if not evidence:
            return None
        return self.refusal(
            policy,
            "one patient's propensity weight stands so far from all others' in their group that the result would show "
            f"that patient's outcome. {WAYS_OUT}",
        )

    def stands_out(self, weights: np.ndarray, products: np.ndarray, policy: Policy) -> bool:
        """Return whether a patient of one group has too much leverage.

        weights: each of the site's patients' weights without the score and with it, shaped (patients, 2).
        products: the summed outer products of those, over all patients among whom these hide.
        """
        if not LOW_LEVERAGE.applies(policy) or not len(weights):
            return False
        sizes = np.sqrt(np.maximum(products.diagonal(), np.finfo(float).tiny))
        inverse = np.linalg.pinv(products / np.outer(sizes, sizes), _COLLINEAR, hermitian=True)
        scaled = weights / sizes
        return bool(((scaled @ inverse) * scaled).sum(axis=1).max() > policy.max_leverage)


class EnoughOutcomesInGroups(Limit[np.ndarray]):
    """The evidence is each treatment group's patients with each outcome.

    The weighted risk of a group with one event is that patient's weight, and so gives their score.
    """

    setting = "min-group-rows"
    promise = "Under propensity weights, each treatment group has at least this many patients with each outcome."

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        if policy.min_group_rows == 1 or (evidence >= policy.min_group_rows).all():
            return None
        return self.refusal(
            policy,
            "in one group of ⟦propensity⟧, fewer patients than that have some outcome, and a weighted risk would show "
            "their weights. Add rows, or adjust for the confounders in ⟦formula⟧ in place of weighting.",
        )


class EnoughAtEachScore(Limit[np.ndarray]):
    """The evidence is each treatment group's patients in each cell of `coarse_columns`.

    A crude total and those of two estimands are three equations. They give a group's sum at each of three scores, and
    with the score of either column alone, in each of four cells.
    """

    setting = "min-group-rows"
    promise = "If a propensity score takes only a few values, a group has this many patients at each, or none."

    def coarse_columns(self, score: Design) -> list[Feature]:
        """Return the score's columns if they make so few cells that totals can be solved for each, or else none."""
        features = score.predictors
        is_coarse = all(map(has_few_values, features)) and count_cells(features) <= _MAX_CELLS_SOLVED
        return features if is_coarse else []

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        is_coarse = evidence.shape[1] > 1
        if not is_coarse or not is_few(evidence, policy.min_group_rows).any():
            return None
        return self.refusal(
            policy,
            "the score of ⟦propensity⟧ takes so few values that weighted and crude results together would give a "
            "group's outcomes at each, and at one of them a group has fewer patients than that. Adjust for the "
            "confounders in ⟦formula⟧ in place of weighting, or merge levels (⟦recode⟧).",
        )


class RoundedOverlap(Rule):
    setting = "min-group-rows"
    promise = (
        "The histogram of propensity scores counts in steps of this many patients, and no balance is shown of a term "
        "that rests on fewer in a treatment group."
    )

    def rounded(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return counts by bin, in the last axis, whose running totals are multiples of `min_cell`.

        Each step of so many patients counts in the bin of its middle one. Those who are left over at the top count
        nowhere, so that no bin tells of the most extreme score.
        """
        running = np.cumsum(counts, axis=-1)
        n_steps = np.minimum(np.floor(running / min_cell + 0.5), running[..., -1:] // min_cell)
        return min_cell * np.diff(n_steps, axis=-1, prepend=0)

    def has_few(self, patients: np.ndarray, min_cell: int) -> bool:
        """Return whether a site keeps its part of a term's balance, given the patients behind each column by group."""
        return bool(is_few(patients, min_cell).any())

    def is_too_thin(self, patients: np.ndarray, min_cell: int) -> bool:
        """Return whether a term's balance over all sites is withheld. None in a group must look like a few."""
        return min_cell > 1 and bool((patients < min_cell).any())


NO_OUTLYING_WEIGHT = NoOutlyingWeight()
ENOUGH_OUTCOMES_IN_GROUPS = EnoughOutcomesInGroups()
ENOUGH_AT_EACH_SCORE = EnoughAtEachScore()
ROUNDED_OVERLAP = RoundedOverlap()
