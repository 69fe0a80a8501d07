"""Adaptive Gauss-Hermite quadrature over one effect for each group (Liu and Pierce, 1994), with exact derivatives.

The effect is u standard deviations. A group's penalised loss is h(u) = loss(u) + τu²/2, taken at τ = 1, and its nodes
are u = m + d, where m is the mode and d is a standard node times s = 1 / √h''(m). The derivatives are in the fixed
effects and τ, and allow for the nodes' own movement. So they are those of the very sum that is minimised, even where
the quadrature is a little off. A mean over a group's nodes weighs each by its share of the integral.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.families.likelihoods.row_losses import RowLoss
from dsml_flower.methods.regression.mixed.laplace import Mode, laplace
from dsml_flower.methods.regression.mixed.levels import Covariance, GroupedRows, Groups
from dsml_flower.support.cores import checkpoint

NODES = 25
# Below this, the derivatives in τ lose their digits. Laplace's error is of the order of the variance's square.
_NEGLIGIBLE_VARIANCE = 1e-5
_ROWS_IN_CACHE = 1_500  # with a value at every node
_TAU = -1  # The last parameter.


class _Centres(NamedTuple):
    """Where each group's nodes lie, and how they move with the parameters."""

    loadings: np.ndarray  # each row's linear predictor gains this times u
    modes: np.ndarray
    precisions: np.ndarray  # h''(m)
    mode_gradients: np.ndarray  # (parameters, groups)
    scale_gradients: np.ndarray  # of log s
    moves: np.ndarray  # (parameters, rows): the gradient of the linear predictor at the mode


class _Integrals(NamedTuple):
    """Sums over the groups, and means over each group's nodes. `_integrate` adds each batch to them."""

    loss: np.ndarray
    gradient: np.ndarray  # of h at the moving nodes
    scatter: np.ndarray  # the covariance of that gradient among the nodes
    offsets: np.ndarray  # (2, groups): the means of d and d²
    slopes: np.ndarray  # (2, groups): the means of h' and h'd, which are 0 and 1 in an exact integral
    curvatures: np.ndarray  # (3, rows): the means of a row's curvature times 1, d and d²


