"""The Kaplan-Meier curve of all sites' rows, known only at the ends of steps."""

from typing import NamedTuple

import numpy as np

from dsml_flower.models.time_steps import TimeSteps


class SurvivalCurve(NamedTuple):
    steps: TimeSteps
    falls: np.ndarray  # In each step.

    def before(self, times: np.ndarray) -> np.ndarray:
        """Return the share that survives until just before each time."""
        return 1 - self.steps.locate(times - self.steps.tick).running_total(self.falls)

    def as_array(self) -> np.ndarray:
        """Return it as one array, for a request."""
        return np.array([self.steps.starts, self.steps.ends, np.full(len(self.falls), self.steps.tick), self.falls])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "SurvivalCurve":
        starts, ends, ticks, falls = array
        return cls(TimeSteps(starts, ends, float(ticks[0])), falls)
