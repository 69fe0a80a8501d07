"""A site's rows as the handler of a noisy request sees them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.privacy.contributions import weights_of_rows
from dsml_flower.site.workspace import Remember, Value
from dsml_flower.support.lazy import cached_property
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class _Usable(NamedTuple):
    table: Table
    y: np.ndarray
    row_weights: np.ndarray


class PrivateRows:
    """The rows that have a usable outcome. There may be none.

    A handler must treat each row alone: what it makes of one may depend on the request and the schema, and on no other
    row. Clipping bounds a patient's own contribution, and cannot bound their effect on another's. Such an effect is
    easy to miss: BLAS rounds `X @ coef` by a row's place, and `searchsorted` on unsorted edges goes by the row before.
    """

    def __init__(self, table: Table, schema: Schema, keep: Remember) -> None:
        """`keep` caches a value under a key, for this table and schema alone."""
        self.schema = schema
        self._keep = keep
        usable: _Usable = keep("usable", lambda: _usable_rows(table, schema))
        self.table = usable.table
        self.n_rows = usable.table.n_rows
        self.y = usable.y  # the encoded outcome
        self.row_weights = usable.row_weights  # 1/m for each of a patient's m rows. The gate applies them

    @cached_property
    def X(self) -> np.ndarray:
        """The design matrix."""
        return self._keep("X", lambda: self.schema.design.encode(self.table)[0])

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, kept for later trips if there is room. It may depend only on `key` and these rows."""
        return self._keep(("a handler's", key), compute)


def _usable_rows(table: Table, schema: Schema) -> _Usable:
    y = schema.encode_outcome(table)
    is_usable = schema.outcome.usable(y) & np.isfinite(y)
    if not is_usable.all():
        table = table.take(np.flatnonzero(is_usable))
    return _Usable(table, y[is_usable], weights_of_rows(table.patient_numbers, table.n_rows))
