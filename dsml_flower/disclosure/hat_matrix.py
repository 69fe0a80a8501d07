"""The arithmetic of leverage: how much of all that a model knows in some direction comes from one patient.

With G = X'WX over all rows of the model, a row's leverage is w x'G⁻¹x. That of a patient with several rows is the
largest eigenvalue of their block of the hat matrix. A `root` is a matrix R with RR' = G⁻¹.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dsml_flower.models.matrix import Matrix
from dsml_flower.support.lazy import cached_property

# Added to G's diagonal, as a share of it. No direction is cut off: a collinear one then has no leverage, since no row
# reaches into it. The share is a thousandth of that at which a regression drops a column as collinear.
_RIDGE = 1e-13
_MAX_RIDGE = 1e-6  # The ridge is raised tenfold while the factoring fails, until it is past this.
_WIDE = 200  # columns, from which SciPy's triangular inverse repays its import
_SAMPLE_ROWS_FOR_A_COLUMN = 400  # in the sample of the quick test. It affects only the speed
# Random directions, and the factor by which their mean square can fall short of a leverage once in ten million times.
_SKETCHES = ((8, 100.0), (128, 3.0))
_VALUES_AT_ONCE = 128_000  # which stay in the cache
_FEWEST_ROWS_AT_ONCE = 1_000
_WHOLE_SITE = 1 - 1e-9  # A patient with this share of a site's weight is its only one.


@dataclass(frozen=True)
class ModelRows:
    """One site's rows in one model."""

    X: Matrix
    weights: np.ndarray  # 0 for a row that is not in the model
    patients: np.ndarray | None  # a number for each row's patient, unless each row is one
    within_site: bool = False  # the site has an intercept of its own
    shows_intercept: bool = False  # which may be published, so that a patient's share of it counts too
    sets: np.ndarray | None = None  # With `within_site`, a number for each row's set, if each set has an intercept.

    @cached_property
    def set_of_rows(self) -> np.ndarray:
        return np.zeros(self.X.n_rows, np.int64) if self.sets is None else self.sets

    @cached_property
    def set_weights(self) -> np.ndarray:
        """The total weight of each set, or 1 for one that is not in the model."""
        weights = np.bincount(self.set_of_rows, self.weights, 1)
        return np.where(weights > 0, weights, 1.0)

    @cached_property
    def set_means(self) -> np.ndarray:
        """What is subtracted from each set's rows: its means if it has its own intercept, and otherwise zeros."""
        n_sets = len(self.set_weights)
        if not self.within_site:
            return np.zeros((n_sets, self.X.width + 1))
        slopes = self.X.by_group(self.set_of_rows, self.weights, n_sets)
        return np.column_stack([slopes, np.bincount(self.set_of_rows, self.weights, 1)]) / self.set_weights[:, None]

    def sums(self) -> np.ndarray:
        """Return the weighted sum of each column, and last the total weight."""
        slopes = self.X.by_group(np.zeros(self.X.n_rows, np.int64), self.weights, 1)[0]
        return np.append(slopes, self.weights.sum())

    def between_products(self) -> np.ndarray:
        """Return the part of X'WX that the site's means make."""
        sums = self.sums()
        return np.outer(sums, sums) / sums[-1] if sums[-1] else np.zeros((len(sums), len(sums)))

    def products(self) -> np.ndarray:
        """Return the site's part of G, centred on the means of any set that has its own intercept.

        The last entry is the total weight in either case.
        """
        products = self.X.products(self.weights)
        total_weight = products[-1, -1]
        if self.within_site and total_weight:
            products -= self.set_means.T @ (self.set_weights[:, None] * self.set_means)
            products[-1, -1] = total_weight
        return products

    def every(self, step: int) -> "ModelRows":
        """Return a sample of every `step`-th row."""
        X = self.X.take(slice(None, None, step))
        return replace(
            self,
            X=X,
            weights=self.weights[::step],
            patients=None,
            sets=None if self.sets is None else self.sets[::step],
        )


class Patient(NamedTuple):
    """A patient whose leverage is too high."""

    leverage: float
    direction: np.ndarray  # R'x of the combination of their rows that has that leverage
    rows: np.ndarray


def root_of(products: np.ndarray) -> np.ndarray:
    """Return R with RR' = G⁻¹, by the Cholesky factor of G scaled to a diagonal of about 1."""
    sizes = np.sqrt(np.abs(products.diagonal()) + (products[-1, -1] or 1.0))
    scaled = products / np.outer(sizes, sizes)
    factor = _cholesky(scaled, _RIDGE)
    if len(factor) < _WIDE:
        return np.linalg.inv(factor).T / sizes[:, None]
    from scipy.linalg import lapack

    return lapack.dtrtri(factor, lower=True)[0].T / sizes[:, None]


def is_plainly_below(rows: ModelRows, limit: float) -> bool:
    """Whether a quick test shows every leverage to be below the limit. False leaves it open.

    More rows only lower a leverage, so the G of a sample of many rows gives an upper bound.
    """
    step = rows.X.n_rows // (_SAMPLE_ROWS_FOR_A_COLUMN * (rows.X.width + 1))
    if step < 2:
        return False
    root = root_of(rows.every(step).products())
    return len(_suspects(rows, root, limit)) == 0


