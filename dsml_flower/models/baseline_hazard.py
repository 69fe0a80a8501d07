"""The baseline hazard of a survival model, from which its risks at a time follow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsml_flower.models.time_steps import StratifiedSteps
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.design import ROUNDING_NOISE

NO_HORIZON = -1.0
_MAX_LOG_RATIO = 700.0  # Its exponential is still a number.


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The hazard at a linear predictor of 0. In Fine and Gray's model it is that of the subdistribution."""

    steps: StratifiedSteps
    by_step: np.ndarray  # What each step adds to the cumulative hazard.
    horizons: np.ndarray  # The last time that each stratum reaches, or `NO_HORIZON` if it has no baseline.

    @property
    def horizon(self) -> float:
        """The last time that every stratum with a baseline reaches."""
        return float(self.horizons[self.horizons >= 0].min())

    def reaches(self, times: np.ndarray) -> np.ndarray:
        """Return whether each stratum reaches each time, shaped (strata, times)."""
        return times <= self.horizons[:, None] * (1 + ROUNDING_NOISE)

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        """Return the cumulative hazard, shaped (strata, times). It is NaN past a stratum's horizon."""
        times = np.asarray(times, float)
        cumulative = np.zeros((len(self.horizons), len(times)))
        for stratum, place, steps in self.steps.by_stratum():
            cumulative[stratum] = steps.locate(times).running_total(self.by_step[place])
        return np.where(self.reaches(times), cumulative, np.nan)

    def risks(self, log_hazard_ratios: np.ndarray, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return each row's risk of the event by each time, shaped (rows, times). A stratum of -1 has NaN."""
        cumulative = np.where(strata[:, None] >= 0, self.cumulative(times)[strata], np.nan)
        hazard_ratios = np.exp(np.minimum(log_hazard_ratios, _MAX_LOG_RATIO))
        return -np.expm1(-hazard_ratios[:, None] * cumulative)

    def arrays(self) -> Arrays:
        return {
            "hazard": self.by_step,
            "hazard_strata": self.steps.strata,
            "hazard_starts": self.steps.starts,
            "hazard_ends": self.steps.ends,
            "hazard_tick": np.array(float(self.steps.tick)),
            "hazard_horizons": self.horizons,
        }

    @classmethod
    def among(cls, arrays: Arrays, n_strata: int) -> Self | None:
        """Return the one that a predictor's arrays hold, if any. Raise ValueError if it is malformed."""
        if "hazard" not in arrays:
            return None
        by_step = checked(arrays, "hazard", (None,))
        steps = StratifiedSteps(
            strata=checked(arrays, "hazard_strata", by_step.shape, "i"),
            starts=checked(arrays, "hazard_starts", by_step.shape),
            ends=checked(arrays, "hazard_ends", by_step.shape),
            tick=float(checked(arrays, "hazard_tick", ())),
        )
        steps.require_ordered(n_strata)
        horizons = checked(arrays, "hazard_horizons", (n_strata,))
        if (by_step < 0).any() or (horizons < 0).all():
            raise ValueError("its baseline hazard is negative, or reaches no time")
        return cls(steps, by_step, horizons)
