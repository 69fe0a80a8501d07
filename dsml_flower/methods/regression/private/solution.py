"""A private fit in the form of an exact one, so that one table, with its tests and splines, serves both."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.newton import Minimum, no_directions
from dsml_flower.methods.regression.private.descent import Descended
from dsml_flower.methods.regression.private.first_guess import matrix_of
from dsml_flower.methods.regression.private.marginals import Marginals
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import Terms, outcome_scaling

_Z_95 = 1.959964
_ROUNDING = 1e-12
_MAX_SWAMPED_PART = 0.25  # of a contrast's squared length, in whitened terms
_MAX_NOISE_MARGIN = 0.9  # of a level's expected events. At 1, they might all be noise.


@dataclass(frozen=True)
class NoisyMinimum(Minimum):
    """A contrast is not estimable if it leans on the swamped axes, or on a line that is lost for another reason."""

    whitening: np.ndarray
    swamped_axes: np.ndarray
    lost_lines: np.ndarray  # a contrast @ these is its multiple of each such line
    kept_lines: np.ndarray

    def estimable(self, contrasts: np.ndarray) -> np.ndarray:
        avoids_lost_lines = _squares(contrasts @ self.lost_lines) <= _ROUNDING * _squares(contrasts @ self.kept_lines)
        return avoids_lost_lines & ~_is_swamped(contrasts @ self.whitening, self.swamped_axes)


def _is_swamped(whitened_contrasts: np.ndarray, swamped_axes: np.ndarray) -> np.ndarray:
    return _squares(whitened_contrasts @ swamped_axes) > _MAX_SWAMPED_PART * _squares(whitened_contrasts)


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.sum(matrix**2, axis=1)


def solution_of(descended: Descended, terms: Terms, columns: list[int], marginals: Marginals) -> Solution:
    pooled = descended.pooled
    centre, scale = outcome_scaling(terms.schema)
    point = (descended.coef - centre * (np.array(columns) == terms.width - 1)) / scale
    whitening = descended.whitening / scale

    lines = np.array([line.contrast[columns] for line in terms.lines])
    from_lines = np.linalg.inv(lines)

    # If the noise's margin in a level's log odds or log rate is m, its events may be 1 - m times those seen. The
    # interval must then reach to log(1 - m), which is near -m / (1 - m^2), where Wald's stops at -m.
    bend = score_of(terms.schema.family).bend_at_variance(descended.variance)
    rows = bend * _rows_of_levels(terms, marginals)[:, :, columns] @ whitening
    margins = _Z_95 * np.sqrt(np.sum(rows @ pooled.of_noise * rows, axis=2).max(axis=0))
    last_steps = np.abs(rows @ pooled.last_step).max(axis=0)
    is_lost = np.maximum(margins, last_steps) > _MAX_NOISE_MARGIN
    is_lost |= _rests_on_a_swamped_slope(terms, _is_swamped(lines @ whitening, pooled.swamped_axes))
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


def _rows_of_levels(terms: Terms, marginals: Marginals) -> np.ndarray:
    """Return two rows of the design for each line: a typical patient at its level, and one at its reference.

    They are shaped (2, lines, width), and are zeros for a line that has a number in it.
    """
    design = terms.schema.design
    typical: dict[str, Any] = {}
    for feature in design.predictors:
        marginal = marginals.by_feature[feature.name]
        typical[feature.name] = marginal.mean if feature.levels is None else marginal.shares.argmax()
    at_levels = []
    at_references = []
    for line in terms.lines:
        names = [factor.feature for factor in line.term]
        position = line.column - terms.starts[line.term] if line.term else 0
        slots = dict(zip(names, np.unravel_index(position, design.shape_of(line.term)), strict=True))
        references = {name: base for name, base in terms.bases.items() if name in names or not line.term}
        at_levels.append(typical | (slots or references))
        at_references.append(typical | (references if design.intercept else slots))
    is_a_level = np.array([terms.is_categorical(line.term) for line in terms.lines])
    rows = []
    for group in (at_levels, at_references):
        cells = {name: np.array([patient[name] for patient in group]) for name in typical}
        rows.append(matrix_of(design, cells, len(group)))
    return np.where(is_a_level[:, None], rows, 0)


def _rests_on_a_swamped_slope(terms: Terms, is_swamped: np.ndarray) -> np.ndarray:
    """Flag the lines that hold where a number is 0, such as the intercept, if the slope that leads there is unknown."""
    design = terms.schema.design
    swamped_terms = {line.term for line, flag in zip(terms.lines, is_swamped, strict=True) if flag}
    flags = []
    for line in terms.lines:
        further_factors = [set(term) - set(line.term) for term in swamped_terms if set(line.term) < set(term)]
        features = [design.feature(factor.feature) for factors in further_factors for factor in factors]
        flags.append(any(feature.levels is None for feature in features))
    return np.array(flags)
