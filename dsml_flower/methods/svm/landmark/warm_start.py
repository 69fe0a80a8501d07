"""The landmark SVM's problem on synthetic rows. It gives a start and a preconditioner, and costs no trip.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks.

A row's loss is its squared slack up to the "knee", and straight from there. Its "pull" is the derivative of that loss.
Its "activity" is the share of the loss's full curvature that it is taken to have, which is highest between the margin
and the knee. `safe_side` is the weight of the loss that a policy gives to rows on the safe side of the margin. The
synthetic problem is "damped": its costs are divided by a number above 1, and so is each preconditioned step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import blas

from dsml_flower.methods.svm.landmark.hinge import along_step, weighted
from dsml_flower.methods.svm.landmark.lbfgs import Descent, Operator
from dsml_flower.methods.svm.landmark.nystrom import NystromSpace, cholesky_factor
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.methods.svm.landmark.synthetic_rows import SyntheticRows
from dsml_flower.support.cores import checkpoint, parallel_map
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_matrix

_MAX_BYTES = 1 << 30  # of all geometries that are kept between trips
_MAX_TRACE_FOR_WOODBURY = 1e4
_BLOCK_ROWS = 64  # The kernel's diagonal is read from blocks of about this size.
# These were tuned on public and made-up tables, and are not derived.
_STEPS = 20  # of L-BFGS on the synthetic rows
_MAX_PULL = 2.0  # of one row, in units of C; unbounded, as in the squared hinge, outliers move the boundary
_OWN_SLACK = 0.8  # 2 would mimic the full SVM if rows shared nothing outside the space
_DAMPING = 10  # a smoother start and steps find a thin margin in fewer trips
_UNDAMPED = 1.2  # how much steeper than the damped solution the real one starts
_INITIAL_ACTIVITY = 0.2  # the share of all rows' curvature that is assumed while the margin is unknown
_BACKGROUND_ACTIVITY = 0.03  # the share of the margin's curvature that is assumed to lie anywhere
_SOFTNESS = 1.2  # a synthetic row stands for real ones on both sides of the margin


class _Features(NamedTuple):
    """The features of the synthetic rows of a pair's two classes."""

    first: np.ndarray
    second: np.ndarray

    def squared_norms(self) -> np.ndarray:
        """Return each row's squared length, without the constant feature."""
        return np.concatenate([np.einsum("ij,ij->i", side[:, :-1], side[:, :-1]) for side in self])

    def median_scatter(self, squared_norms: np.ndarray, weights: np.ndarray) -> float:
        """Return the median squared distance of a row from the weighted mean of the rows."""
        shares = (weights / weights.sum()).astype(np.float32)
        first_shares, second_shares = np.split(shares, [len(self.first)])
        mean = first_shares @ self.first + second_shares @ self.second
        centre = np.append(mean[:-1], np.float32(0))
        distances = squared_norms - 2 * np.append(self.first @ centre, self.second @ centre) + centre @ centre
        if not len(distances):
            return 0.0
        return max(0.0, float(np.median(distances)))


