"""A table given as `(X, y)`."""

from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.tables.typing.columns import Cells

MISALIGNED = (
    "the indexes of X and y differ, so their rows may not belong together. Give y.loc[X.index] to match them by "
    "index, or y.to_numpy() to match them by position."
)


def given_labels(X: Any, y: Any, rows: int) -> pd.Series:
    given = np.asarray(y)
    if given.shape not in {(rows,), (rows, 1)}:
        raise InputError(f"y must hold one label for each of the {rows:,} rows of X, not {given.shape}.")
    if misaligned(X, y):
        raise InputError(MISALIGNED)
    return pd.Series(given.ravel())


def misaligned(X: Any, y: Any) -> bool:
    """An index that was merely reset on one side says nothing, unless the other holds the same numbers."""
    if not all(isinstance(side, pd.DataFrame | pd.Series) for side in (X, y)) or X.index.equals(y.index):
        return False
    shared = X.index.to_flat_index().isin(y.index.to_flat_index())
    reset = any(side.index.equals(pd.RangeIndex(len(side))) for side in (X, y))
    return bool(shared.all() and X.index.nunique() == y.index.nunique() if reset else shared.any())


def repeats_labels(cells: Cells, labels: pd.Series) -> bool:
    """Whether a column of X with the label's name is what y was made from, and so no feature."""
    pairs = pd.DataFrame({"cell": cells.text.values, "label": pd.factorize(labels)[0]}).drop_duplicates()
    return pairs["cell"].is_unique and 2 * len(pairs) <= len(labels)
