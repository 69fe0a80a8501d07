"""From scikit-learn's X, y and weights to the tables of simulated sites."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from dsml_flower.support.errors import InputError
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.table import Column, Table

# No column of X can be taken for one of these.
LABEL = "(label)"
WEIGHT = "(weight)"


def table_of(X: Any, y: np.ndarray, family: str, exposure: str | None = None) -> Table:
    """Return all rows as a study's table. A frame's numbers and categories are features, whatever their names."""
    numeric = categorical = tuple[str, ...]()
    if isinstance(X, pd.DataFrame):
        numeric = tuple(map(str, X.select_dtypes("number").columns))
        categorical = tuple(map(str, X.select_dtypes("category").columns))
    options = ColumnOptions(label=LABEL, numeric=numeric, categorical=categorical, family=family, exposure=exposure)
    table = read_table((X, y), options)
    if table.n_rows != len(y):
        raise InputError(f"X has rows that cannot be used: the study {' It '.join(table.origin.left_out())}")
    return table


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return a weight for each row, or None if all are 1."""
    if sample_weight is None:
        return None
    if np.ndim(np.asarray(sample_weight)) == 0:
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight must have a number for each of the {n_rows:,} rows, not {weights.shape}.")
    if weights.min() < 0:
        raise InputError("sample_weight must not be negative.")
    if not weights.any():
        raise InputError("All sample weights are zero. Give some row a weight above zero.")
    return None if np.all(weights == 1) else weights


def with_weights(table: Table, weights: np.ndarray) -> Table:
    """Return the table with a column of the weights, and without the rows whose weight is 0."""
    weighted = replace(table, columns=table.columns | {WEIGHT: Column(weights)})
    return replace(weighted.take(np.flatnonzero(weights)), findings=table.findings)


def checked_sites(sites: ArrayLike | int, n_rows: int) -> np.ndarray | int:
    """Return each row's site, or the number of sites among which to deal the rows."""
    given = np.asarray(sites)
    if given.ndim == 0:
        if given.dtype.kind not in "iu":
            raise InputError(f"sites must be a number of sites or each row's site, not {given.item()!r}.")
        return int(given)
    if given.shape != (n_rows,):
        raise InputError(f"sites must name a site for each of the {n_rows:,} rows, but has the shape {given.shape}.")
    if pd.isna(given).any():
        raise InputError("Some rows have no site. Give them one, or leave them out.")
    return given


def split_by_site(table: Table, site_of_row: np.ndarray) -> dict[Any, Table]:
    return {site: table.take(np.flatnonzero(site_of_row == site)) for site in dict.fromkeys(site_of_row.tolist())}
