"""Cox's partial likelihood in one stratum, which is a site, with Efron's rule for ties (Efron, 1977).

No risk set spans two sites, so the sums leave without any time. A row of frequency weight w is w tied copies of it.
Under sampling weights a row is one event, and tied events share their mean weight, as in R's `coxph`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.families.likelihoods.matrix import Derivatives, RowTerms
from dsml_flower.support.errors import InputError

MAX_EVENTS = 20_000_000  # At one site, counting copies.
_MAX_LOG_RISK_RANGE = 600.0  # No log risk lies further below the largest, so that no risk set's sum is 0.
_ROUNDING = np.finfo(float).eps ** 0.5  # Relative to the mean time. It is the tolerance of R's `aeqSurv`.


class RiskSets(NamedTuple):
    """Who is at risk at each distinct time of an event. Those times are numbered in order.

    Efron's rule has a term for each event, and takes a share of the event's ties to have left the risk set.
    """

    last_time: np.ndarray  # For each row, the last time at which it is at risk, or -1.
    events: np.ndarray  # For each time, the sum of its events' weights.
    term_time: np.ndarray
    term_share: np.ndarray
    term_weight: np.ndarray
    has_sampling_weights: bool


class _Risks(NamedTuple):
    """The risk sets at some coefficients."""

    of_rows: np.ndarray  # Each row's relative risk, without its weight.
    at_risk: np.ndarray  # For each time, the weighted sum of the risks in its risk set.
    remaining: np.ndarray  # For each of Efron's terms, the share of that sum which it keeps.
    loss: float


def without_rounding(times: np.ndarray) -> np.ndarray:
    """Give times that differ only by rounding, as 2019.3 - 2019.1 and 2020.3 - 2020.1 do, the smallest one's value."""
    distinct, positions = np.unique(times, return_inverse=True)
    begins_a_tie = np.diff(distinct, prepend=-np.inf) > _ROUNDING * np.abs(distinct).mean()
    tie_numbers = np.cumsum(begins_a_tie) - 1
    return distinct[begins_a_tie][tie_numbers][positions]


def risk_sets(time: np.ndarray, y: np.ndarray, weights: np.ndarray, has_sampling_weights: bool) -> RiskSets:
    """Find who is at risk at each time of an event, and the terms of Efron's rule."""
    is_event = y == 1
    event_times = np.unique(time[is_event])
    last_time = np.searchsorted(event_times, time, "right") - 1
    events = np.bincount(last_time[is_event], weights[is_event], len(event_times))
    if has_sampling_weights:
        n_ties = np.bincount(last_time[is_event], minlength=len(event_times))
    elif events.sum() > MAX_EVENTS:
        raise InputError(f"its ⟦weights⟧ make more than {MAX_EVENTS:,} events, which is the limit of a Cox model.")
    else:
        n_ties = np.rint(events).astype(np.int64)
    term_time = np.repeat(np.arange(len(event_times)), n_ties)
    first_terms = np.cumsum(n_ties) - n_ties
    n_gone = np.arange(len(term_time)) - first_terms[term_time]
    term_share = n_gone / n_ties[term_time]
    term_weight = (events / n_ties)[term_time]
    return RiskSets(last_time, events, term_time, term_share, term_weight, has_sampling_weights)


