"""A site's half of a private regression: what each row contributes. The gate clips it, and adds the noise."""

import math

import numpy as np

from dsml_flower.disclosure.privacy.contributions import Contributions, InCells, Products, Vectors
from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.private.messages import (
    N_BINS,
    SHORT_SQUARE,
    SIZE_EDGES,
    CountCells,
    SumScores,
    counted_features,
    n_cells_of,
)
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.feature import Feature

_BITS_OF_A_FLOAT = 53
_LARGEST_FACTOR = 1e150  # Beyond it, whether a dot product overflows could depend on the order of its terms.


@handles_privately(CountCells)
def count_cells(request: CountCells, rows: PrivateRows) -> dict[str, Contributions]:
    features = counted_features(rows.schema)
    checked(vars(request), "edges", (len(features), N_BINS + 1))
    columns = [*(_values_of(feature, rows) for feature in features[:-1]), rows.y]
    codes = np.empty((len(features), rows.n_rows), np.intp)
    for position, feature in enumerate(features):
        values = columns[position]
        codes[position] = _bins_of(values, request.edges[position]) if feature.levels is None else values
    term_weights = np.full(len(features), len(features) ** -0.5)
    return {
        "patients": Vectors(np.ones((rows.n_rows, 1))),
        "cells": InCells(codes, list(map(n_cells_of, features)), term_weights=term_weights),
    }


@handles_privately(SumScores)
def sum_scores(request: SumScores, rows: PrivateRows) -> dict[str, Contributions]:
    checked(vars(request), "coef", (rows.schema.design.width + 1,))
    checked(vars(request), "whitening", (len(request.coef), None))
    score = score_of(rows.schema.family)
    X = rows.remember("with an intercept", lambda: _coarsened(np.column_stack([rows.X, np.ones(rows.n_rows)])))
    Z = X @ _coarsened(request.whitening.T).T
    means = score.mean(X @ _coarsened(request.coef) + _offset(rows))
    variances = score.variance(means)

    norms = np.sqrt(np.einsum("ij,ij->i", Z, Z))
    by_leverage = variances * norms**2 / request.max_leverage
    by_influence = score.reach(means) * norms / request.max_influence
    weights = 1 / np.maximum(1, np.maximum(by_leverage, by_influence))
    residuals = weights * (rows.y - means) / request.radius
    scores = residuals[:, None] * Z
    sizes = np.abs(residuals) * norms
    return {
        "gradient": Vectors(scores),
        "hessian": Products(np.sqrt(weights * variances / request.max_leverage)[:, None] * Z),
        "sizes": InCells(_bins_of(sizes, SIZE_EDGES)[None], [len(SIZE_EDGES) + 1]),
        "beyond": Vectors(np.maximum(sizes - 1, 0)[:, None]),
        "products": Products(scores / math.sqrt(SHORT_SQUARE)),
        "excess": Vectors(np.maximum(sizes**2 - SHORT_SQUARE, 0)[:, None] / (1 - SHORT_SQUARE)),
    }


def _values_of(feature: Feature, rows: PrivateRows) -> np.ndarray:
    """Return each row's slot or number. As in the design, a missing number is the middle of its bounds."""
    design = rows.schema.design
    _, column = next(design.paired_with(rows.table, [feature]))
    return np.nan_to_num(design.cells_of(feature, column), nan=feature.mean)


def _offset(rows: PrivateRows) -> np.ndarray | float:
    exposure = rows.schema.options.exposure
    if exposure is None:
        return 0.0
    return np.log(_values_of(rows.schema.design.feature(exposure), rows))


def _bins_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count the edges up to each value. Among unsorted edges, `searchsorted` would let one row move the next."""
    return (values[:, None] >= edges).sum(axis=1)


def _coarsened(matrix: np.ndarray) -> np.ndarray:
    """Round each row to so few bits (about 7 digits) that its dot product with another such row is exact.

    How BLAS rounds a row's product depends on the row's place, and so on the other patients. Coefficients that were
    made to cancel could magnify that difference past the sensitivity.
    """
    matrix = np.clip(matrix, -_LARGEST_FACTOR, _LARGEST_FACTOR)
    bits = (_BITS_OF_A_FLOAT - matrix.shape[-1].bit_length()) // 2
    exponents = np.frexp(np.abs(matrix).max(axis=-1, keepdims=True))[1] - bits
    return np.ldexp(np.rint(np.ldexp(matrix, -exponents)), exponents)
