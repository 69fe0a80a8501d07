"""A solution's estimates and their covariance, line by line, in the columns' and the outcome's own units."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.terms import INTERCEPT, Line, outcome_scaling

_NO_SHARE = 1e-7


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


def shares_of(gram: np.ndarray, kept: list[int], dropped: list[int]) -> np.ndarray:
    """(kept, dropped): each dropped column, as a sum of multiples of the kept ones. Rounding noise is made 0."""
    if not dropped:
        return np.zeros((len(kept), 0))
    shares = np.linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)])
    return np.where(np.abs(shares) > _NO_SHARE, shares, 0)


def entangled(solution: Solution) -> set[int]:
    """The fitted columns that took over the part of a dropped one, and so no longer mean what their names say."""
    shares = shares_of(solution.gram, solution.columns, _dropped(solution))
    return {column for column, own in zip(solution.columns, shares, strict=True) if own.any()}


def references(solution: Solution) -> dict[int, str | None]:
    """By column, what each line of a category is set against, where that is not the reference level.

    A level that is dropped as collinear has a coefficient of 0, so it becomes the reference of the levels that took
    over its part. If a level took over fractions of several, it has no one reference.
    """
    terms, dropped, changed = solution.terms, _dropped(solution), dict[int, str | None]()
    if not dropped:
        return changed
    design, by_column = terms.schema.design, {line.column: line for line in terms.lines}
    lines_in = Counter(line.term for line in terms.lines)
    for column, shares in zip(solution.columns, shares_of(solution.gram, solution.columns, dropped), strict=True):
        term = by_column[column].term
        if not term or any(factor.feature not in terms.bases for factor in term):
            continue
        if len(term) > 1 and lines_in[term] < math.prod(design.shape_of(term)):
            continue  # its lines are differences of differences
        absorbed = [at for at in np.flatnonzero(shares) if by_column[dropped[at]].term == term]
        if len(absorbed) == 1 and math.isclose(shares[absorbed[0]], -1, rel_tol=1e-5):
            name = by_column[dropped[absorbed[0]]].name
            changed[column] = name.removeprefix(f"{term[0].feature}=") if len(term) == 1 else name
        elif absorbed:
            changed[column] = None
    return changed


def _dropped(solution: Solution) -> list[int]:
    return sorted(set(solution.terms.order) - set(solution.columns))
