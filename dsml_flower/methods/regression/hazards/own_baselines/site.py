"""A site's own baseline hazards, by Breslow's estimate with Efron's rule for ties, at the ends of the grid's steps.

They never leave the site. In a step in which a stratum has nobody at risk here, as after the site's follow-up has
ended, its own estimate would stand still and so understate the risk. It then *borrows* the hazard of all sites
together, times the site's ratio of observed to expected events.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.cox import CoxLikelihood
from dsml_flower.methods.regression.hazards.messages import UnderOwnHazards
from dsml_flower.methods.regression.hazards.on_grid.site import log_hazard_ratios, matrix_under, strata_on_grid
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.formula.strata import count_strata

_PRIOR_EVENTS = 1.0  # Added to the observed and to the expected events, it draws a small site's ratio towards 1.
_NOBODY = 1e-9  # A count at risk below this is rounding noise.


class Cumulative(NamedTuple):
    """Each stratum's cumulative hazard before one of its steps."""

    own: np.ndarray
    borrowed: np.ndarray
    variance: np.ndarray  # Aalen's, of the site's own part.
    has_come: np.ndarray  # For each of the site's times of an event.


class OwnBaselines:
    def __init__(self, request: UnderOwnHazards, rows: Rows) -> None:
        likelihood = likelihood_of(rows, request.weight_unit, matrix_under(request, rows))
        if not isinstance(likelihood, CoxLikelihood):
            raise RunError("it was asked for risks by a time in a model that has no risk sets.")
        self._request = request
        self.likelihood = likelihood
        self._n_strata = count_strata(rows.schema)
        self._hazards = likelihood.hazard_steps(request.coef)
        sets = likelihood.sets
        strata = likelihood.spells.stratum
        risks = likelihood.weights * np.exp(log_hazard_ratios(request, rows))
        self._shares_of_risk = risks / np.maximum(np.bincount(strata, risks)[strata], np.finfo(float).tiny)

        n_steps = len(request.ends)
        self._step_of_times = np.full(len(sets.times), n_steps)  # That of a stratum without steps never comes.
        is_unobserved = np.zeros(n_steps, bool)
        expected = 0.0
        for _, members, place, shares in strata_on_grid(request, rows):
            self._step_of_times[sets.spans.end[members[shares.events]] - 1] = place.start + shares.event_steps
            is_unobserved[place] = shares.sums(np.ones(len(members)))[0] < _NOBODY
            expected += shares.sums(risks[members])[0] @ request.hazards[place]
        ratio = (sets.events.sum() + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS)
        self._borrowed = np.where(is_unobserved, ratio * request.hazards, 0)

    def before(self, next_steps: np.ndarray) -> Cumulative:
        """Return what has built up before one step of each stratum, which is numbered among the steps of all."""
        request = self._request
        sets = self.likelihood.sets
        has_come = self._step_of_times < next_steps[sets.strata]
        own = np.bincount(sets.strata, np.where(has_come, self._hazards, 0), self._n_strata)
        is_past = np.arange(len(request.ends)) < next_steps[request.strata]
        borrowed = np.bincount(request.strata, np.where(is_past, self._borrowed, 0), self._n_strata)
        n_ties = np.bincount(sets.term_time, minlength=len(sets.times))
        variance = np.bincount(sets.strata, np.where(has_come, np.square(self._hazards) / n_ties, 0), self._n_strata)
        return Cumulative(own, borrowed, variance, has_come)

    def derivatives(self, cumulative: Cumulative) -> tuple[np.ndarray, np.ndarray]:
        """Return how each row moves its stratum's cumulative hazard: by its weight, and by its linear predictor."""
        by_weight, by_log_risk = self.likelihood.hazard_derivatives(self._request.coef, cumulative.has_come)
        # A borrowed hazard falls as the site's risks rise, as its own does. Its sampling error is left out.
        return by_weight, by_log_risk - cumulative.borrowed[self.likelihood.spells.stratum] * self._shares_of_risk
