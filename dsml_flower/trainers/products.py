"""Kernel products: the whole cost of prediction, cross-evaluation and landmark features.

A row's result depends neither on the other rows of X nor on the number of threads (bar BLAS's last digit, for the
linear kernel). Under `cores.using(device="cuda")` they run on the card, all but a linear kernel's product, which is
cheaper than sending the rows there.

The card is the GPU. On the CPU, one side of a product is held as sparse "points", and the other as "panels" of WIDTH
transposed rows, which suit vector instructions.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.cores import allowance, parallel_map, single_threaded_blas
from dsml_flower.trainers.checks import as_matrix, read_only
from dsml_flower.trainers.devices import require_device
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.kernel_loops import KERNEL_WORK, RUN, add_products, fill_kernel
from dsml_flower.trainers.points import aligned_empty, aligned_zeros, origin_for, to_panels, to_points
from dsml_flower.trainers.precision import float32_errors, float32_suffices
from dsml_flower.trainers.sparse import SparseRows
from dsml_flower.trainers.strips import WIDTH

if TYPE_CHECKING:
    from dsml_flower.trainers.torch_products import TorchProducts

_WORK_PER_CALL = 500_000_000  # Multiply-adds: a fraction of a second, so that Ctrl-C is heard.
_VALUES_PER_BLOCK = 100_000  # A block's rows and results stay in the second-level cache.
_ALLOWED_ERROR = 1e-3  # In a decision value, whose margin is 1; the solver's own tolerance is the same.


def kernel_matrix(kernel: Kernel, X: ArrayLike, Z: ArrayLike) -> np.ndarray:
    """K(X, Z) as float64 (n, m)."""
    Z = as_matrix(Z, "Z")
    X = as_matrix(X, "X", Z.shape[1])
    out = np.empty((len(X), len(Z)))
    if not out.size:
        return out
    if allowance().device != "cpu":
        return on_device(kernel, Z).matrix(X)
    origin = origin_for(kernel, Z)
    panels = to_panels(to_points(kernel, Z, origin, np.float64), np.arange(len(Z)))

    def fill(block: slice) -> None:
        rows = X[block]
        padded = aligned_empty((len(rows), len(panels) * WIDTH), np.float64)
        fill_kernel(to_points(kernel, rows, origin, np.float64), np.arange(len(rows)), panels, padded.ravel())
        out[block] = padded[:, : len(Z)]

    parallel_map(fill, _blocks(X, len(Z) * (X.shape[1] + KERNEL_WORK), X.shape[1] + len(Z)))
    return out


def kernel_product(
    kernel: Kernel, X: ArrayLike, Z: ArrayLike, coef: ArrayLike | SparseRows, *, precise: bool = False
) -> np.ndarray:
    """K(X, Z) @ coef as float64 (n, k), in bounded memory.

    RBF values are float32 where the estimated error of a result is below 0.001, unless `precise` is set.
    """
    Z = as_matrix(Z, "Z")
    X = as_matrix(X, "X", Z.shape[1])
    sparse = coef if isinstance(coef, SparseRows) else SparseRows.from_dense(as_matrix(coef, "coef"))
    if sparse.height != len(Z):
        raise ValueError(f"coef must have a row for each of the {len(Z)} rows of Z, but has {sparse.height}.")
    if not len(X) or not len(sparse.values):
        return np.zeros((len(X), sparse.width))
    if kernel.name == "linear":
        with single_threaded_blas():
            return X @ (Z.T @ sparse.to_dense())
    if allowance().device != "cpu":
        return on_device(kernel, Z).product(X, sparse)

    origin = origin_for(kernel, Z)
    dtype = np.float64 if precise or _needs_float64(kernel, Z, origin, sparse) else np.float32
    vectors = to_points(kernel, Z, origin, dtype)
    entries = (
        np.arange(len(Z)),
        read_only(sparse.starts, np.uint64),
        read_only(sparse.columns, np.uint32),
        read_only(sparse.values, dtype),
    )
    out = np.empty((len(X), sparse.width))

    def fill(block: slice) -> None:
        rows = X[block]
        panels = to_panels(to_points(kernel, rows, origin, dtype), np.arange(len(rows)))
        sums = aligned_zeros((sparse.width, len(panels) * WIDTH), np.float64)
        values = aligned_empty((RUN * WIDTH,), dtype)
        partial = aligned_zeros((sparse.width, WIDTH), dtype)
        add_products(vectors, *entries, panels, values, partial, np.zeros(sparse.width, np.bool_), sums)
        out[block] = sums[:, : len(rows)].T

    work = len(Z) * (X.shape[1] + KERNEL_WORK) + len(sparse.values)
    parallel_map(fill, _blocks(X, work, X.shape[1] + sparse.width))
    return out


@cache
def _require_card() -> None:
    """Check the card, once. A deployed site takes its device from its site.toml, and no command has tried it."""
    require_device("cuda")


def on_device(kernel: Kernel, Z: np.ndarray) -> "TorchProducts":
    """Return K(., Z) on the device that this thread is allowed."""
    if allowance().device == "cuda":
        _require_card()
    from dsml_flower.trainers.torch_products import TorchProducts

    return TorchProducts(kernel, Z, origin_for(kernel, Z), allowance().device)


def _needs_float64(kernel: Kernel, Z: np.ndarray, origin: np.ndarray, coef: SparseRows) -> bool:
    """Return whether float32 could put a result further off than _ALLOWED_ERROR."""
    if kernel.name != "rbf":
        return True  # The error of the others grows with |x|, so the choice would depend on the rest of the batch.
    errors = float32_errors(kernel, Z, origin)[coef.entry_rows()]
    return not float32_suffices(errors, coef.values, _ALLOWED_ERROR, coef.columns)


def _blocks(X: np.ndarray, work_per_row: int, values_per_row: int) -> list[slice]:
    """Split the rows of X into blocks of whole panels, each small enough in both time and memory."""
    block_rows = min(_WORK_PER_CALL // work_per_row, _VALUES_PER_BLOCK // max(values_per_row, 1))
    block_rows = max(1, block_rows // WIDTH) * WIDTH
    return [slice(start, start + block_rows) for start in range(0, len(X), block_rows)]