@dataclass
class CoxLikelihood(Likelihood):
    """The intercept in `coef` is ignored, and its line of every sum is 0."""

    sets: RiskSets

    is_sum_over_rows = False

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        raise TypeError("a row's part of a partial likelihood depends on the other rows")

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.zeros(1)

    def every(self, step: int) -> Self:
        sample = super().every(step)
        sets = risk_sets(self.sets.last_time[::step], sample.y, sample.weights, self.sets.has_sampling_weights)
        return replace(sample, sets=sets)

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        """Return the negative log partial likelihood, its gradient and, if `curved`, its Hessian."""
        risks = self._risks(coef)
        expected = self._expected_events(risks)
        slopes = expected - self.weights * self.y
        curvatures = np.maximum(expected, 0) + floor * self.weights
        _, gradient, hessian = self.X.derivatives(
            coef, lambda _, rows: (0, slopes[None, rows], curvatures[rows]), curved
        )
        gradient[-1] = 0
        if not curved:
            return Derivatives(risks.loss, gradient, hessian)
        # So far the Hessian has each risk set's mean square. Its covariance lacks the square of its mean row.
        means, tied = self._mean_rows(risks)
        plain, by_share, by_squared_share = self._share_moments(risks.remaining**2, 3)
        hessian[:-1, :-1] -= means.T @ (plain * means - by_share * tied) - tied.T @ (
            by_share * means - by_squared_share * tied
        )
        if floor:  # The floor is centred within the site, since the likelihood does not see a site's own level.
            column_sums = self.X.by_group(np.zeros(len(self.y), int), self.weights, 1)[0]
            hessian[:-1, :-1] -= floor * np.outer(column_sums, column_sums) / self.weights.sum()
        hessian[-1] = 0
        hessian[:, -1] = 0
        return Derivatives(risks.loss, gradient, (hessian + hessian.T) / 2)

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        """Return each row's expected events, which is roughly its curvature."""
        return self._expected_events(self._risks(coef))

    def scores(self, coef: np.ndarray) -> Scores:
        """Lin and Wei's (1989) score residuals, with Efron's rule for ties as in R (Therneau and Grambsch, 2000)."""
        risks = self._risks(coef)
        at_risk = risks.at_risk[:, None]
        means, tied = self._mean_rows(risks)
        # A term's mean row is (means - share * tied) / remaining, and its hazard is weight / (remaining * at_risk).
        plain, by_share = self._share_moments(risks.remaining, 2)
        squared = self._share_moments(risks.remaining**2, 3)
        event_means = (plain * means - by_share * tied) / self.sets.events[:, None]
        hazard = np.cumsum(plain / at_risk, axis=0)
        hazard_times_mean = np.cumsum((squared[0] * means - squared[1] * tied) / at_risk, axis=0)
        # An event is spared a share of the hazard of its own time.
        spared = by_share / at_risk
        spared_times_mean = (squared[1] * means - squared[2] * tied) / at_risk

        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            is_ever_at_risk = self.sets.last_time[row_indices] >= 0
            counted = row_indices[is_ever_at_risk]
            X = self.X.take(counted).dense()[:, :-1]
            last = self.sets.last_time[counted]
            event = self.y[counted, None]
            expected = X * hazard[last] - hazard_times_mean[last] - event * (X * spared[last] - spared_times_mean[last])
            observed = event * (X - event_means[last])
            gradients = np.zeros((len(row_indices), self.X.width + 1))
            gradients[is_ever_at_risk, :-1] = risks.of_rows[counted, None] * expected - observed
            return gradients

        return scores_of

    def _risks(self, coef: np.ndarray) -> _Risks:
        sets = self.sets
        log_risks = self.X.times(coef)[0]
        log_risks -= log_risks[sets.last_time >= 0].max(initial=log_risks.min())
        risks = np.exp(np.clip(log_risks, -_MAX_LOG_RISK_RANGE, 0))
        groups, n_groups = self._groups()
        at_risk, of_events = _over_risk_sets_and_events(np.bincount(groups, self.weights * risks, n_groups))
        remaining = 1 - sets.term_share * (of_events / at_risk)[sets.term_time]
        loss = sets.term_weight @ np.log(remaining * at_risk[sets.term_time]) - self.weights * self.y @ log_risks
        return _Risks(risks, at_risk, remaining, float(loss))

    def _groups(self) -> tuple[np.ndarray, int]:
        """Number the rows by their last time at risk, and within that by their status. Also count the groups."""
        return 2 * (self.sets.last_time + 1) + self.y, 2 * (len(self.sets.events) + 1)

    def _mean_rows(self, risks: _Risks) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each time, its risk set's mean row by risk, and the part of that which its events make."""
        groups, n_groups = self._groups()
        by_group = self.X.by_group(groups, risks.of_rows * self.weights, n_groups)
        of_risk_sets, of_events = _over_risk_sets_and_events(by_group)
        return of_risk_sets / risks.at_risk[:, None], of_events / risks.at_risk[:, None]

    def _by_time(self, of_terms: np.ndarray) -> np.ndarray:
        """Return, for each time, the weighted sum over its terms of Efron's rule."""
        return np.bincount(self.sets.term_time, self.sets.term_weight * of_terms, len(self.sets.events))

    def _share_moments(self, divisors: np.ndarray, n_powers: int) -> list[np.ndarray]:
        """Return each time's sum of share ** power / divisor, as a column for each power from 0."""
        return [self._by_time(self.sets.term_share**power / divisors)[:, None] for power in range(n_powers)]

    def _expected_events(self, risks: _Risks) -> np.ndarray:
        """Return each row's weighted risk times its cumulative hazard."""
        last_time = self.sets.last_time  # Its -1, for a row that is never at risk, finds the appended 0.
        hazard = np.append(np.cumsum(self._by_time(1 / risks.remaining) / risks.at_risk), 0)[last_time]
        spared = np.append(self._by_time(self.sets.term_share / risks.remaining) / risks.at_risk, 0)[last_time]
        return risks.of_rows * self.weights * (hazard - self.y * spared)


def _over_risk_sets_and_events(by_group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each time's sums over those at risk and over its events, from sums over the `_groups`."""
    of_censored = by_group[2::2]
    of_events = by_group[3::2]
    return np.cumsum((of_censored + of_events)[::-1], axis=0)[::-1], of_events
