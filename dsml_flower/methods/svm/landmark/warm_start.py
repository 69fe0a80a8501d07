"""The landmark SVM's problem on synthetic rows. It gives a start and a preconditioner, and costs no trip."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import blas

from dsml_flower.methods.svm.landmark.hinge import along_step, weighted
from dsml_flower.methods.svm.landmark.lbfgs import Descent, Operator
from dsml_flower.methods.svm.landmark.nystrom import NystromSpace, factor_of
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.methods.svm.landmark.synthetic_rows import SyntheticRows
from dsml_flower.support.cores import checkpoint, parallel_map
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_matrix

_MOST_BYTES = 1 << 30
# These were measured on public and made-up tables.
_STEPS = 20
_MOST_PULL = 2.0  # of one row, in units of C; unbounded, as in the squared hinge, outliers move the boundary
_OWN_SLACK = 0.8  # 2 would mimic the full SVM if rows shared nothing outside the space
_DAMPING = 10  # a smoother start and steps find a thin margin in fewer trips
_UNDAMPED = 1.2  # how much steeper than the damped solution the real one starts
_AT_FIRST = 0.2  # the share of all rows' curvature that is assumed while the margin is unknown
_ELSEWHERE = 0.03  # the share of the margin's curvature that is assumed to lie anywhere
_SOFTNESS = 1.2  # a synthetic row stands for real ones on both sides of the margin


class _Problem(NamedTuple):
    """A pair's: to minimise |w|^2 / 2 + sum(costs * smoothed hinge)."""

    first: np.ndarray  # the features of each class's rows
    second: np.ndarray
    costs: np.ndarray
    knees: np.ndarray
    damping: float
    safe_side: float

    def margins(self, weights: np.ndarray) -> np.ndarray:
        weights = weights.astype(np.float32)
        return np.concatenate([self.first @ weights, -(self.second @ weights)])

    def combined(self, by_row: np.ndarray) -> np.ndarray:
        by_row, count = by_row.astype(np.float32), len(self.first)
        return by_row[:count] @ self.first - by_row[count:] @ self.second

    def evaluated(self, point: np.ndarray, trial: np.ndarray) -> tuple[list[float], np.ndarray]:
        before, after = self.margins(np.column_stack([point, trial])).T
        losses, pull = along_step(before, after, self.costs, self.knees, self.safe_side)
        return losses, -self.combined(self.costs * pull)

    def inverse_hessian(self, weights: np.ndarray | None) -> Operator:
        """Near `weights`, where the rows at the margin bend the loss. By Woodbury's identity, if rows are the fewer."""
        activity = np.full(len(self.costs), _AT_FIRST)
        if weights is not None:
            slack = (1 - self.margins(weights)) / (2 * _SOFTNESS)
            activity = np.maximum(np.tanh(slack) - np.tanh(slack - self.knees / (2 * _SOFTNESS)), 0) / 2
            activity += _ELSEWHERE * (activity @ self.costs) / self.costs.sum()
        activity += self.safe_side * np.maximum(1 - activity, 0)
        roots, scaled = np.sqrt(2 * self.costs * activity), np.vstack([self.first, -self.second])
        scaled *= roots.astype(np.float32)[:, None]
        # The identity takes a difference, which float32 cannot bear where the loss is steep.
        by_rows = len(scaled) < scaled.shape[1] and np.einsum("ij,ij->", scaled, scaled) < 1e4
        factor = factor_of(blas.ssyrk(1, scaled.T, trans=by_rows, lower=True).astype(np.float64), 1, 1e-6)

        def solve(vector: np.ndarray) -> np.ndarray:
            return blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=True), lower=True, trans=True)

        return (
            (lambda vector: vector - self.combined(roots * solve(roots * self.margins(vector)))) if by_rows else solve
        )


