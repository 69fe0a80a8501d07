"""How a file that a model is applied to departs from the rows that it was trained on."""

from collections.abc import Iterator, Mapping

import numpy as np

from dsml_flower.support.text import listed
from dsml_flower.tables.checks.audit import cells_holding, doubtful_marks, odd_values, real_numbers
from dsml_flower.tables.checks.extremes import written
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.units import apart
from dsml_flower.tables.design import Feature
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.columns import Cells, Marks

_ENOUGH_ROWS = 20  # for a file to show its own odd values
_FAR_IN_FEW, _FAR = 10, 1_000  # standard deviations of the training rows


def departures(schema: Schema, table: Table, cells: Mapping[str, Cells], marks: Marks) -> tuple[Finding, ...]:
    findings: list[Finding] = []
    for feature in schema.design.features if table.rows else ():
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
            if sum(unseen.values()) >= max(5, table.rows / 4):
                told = f"it holds {listed(unseen, 4)}, where those rows had {listed(feature.levels, 6)}"
                findings.append(Finding(feature.name, "other codes", told))
    return tuple(findings)


def _computed(feature: Feature, values: np.ndarray) -> Iterator[Finding]:
    """Its values are no cells, so no code for a missing value can be named."""
    means, spreads = np.array([[values.mean(), feature.mean], [values.std(), feature.scale]])
    shifted = abs(means[0] - means[1]) > (3 if len(values) >= 5 else _FAR_IN_FEW) * spreads.max()
    if shifted and not feature.constant:
        yield Finding(feature.name, "unit", f"it averages {means[0]:.4g} here, and {means[1]:.4g} there")


def _numbers(feature: Feature, cells: Cells, values: np.ndarray, options: ColumnOptions) -> Iterator[Finding]:
    judged = values[~np.isnan(values) & ~np.isin(values, real_numbers(feature.name, options))]
    if not len(judged) or (feature.codes and np.isin(judged, feature.codes).all()):
        return
    scale = max(abs(feature.mean), 1) if feature.constant else feature.scale
    distances = np.abs(judged - feature.mean) / scale
    if distances.max() > 3 and len(judged) >= _ENOUGH_ROWS:
        for finding in odd_values(cells, values, options):
            yield finding
            kept = ~np.isin(judged, list(map(float, finding.values)))
            judged, distances = judged[kept], distances[kept]
    far = distances > (_FAR if len(judged) >= _ENOUGH_ROWS else _FAR_IN_FEW)
    usual = judged if far.mean() > 0.5 else judged[~far]
    means, spreads = np.array([[usual.mean(), feature.mean], [usual.std(), scale]])
    if len(usual) >= 5 and not feature.constant and apart(means, spreads):
        yield Finding(feature.name, "unit", f"it averages {means[0]:.4g} here, and {means[1]:.4g} there")
    elif far.any():
        odd = np.unique(judged[far]).tolist()
        told = f"{cells_holding(cells, values, odd)}, where the training rows average {feature.mean:.4g}"
        yield Finding(feature.name, "far", told, tuple(map(written, odd[:6])))
    elif feature.codes and len(feature.codes) <= 6 and np.mean(~np.isin(judged, feature.codes)) >= 0.1:
        odd = np.setdiff1d(judged, feature.codes).tolist()
        known = ", ".join(map(str, feature.codes))
        yield Finding(feature.name, "other codes", f"{cells_holding(cells, values, odd)}, where those rows had {known}")