class _Problem(NamedTuple):
    """One pair's problem: to minimise |w|^2 / 2 + sum(costs * smoothed hinge)."""

    first: np.ndarray  # The features of the positive class's rows.
    second: np.ndarray  # Those of the negative class's.
    costs: np.ndarray
    knees: np.ndarray
    damping: float
    safe_side: float

    def margins(self, weights: np.ndarray) -> np.ndarray:
        """Return y f for each row."""
        weights = weights.astype(np.float32)
        return np.concatenate([self.first @ weights, -(self.second @ weights)])

    def signed_sum(self, multipliers: np.ndarray) -> np.ndarray:
        """Return the sum over the rows of multiplier * y * features."""
        multipliers = multipliers.astype(np.float32)
        n_first = len(self.first)
        return multipliers[:n_first] @ self.first - multipliers[n_first:] @ self.second

    def evaluate(self, point: np.ndarray, trial: np.ndarray) -> tuple[list[float], np.ndarray]:
        """Return the losses along the step from `point` to `trial`, and the gradient at `trial`."""
        before, after = self.margins(np.column_stack([point, trial])).T
        losses, pulls = along_step(before, after, self.costs, self.knees, self.safe_side)
        return losses, -self.signed_sum(self.costs * pulls)

    def activity(self, weights: np.ndarray | None) -> np.ndarray:
        """Return how far each row is taken to lie at the margin, where the loss is curved."""
        if weights is None:
            activity = np.full(len(self.costs), _INITIAL_ACTIVITY)
        else:
            # The difference of two tanh is a soft form of the test 0 < slack < knee.
            slack = (1 - self.margins(weights)) / (2 * _SOFTNESS)
            activity = np.maximum(np.tanh(slack) - np.tanh(slack - self.knees / (2 * _SOFTNESS)), 0) / 2
            activity += _BACKGROUND_ACTIVITY * (activity @ self.costs) / self.costs.sum()
        activity += self.safe_side * np.maximum(1 - activity, 0)
        return activity

    def inverse_hessian(self, weights: np.ndarray | None) -> Operator:
        """Return the product with the inverse Hessian near `weights`, which are None while the margin is unknown.

        The Hessian is I + A'A. If A has fewer rows than columns, Woodbury's identity inverts I + AA' instead.
        """
        root_curvatures = np.sqrt(2 * self.costs * self.activity(weights))
        A = np.vstack([self.first, -self.second])
        A *= root_curvatures.astype(np.float32)[:, None]
        # The identity takes a difference, which float32 cannot bear where the loss is steep.
        use_woodbury = len(A) < A.shape[1] and np.einsum("ij,ij->", A, A) < _MAX_TRACE_FOR_WOODBURY
        gram = blas.ssyrk(1, A.T, trans=use_woodbury, lower=True).astype(np.float64)
        factor = cholesky_factor(gram, ridge=1, rounding=1e-6)

        def solve(vector: np.ndarray) -> np.ndarray:
            forward = blas.dtrsv(factor, vector, lower=True)
            return blas.dtrsv(factor, forward, lower=True, trans=True)

        def solve_by_woodbury(vector: np.ndarray) -> np.ndarray:
            by_row = solve(root_curvatures * self.margins(vector))
            return vector - self.signed_sum(root_curvatures * by_row)

        return solve_by_woodbury if use_woodbury else solve


def _feature_spaces(
    kernel: Kernel, basis: np.ndarray, pairs: Pairs, X: np.ndarray, class_indices: list[np.ndarray]
) -> tuple[list[NystromSpace], list[_Features]]:
    """Return each pair's space, and the features in it of that pair's rows of X."""
    if pairs.sizes[0]:  # All pairs share one basis.
        shared = NystromSpace(kernel, basis)
        by_class = parallel_map(lambda row_indices: shared.features(X[row_indices]), class_indices)
        features = [_Features(by_class[first], by_class[second]) for first, second in pairs.class_pairs]
        return [shared] * len(features), features

    spaces = parallel_map(lambda pair: NystromSpace(kernel, basis[pairs.basis_of(pair)]), pairs.class_pairs)

    def features_of(pair_index: int) -> _Features:
        first, second = pairs.class_pairs[pair_index]
        row_indices = np.append(class_indices[first], class_indices[second])
        both = spaces[pair_index].features(X[row_indices])
        return _Features(*np.split(both, [len(class_indices[first])]))

    return spaces, parallel_map(features_of, range(len(spaces)))


