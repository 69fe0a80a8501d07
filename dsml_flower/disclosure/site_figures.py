"""Which sites may give a model's measures on their own rows, and what becomes of the others.

The total over all sites, less the figures of the large ones, gives the sums of the small ones together. So those must
meet the same rule together, or stay out of the total.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT, Spread
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named


class ScoredPatients(NamedTuple):
    """What the rules need to know of the patients that a model was scored on, at one site or over several."""

    patients: int
    by_outcome: np.ndarray  # those of each of two classes, or those with an event; otherwise zeros
    spreads: list[Spread]


class SiteFigures(Rule):
    setting = "min-rows"
    promise = (
        "A model's measures at one site are given only if its own patients meet every rule. The total does not give "
        "away those of the other sites."
    )

    def has_enough_patients(self, scored: ScoredPatients, policy: Policy) -> bool:
        return scored.patients >= max(policy.min_rows, policy.min_group_rows)

    def has_enough_outcomes(self, scored: ScoredPatients, policy: Policy) -> bool:
        return not is_few(scored.by_outcome, policy.min_group_rows).any()

    def may_be_shown(self, scored: ScoredPatients, policy: Policy) -> bool:
        return (
            self.has_enough_patients(scored, policy)
            and self.has_enough_outcomes(scored, policy)
            and NO_DOMINANT_PATIENT.allows(scored.spreads, policy)
        )

    def errors_may_be_shown(self, with_events: np.ndarray, squared_errors: np.ndarray, policy: Policy) -> bool:
        """Return whether the measures of a model that predicts no class may be shown.

        `squared_errors` has the sum of the squared errors, and the sum of the squares of each patient's part in it.

        `with_events` counts the patients who had an event.
        """
        if policy.min_group_rows == 1:
            return True
        if is_few(with_events, policy.min_group_rows).any():
            return False
        total, squares_by_patient = squared_errors.tolist()
        return not NO_DOMINANT_PATIENT.rests_on_one(total, squares_by_patient)


SITE_FIGURES = SiteFigures()

ERRORS_WITHHELD = (
    "The model's measures are withheld (min-group-rows): too few patients had an event, or one patient's error "
    "outweighs all others'. If that is a wrong value or a code, leave it out with ⟦where⟧ or ⟦missing⟧."
)
_WHY_SMALL = "too few patients or events, or a patient who stands far from the others"


def withheld_by(sites: Sequence[str]) -> Notice:
    """Return the notice that these sites have withheld their measures."""
    return Notice.about(sites, f"The measures are without {sites_named(sites)}, for {_WHY_SMALL} (min-group-rows).")


def small_sites_note(sites: Sequence[str], are_left_out: bool) -> Notice:
    """Return the notice that these sites' measures are only in the total, or are left out of it too."""
    why = "too few patients or events, one who stands far from the others, or nearly an earlier study's patients"
    if are_left_out:
        return Notice.about(
            sites,
            f"The measures over all sites are without {sites_named(sites)}, for {why}. The total, less the "
            "other sites' figures, would have shown them.",
        )
    return Notice.about(sites, f"The measures of {sites_named(sites)} are only in the total, for {why}.")