class _Batch(NamedTuple):
    """Consecutive groups of one size."""

    groups: slice
    rows: slice
    size: int

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Return a view of these rows' values, whose last axis is split into (groups, size)."""
        return values[..., self.rows].reshape(*values.shape[:-1], (self.rows.stop - self.rows.start) // self.size, -1)


@cache
def _standard_nodes() -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes, and the logarithm of each one's weight over the normal density's kernel there."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
    return nodes, np.log(weights / weights.sum()) + np.square(nodes) / 2


def quadrature(rows: GroupedRows, law: RowLoss, mode: Mode, covariance: Covariance) -> Derivatives:
    """Return the marginal loss, with its derivatives in the same parameters as `laplace` has."""
    sd = covariance.root.item()
    if sd**2 < _NEGLIGIBLE_VARIANCE:
        return laplace(rows, law, mode)
    groups, (column,) = rows.levels[0]
    thirds, fourths = rows.thirds_and_fourths(law, mode.linear_predictor)
    centres = _centres(rows, mode, sd * column, thirds)
    n_parameters = len(centres.moves)
    integrals = _Integrals(
        loss=np.zeros(1),
        gradient=np.zeros(n_parameters),
        scatter=np.zeros((n_parameters, n_parameters)),
        offsets=np.empty((2, groups.n_groups)),
        slopes=np.empty((2, groups.n_groups)),
        curvatures=np.empty((3, len(rows.y))),
    )
    for batch in _batches(groups):
        checkpoint()
        _integrate(batch, rows, law, mode, centres, integrals)

    # A group's loss is -log(s √τ) less the logarithm of its sum over the nodes.
    loss = integrals.loss.item() + np.log(centres.precisions).sum() / 2
    gradient = integrals.gradient - centres.scale_gradients.sum(axis=1)
    hessian = _mean_hessian(groups, centres, integrals, thirds, fourths) - integrals.scatter
    gradient[_TAU] -= groups.n_groups / 2
    hessian[_TAU, _TAU] += groups.n_groups / 2

    # The variance rises by a share of itself that is `rate` times the packed entry, and τ is 1 / (1 + that share).
    rate = (covariance.basis.item() / sd) ** 2
    hessian[_TAU, _TAU] += 2 * gradient[_TAU]
    chain = np.append(np.ones(n_parameters - 1), -rate)
    return Derivatives(float(loss), chain * gradient, np.outer(chain, chain) * hessian)


def _centres(rows: GroupedRows, mode: Mode, loadings: np.ndarray, thirds: np.ndarray) -> _Centres:
    groups = rows.levels[0].groups
    precisions = 1 + groups.dot(mode.curvatures, np.square(loadings))
    modes = groups.dot(mode.curvatures * mode.random_part - mode.slopes, loadings) / precisions
    mode_gradients = -np.vstack([groups.dot(rows.X, mode.curvatures * loadings), modes]) / precisions
    moves = loadings * groups.to_rows(mode_gradients)
    moves[:_TAU] += rows.X
    precision_gradients = groups.dot(moves, thirds * np.square(loadings))
    precision_gradients[_TAU] += 1
    return _Centres(loadings, modes, precisions, mode_gradients, -precision_gradients / (2 * precisions), moves)


def _batches(groups: Groups) -> Iterator[_Batch]:
    sizes, firsts, counts = np.unique(groups.sizes, return_index=True, return_counts=True)
    for size, first, end in zip(sizes.tolist(), firsts.tolist(), (firsts + counts).tolist(), strict=True):
        per_batch = max(_ROWS_IN_CACHE // size, 1)
        for start in range(first, end, per_batch):
            stop = min(start + per_batch, end)
            first_row = int(groups.starts[start])
            yield _Batch(slice(start, stop), slice(first_row, first_row + (stop - start) * size), size)


def _integrate(
    batch: _Batch, rows: GroupedRows, law: RowLoss, mode: Mode, centres: _Centres, integrals: _Integrals
) -> None:
    """Add one batch to the integrals. The arrays' axes are the groups, then any rows or parameters, then the nodes."""
    nodes, log_weights = _standard_nodes()
    offsets = nodes / np.sqrt(centres.precisions[batch.groups, None])
    effects = centres.modes[batch.groups, None] + offsets
    y = batch.by_group(rows.y)[:, :, None]
    weights = batch.by_group(rows.weights)
    loadings = batch.by_group(centres.loadings)
    at_mode = batch.by_group(mode.linear_predictor)
    # A large group is taken a part at a time, and twice, since the nodes' shares depend on all its rows.
    parts = [slice(start, start + _ROWS_IN_CACHE) for start in range(0, batch.size, _ROWS_IN_CACHE)]

    def at_nodes(part: slice) -> np.ndarray:
        return at_mode[:, part, None] + loadings[:, part, None] * offsets[:, None]

    log_terms = log_weights - np.square(effects) / 2
    for part in parts:
        log_terms -= (weights[:, None, part] @ law.loss(y[:, part], at_nodes(part)))[:, 0]
    peaks = log_terms.max(axis=1, keepdims=True)
    terms = np.exp(log_terms - peaks)
    sums = terms.sum(axis=1, keepdims=True)
    shares = terms / sums
    integrals.loss[0] -= (peaks + np.log(sums)).sum()

    # A row's linear predictor at a node moves by `moves`, and by its loading times d times the gradient of log s.
    powers = np.stack([shares, shares * offsets, shares * np.square(offsets)], axis=-1)
    moves = batch.by_group(centres.moves)
    mean_curvatures = batch.by_group(integrals.curvatures)
    node_slopes = effects.copy()
    gradients = centres.mode_gradients.T[batch.groups, :, None] * effects[:, None]
    gradients[:, _TAU] += np.square(effects) / 2
    for part in parts:
        slopes, curvatures = law.slope_and_curvature(y[:, part], at_nodes(part))
        node_slopes += ((weights * loadings)[:, None, part] @ slopes)[:, 0]
        gradients += (moves[:, :, part] * weights[:, part]).transpose(1, 0, 2) @ slopes
        mean_curvatures[:, :, part] = (curvatures @ powers).transpose(2, 0, 1) * weights[:, part]
    gradients += centres.scale_gradients.T[batch.groups, :, None] * (node_slopes * offsets)[:, None]

    mean_gradients = gradients @ shares[:, :, None]
    departures = (gradients - mean_gradients) * np.sqrt(shares)[:, None]
    flat = departures.transpose(1, 0, 2).reshape(len(moves), -1)
    integrals.gradient[:] += mean_gradients.sum(axis=(0, 2))
    integrals.scatter[:] += flat @ flat.T
    integrals.offsets[:, batch.groups] = powers[:, :, 1:].sum(axis=1).T
    integrals.slopes[:, batch.groups] = (node_slopes[:, None] @ powers[:, :, :2])[:, 0].T


def _mean_hessian(
    groups: Groups, centres: _Centres, integrals: _Integrals, thirds: np.ndarray, fourths: np.ndarray
) -> np.ndarray:
    """Return the mean Hessian of h at the moving nodes, less the Hessian of log s, summed over the groups."""
    loadings, modes, precisions, mode_gradients, scale_gradients, moves = centres
    mean_offset, mean_square = integrals.offsets
    curvatures, curvatures_by_offset, curvatures_by_square = integrals.curvatures
    # The second derivatives of log s and of m count only as far as the quadrature is off. They hold 1 / h''(m).
    scale_error = integrals.slopes[1] - 1
    of_scale = scale_error / (2 * precisions)
    of_mode = (integrals.slopes[0] - of_scale * groups.dot(thirds, loadings**3)) / precisions
    row_terms = curvatures - loadings * (
        thirds * groups.to_rows(of_mode) + fourths * loadings * groups.to_rows(of_scale)
    )
    hessian = (moves * row_terms) @ moves.T + mode_gradients @ mode_gradients.T

    scale_terms = groups.dot(curvatures_by_square, np.square(loadings)) + mean_square + 3 * scale_error + 1
    hessian += (scale_gradients * scale_terms) @ scale_gradients.T
    mixed = (groups.dot(moves, curvatures_by_offset * loadings) + mean_offset * mode_gradients) @ scale_gradients.T
    mixed[_TAU] += mode_gradients @ (modes + mean_offset - of_mode)
    mixed[_TAU] += scale_gradients @ (modes * mean_offset + mean_square)
    return hessian + mixed + mixed.T