class Geometry:
    """Each pair's feature space and synthetic problem, and the weight `cost` and the `knee` of the real loss."""

    def __init__(
        self,
        kernel: Kernel,
        basis: np.ndarray,
        pairs: Pairs,
        synthetic: SyntheticRows,
        C: float,
        weights: np.ndarray,
        safe_side: float = 0.0,
    ) -> None:
        self.pairs, self._inverses = pairs, list[Operator]()
        members = [np.flatnonzero(synthetic.labels == at) for at in range(pairs.classes)]
        rows = [np.append(members[first], members[second]) for first, second in pairs.members]
        if pairs.sizes[0]:
            self.spaces = [NystromSpace(kernel, basis)] * len(rows)
            by_class = parallel_map(lambda own: self.spaces[0].features(synthetic.rows[own]), members)
            features = [[by_class[at] for at in pair] for pair in pairs.members]
        else:
            self.spaces = parallel_map(lambda pair: NystromSpace(kernel, basis[pairs.basis_of(pair)]), pairs.members)
            whole = parallel_map(lambda at: self.spaces[at].features(synthetic.rows[rows[at]]), range(len(rows)))
            features = [
                np.split(one, [len(members[first])]) for one, (first, _) in zip(whole, pairs.members, strict=True)
            ]
        # In the full SVM a row can also be fitted along its own direction, outside this space, which acts as further
        # slack. Without that allowance, wide noisy tables are overfitted.
        blocks = np.array_split(synthetic.rows, len(synthetic.rows) // 64 + 1)
        lengths = np.concatenate([kernel_matrix(kernel, block, block).diagonal() for block in blocks])
        inside = [
            np.concatenate([np.einsum("ij,ij->i", one[:, :-1], one[:, :-1]) for one in both]) for both in features
        ]
        outside = np.median(np.concatenate([lengths[own] - one for own, one in zip(rows, inside, strict=True)]))
        self.cost = 1 / (1 / C + _OWN_SLACK * max(0.0, float(outside)))
        self.knee = _MOST_PULL * C / (2 * self.cost)
        factors, knees = weighted(weights[synthetic.labels], self.knee)
        self._problems, novelty = [], len(basis) / len(synthetic.basis)  # low where the kernel tells few points apart
        for own, (first, second), squares in zip(rows, features, inside, strict=True):
            # A real row that no synthetic one resembles bends the loss this much more, in a direction taken to be flat.
            # What all rows share, which is most of a wide kernel's features, is no such direction.
            shares = np.split((synthetic.weights[own] / synthetic.weights[own].sum()).astype(np.float32), [len(first)])
            centre = np.append((shares[0] @ first + shares[1] @ second)[:-1], np.float32(0))
            apart = squares - 2 * np.append(first @ centre, second @ centre) + centre @ centre
            damping = 1 + _DAMPING * novelty * self.cost * max(0.0, float(np.median(apart)) if len(own) else 0)
            costs = self.cost / damping * synthetic.weights[own] * factors[own]
            self._problems.append(_Problem(first, second, costs, knees[own], damping, safe_side))

    @property
    def size(self) -> int:
        """About the bytes that it holds."""
        widths, rows = np.diff(self.pairs.starts), np.array([len(one.costs) for one in self._problems])
        spaces = 8 * widths**2 + 4 * widths * (rows.sum() // (self.pairs.classes - 1) if self.pairs.sizes[0] else rows)
        return int(spaces[: 1 if self.pairs.sizes[0] else None].sum() + 8 * np.square(np.minimum(widths, rows)).sum())

    def _by_pair(self, operators: Sequence[Operator], vector: np.ndarray) -> np.ndarray:
        parts = np.split(vector, self.pairs.starts[1:-1])
        return np.concatenate([apply(part) for apply, part in zip(operators, parts, strict=True)])

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        return self._by_pair([space.coefficients for space in self.spaces], weights)

    def gradient(self, of_coefficients: np.ndarray) -> np.ndarray:
        return self._by_pair([space.gradient for space in self.spaces], of_coefficients)

    def start(self) -> np.ndarray:
        starts, inverses = self.pairs.starts, parallel_map(lambda one: one.inverse_hessian(None), self._problems)
        descent = Descent(np.zeros(starts[-1]), starts)
        for _ in range(_STEPS):
            checkpoint()
            ends = (np.split(one, starts[1:-1]) for one in (descent.point, descent.trial))
            losses, gradients = zip(*map(_Problem.evaluated, self._problems, *ends), strict=True)
            descent.advance(np.transpose(losses), np.concatenate(gradients), partial(self._by_pair, inverses))
        return _UNDAMPED * descent.point

    def preconditioned(self, start: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """By each pair's inverse Hessian near that `start`, which is found once."""
        if not self._inverses:
            own = zip(self._problems, np.split(start / _UNDAMPED, self.pairs.starts[1:-1]), strict=True)
            self._inverses = parallel_map(lambda both: both[0].inverse_hessian(both[1]), own)
        dampings = np.repeat([one.damping for one in self._problems], np.diff(self.pairs.starts))
        return self._by_pair(self._inverses, gradient) / dampings


_held: WeakKeyDictionary[Geometry, int] = WeakKeyDictionary()


def kept_or_remade(first: Geometry, make: Callable[[], Geometry]) -> Callable[[], Geometry]:
    """A study that tunes has hundreds of fits under way. Those beyond `_MOST_BYTES` make theirs again for each trip."""
    if _held and sum(_held.values()) + first.size > _MOST_BYTES:
        return make
    _held[first] = first.size
    return lambda: first
