"""A private fit in the form of an exact one, so that one table, with its tests and splines, serves both."""

import math
from dataclasses import dataclass

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.newton import Minimum, no_directions
from dsml_flower.methods.regression.private.descent import Descended
from dsml_flower.methods.regression.private.marginals import Marginals
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import Terms, outcome_scaling

_Z_95 = 1.959964
_MAX_SWAMPED_PART = 0.25  # of a contrast's squared length, in whitened terms
_MAX_NOISE_MARGIN = 0.9  # of a level's expected events. At 1, they might all be noise.


@dataclass(frozen=True)
class NoisyMinimum(Minimum):
    """A contrast is not estimable if it leans on the swamped axes, or on a line whose events might all be noise."""

    whitening: np.ndarray
    swamped_axes: np.ndarray
    lost_lines: np.ndarray  # a contrast @ these is its multiple of each such line
    kept_lines: np.ndarray

    def estimable(self, contrasts: np.ndarray) -> np.ndarray:
        whitened = contrasts @ self.whitening
        is_clear = _squares(whitened @ self.swamped_axes) <= _MAX_SWAMPED_PART * _squares(whitened)
        return is_clear & (_squares(contrasts @ self.lost_lines) <= 1e-12 * _squares(contrasts @ self.kept_lines))


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.sum(matrix**2, axis=1)


def solution_of(descended: Descended, terms: Terms, columns: list[int], marginals: Marginals) -> Solution:
    pooled = descended.pooled
    centre, scale = outcome_scaling(terms.schema)
    point = (descended.coef - centre * (np.array(columns) == terms.width - 1)) / scale
    whitening = descended.whitening / scale

    lines = np.array([line.contrast[columns] for line in terms.lines])
    from_lines = np.linalg.inv(lines)

    # If the noise's margin in a level's log ratio is m, its events may be 1 - m times those seen. The interval must
    # then reach to log(1 - m), which is near -m / (1 - m^2), where Wald's stops at -m. A long last step is as doubtful.
    bend = score_of(terms.schema.family).bend_at_variance(descended.variance)
    of_levels = bend * _contrasts_of_levels(terms, marginals)[:, columns] @ whitening
    margins = _Z_95 * np.sqrt(np.sum(of_levels @ pooled.of_noise * of_levels, axis=1))
    is_lost = np.maximum(margins, np.abs(of_levels @ pooled.last_step)) > _MAX_NOISE_MARGIN
    widened = from_lines @ (lines / (1 - np.minimum(margins, _MAX_NOISE_MARGIN) ** 2)[:, None]) @ whitening
    covariance = whitening @ (pooled.of_sampling + pooled.of_swamped) @ whitening.T
    covariance += widened @ pooled.of_noise @ widened.T

    minimum = NoisyMinimum(
        point=point,
        covariance=covariance,
        unbounded=no_directions(point),
        losses=[],
        converged=True,
        whitening=whitening,
        swamped_axes=pooled.swamped_axes,
        lost_lines=from_lines[:, is_lost],
        kept_lines=from_lines[:, ~is_lost],
    )
    return Solution(
        terms=terms,
        columns=columns,
        gram=np.eye(terms.width),  # No column is dropped. Collinear ones are swamped.
        minimum=minimum,
        by_model=covariance,
        correction=1.0,
        n_rows=marginals.n_patients,
        units=marginals.n_patients,
        parameters=len(columns),
        conditional_sites=0,
        log_likelihood=math.nan,
        deviance=math.nan,
        dispersion=None,
        last_trial=point,
    )


def _contrasts_of_levels(terms: Terms, marginals: Marginals) -> np.ndarray:
    """Return the contrast of each line that is a level, and zeros for any other.

    The intercept's numbers may be far from any patient's, so the reference levels at the means stand for it.
    """
    numbers = [feature.name for feature in terms.schema.design.predictors if feature.levels is None]
    at_references = terms.row_of({name: marginals.by_feature[name].mean for name in numbers})
    at_references[-1] = 1
    contrasts = np.zeros((len(terms.lines), terms.width))
    for position, line in enumerate(terms.lines):
        if terms.is_categorical(line.term):
            contrasts[position] = line.contrast if line.term else at_references
    return contrasts
