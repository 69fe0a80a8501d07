"""A solution's estimates and their covariance, line by line, in the columns' and the outcome's own units.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. A column that is collinear with
earlier ones is dropped, and those then take over its effect.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.solution import Profile, Solution
from dsml_flower.methods.regression.terms import INTERCEPT, Line, outcome_scaling

_NO_SHARE = 1e-7  # A smaller multiple of a column is rounding noise.


class Estimated(NamedTuple):
    """A fit's estimates. The arrays go through the `lines` once for each class but the reference."""

    lines: list[Line]  # without those that were dropped as collinear
    contrasts: np.ndarray  # a row for each estimate, over the fitted parameters
    values: np.ndarray
    errors: np.ndarray  # the standard errors; 0 where not estimable
    profiles: tuple[Profile, ...] = ()
    dfs: tuple[float | None, ...] = ()  # of each estimate, if they were pooled one by one over imputations


class OwnEstimates(NamedTuple):
    """One site's estimates of each line but the intercept. They are empty if the site withholds them."""

    estimates: tuple[float | None, ...]
    errors: tuple[float | None, ...]
    dfs: tuple[float | None, ...]


def estimated(solution: Solution) -> Estimated:
    """Return the estimate and standard error of each line that was fitted."""
    terms = solution.terms
    minimum = solution.minimum
    centre, scale = outcome_scaling(terms.schema)
    lines, line_contrasts = solution.fitted_lines()
    contrasts = scale * np.kron(terms.contrasts, line_contrasts)
    # Only the intercept takes the outcome's centre. A column could have its name, but would have a term.
    shifts = [centre if line.name == INTERCEPT and not line.term else 0.0 for line in lines]
    values = contrasts @ minimum.point + np.tile(shifts, len(terms.contrasts))
    # Each class's covariance comes first, which costs far less than the covariance of all lines of all classes.
    n_functions = terms.contrasts.shape[1]
    n_columns = len(solution.columns)
    blocks = minimum.covariance.reshape(n_functions, n_columns, n_functions, n_columns)
    class_products = terms.contrasts[:, :, None] * terms.contrasts[:, None]
    covariance_by_class = np.einsum("ckl,kilj->cij", class_products, blocks, optimize=True)
    variances = ((line_contrasts @ covariance_by_class) * line_contrasts).sum(axis=2).ravel()
    standard_errors = abs(scale) * np.sqrt(np.maximum(variances, 0))
    return Estimated(lines, contrasts, values, standard_errors * minimum.estimable(contrasts), solution.profiles)


def shares_of(gram: np.ndarray, kept: list[int], dropped: list[int]) -> np.ndarray:
    """Return each dropped column as a sum of multiples of the kept ones, shaped (kept, dropped), without noise."""
    if not dropped:
        return np.zeros((len(kept), 0))
    shares = np.linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)])
    return np.where(np.abs(shares) > _NO_SHARE, shares, 0)


def entangled(solution: Solution) -> set[int]:
    """Return the fitted columns that took over a dropped one's part, and so no longer mean what their names say."""
    all_shares = shares_of(solution.gram, solution.columns, _dropped(solution))
    return {column for column, shares in zip(solution.columns, all_shares, strict=True) if shares.any()}


def references(solution: Solution) -> dict[int, str | None]:
    """Return, by column, what each line of a category is set against, where that is not the reference level.

    A level that is dropped as collinear has a coefficient of 0, so it becomes the reference of the levels that took
    over its part. If a level took over fractions of several, it has no one reference.

    For example, take the levels a, b and c, of which the reference a has no rows. Then c = 1 - b, so c is dropped, and
    the line of b is set against c.
    """
    dropped = _dropped(solution)
    if not dropped:
        return {}
    terms = solution.terms
    by_column = {line.column: line for line in terms.lines}
    n_lines = Counter(line.term for line in terms.lines)
    changed: dict[int, str | None] = {}
    for column, shares in zip(solution.columns, shares_of(solution.gram, solution.columns, dropped), strict=True):
        term = () if column in terms.extra else by_column[column].term
        if not term or not terms.is_categorical(term):
            continue
        if len(term) > 1 and n_lines[term] < math.prod(terms.schema.design.shape_of(term)):
            continue  # Its lines are differences of differences.
        absorbed = [index for index in np.flatnonzero(shares) if by_column[dropped[index]].term == term]
        if len(absorbed) == 1 and math.isclose(shares[absorbed[0]], -1, rel_tol=1e-5):
            name = by_column[dropped[absorbed[0]]].name
            changed[column] = name.removeprefix(f"{term[0].feature}=") if len(term) == 1 else name
        elif absorbed:
            changed[column] = None
    return changed


def _dropped(solution: Solution) -> list[int]:
    return sorted(set(solution.terms.order) - set(solution.columns))
