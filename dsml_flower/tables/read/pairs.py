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


def given_labels(X: Any, y: Any, n_rows: int) -> pd.Series:
    """Return y as a series, after checking that it lines up with the rows of X."""
    labels = np.asarray(y)
    if labels.shape not in {(n_rows,), (n_rows, 1)}:
        raise InputError(f"y must hold one label for each of the {n_rows:,} rows of X, not {labels.shape}.")
    if misaligned(X, y):
        raise InputError(MISALIGNED)
    return pd.Series(labels.ravel())


def misaligned(X: Any, y: Any) -> bool:
    """Return whether the pandas indexes of X and y suggest that their rows are in different orders."""
    both_have_indexes = all(isinstance(side, pd.DataFrame | pd.Series) for side in (X, y))
    if not both_have_indexes or X.index.equals(y.index):
        return False
    is_shared = X.index.to_flat_index().isin(y.index.to_flat_index())
    if any(side.index.equals(pd.RangeIndex(len(side))) for side in (X, y)):
        # An index that was merely reset on one side says nothing, unless the other holds the same numbers.
        return bool(is_shared.all() and X.index.nunique() == y.index.nunique())
    return bool(is_shared.any())


def repeats_labels(cells: Cells, labels: pd.Series) -> bool:
    """Return whether a column of X with the label's name is what y was made from, and so no feature."""
    pairs = pd.DataFrame({"cell": cells.text.values, "label": pd.factorize(labels)[0]}).drop_duplicates()
    cell_determines_label = pairs["cell"].is_unique
    values_repeat = 2 * len(pairs) <= len(labels)
    return cell_determines_label and values_repeat
