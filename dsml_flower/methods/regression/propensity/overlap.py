"""Whether the groups overlap, and what else the spread of the scores tells.

A score is *near* 0 or 1 if its odds are a hundred times below or above those of all patients. So a rare treatment does
not count as a lack of overlap.
"""

import math

import numpy as np

from dsml_flower.disclosure.propensity_weights import ROUNDED_OVERLAP
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.methods.regression.propensity.contents import Group, Overlap
from dsml_flower.methods.regression.propensity.messages import FINAL, N_BINS, TREATED, ScoreSpread
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import quoted
from dsml_flower.tables.weighting import Weighting

NEAR = math.log(100)
_MOST_BEYOND = 0.05  # of the estimand's patients
_RARE_BY_CHANCE = 0.001
_MUCH_BY_SITE = 0.25  # the SD of the sites' log odds of treatment
_WHERE = "keep to the patients who could have had either treatment, with ⟦where⟧"


def no_finite_score(recipe: Weighting) -> RunError:
    return RunError(
        f"The groups of {quoted(recipe.treatment.column)} do not overlap: the terms of ⟦propensity⟧ tell them apart, "
        f"so the score has no estimate. Leave out any term that follows from the treatment, or {_WHERE}. Where only "
        "some patients' treatment is certain, ⟦estimand=ato⟧ leaves those out."
    )


def share_beyond_overlap(spread: ScoreSpread, recipe: Weighting, min_cell: int) -> float:
    """Return the share of the estimand's patients who have hardly any counterpart. Stop if they are many."""
    extreme = np.rint(spread.extreme)
    if recipe.estimand == "ato":  # It gives such patients no weight.
        return 0.0
    if recipe.estimand == "att":  # It needs a control for each treated patient, and not the reverse.
        n_beyond, n_patients, whom = extreme[TREATED, 1], spread.patients[TREATED], "the treated have a score near 1"
    else:
        n_beyond, n_patients, whom = extreme.sum(), spread.patients.sum(), "the patients have a score near 0 or 1"
    if NO_SMALL_COUNTS.counts_as_none(n_beyond, min_cell):
        return 0.0
    if n_beyond > _MOST_BEYOND * n_patients:
        at_a_site = " That is so at a site that gives only one treatment." if recipe.score.has_site else ""
        raise RunError(
            f"The groups of {quoted(recipe.treatment.column)} do not overlap: over {_MOST_BEYOND:.0%} of {whom}, so "
            f"hardly anyone like them had the other treatment.{at_a_site} Use ⟦estimand=ato⟧, which is of the patients "
            f"in whom the groups do overlap, or {_WHERE}."
        )
    return float(n_beyond / n_patients)


def histogram_of(spread: ScoreSpread, min_cell: int) -> Overlap:
    control, treated = ROUNDED_OVERLAP.rounded(np.rint(spread.bins), min_cell).tolist()
    return Overlap([edge / N_BINS for edge in range(N_BINS + 1)], control, treated)


def groups_of(spread: ScoreSpread, recipe: Weighting) -> list[Group]:
    effective = spread.weights[:, FINAL] ** 2 / spread.weight_products[:, FINAL, FINAL]
    by_group = zip(recipe.treatment[1:], spread.patients, effective, strict=True)
    return [Group(level, round(patients), float(n_effective)) for level, patients, n_effective in by_group]


def differs_by_site(spread: ScoreSpread, n_sites: int) -> bool:
    """Return whether the sites differ in whom they treat beyond the score, both by much and beyond chance."""
    from scipy.special import chdtrc  # SciPy is slow to import.

    statistic, information = spread.between_sites
    df = n_sites - 1
    if df < 1 or chdtrc(df, statistic) > _RARE_BY_CHANCE:
        return False
    return bool(statistic - df > _MUCH_BY_SITE**2 * information)
