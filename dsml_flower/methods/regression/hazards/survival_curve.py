"""The Kaplan-Meier curve of all sites' rows, known only at the ends of steps."""

from typing import NamedTuple

import numpy as np

from dsml_flower.models.time_steps import TimeSteps


class SurvivalCurve(NamedTuple):
    steps: TimeSteps
    falls: np.ndarray  # In each step.
    events: np.ndarray

    def before(self, times: np.ndarray) -> np.ndarray:
        """Return the share that survives until just before each time."""
        return 1 - self.steps.locate(times - self.steps.tick).running_total(self.falls)

    def as_array(self) -> np.ndarray:
        """Return it as one array, for a request."""
        ticks = np.full(len(self.falls), self.steps.tick)
        return np.array([self.steps.starts, self.steps.ends, ticks, self.falls, self.events])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "SurvivalCurve":
        starts, ends, ticks, falls, events = array
        return cls(TimeSteps(starts, ends, float(ticks[0])), falls, events)
