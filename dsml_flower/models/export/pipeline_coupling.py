"""The classes' probabilities from the sigmoids of their pairs, as steps of a pipeline."""

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from dsml_flower.models.export.forms import SklearnForm
from dsml_flower.models.export.pipeline_steps import adding, applying
from dsml_flower.models.probabilities import MIN_PAIR_PROBABILITY


def coupling_pipeline(margins: SklearnForm, sigmoids: np.ndarray, n_classes: int) -> Pipeline:
    """Return a transformer of the encoded rows that does what `probabilities.coupled` does, in its symbols."""
    slopes, shifts = sigmoids.T
    to_system, constants = _system_of(n_classes)
    return make_pipeline(
        *(step for _, step in margins.steps),
        applying(safe_sparse_dot, b=margins.coef.T * slopes),
        adding(margins.intercept * slopes + shifts),
        applying(expit),
        applying(np.clip, a_min=MIN_PAIR_PROBABILITY, a_max=1 - MIN_PAIR_PROBABILITY),
        make_union(applying(np.asarray), applying(np.square)),
        applying(safe_sparse_dot, b=to_system, dense_output=True),
        applying(np.reshape, shape=(-1, n_classes, n_classes)),
        adding(constants),
        applying(np.linalg.solve, b=np.ones(n_classes)),
        applying(np.clip, a_min=0, a_max=None),
        applying(normalize, norm="l1"),
    )


def _system_of(n_classes: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return Q + 1 as a linear function of the columns of [r, r^2], where r is the chance of each pair's second class.

    The first part takes those columns to Q's entries, row by row. The second is the constant matrix to add.
    """
    first, second = np.triu_indices(n_classes, 1)
    n_pairs = len(first)
    # A pair's part in an entry of Q is a polynomial in r. These are the entry, and the factors of r and of r^2.
    parts = [
        (first, first, 0, 1),  # r^2
        (second, second, -2, 1),  # (1 - r)^2
        (first, second, -1, 1),  # -r (1 - r), as is the next
        (second, first, -1, 1),
    ]
    to_system = sparse.lil_array((2 * n_pairs, n_classes**2))
    pairs = np.arange(n_pairs)
    for row, column, linear, quadratic in parts:
        to_system[pairs, row * n_classes + column] = linear
        to_system[n_pairs + pairs, row * n_classes + column] = quadratic
    # Class c comes second in c pairs, and has the 1 of (1 - r)^2 from each.
    return to_system.tocsr(), np.diag(np.arange(n_classes)) + 1.0
