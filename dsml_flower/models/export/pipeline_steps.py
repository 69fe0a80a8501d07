"""NumPy's functions as steps of a pipeline. Any function of our own would tie the pipeline to this package."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import FunctionTransformer


def applying(function: Any, **keywords: Any) -> FunctionTransformer:
    """Return the step that gives `function(X, **keywords)`."""
    return FunctionTransformer(function, kw_args=keywords)


def adding(amounts: np.ndarray) -> FunctionTransformer:
    return applying(partial(np.add, amounts))


def looking_up(table: np.ndarray) -> FunctionTransformer:
    """Return the step that gives `table[X]`."""
    return applying(partial(np.take, table))


def taking(columns: Any) -> FunctionTransformer:
    """Return the step that gives `X[:, columns]`."""
    return applying(np.take, indices=columns, axis=1)
