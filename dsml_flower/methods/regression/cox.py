"""Cox's partial likelihood in one stratum, which is a site, with Efron's rule for ties (Efron, 1977).

No risk set spans two sites, so the sums leave without any time. A row of weight w is w tied copies of it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dsml_flower.methods.regression.families import Family, Scores
from dsml_flower.methods.regression.newton import Derivatives
from dsml_flower.wording.errors import InputError

MAX_EVENTS = 20_000_000  # at one site, counting copies
_REACH = 600.0  # of log risks below the largest, so that no risk set's sum is 0


class RiskSets(NamedTuple):
    """By the distinct times of events, in order."""

    last: np.ndarray  # for each row, the last at which it is at risk, or -1
    events: np.ndarray  # with their copies
    # Efron's rule has a term for each event. Of its ties, it takes a share to have left the risk set.
    time: np.ndarray
    share: np.ndarray
    size: np.ndarray  # 1, but for what is left of weights that are not whole


def risk_sets(time: np.ndarray, y: np.ndarray, weights: np.ndarray) -> RiskSets:
    times = np.unique(time[y == 1])
    last = np.searchsorted(times, time, "right") - 1
    events = np.bincount(last[y == 1], weights[y == 1], len(times))
    if events.sum() > MAX_EVENTS:
        raise InputError(f"its ⟦weights⟧ make more than {MAX_EVENTS:,} events, which is the limit of a Cox model.")
    terms = np.ceil(events).astype(np.int64)
    at = np.repeat(np.arange(len(times)), terms)
    gone = np.arange(len(at)) - (np.cumsum(terms) - terms)[at]
    return RiskSets(last, events, at, gone / events[at], np.minimum(events[at] - gone, 1))


@dataclass
class Cox(Family):
    sets: RiskSets

    def _sums(self, risks: np.ndarray, of_rows: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For each time, the sums over those at risk and over its events: of the risks, or of the rows times those."""
        groups, count = 2 * (self.sets.last + 1) + self.y, 2 * (len(self.sets.events) + 1)
        sums = self.X.by_group(groups, risks, count) if of_rows else np.bincount(groups, risks, count)
        return np.cumsum((sums[2::2] + sums[3::2])[::-1], axis=0)[::-1], sums[3::2]

    def every(self, step: int) -> Self:
        some = super().every(step)
        return replace(some, sets=risk_sets(self.sets.last[::step], some.y, some.weights))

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

        def by_time(values: np.ndarray) -> np.ndarray:
            return np.bincount(sets.time, sets.size * values, len(at_risk))

        hazard = np.append(np.cumsum(by_time(1 / left) / at_risk), 0)[sets.last]
        expected = risks * (hazard - self.y * np.append(by_time(sets.share / left) / at_risk, 0)[sets.last])
        slopes, curvatures = expected - self.weights * self.y, np.maximum(expected, 0) + floor * self.weights
        _, gradient, hessian = self.X.derivatives(
            coef, lambda _, rows: (0, slopes[None, rows], curvatures[rows]), curved
        )
        gradient[-1] = 0
        if not curved:
            return Derivatives(loss, gradient, hessian)
        means, tied = (one / at_risk[:, None] for one in self._sums(risks, True))
        whole, mixed, own = (by_time(sets.share**power / left**2)[:, None] for power in range(3))
        hessian[:-1, :-1] -= means.T @ (whole * means - mixed * tied) - tied.T @ (mixed * means - own * tied)
        if floor:  # within the site, since the likelihood does not see a site's own level
            centre = self.X.by_group(np.zeros(len(risks), int), self.weights, 1)[0]
            hessian[:-1, :-1] -= floor * np.outer(centre, centre) / self.weights.sum()
        hessian[-1] = hessian[:, -1] = 0
        return Derivatives(loss, gradient, (hessian + hessian.T) / 2)

    def scores(self, coef: np.ndarray) -> Scores:
        """Lin and Wei's (1989) score residuals, which take Breslow's hazard at ties, as those of statsmodels do."""
        (risks, at_risk, _, _), sets = self._risks(coef), self.sets
        nowhere = np.zeros((1, self.X.width))  # for the rows that are never at risk
        means, jumps = self._sums(risks * self.weights, True)[0] / at_risk[:, None], sets.events / at_risk
        hazard, passed = np.append(np.cumsum(jumps), 0), np.vstack([np.cumsum(means * jumps[:, None], 0), nowhere])
        means = np.vstack([means, nowhere])

        def scores(rows: np.ndarray) -> np.ndarray:
            X, last = self.X.take(rows).dense()[:, :-1], sets.last[rows]
            own = risks[rows, None] * (X * hazard[last, None] - passed[last]) - self.y[rows, None] * (X - means[last])
            return np.column_stack([own, np.zeros(len(rows))])

        return scores

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.zeros(1)
