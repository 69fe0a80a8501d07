"""How a file that a model is applied to departs from the rows that it was trained on.

Distances are in standard deviations of the training rows. The limits are empirical.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from dsml_flower.support.text import counted, listed
from dsml_flower.tables.checks.audit import cells_holding, doubtful_marks, numbers_declared_real, odd_values
from dsml_flower.tables.checks.findings import MAX_VALUES_SHOWN, Finding
from dsml_flower.tables.checks.missing_codes import written
from dsml_flower.tables.checks.units import FEWEST_VALUES, apart
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.columns import Cells, Marks

_ENOUGH_ROWS = 20  # for a file to show its own odd values
_WORTH_A_SEARCH = 3  # Odd values are searched for only if some value is farther out than this.
_FAR = 1_000  # for a value that the search for odd ones has let pass
_FAR_IN_FEW = 10  # for a value in a file with too few rows for that search
_SHIFTED_MEAN = 3  # for the mean of a computed term
# A category is coded differently if so many rows, and so large a share, have a level that the model never saw.
_FEWEST_UNSEEN_ROWS = 5
_UNSEEN_LEVELS_SHARE = 0.25
# Likewise for a numeric column whose training rows held only a few whole numbers.
_MAX_KNOWN_CODES = 6
_UNSEEN_CODES_SHARE = 0.1
_MAX_UNSEEN_LISTED = 4
_CLIPPED_SHARE = 0.05


def departures(schema: Schema, table: Table, cells: Mapping[str, Cells], marks: Marks) -> tuple[Finding, ...]:
    """Return a finding for each way in which the table's columns are unlike those that the model was trained on."""
    if not table.n_rows:
        return ()
    findings: list[Finding] = []
    for feature in schema.design.features:
        column = table.columns[feature.name]
        if feature.bounds is not None and not column.missing().all():
            findings += _outside_bounds(cells[feature.name], marks, schema.options)
        elif feature.source is not None and feature.levels is None and not column.missing().all():
            findings += _computed(feature, column.values[~column.missing()])
        elif column.missing().all():
            if table.n_rows >= _ENOUGH_ROWS or not feature.expects_gaps:  # A few rows may all lack it by chance.
                findings.append(Finding(feature.name, "blank"))
        elif feature.levels is None:
            findings += doubtful_marks(cells[feature.name], column, marks, schema.options)
            findings += _numbers(feature, cells[feature.name], column.values, schema.options)
        elif not feature.other_level:
            unseen = column.take(schema.design.unseen_in(feature, column)).counts()
            if sum(unseen.values()) >= max(_FEWEST_UNSEEN_ROWS, _UNSEEN_LEVELS_SHARE * table.n_rows):
                known = listed(feature.levels, MAX_VALUES_SHOWN)
                words = f"it holds {listed(unseen, _MAX_UNSEEN_LISTED)}, where those rows had {known}"
                findings.append(Finding(feature.name, "other codes", words))
    return tuple(dict.fromkeys(findings))  # Several terms may be of one column.


def _outside_bounds(cells: Cells, marks: Marks, options: ColumnOptions) -> Iterator[Finding]:
    """Find many values outside a private model's bounds. Such a model does not know its training rows' means."""
    bounds = options.bounds_of(cells.name)
    if bounds is None or column_key(cells.name) == column_key(options.exposure or ""):
        return
    values = cells.as_numbers(marks).values
    n_outside = int(np.sum((values < bounds.low) | (values > bounds.high)))
    if n_outside > _CLIPPED_SHARE * len(values):
        words = f"{n_outside:,} of {counted(len(values), 'row')} are taken as {bounds.low:g} or {bounds.high:g}"
        yield Finding(cells.name, "clipped", words)


def _computed(feature: Feature, values: np.ndarray) -> Iterator[Finding]:
    """Find a shifted mean in a computed term. Its values are no cells, so no code for missing can be named."""
    mean = values.mean()
    limit = _SHIFTED_MEAN if len(values) >= FEWEST_VALUES else _FAR_IN_FEW
    spread = np.maximum(values.std(), feature.scale)
    if abs(mean - feature.mean) > limit * spread and not feature.constant:
        yield _other_unit(feature, mean)


def _other_unit(feature: Feature, mean: float) -> Finding:
    return Finding(feature.name, "unit", f"it averages {mean:.4g} here, and {feature.mean:.4g} there")


def _numbers(feature: Feature, cells: Cells, values: np.ndarray, options: ColumnOptions) -> Iterator[Finding]:
    """Find the odd values of a numeric column, and then compare the others with the training rows."""
    judged = values[~np.isnan(values) & ~np.isin(values, numbers_declared_real(feature.name, options))]
    if not len(judged) or (feature.codes and np.isin(judged, feature.codes).all()):
        return
    if _distances(feature, judged).max() > _WORTH_A_SEARCH and len(judged) >= _ENOUGH_ROWS:
        for finding in odd_values(cells, values, options):
            yield finding
            judged = judged[~np.isin(judged, list(map(float, finding.values)))]
    yield from _unlike_training(feature, cells, values, judged)


def _training_spread(feature: Feature) -> float:
    """Return the training rows' standard deviation. For a constant, its size stands in."""
    return max(abs(feature.mean), 1) if feature.constant else feature.scale


def _distances(feature: Feature, values: np.ndarray) -> np.ndarray:
    return np.abs(values - feature.mean) / _training_spread(feature)


def _unlike_training(feature: Feature, cells: Cells, values: np.ndarray, judged: np.ndarray) -> Iterator[Finding]:
    """Yield the first that applies of another unit, far values and other codes. `judged` are some of the `values`."""
    is_far = _distances(feature, judged) > (_FAR if len(judged) >= _ENOUGH_ROWS else _FAR_IN_FEW)
    usual = judged if is_far.mean() > 0.5 else judged[~is_far]
    means = np.array([usual.mean(), feature.mean])
    spreads = np.array([usual.std(), _training_spread(feature)])
    has_few_codes = 0 < len(feature.codes) <= _MAX_KNOWN_CODES
    is_in_another_unit = len(usual) >= FEWEST_VALUES and not feature.constant and apart(means, spreads)
    if is_in_another_unit:
        yield _other_unit(feature, usual.mean())
    elif is_far.any():
        odd = np.unique(judged[is_far]).tolist()
        words = f"{cells_holding(cells, values, odd)}, where the training rows average {feature.mean:.4g}"
        yield Finding(feature.name, "far", words, tuple(map(written, odd[:MAX_VALUES_SHOWN])))
    elif has_few_codes and np.mean(~np.isin(judged, feature.codes)) >= _UNSEEN_CODES_SHARE:
        odd = np.setdiff1d(judged, feature.codes).tolist()
        known = ", ".join(map(str, feature.codes))
        yield Finding(feature.name, "other codes", f"{cells_holding(cells, values, odd)}, where those rows had {known}")
