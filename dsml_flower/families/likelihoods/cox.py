"""Cox's partial likelihood of one site's strata, with Efron's rule for ties (Efron, 1977).

No risk set spans two sites, so the sums leave without any time. With Fine and Gray's risk sets, it is their weighted
likelihood of the subdistribution hazard.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.base import ALL_ROWS, AtScores, Likelihood, Scores
from dsml_flower.families.likelihoods.matrix import Derivatives, RowTerms
from dsml_flower.families.likelihoods.risk_sets import RiskSets, risk_sets
from dsml_flower.families.likelihoods.spells import Spells

_MAX_LOG_RISK_RANGE = 600.0  # No log risk lies further below the largest, so that no risk set's sum is 0.
_CANCELLED = 1e-12


class _Risks(NamedTuple):
    """The risk sets at some coefficients."""

    log_unit: float  # Every risk here is relative to the exponential of this.
    of_rows: np.ndarray  # Each row's relative risk, without its weight.
    at_risk: np.ndarray  # For each time, the weighted sum of the risks in its risk set.
    remaining: np.ndarray  # For each of Efron's terms, the share of that sum which it keeps.
    loss: float


class _Means(NamedTuple):
    """A term's mean row, by risk, is (whole - share * of_events) / remaining."""

    whole: np.ndarray  # For each time, its risk set's mean row.
    tied_times: np.ndarray  # The times of several terms. At any other, the share is 0.
    of_events: np.ndarray  # For each of those, the part of the mean that its events make.

    def combined(self, times_whole: np.ndarray, times_events: np.ndarray) -> np.ndarray:
        """Return each time's multiple of `whole`, less its multiple of `of_events`."""
        rows = times_whole[:, None] * self.whole
        rows[self.tied_times] -= times_events[self.tied_times, None] * self.of_events
        return rows


