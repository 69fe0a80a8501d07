"""A fitted one-versus-one SVM: what it stores, and how it votes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.cores import checkpoint, single_threaded_blas
from dsml_flower.trainers.checks import as_matrix, stored_array
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.sparse import SparseRows

_DECISIONS_PER_BLOCK = 4_000_000
_MIN_BLOCK_ROWS = 64


@dataclass(frozen=True, eq=False)
class PairwiseMachine:
    """One binary SVM for each pair of classes, in `itertools.combinations` order. Positive means the first class."""

    kernel: Kernel
    classes: np.ndarray  # sorted int64 class indices
    vectors: np.ndarray  # (m, d), shared by the pairs; none for the linear kernel
    coef: SparseRows  # (m, pairs); for the linear kernel (d, pairs), each pair's weight vector
    intercept: np.ndarray  # (pairs,)

    @classmethod
    def over(
        cls, kernel: Kernel, classes: ArrayLike, vectors: ArrayLike, coef: ArrayLike, intercept: ArrayLike
    ) -> "PairwiseMachine":
        """The machine whose decisions are `K(X, vectors) @ coef + intercept`."""
        vectors = as_matrix(vectors, "vectors")
        coef = as_matrix(coef, "coef")
        classes = np.asarray(classes, np.int64)
        intercept = np.asarray(intercept, np.float64)
        expected = (len(vectors), _pair_count(classes))
        if coef.shape != expected:
            raise ValueError(f"coef must have shape {expected}, for the vectors and pairs, not {coef.shape}.")
        if kernel.name == "linear":
            with single_threaded_blas():
                coef = vectors.T @ coef
            vectors = np.empty((0, vectors.shape[1]))
        unchecked = cls(kernel, classes, vectors, SparseRows.from_dense(coef), intercept)
        return cls.from_arrays(unchecked.to_arrays())

    @property
    def n_features(self) -> int:
        return self.vectors.shape[1]

    @property
    def over_support_vectors(self) -> bool:
        """Whether `vectors` are training rows. Only the dual's own solution has weights that cancel in every pair."""
        net = np.bincount(self.coef.columns, self.coef.values)
        gross = np.bincount(self.coef.columns, np.abs(self.coef.values))
        return bool(len(self.vectors) and gross.any() and np.all(np.abs(net) <= 1e-9 * gross))

    def decision(self, X: ArrayLike) -> np.ndarray:
        """Return each pair's decision value for each row, as (n, pairs)."""
        X = as_matrix(X, "X", self.n_features)
        if self.kernel.name == "linear":
            with single_threaded_blas():
                return X @ self.coef.to_dense() + self.intercept
        from dsml_flower.trainers.products import (
            kernel_product,  # Loads numba, which merely passing a model on does not need.
        )

        decisions = kernel_product(self.kernel, X, self.vectors, self.coef)
        decisions += self.intercept
        return decisions

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the most votes; as in LIBSVM, a tie goes to the lowest."""
        return self._by_block(X, self.winners)

    def winners(self, decisions: np.ndarray) -> np.ndarray:
        """Return the class that wins each row's vote, from the pairs' decision values."""
        return self.classes[self._votes(decisions).argmax(axis=1)]

    def scores(self, X: ArrayLike) -> np.ndarray:
        """(n, classes): the votes, plus a confidence within 1/3 that can only order classes with equal votes."""
        return self._by_block(X, self.scores_of)

    def scores_of(self, decisions: np.ndarray) -> np.ndarray:
        """Return `scores`, from the pairs' decision values."""
        confidence = self._net(decisions, np.float64)
        return self._votes(decisions) + confidence / (3 * (np.abs(confidence) + 1))

    def _by_block(self, X: ArrayLike, summarise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `summarise` to the decision values, a block of rows at a time so that memory is bounded."""
        X = as_matrix(X, "X", self.n_features)
        block_rows = max(_MIN_BLOCK_ROWS, _DECISIONS_PER_BLOCK // max(len(self.intercept), 1))
        parts = []
        for start in range(0, max(len(X), 1), block_rows):
            checkpoint()
            parts.append(summarise(self.decision(X[start : start + block_rows])))
        return np.concatenate(parts)

    def _votes(self, decisions: np.ndarray) -> np.ndarray:
        # Class c comes second in c pairs, and wins those of them that are not positive.
        return self._net(decisions > 0, np.int32) + np.arange(len(self.classes))

    def _net(self, by_pair: np.ndarray, dtype: type) -> np.ndarray:
        """Return each class's sum over the pairs where it is first, less its sum over those where it is second."""
        n_classes = len(self.classes)
        by_pair = np.ascontiguousarray(by_pair.T)
        net: np.ndarray = np.zeros((n_classes, by_pair.shape[1]), dtype)
        start = 0
        for first in range(n_classes - 1):
            pairs = by_pair[start : start + n_classes - 1 - first]
            net[first] += pairs.sum(axis=0, dtype=dtype)
            net[first + 1 :] -= pairs
            start += len(pairs)
        return net.T

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **self.kernel.to_arrays(),
            "classes": self.classes,
            "vectors": self.vectors,
            "coef_starts": self.coef.starts,
            "coef_pairs": self.coef.columns,
            "coef_values": self.coef.values,
            "intercept": self.intercept,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "PairwiseMachine":
        """Check everything: the arrays come from outside, and compiled loops will index with them."""
        kernel = Kernel.from_arrays(arrays)
        classes = stored_array(arrays, "classes", np.int64, (None,))
        if not len(classes) or classes[0] < 0 or (classes[1:] <= classes[:-1]).any():
            raise ValueError("The array 'classes' must hold one or more class indices in increasing order.")
        n_pairs = _pair_count(classes)
        intercept = stored_array(arrays, "intercept", np.float64, (n_pairs,))
        linear = kernel.name == "linear"
        vectors = stored_array(arrays, "vectors", np.float64, (0 if linear else None, None))
        starts = stored_array(arrays, "coef_starts", np.int64, (vectors.shape[1 if linear else 0] + 1,))
        values = stored_array(arrays, "coef_values", np.float64, (None,))
        columns = stored_array(arrays, "coef_pairs", np.int32, values.shape)
        if starts[0] != 0 or starts[-1] != len(values) or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"The array 'coef_starts' must rise from 0 to {len(values)}.")
        if ((columns < 0) | (columns >= n_pairs)).any():
            raise ValueError(f"The array 'coef_pairs' refers to a pair outside the {n_pairs} that the classes make.")
        return cls(kernel, classes, vectors, SparseRows(starts, columns, values, n_pairs), intercept)


def _pair_count(classes: np.ndarray) -> int:
    return classes.size * (classes.size - 1) // 2
