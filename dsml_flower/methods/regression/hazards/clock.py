"""How much of a step's hazard has passed at each of a site's times.

Cox's hazard rises at the events, and by more at each as fewer are at risk. A site knows where in a step its own events
fell, and takes the other sites' to follow an even hazard. Where events are few, that takes a third or more off
the distance from the pooled estimate.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.models.time_steps import Position, TimeSteps

_MOST_LEFT = 0.999  # Of a risk set that does not shrink. At 1, the formula for the rise is 0 / 0.


class Clock(NamedTuple):
    """One stratum's. If the site is told of no events, the hazard is even in time."""

    steps: TimeSteps
    own_events: np.ndarray  # Their times, sorted.
    n_events: np.ndarray  # In each step, at all sites.
    shares_left: np.ndarray  # Of the rows at risk, at each step's end.

    @property
    def _is_even(self) -> bool:
        return not self.n_events.all()

    def locate(self, times: np.ndarray) -> Position:
        position = self.steps.locate(times)
        if self._is_even:
            return position
        return Position(position.step, self._shares(position, np.searchsorted(self.own_events, times, "right")))

    def shares_at_events(self, times: np.ndarray) -> np.ndarray:
        """Return the shares of the site's own events. As in Efron's rule, one is at risk for half of its ties."""
        position = self.steps.locate(times)
        if self.steps.tick:
            half_ticks = 0.5 / np.maximum(self.steps.lengths[position.step], 1)
            position = Position(position.step, np.maximum(position.share - half_ticks, 0))
        if self._is_even:
            return position.share
        n_earlier = np.searchsorted(self.own_events, times, "left")
        n_by_then = np.searchsorted(self.own_events, times, "right")
        return self._shares(position, (n_earlier + 1 + n_by_then) / 2)

    def _shares(self, position: Position, n_own_so_far: np.ndarray) -> np.ndarray:
        step = position.step
        n_own = np.bincount(self.steps.locate(self.own_events).step, minlength=len(self.n_events))
        n_own_in_step = n_own_so_far - (np.cumsum(n_own) - n_own)[step]
        left = np.minimum(self.shares_left, _MOST_LEFT)[step]
        n_others_in_step = (self.n_events - n_own)[step] * (1 - left**position.share) / (1 - left)
        happened = (n_own_in_step + n_others_in_step) / self.n_events[step]
        return np.log1p(-np.clip(happened, 0, 1) * (1 - left)) / np.log(left)