def patients_above(rows: ModelRows, root: np.ndarray, limit: float) -> Iterator[Patient]:
    """Yield each patient whose leverage is above the limit."""
    suspects = _suspects(rows, root, limit)
    owners = _owners(rows)[suspects]
    for owner in np.unique(owners):
        row_indices = suspects[owners == owner]
        _, singular_values, directions = np.linalg.svd(_block(rows, root, row_indices), full_matrices=False)
        if singular_values[0] ** 2 > limit:
            direction = singular_values[0] * directions[0, : root.shape[1]]
            yield Patient(float(singular_values[0] ** 2), direction, row_indices)


def leverage_of(rows: ModelRows, root: np.ndarray, row_indices: np.ndarray) -> float:
    """Return the leverage of the patient who has these rows."""
    return float(np.linalg.norm(_block(rows, root, row_indices), 2) ** 2)


def leverage_without(patient: Patient, root: np.ndarray, columns: slice) -> float:
    """Return what the patient's leverage would be if these columns were left out of the model."""
    basis = np.linalg.qr(root[columns].T)[0]
    return patient.leverage - float(np.square(patient.direction @ basis).sum())


def _cholesky(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Return the Cholesky factor of the matrix plus a ridge, which is raised until the factor exists."""
    try:
        return np.linalg.cholesky(matrix + ridge * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        if ridge > _MAX_RIDGE:
            raise
        return _cholesky(matrix, 10 * ridge)  # rounding has taken a collinear direction further below 0


def _owners(rows: ModelRows) -> np.ndarray:
    """Return each row's patient."""
    return np.arange(rows.X.n_rows) if rows.patients is None else rows.patients


def _block(rows: ModelRows, root: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Return a matrix whose squared singular values are the eigenvalues of a patient's block of the hat matrix."""
    weights = rows.weights[row_indices]
    sets = rows.set_of_rows[row_indices]
    block = np.sqrt(weights)[:, None] * (rows.X.take(row_indices).dense() - rows.set_means[sets]) @ root
    if not rows.within_site:
        return block
    in_intercepts = np.sqrt(weights / rows.set_weights[sets]) * (sets == np.unique(sets)[:, None])  # by set and row
    if rows.shows_intercept:
        return np.column_stack([block, in_intercepts.T])
    shares = np.square(in_intercepts).sum(axis=1)
    has_others = shares <= _WHOLE_SITE
    # Without the patient a set's means move, which takes this much more from the other rows' scatter.
    return np.vstack([block, in_intercepts[has_others] @ block / np.sqrt(1 - shares[has_others, None])])


def _suspects(rows: ModelRows, root: np.ndarray, limit: float) -> np.ndarray:
    """Return the rows of the patients whose block has a trace above the limit, which bounds its eigenvalues.

    In a large model, most patients are first cleared cheaply, by projecting on a few random directions. Those estimates
    are scaled up by the most that they may fall short, so that they err on the high side.
    """
    suspects = np.flatnonzero(rows.weights)
    random = np.random.default_rng(0)
    for count, shortfall in _SKETCHES:
        if count < root.shape[1] and len(suspects) * root.shape[1] > _VALUES_AT_ONCE:
            sketch = root @ random.standard_normal((root.shape[1], count)) * np.sqrt(shortfall / count)
            suspects = suspects[_traces(rows, sketch, suspects) > limit]
    return suspects[_traces(rows, root, suspects) > limit]


def _traces(rows: ModelRows, root: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return, for each chosen row, the trace of its patient's block. All of a patient's rows are chosen, or none."""
    if not len(chosen):
        return np.empty(0)
    at_means = (rows.set_means @ root).T
    sets = rows.set_of_rows[chosen]
    squares = np.empty(len(chosen))
    step = max(_VALUES_AT_ONCE // root.shape[1], _FEWEST_ROWS_AT_ONCE)
    for start in range(0, len(chosen), step):
        part = slice(start, start + step)
        projected = rows.X.take(part if len(chosen) == rows.X.n_rows else chosen[part]).times(root.T)
        projected -= at_means if rows.sets is None else at_means[:, sets[part]]
        squares[part] = np.einsum("ij,ij->j", projected, projected)

    def by_patient(values: np.ndarray) -> np.ndarray:
        if rows.patients is None:
            return values
        return np.bincount(rows.patients[chosen], values)[rows.patients[chosen]]

    squares *= rows.weights[chosen]
    if not rows.within_site:
        return by_patient(squares)
    # These corrections bound the traces of the columns or the lines that `_block` adds.
    shares = rows.weights[chosen] / rows.set_weights[sets]
    if rows.shows_intercept:
        return by_patient(squares + shares)
    if rows.patients is not None:
        _, pairs = np.unique(rows.patients[chosen].astype(np.int64) * len(rows.set_weights) + sets, return_inverse=True)
        shares = np.bincount(pairs, shares)[pairs]
    return by_patient(squares / np.where(shares > _WHOLE_SITE, 1, 1 - shares))
