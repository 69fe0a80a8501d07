"""The one-versus-rest squared hinge loss, summed over one site's rows. Two classes share one column."""

import numpy as np

from dsml_flower.trainers.kernel import Kernel


def signs_of(y: np.ndarray, columns: int) -> np.ndarray:
    return np.where(y[:, None] == (np.arange(columns) if columns > 1 else 1), 1.0, -1.0)


def hinge_sums(
    kernel: Kernel, X: np.ndarray, y: np.ndarray, landmarks: np.ndarray, coef: np.ndarray
) -> dict[str, np.ndarray]:
    """For f = K(X, landmarks) @ coef[:-1] + coef[-1]: each column's sum of max(0, 1 - y f)^2, and its gradient."""
    from dsml_flower.trainers.products import kernel_product  # the server needs only `signs_of`

    signs = signs_of(y, coef.shape[1])
    slack = np.maximum(0, 1 - signs * (kernel_product(kernel, X, landmarks, coef[:-1], precise=True) + coef[-1]))
    active = np.flatnonzero(slack.any(axis=1))
    pull = -2 * (signs * slack)[active]
    gradient = np.vstack([kernel_product(kernel, landmarks, X[active], pull, precise=True), pull.sum(axis=0)])
    return {"loss": np.square(slack).sum(axis=0), "gradient": gradient}
