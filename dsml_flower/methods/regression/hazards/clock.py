"""How much of a step's hazard has passed at each of a site's times.

Cox's hazard rises at each event, by 1 over the summed risks of those at risk. A site knows its own events and its own
part of that sum at every moment. It takes the other sites' part to decay exponentially through a step, and their events
to follow that part. The risks are those of a rough *pilot* fit, so that the clock stands still while a fit converges.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.spells import EVENT, Spells
from dsml_flower.models.time_steps import Position, TimeSteps

_KNOTS_IN_A_STEP = 16
_MAX_DECAY = 10.0  # Of the other sites' log sum at risk, in one step.
_TRACE = 1e-9  # A share of a step's total, which keeps a site that is alone in it from dividing by 0.


class EvenClock(NamedTuple):
    """The hazard is even in time."""

    steps: TimeSteps

    def locate(self, times: np.ndarray) -> Position:
        return self.steps.locate(times)

    def shares_at_events(self, times: np.ndarray) -> np.ndarray:
        """Return the shares of the site's own events. As in Efron's rule, one is at risk for half of its tick."""
        position = self.steps.locate(times)
        if not self.steps.tick:
            return position.share
        return np.maximum(position.share - 0.5 / np.maximum(self.steps.lengths[position.step], 1), 0)


class Flow(NamedTuple):
    """Some rows' sums in each step, at the pilot's coefficients."""

    events: np.ndarray  # Their weights.
    event_risks: np.ndarray
    at_risk: np.ndarray  # The mean sum of the risks, over the step's time.


class Others(NamedTuple):
    """The other sites' rows in each step."""

    events: np.ndarray
    at_risk: np.ndarray
    decay: np.ndarray

    @classmethod
    def of(cls, total: Flow, own: Flow, exit_rates: np.ndarray) -> "Others":
        events = np.maximum(total.events - own.events, _TRACE * total.events)
        at_risk = np.maximum(total.at_risk - own.at_risk, _TRACE * total.at_risk)
        decay = np.maximum(total.event_risks - own.event_risks, 0) / at_risk + exit_rates
        return cls(events, at_risk, np.clip(decay, -_MAX_DECAY, _MAX_DECAY))

    def level(self, position: Position) -> np.ndarray:
        """Return their sum at risk, as a multiple of its mean over the step."""
        means = np.divide(-np.expm1(-self.decay), self.decay, out=np.ones(len(self.decay)), where=self.decay != 0)
        return np.exp(-self.decay[position.step] * position.share) / means[position.step]


class RiskClock:
    """One stratum's. It is even in a tied step, whose events are all at one moment."""

    def __init__(
        self,
        steps: TimeSteps,
        is_tied: np.ndarray,
        spells: Spells,
        weights: np.ndarray,
        risks: np.ndarray,
        lingering: np.ndarray,
        others: Others,
    ) -> None:
        """`lingering` has each step's summed risks of the site's rows that are at risk after a competing event."""
        self.steps = steps
        self._is_tied = is_tied
        n_steps = len(is_tied)

        # The other sites' events add their hazard smoothly between knots, which are counted in steps.
        entries = _in_steps(steps.locate(spells.entry))
        exits = _in_steps(steps.locate(spells.exit))
        self._knots = np.union1d(np.arange(n_steps * _KNOTS_IN_A_STEP + 1) / _KNOTS_IN_A_STEP, [entries, exits])
        middles = (self._knots[:-1] + self._knots[1:]) / 2
        step = self._knots[:-1].astype(int)
        level = others.level(Position(step, middles - step))
        at_risk = _at_risk(entries, exits, risks, middles) + lingering[step] + others.at_risk[step] * level
        smooth = others.events[step] * level * np.diff(self._knots) / at_risk

        # The site's own events add theirs at once. Tied ones have on average half of the others' risks taken away.
        is_event = spells.status == EVENT
        self._times, of_events, self._n_ties = np.unique(spells.exit[is_event], return_inverse=True, return_counts=True)
        position = steps.locate(self._times)
        gone = np.bincount(of_events, risks[is_event]) * (self._n_ties - 1) / (2 * self._n_ties)
        own = _at_risk(spells.entry, spells.exit, risks, self._times) - gone + lingering[position.step]
        at_risk = own + others.at_risk[position.step] * others.level(position)
        jumps = np.bincount(of_events, weights[is_event]) / at_risk

        # In shares of their steps, they add up to 1 in each, however steeply the hazard rises.
        by_step = np.bincount(step, smooth, n_steps) + np.bincount(position.step, jumps, n_steps)
        self._smooth = np.append(0, np.cumsum(smooth / by_step[step]))
        self._jumps = np.append(0, np.cumsum(jumps / by_step[position.step]))

    def locate(self, times: np.ndarray) -> Position:
        even = self.steps.locate(times)
        return Position(even.step, self._shares(even, self._jumps[np.searchsorted(self._times, times, "right")]))

    def shares_at_events(self, times: np.ndarray) -> np.ndarray:
        """Return the shares of the site's own events. As in Efron's rule, one is at risk for half of its ties."""
        even = Position(self.steps.locate(times).step, EvenClock(self.steps).shares_at_events(times))
        moment = np.searchsorted(self._times, times)
        n_ties = self._n_ties[moment]
        return self._shares(even, self._jumps[moment] + np.diff(self._jumps)[moment] * (n_ties + 1) / (2 * n_ties))

    def _shares(self, even: Position, own_jumps: np.ndarray) -> np.ndarray:
        passed = np.interp(_in_steps(even), self._knots, self._smooth) + own_jumps
        return np.where(self._is_tied[even.step], even.share, np.clip(passed - even.step, 0, 1))


Clock = EvenClock | RiskClock


def _in_steps(position: Position) -> np.ndarray:
    return position.step + position.share


def _at_risk(entries: np.ndarray, exits: np.ndarray, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the summed risks of the rows with entry < time <= exit, at each of some sorted times."""

    def from_then_on(of_rows: np.ndarray) -> np.ndarray:
        by_last_time = np.bincount(np.searchsorted(times, of_rows, "right"), risks, len(times) + 1)
        return np.cumsum(by_last_time[::-1])[::-1][1:]

    return np.maximum(from_then_on(exits) - from_then_on(entries), 0)
