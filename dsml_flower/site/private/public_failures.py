"""Whether a noisy request fails must not depend on the rows. An error has no noise, and costs its sender nothing.

A coordinator chooses the schema and the request's arrays. With ⟦where⟧ it can also leave one patient or none, so an
error that needs a row, or a certain number of rows, would tell whether that patient is there.
"""

import json
from typing import Any

import numpy as np

from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.site.private.admission import RULE
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.names import column_key
from dsml_flower.tables.private.schema import public_schema
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

# An array that broadcasts against the rows fits only one number of them, apart from 1. So it cannot fit both of these.
_MADE_UP_SIZES = (0, 2)


def own_schema(sent: Schema, table: Table) -> Schema:
    """Return the schema that the study's settings make at this site. Refuse a coordinator that has sent another.

    It takes only the columns' order and spelling from the one that was sent.
    """
    offered = {column_key(name): name for name in table.origin.offered}
    names: dict[str, str] = {}
    for name in (*sent.design.order, sent.outcome.column, *offered.values()):
        if column_key(name) in offered:
            names.setdefault(column_key(name), name)
    schema = public_schema(sent.options, list(names.values()))
    if _without_fractions(schema) != _without_fractions(sent):
        raise Refusal(RULE, "the columns that it was sent are not those that the study's settings make.")
    return schema


def _without_fractions(schema: Schema) -> Any:
    """Return the schema's form. Two machines may round a computed term's bounds differently."""
    return json.loads(to_json(Schema, schema), parse_float=lambda _: None)


def try_on_made_up_rows(request: NoisyRequest[Any], table: Table, schema: Schema) -> None:
    """Run the handler on rows of no patient, so that a request of the wrong shape fails whatever the table holds."""
    for n_rows in _MADE_UP_SIZES:
        clipped_totals(request, PrivateRows(_made_up(table, n_rows), schema, lambda _, compute: compute()))


def _made_up(table: Table, n_rows: int) -> Table:
    """Return a table with the same columns and levels, which are public, and with 0 or the first level in each cell."""

    def zeros(column: Column) -> Column:
        return Column(np.zeros(n_rows, column.values.dtype), column.levels)

    return Table(
        n_rows=n_rows,
        columns={name: zeros(column) for name, column in table.columns.items()},
        labels=None if table.labels is None else zeros(table.labels),
        origin=table.origin,
    )
