"""Profile intervals and likelihood-ratio tests for Firth's fit (Heinze and Schemper, 2002).

Where a term nearly separates the outcomes, the penalised likelihood is lopsided, and Wald's interval misleads.
Each line of the table takes three searches: for the two ends of its interval, and for the best fit in which it is 0.
All searches share their trips. A line's estimate is its `contrast` times the fitted parameters.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.firth import Path, Slope, shortened
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.newton import Minimum, within_rounding_of
from dsml_flower.methods.regression.problem import firth_path
from dsml_flower.methods.regression.solution import Profile, Solution
from dsml_flower.protocol.sites import Federation

MAX_LINES = 100  # Every search sends a Hessian, so a trip's size grows with the cube of the lines.
_RISE_AT_THE_ENDS = 3.841458820694124 / 2  # Half of the 95th percentile of chi-squared with one df.
_SETTLED = 1e-3  # The last step, in standard errors. It is still taken.
_NEAR_ZERO = 4.0  # In standard errors. From further off, the estimates are a poor start for a fit without the line.


def with_profiles(sites: Federation, solution: Solution, settings: FitSettings) -> Solution:
    """Return the solution with a profile for each fitted line, unless it has too many."""
    contrasts = estimated(solution).contrasts
    if len(contrasts) > MAX_LINES:
        return solution

    def search(find: Callable[..., float | None], contrast: np.ndarray, job: Federation) -> float | None:
        path = firth_path(job.total, solution.terms, solution.columns, settings)
        return find(path, solution.minimum, contrast, settings.rounds)

    finders = (_lower_end, _upper_end, _p_value)
    jobs = [(sites.schema, partial(search, find, contrast)) for contrast in contrasts for find in finders]
    results = sites.together(jobs)
    profiles = [Profile(*results[first : first + len(finders)]) for first in range(0, len(results), len(finders))]
    return replace(solution, profiles=tuple(profiles))


def _lower_end(path: Path, minimum: Minimum, contrast: np.ndarray, steps: int) -> float | None:
    end = _upper_end(path, minimum, -contrast, steps)
    return None if end is None else -end


def _upper_end(path: Path, minimum: Minimum, contrast: np.ndarray, steps: int) -> float | None:
    """Return the largest estimate whose loss lies within the limit (Venzon and Moolgavkar, 1988), or None."""
    least_loss = minimum.losses[-1]
    limit = least_loss + _RISE_AT_THE_ENDS
    point = minimum.point
    at_the_minimum = Slope(np.zeros(len(point)), minimum.covariance)
    step = shortened(_step_to_the_limit(least_loss, at_the_minimum, contrast, limit), point)
    worst_loss = limit + 10 * _RISE_AT_THE_ENDS  # A quadratic model from beyond this says little of the limit.
    for _ in range(steps):
        visit = path.visit(point + step)
        if not visit.loss < worst_loss:
            step = step / 2
            continue
        point = visit.point
        step = _step_to_the_limit(visit.loss, path.slope_at(visit), contrast, limit)
        if np.linalg.norm(np.linalg.solve(visit.root, step)) < _SETTLED and abs(visit.loss - limit) < _SETTLED:
            return float(contrast @ (point + step))
        step = shortened(step, point)
    return None


def _step_to_the_limit(loss: float, slope: Slope, contrast: np.ndarray, limit: float) -> np.ndarray:
    """Return the step to the largest estimate at which the quadratic model of the loss reaches the limit."""
    to_the_minimum = -slope.inverse_hessian @ slope.gradient
    least_loss = loss + slope.gradient @ to_the_minimum / 2
    along_the_profile = slope.inverse_hessian @ contrast
    room = max(limit - least_loss, 0)
    return to_the_minimum + math.sqrt(2 * room / (contrast @ along_the_profile)) * along_the_profile


def _p_value(path: Path, minimum: Minimum, contrast: np.ndarray, steps: int) -> float | None:
    """Return the p-value of the penalised likelihood ratio against the best fit in which the line is 0, or None."""
    point = np.zeros(len(contrast))  # The line is 0 here, and so at every point of the search.
    step = np.zeros(len(contrast))
    standard_error = math.sqrt(contrast @ minimum.covariance @ contrast)
    if abs(contrast @ minimum.point) < _NEAR_ZERO * standard_error:
        step = _without_the_line(minimum.point, minimum.covariance, contrast)
    best_loss = np.inf
    for _ in range(steps):
        visit = path.visit(point + step)
        if not np.isfinite(visit.loss) or visit.loss > within_rounding_of(best_loss):
            step = step / 2
            continue
        point = visit.point
        best_loss = visit.loss
        slope = path.slope_at(visit)
        step = _without_the_line(-slope.inverse_hessian @ slope.gradient, slope.inverse_hessian, contrast)
        gain = -slope.gradient @ step / 2
        if gain < _SETTLED**2:
            rise = max(best_loss - gain - minimum.losses[-1], 0)
            return math.erfc(math.sqrt(rise))  # Twice the rise is chi-squared with one df.
        step = shortened(step, point)
    return None


def _without_the_line(vector: np.ndarray, covariance: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Return the vector whose contrast is 0 and that is nearest to this one, in standard errors."""
    along_the_profile = covariance @ contrast
    return vector - along_the_profile * (contrast @ vector) / (contrast @ along_the_profile)
