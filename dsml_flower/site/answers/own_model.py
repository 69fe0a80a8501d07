"""The model that a site would have trained alone: the yardstick for the shared one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.models.linear import Logistic
from dsml_flower.models.predictors import Predictor
from dsml_flower.site.handlers import own_trainer_for
from dsml_flower.site.site import Rows
from dsml_flower.support.serialisation.json import adapter_for
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.design import Design
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_BLOCK_CELLS = 2**22


def train_alone(settings: Mapping[str, Any], rows: Rows) -> tuple[Schema, Predictor]:
    """Train a model on this site's rows only. It standardises and imputes with the site's own figures too."""
    settings_type, train = own_trainer_for(str(settings.get("method")))
    if not len(rows.training_indices):  # a tiny site's rows can all be held back, and it then knows nothing
        return rows.schema, Logistic(np.zeros((rows.outcome.n_linear_predictors, rows.design.width + 1)))
    rows = on_own_scale(rows)
    return rows.schema, train(adapter_for(settings_type).validate_python(settings), rows)


def on_own_scale(rows: Rows) -> Rows:
    """Return the rows as the site alone would scale them. Without a fingerprint, nothing of them is cached."""
    return replace(rows, header=replace(rows.header, schema=_own_schema(rows)), fingerprint="")


def _own_schema(rows: Rows) -> Schema:
    """Return the schema with the means, scales and variance of this site's training rows."""
    schema = rows.schema
    table = rows.table.take(rows.training_indices)
    # A file without a header has its columns matched by position, so they go by the study's names.
    names = schema.design.order if table.origin.positional else table.columns
    summaries = dict(zip(map(column_key, names), summarise(table, schema.options).columns, strict=True))
    features = []
    for feature in schema.design.features:
        summary = summaries[column_key(feature.name)]
        if feature.levels is None and summary.mean is not None:
            scale = float(np.sqrt(summary.squares / table.n_rows)) or feature.scale
            feature = replace(feature, mean=summary.mean, scale=scale)
        features.append(feature)
    design = replace(schema.design, features=tuple(features))
    return replace(schema, design=replace(design, variance=_variance_of_all_cells(design, table) or 1.0))


def _variance_of_all_cells(design: Design, table: Table) -> float:
    """Encode a block of rows at a time, since a category may have thousands of columns."""
    n_blocks = 1 + table.n_rows * design.width // _BLOCK_CELLS
    blocks = np.array_split(np.arange(table.n_rows), min(n_blocks, table.n_rows))
    matrices = (design.encode(table.take(block))[0] for block in blocks)
    sizes, means, variances = np.array([(len(matrix), matrix.mean(), matrix.var()) for matrix in matrices]).T
    shares = sizes / sizes.sum()
    return float(shares @ (variances + np.square(means - shares @ means)))