@dataclass
class CoxLikelihood(Likelihood):
    """The intercept in `coef` is ignored, and its line of every sum is 0. A "time" is one of the `sets`."""

    spells: Spells
    sets: RiskSets

    is_sum_over_rows = False

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        raise TypeError("a row's part of a partial likelihood depends on the other rows")

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.zeros(1)

    def every(self, step: int) -> Self:
        sample = super().every(step)
        spells = self.spells.take(slice(None, None, step))
        keeps_competing = self.sets.lingering is not None
        sets = risk_sets(spells, sample.weights, self.sets.has_sampling_weights, keeps_competing)
        return replace(sample, spells=spells, sets=sets)

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        """Return the negative log partial likelihood, its gradient and, if `curved`, its Hessian."""
        risks = self._risks(coef)
        expected = self._expected_events(risks)
        slopes = expected - self.weights * self.sets.is_event
        curvatures = np.maximum(expected, 0) + floor * self.weights
        _, gradient, hessian = self.X.derivatives(
            coef, lambda _, rows: (0, slopes[None, rows], curvatures[rows]), curved
        )
        gradient[-1] = 0
        if not curved:
            return Derivatives(risks.loss, gradient, hessian)
        # So far the Hessian has each risk set's mean square. Its covariance lacks the square of its mean row.
        mean_squares = hessian.diagonal().copy()
        hessian[:-1, :-1] -= self._squared_means(risks)
        if floor:  # The floor is centred within each stratum, since the likelihood does not see a stratum's level.
            hessian[:-1, :-1] -= floor * self._squared_means_of_strata()
        # Of a column that is the same throughout each risk set, only rounding is left. It is no curvature.
        is_flat = hessian.diagonal() <= _CANCELLED * mean_squares
        is_flat[-1] = True
        hessian[is_flat] = 0
        hessian[:, is_flat] = 0
        return Derivatives(risks.loss, gradient, (hessian + hessian.T) / 2)

    def at_scores(self, scores: np.ndarray) -> AtScores:
        """A row's expected events stand for its curvature."""
        risks = self._risks_at(scores[0])
        expected = self._expected_events(risks)
        slopes = expected - self.weights * self.sets.is_event
        return AtScores(risks.loss, slopes[None], np.maximum(expected, 0)[None])

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        """Return each row's expected events, which is roughly its curvature."""
        return self._expected_events(self._risks(coef))

    def scores(self, coef: np.ndarray) -> Scores:
        """Lin and Wei's (1989) score residuals, with Efron's rule for ties as in R (Therneau and Grambsch, 2000)."""
        sets = self.sets
        risks = self._risks(coef)
        means = self._means(risks)
        # A term's hazard is its weight / (remaining * at_risk).
        plain, by_share = self._share_moments(risks.remaining, 2)
        squared = [moment / risks.at_risk for moment in self._share_moments(risks.remaining**2, 3)]
        event_means = means.combined(plain / sets.events, by_share / sets.events)
        hazard = sets.while_at_risk(plain / risks.at_risk)
        hazard_times_mean = sets.while_at_risk(means.combined(squared[0], squared[1]))
        # An event is spared a share of the hazard of its own time.
        spared = by_share / risks.at_risk
        spared_times_mean = means.combined(squared[1], squared[2])

        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            X = self.X.take(row_indices).dense()[:, :-1]
            is_event = sets.is_event[row_indices]
            times = sets.spans.end[row_indices[is_event]] - 1
            expected = X * hazard(row_indices)[:, None] - hazard_times_mean(row_indices)
            expected[is_event] -= X[is_event] * spared[times, None] - spared_times_mean[times]
            gradients = np.zeros((len(row_indices), self.X.width + 1))
            gradients[:, :-1] = risks.of_rows[row_indices, None] * expected
            gradients[is_event, :-1] -= X[is_event] - event_means[times]
            return gradients

        return scores_of

    def at_risk(self, coef: np.ndarray) -> np.ndarray:
        """Return each risk set's weighted sum of the exponential of the linear predictor."""
        risks = self._risks(coef)
        return risks.at_risk * np.exp(risks.log_unit)

    def hazard_steps(self, coef: np.ndarray) -> np.ndarray:
        """Return the step of the cumulative hazard at each time, for a linear predictor of 0."""
        risks = self._risks(coef)
        return self._by_time(1 / risks.remaining) / risks.at_risk * np.exp(-risks.log_unit)

    def hazard_derivatives(self, coef: np.ndarray, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate the sum of `hazard_steps` times these in each row's weight, and in its linear predictor."""
        sets = self.sets
        risks = self._risks(coef)
        per_unit = multipliers * np.exp(-risks.log_unit) / risks.at_risk
        plain, by_share = (per_unit * moment / risks.at_risk for moment in self._share_moments(risks.remaining**2, 2))
        spared = sets.is_event * np.append(0, by_share)[sets.spans.end]
        by_being_at_risk = risks.of_rows * (spared - sets.while_at_risk(plain)(ALL_ROWS))
        by_event = np.append(0, per_unit * self._by_time(1 / risks.remaining) / sets.events)[sets.spans.end]
        return sets.is_event * by_event + by_being_at_risk, self.weights * by_being_at_risk

    def schoenfeld_sums(self, coef: np.ndarray) -> np.ndarray:
        """Return, for each time, the weighted sum of its events' rows less their risk set's mean row."""
        risks = self._risks(coef)
        events = np.flatnonzero(self.sets.is_event)
        times = self.sets.spans.end[events] - 1
        observed = self.X.take(events).by_group(times, self.weights[events], len(self.sets.times))
        return observed - self._means(risks).combined(*self._share_moments(risks.remaining, 2))

    def information_over_time(self, coef: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return the Hessian of the slopes, with each time's part of it multiplied by a number of any sign."""
        if (multipliers < 0).any():  # A matrix takes the roots of its rows' curvatures.
            added = self.information_over_time(coef, np.maximum(multipliers, 0))
            return added - self.information_over_time(coef, np.maximum(-multipliers, 0))
        term_weight = self.sets.term_weight * multipliers[self.sets.term_time]
        multiplied = replace(self, sets=self.sets._replace(term_weight=term_weight))
        return multiplied.derivatives(coef).hessian[:-1, :-1]

    def _risks(self, coef: np.ndarray) -> _Risks:
        return self._risks_at(self.X.times(coef)[0])

    def _risks_at(self, log_risks: np.ndarray) -> _Risks:
        sets = self.sets
        log_unit = log_risks[sets.is_ever_at_risk()].max(initial=log_risks.min())
        log_risks = log_risks - log_unit
        risks = np.exp(np.clip(log_risks, -_MAX_LOG_RISK_RANGE, 0))
        event_weights = self.weights * sets.is_event
        at_risk = sets.total(self.weights * risks)
        of_events = np.bincount(sets.spans.end, event_weights * risks, len(at_risk) + 1)[1:]
        remaining = 1 - sets.term_share * (of_events / at_risk)[sets.term_time]
        loss = sets.term_weight @ np.log(remaining * at_risk[sets.term_time]) - event_weights @ log_risks
        return _Risks(float(log_unit), risks, at_risk, remaining, float(loss))

    def _means(self, risks: _Risks) -> _Means:
        sets = self.sets
        weighted_risks = risks.of_rows * self.weights
        whole = sets.total_row(self.X, weighted_risks)
        whole /= risks.at_risk[:, None]
        is_tied = np.bincount(sets.term_time, minlength=len(sets.times)) > 1
        tied_times = np.flatnonzero(is_tied)
        events = np.flatnonzero(sets.is_event)
        events = events[is_tied[sets.spans.end[events] - 1]]
        ties = (np.cumsum(is_tied) - 1)[sets.spans.end[events] - 1]
        of_events = self.X.take(events).by_group(ties, weighted_risks[events], len(tied_times))
        return _Means(whole, tied_times, of_events / risks.at_risk[tied_times, None])

    def _squared_means(self, risks: _Risks) -> np.ndarray:
        """Return the weighted sum, over Efron's terms, of the outer product of the term's mean row."""
        means = self._means(risks)
        plain, by_share, by_squared_share = self._share_moments(risks.remaining**2, 3)
        tied = means.tied_times
        with_events = by_share[tied, None] * means.whole[tied] - by_squared_share[tied, None] * means.of_events
        return means.whole.T @ means.combined(plain, by_share) - means.of_events.T @ with_events

    def _squared_means_of_strata(self) -> np.ndarray:
        """Return the sum, over the strata, of the outer product of the stratum's mean row times its weight."""
        sizes = np.bincount(self.spells.stratum, self.weights)
        sums = self.X.by_group(self.spells.stratum, self.weights, len(sizes))[sizes > 0]
        return sums.T @ (sums / sizes[sizes > 0, None])

    def _by_time(self, of_terms: np.ndarray) -> np.ndarray:
        """Return, for each time, the weighted sum over its terms of Efron's rule."""
        return np.bincount(self.sets.term_time, self.sets.term_weight * of_terms, len(self.sets.times))

    def _share_moments(self, divisors: np.ndarray, n_powers: int) -> list[np.ndarray]:
        """Return each time's sum of share ** power / divisor, for each power from 0."""
        return [self._by_time(self.sets.term_share**power / divisors) for power in range(n_powers)]

    def _expected_events(self, risks: _Risks) -> np.ndarray:
        """Return each row's weighted risk times its cumulative hazard."""
        sets = self.sets
        plain, by_share = self._share_moments(risks.remaining, 2)
        hazard = sets.while_at_risk(plain / risks.at_risk)(ALL_ROWS)
        spared = np.append(0, by_share / risks.at_risk)[sets.spans.end]
        return risks.of_rows * self.weights * (hazard - sets.is_event * spared)
