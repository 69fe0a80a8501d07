"""Cox's partial likelihood in one stratum, which is a site, with Efron's rule for ties (Efron, 1977).

No risk set spans two sites, so the sums leave without any time. A row of frequency weight w is w tied copies of it.
Under sampling weights a row is one event, and tied events share their mean weight, as in R's `coxph`.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsml_flower.methods.regression.families import Family, Scores
from dsml_flower.methods.regression.logistic import FLOOR
from dsml_flower.models.matrix import Derivatives
from dsml_flower.support.errors import InputError

MAX_EVENTS = 20_000_000  # at one site, counting copies
_REACH = 600.0  # of log risks below the largest, so that no risk set's sum is 0
_ROUNDING = np.finfo(float).eps ** 0.5  # of the mean time: the tolerance of R's `aeqSurv`


class RiskSets(NamedTuple):
    """By the distinct times of events, in order."""

    last: np.ndarray  # for each row, the last at which it is at risk, or -1
    events: np.ndarray  # the sum of their weights
    # Efron's rule has a term for each event. Of its ties, it takes a share to have left the risk set.
    time: np.ndarray
    share: np.ndarray
    size: np.ndarray  # the term's weight
    sampling: bool  # the weights are no frequencies


def without_rounding(times: np.ndarray) -> np.ndarray:
    """Times that differ only by rounding, as 2019.3 - 2019.1 and 2020.3 - 2020.1 do, take the least one's value."""
    distinct, positions = np.unique(times, return_inverse=True)
    begins_a_tie = np.diff(distinct, prepend=-np.inf) > _ROUNDING * np.abs(distinct).mean()
    return distinct[begins_a_tie][np.cumsum(begins_a_tie) - 1][positions]


def risk_sets(time: np.ndarray, y: np.ndarray, weights: np.ndarray, sampling: bool) -> RiskSets:
    times = np.unique(time[y == 1])
    last = np.searchsorted(times, time, "right") - 1
    events = np.bincount(last[y == 1], weights[y == 1], len(times))
    if sampling:
        ties = np.bincount(last[y == 1], minlength=len(times))
    elif events.sum() > MAX_EVENTS:
        raise InputError(f"its ⟦weights⟧ make more than {MAX_EVENTS:,} events, which is the limit of a Cox model.")
    else:
        ties = np.rint(events).astype(np.int64)
    at = np.repeat(np.arange(len(times)), ties)
    gone = np.arange(len(at)) - (np.cumsum(ties) - ties)[at]
    return RiskSets(last, events, at, gone / ties[at], (events / ties)[at], sampling)


