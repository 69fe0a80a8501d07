"""A site's part of a linear mixed model: sums of products of its columns and its outcome, through P of `shrinkage`.

The covariances are relative to the residual variance, which the coordinator finds from the total.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed.levels import Covariance, GroupedRows, Groups, Level
from dsml_flower.methods.regression.mixed.shrinkage import Shrinkage
from dsml_flower.methods.regression.mixed.symmetric import spans
from dsml_flower.support.cores import checkpoint

_DEPENDENT = 1e-24  # The share of a column's squared length that rounding can leave of it.


class Condensed(NamedTuple):
    """Rows of weight 1 with the same likelihood, of which a group has no more than it has effects."""

    levels: list[Level]
    columns: np.ndarray  # The outcome is the last.
    within: np.ndarray  # The products of what no effect can reach, which are the same at any variances.


class Products(NamedTuple):
    """The sums, with their first and second derivatives in the packed covariances."""

    log_determinant: float
    determinant_gradient: np.ndarray
    determinant_hessian: np.ndarray
    products: np.ndarray  # (columns, columns)
    first: np.ndarray  # (entries, columns, columns)
    second: np.ndarray  # one for each pair of entries, in the order of `np.tril_indices`


def condensed(rows: GroupedRows) -> Condensed:
    """Rotate each of the finest groups' rows so that Z is 0 in all but the first few, by Gram and Schmidt's method."""
    groups = rows.levels[-1].groups
    places = spans([len(level.Z) for level in rows.levels])
    n_effects = places[-1].stop
    stack = np.vstack([*(level.Z for level in rows.levels), rows.X, rows.y]) * np.sqrt(rows.weights)
    negligible = _DEPENDENT * groups.sum(np.square(stack[:n_effects]))
    rotated = np.zeros((len(stack), groups.n_groups, n_effects))
    for effect in range(n_effects):
        checkpoint()
        squared_lengths = groups.dot(stack[effect], stack[effect])
        lengths = np.where(squared_lengths > negligible[effect], np.sqrt(squared_lengths), np.inf)
        axis = stack[effect] / groups.to_rows(lengths)
        rotated[:, :, effect] = groups.dot(stack, axis)
        stack -= axis * groups.to_rows(rotated[:, :, effect])

    is_kept = np.count_nonzero(rotated, axis=0) > 0
    is_kept[:, 0] = True  # No group may be empty.
    kept = np.ascontiguousarray(rotated[:, is_kept])
    sizes = is_kept.sum(axis=1)
    levels = [Level(Groups.of_sizes(sizes.sum(keepdims=True)), kept[place]) for place in places[:-1]]
    levels.append(Level(Groups.of_sizes(sizes), kept[places[-1]]))
    return Condensed(levels, kept[n_effects:], stack[n_effects:] @ stack[n_effects:].T)


def products_at(rows: Condensed, covariances: Sequence[Covariance]) -> Products:
    """P falls by P V_k P as the k-th entry rises. With weights of 1, P is R."""
    shrinkage = Shrinkage(rows.levels, covariances, np.ones(rows.columns.shape[1]))
    residuals = shrinkage.residuals(rows.columns)
    changes = shrinkage.times_derivatives(residuals)
    second = []
    for entry, change in enumerate(changes):
        checkpoint()
        second.append(2 * _symmetric(changes[: entry + 1] @ shrinkage.residuals(change).T))
    return Products(
        log_determinant=shrinkage.log_determinant,
        determinant_gradient=shrinkage.traces(),
        determinant_hessian=-_symmetric(shrinkage.traces_of_pairs()),
        products=rows.within + _symmetric(residuals @ rows.columns.T),
        first=-_symmetric(changes @ residuals.T),
        second=np.concatenate(second),
    )


def _symmetric(matrices: np.ndarray) -> np.ndarray:
    return (matrices + matrices.swapaxes(-1, -2)) / 2
