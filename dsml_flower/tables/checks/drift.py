"""How a file that a model is applied to departs from the rows that it was trained on."""

from collections.abc import Iterator, Mapping

import numpy as np

from dsml_flower.support.text import listed
from dsml_flower.tables.checks.audit import cells_holding, doubtful_marks, odd_values, real_numbers
from dsml_flower.tables.checks.extremes import written
from dsml_flower.tables.checks.findings import MAX_VALUES_SHOWN, Finding
from dsml_flower.tables.checks.units import FEWEST_VALUES, apart
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.columns import Cells, Marks

_ENOUGH_ROWS = 20  # for a file to show its own odd values
# Distances, in standard deviations of the training rows.
_FAR_IN_FEW = 10
_FAR = 1_000


def departures(schema: Schema, table: Table, cells: Mapping[str, Cells], marks: Marks) -> tuple[Finding, ...]:
    """Return a finding for each way in which the table's columns are unlike those that the model was trained on."""
    if not table.n_rows:
        return ()
    findings: list[Finding] = []
    for feature in schema.design.features:
        column = table.columns[feature.name]
        if feature.source is not None and feature.levels is None and not column.missing().all():
            findings += _computed(feature, column.values[~column.missing()])
        elif column.missing().all():
            findings.append(Finding(feature.name, "blank"))
        elif feature.levels is None:
            findings += doubtful_marks(cells[feature.name], column, marks, schema.options)
            findings += _numbers(feature, cells[feature.name], column.values, schema.options)
        elif not feature.other_level:
            unseen = column.take(schema.design.unseen_in(feature, column)).counts()
            if sum(unseen.values()) >= max(5, table.n_rows / 4):
                words = f"it holds {listed(unseen, 4)}, where those rows had {listed(feature.levels, 6)}"
                findings.append(Finding(feature.name, "other codes", words))
    return tuple(findings)


def _computed(feature: Feature, values: np.ndarray) -> Iterator[Finding]:
    """Find a shifted mean in a computed term. Its values are no cells, so no code for missing can be named."""
    mean = values.mean()
    limit = 3 if len(values) >= FEWEST_VALUES else _FAR_IN_FEW
    spread = np.maximum(values.std(), feature.scale)
    if abs(mean - feature.mean) > limit * spread and not feature.constant:
        yield _other_unit(feature, mean)


def _other_unit(feature: Feature, mean: float) -> Finding:
    return Finding(feature.name, "unit", f"it averages {mean:.4g} here, and {feature.mean:.4g} there")


def _numbers(feature: Feature, cells: Cells, values: np.ndarray, options: ColumnOptions) -> Iterator[Finding]:
    """Find odd values in a numeric column, and then another unit, far values or other codes."""
    judged = values[~np.isnan(values) & ~np.isin(values, real_numbers(feature.name, options))]
    if not len(judged) or (feature.codes and np.isin(judged, feature.codes).all()):
        return
    scale = max(abs(feature.mean), 1) if feature.constant else feature.scale
    distances = np.abs(judged - feature.mean) / scale
    if distances.max() > 3 and len(judged) >= _ENOUGH_ROWS:
        for finding in odd_values(cells, values, options):
            yield finding
            kept = ~np.isin(judged, list(map(float, finding.values)))
            judged = judged[kept]
            distances = distances[kept]
    far = distances > (_FAR if len(judged) >= _ENOUGH_ROWS else _FAR_IN_FEW)
    usual = judged if far.mean() > 0.5 else judged[~far]
    means = np.array([usual.mean(), feature.mean])
    spreads = np.array([usual.std(), scale])
    if len(usual) >= FEWEST_VALUES and not feature.constant and apart(means, spreads):
        yield _other_unit(feature, means[0])
    elif far.any():
        odd = np.unique(judged[far]).tolist()
        words = f"{cells_holding(cells, values, odd)}, where the training rows average {feature.mean:.4g}"
        yield Finding(feature.name, "far", words, tuple(map(written, odd[:MAX_VALUES_SHOWN])))
    elif feature.codes and len(feature.codes) <= 6 and np.mean(~np.isin(judged, feature.codes)) >= 0.1:
        odd = np.setdiff1d(judged, feature.codes).tolist()
        known = ", ".join(map(str, feature.codes))
        yield Finding(feature.name, "other codes", f"{cells_holding(cells, values, odd)}, where those rows had {known}")