@dataclass
class Cox(Family):
    sets: RiskSets

    def _sums(self, risks: np.ndarray, of_rows: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For each time, the sums over those at risk and over its events: of the risks, or of the rows times those."""
        groups, count = 2 * (self.sets.last + 1) + self.y, 2 * (len(self.sets.events) + 1)
        sums = self.X.by_group(groups, risks, count) if of_rows else np.bincount(groups, risks, count)
        return np.cumsum((sums[2::2] + sums[3::2])[::-1], axis=0)[::-1], sums[3::2]

    def _by_time(self, values: np.ndarray) -> np.ndarray:
        """For each time, the weighted sum over its terms of Efron's rule."""
        return np.bincount(self.sets.time, self.sets.size * values, len(self.sets.events))

    def every(self, step: int) -> Self:
        some = super().every(step)
        return replace(some, sets=risk_sets(self.sets.last[::step], some.y, some.weights, self.sets.sampling))

    def _risks(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each row's risk, each time's sum of them, what Efron's terms leave of that sum, and the loss."""
        linear, sets = self.X.times(coef)[0], self.sets
        linear -= linear[sets.last >= 0].max(initial=linear.min())
        risks = np.exp(np.clip(linear, -_REACH, 0))
        at_risk, tied = self._sums(self.weights * risks)
        left = 1 - sets.share * (tied / at_risk)[sets.time]
        return (
            risks,
            at_risk,
            left,
            float(sets.size @ np.log(left * at_risk[sets.time]) - self.weights * self.y @ linear),
        )

    def by_row(self, linear: np.ndarray, rows: slice, floor: float = 0.0) -> tuple[float, np.ndarray, Any]:
        raise TypeError("a row's part of a partial likelihood depends on the other rows")

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        (risks, at_risk, left, loss), sets = self._risks(coef), self.sets
        risks = risks * self.weights
        expected = self._expected(risks, at_risk, left)
        slopes, curvatures = expected - self.weights * self.y, np.maximum(expected, 0) + floor * self.weights
        _, gradient, hessian = self.X.derivatives(
            coef, lambda _, rows: (0, slopes[None, rows], curvatures[rows]), curved
        )
        gradient[-1] = 0
        if not curved:
            return Derivatives(loss, gradient, hessian)
        means, tied = (one / at_risk[:, None] for one in self._sums(risks, True))
        whole, mixed, own = (self._by_time(sets.share**power / left**2)[:, None] for power in range(3))
        hessian[:-1, :-1] -= means.T @ (whole * means - mixed * tied) - tied.T @ (mixed * means - own * tied)
        if floor:  # within the site, since the likelihood does not see a site's own level
            centre = self.X.by_group(np.zeros(len(risks), int), self.weights, 1)[0]
            hessian[:-1, :-1] -= floor * np.outer(centre, centre) / self.weights.sum()
        hessian[-1] = hessian[:, -1] = 0
        return Derivatives(loss, gradient, (hessian + hessian.T) / 2)

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        """Roughly: each row's expected events."""
        risks, at_risk, left, _ = self._risks(coef)
        return self._expected(risks * self.weights, at_risk, left)

    def _expected(self, risks: np.ndarray, at_risk: np.ndarray, left: np.ndarray) -> np.ndarray:
        hazard = np.append(np.cumsum(self._by_time(1 / left) / at_risk), 0)[self.sets.last]
        spared = np.append(self._by_time(self.sets.share / left) / at_risk, 0)[self.sets.last]
        return risks * (hazard - self.y * spared)

    def _derivatives_for_a_start(self, coef: np.ndarray) -> Derivatives:
        return self.derivatives(coef, FLOOR)

    def scores(self, coef: np.ndarray) -> Scores:
        """Lin and Wei's (1989) score residuals, with Efron's rule for ties as in R (Therneau and Grambsch, 2000)."""
        (risks, at_risk, left, _), sets = self._risks(coef), self.sets
        means, tied = (sums / at_risk[:, None] for sums in self._sums(risks * self.weights, True))
        # A term's mean row is (means - share * tied) / left, and its hazard is size / (left * at_risk).
        whole, shared = (self._by_time(sets.share**power / left)[:, None] for power in range(2))
        squared = [self._by_time(sets.share**power / left**2)[:, None] for power in range(3)]
        event_means = (whole * means - shared * tied) / sets.events[:, None]
        hazard = np.cumsum(whole / at_risk[:, None], axis=0)
        hazard_times_mean = np.cumsum((squared[0] * means - squared[1] * tied) / at_risk[:, None], axis=0)
        # An event is spared a share of the hazard of its own time.
        spared = shared / at_risk[:, None]
        spared_times_mean = (squared[1] * means - squared[2] * tied) / at_risk[:, None]

        def scores(rows: np.ndarray) -> np.ndarray:
            ever_at_risk = sets.last[rows] >= 0
            counted = rows[ever_at_risk]
            X, last, event = self.X.take(counted).dense()[:, :-1], sets.last[counted], self.y[counted, None]
            expected = X * hazard[last] - hazard_times_mean[last] - event * (X * spared[last] - spared_times_mean[last])
            gradients = np.zeros((len(rows), self.X.width + 1))
            gradients[ever_at_risk, :-1] = risks[counted, None] * expected - event * (X - event_means[last])
            return gradients

        return scores

    def row_products(self, coef: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.group_products(coef, sizes, np.arange(len(self.y)))

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.zeros(1)