def _median_residual(
    kernel: Kernel, X: np.ndarray, pair_rows: list[np.ndarray], squared_norms: list[np.ndarray]
) -> float:
    """Return the median of the part of K(x, x) that lies outside a pair's space."""
    blocks = np.array_split(X, len(X) // _BLOCK_ROWS + 1)
    diagonal = np.concatenate([kernel_matrix(kernel, block, block).diagonal() for block in blocks])
    residuals = [diagonal[row_indices] - norms for row_indices, norms in zip(pair_rows, squared_norms, strict=True)]
    return max(0.0, float(np.median(np.concatenate(residuals))))


class Geometry:
    """Each pair's feature space and synthetic problem, and the weight `cost` and the `knee` of the real loss."""

    def __init__(
        self,
        kernel: Kernel,
        basis: np.ndarray,
        pairs: Pairs,
        synthetic: SyntheticRows,
        C: float,
        class_weights: np.ndarray,
        safe_side: float = 0.0,
    ) -> None:
        self.pairs = pairs
        self._inverses: list[Operator] = []
        class_indices = [np.flatnonzero(synthetic.labels == label) for label in range(pairs.n_classes)]
        pair_rows = [np.append(class_indices[first], class_indices[second]) for first, second in pairs.class_pairs]
        self.spaces, pair_features = _feature_spaces(kernel, basis, pairs, synthetic.rows, class_indices)
        squared_norms = [features.squared_norms() for features in pair_features]

        # In the full SVM a row can also be fitted along its own direction, outside this space, which acts as further
        # slack. Without that allowance, wide noisy tables are overfitted.
        residual = _median_residual(kernel, synthetic.rows, pair_rows, squared_norms)
        self.cost = 1 / (1 / C + _OWN_SLACK * residual)
        # A row's pull stops growing at the knee, where it is 2 * cost * knee.
        self.knee = _MAX_PULL * C / (2 * self.cost)

        factors, knees = weighted(class_weights[synthetic.labels], self.knee)
        novelty = len(basis) / len(synthetic.basis)  # It is low where the kernel tells few points apart.
        cost_of_a_row = self.cost * min(1.0, float(factors.max()))  # Weights that are all small act as a lower C.
        self._problems = []
        for row_indices, features, norms in zip(pair_rows, pair_features, squared_norms, strict=True):
            # A real row that no synthetic one resembles bends the loss this much more, in a direction taken to be flat.
            # What all rows share, which is most of a wide kernel's features, is no such direction.
            row_weights = synthetic.weights[row_indices]
            damping = 1 + _DAMPING * novelty * cost_of_a_row * features.median_scatter(norms, row_weights)
            costs = self.cost / damping * row_weights * factors[row_indices]
            problem = _Problem(features.first, features.second, costs, knees[row_indices], damping, safe_side)
            self._problems.append(problem)

    @property
    def size(self) -> int:
        """Return about how many bytes it holds: factors in float64, and features in float32."""
        widths = np.diff(self.pairs.starts)
        n_rows = np.array([len(problem.costs) for problem in self._problems])
        if self.pairs.sizes[0]:  # All pairs share one space, and each class's features.
            n_distinct_rows = n_rows.sum() // (self.pairs.n_classes - 1)
            space_bytes = 8 * widths[0] ** 2 + 4 * widths[0] * n_distinct_rows
        else:
            space_bytes = (8 * widths**2 + 4 * widths * n_rows).sum()
        hessian_bytes = 8 * np.square(np.minimum(widths, n_rows)).sum()
        return int(space_bytes + hessian_bytes)

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return each pair's part of a vector."""
        return np.split(vector, self.pairs.starts[1:-1])

    def _by_pair(self, operators: Sequence[Operator], vector: np.ndarray) -> np.ndarray:
        """Apply each pair's operator to its part of a vector."""
        parts = self._split(vector)
        return np.concatenate([apply(part) for apply, part in zip(operators, parts, strict=True)])

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Convert all pairs' weights to coefficients of the kernel values."""
        return self._by_pair([space.coefficients for space in self.spaces], weights)

    def gradient(self, coefficient_gradient: np.ndarray) -> np.ndarray:
        """Convert a gradient by the coefficients to one by the weights."""
        return self._by_pair([space.gradient for space in self.spaces], coefficient_gradient)

    def start(self) -> np.ndarray:
        """Solve the synthetic problems, and return the weights from which the real descent starts."""
        inverses = parallel_map(lambda problem: problem.inverse_hessian(None), self._problems)
        precondition = partial(self._by_pair, inverses)
        descent = Descent(np.zeros(self.pairs.starts[-1]), self.pairs.starts)
        for _ in range(_STEPS):
            checkpoint()
            steps = zip(self._problems, self._split(descent.point), self._split(descent.trial), strict=True)
            evaluations = [problem.evaluate(point, trial) for problem, point, trial in steps]
            losses, gradients = zip(*evaluations, strict=True)
            descent.advance(np.transpose(losses), np.concatenate(gradients), precondition)
        return _UNDAMPED * descent.point

    def preconditioned(self, start: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Multiply the gradient by each pair's inverse Hessian near `start`, which is factorised once."""
        if not self._inverses:
            solutions = self._split(start / _UNDAMPED)
            self._inverses = parallel_map(
                lambda pair: self._problems[pair].inverse_hessian(solutions[pair]), range(len(solutions))
            )
        dampings = np.repeat([problem.damping for problem in self._problems], np.diff(self.pairs.starts))
        return self._by_pair(self._inverses, gradient) / dampings


_held: WeakKeyDictionary[Geometry, int] = WeakKeyDictionary()


def kept_or_remade(first: Geometry, make: Callable[[], Geometry]) -> Callable[[], Geometry]:
    """Return a function that gives the geometry for each trip: `first` if memory allows, or else a new one.

    A study that tunes has hundreds of fits under way, and together they may keep `_MAX_BYTES`.
    """
    if _held and sum(_held.values()) + first.size > _MAX_BYTES:
        return make
    _held[first] = first.size
    return lambda: first
