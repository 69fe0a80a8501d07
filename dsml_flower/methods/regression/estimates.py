"""A solution's estimates and their covariance, line by line, in the columns' and the outcome's own units."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.terms import INTERCEPT, Line, outcome_scaling


class Estimated(NamedTuple):
    """The arrays go through the `lines` once for each class but the reference."""

    lines: list[Line]  # without those that were dropped as collinear
    contrasts: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # 0 where not estimable


def estimated(solution: Solution) -> Estimated:
    terms, minimum, fitted = solution.terms, solution.minimum, set(solution.columns)
    lines, (centre, scale) = [line for line in terms.lines if line.column in fitted], outcome_scaling(terms.schema)
    in_class = np.reshape([line.contrast[solution.columns] for line in lines], (len(lines), len(fitted)))
    contrasts = scale * np.kron(terms.contrasts, in_class)
    shifts = np.tile([centre * (line.name == INTERCEPT and not line.term) for line in lines], len(terms.contrasts))
    blocks = minimum.covariance.reshape((terms.contrasts.shape[1], len(fitted)) * 2)
    by_class = np.einsum("ckl,kilj->cij", terms.contrasts[:, :, None] * terms.contrasts[:, None], blocks, optimize=True)
    errors = abs(scale) * np.sqrt(np.maximum(((in_class @ by_class) * in_class).sum(axis=2).ravel(), 0))
    return Estimated(lines, contrasts, contrasts @ minimum.point + shifts, errors * minimum.estimable(contrasts))


def entangled(solution: Solution) -> set[int]:
    """The fitted columns that took over the part of a dropped one, and so no longer mean what their names say."""
    kept, gram = solution.columns, solution.gram
    dropped = sorted(set(solution.terms.order) - set(kept))
    shares = np.linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)])
    return {column for column, own in zip(kept, shares, strict=True) if np.abs(own).max(initial=0) > 1e-7}
