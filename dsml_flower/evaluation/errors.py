"""How well a measurement, a count or a time is predicted, from sums that add up over sites.

Most measures are a ratio of two sums. Five sums over the patients give such a ratio and its variance.
"""

import math

import numpy as np

from dsml_flower.evaluation.clinical import normal, on_log_scale
from dsml_flower.report.contents import Estimate, Measured
from dsml_flower.support.errors import InputError
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

SHAPE = (4, 5)
_LARGEST = 1e30
_MEASURES = {
    "survival": ("concordance",),
    "count": ("mean_deviance", "observed_over_expected", "rmse", "mae"),
    "measurement": ("rmse", "mae", "r_squared", "mean_error", "calibration_slope"),
}


def error_sums(schema: Schema, held: list[tuple[Table, np.ndarray]], unit: tuple[float, float]) -> np.ndarray:
    """Each of `held` has its rows' linear function. `unit`, a centre and a scale, lets masking keep the digits."""
    kind, options, sums = schema.outcome.kind, schema.options, np.zeros(SHAPE)
    for table, linear in held:
        y, ones = schema.encode_outcome(table), np.ones(table.rows)
        if kind == "survival":
            right, pairs = _concordant(table.column(options.time or "").values, y == 1, linear)
            sums[0] += _ratio_sums(right / unit[1], pairs / unit[1], table)
            continue
        if kind == "count":
            logs = linear + (np.log(table.column(options.exposure).values) if options.exposure else 0)
            linear = np.exp(np.minimum(logs, 2 * math.log(_LARGEST)))
        if not np.abs(linear).max() < _LARGEST * unit[1]:
            raise InputError("the model's predictions overflow on its rows. Check the columns' units and ⟦missing⟧.")
        seen, said = (y - unit[0]) / unit[1], (linear - unit[0]) / unit[1]
        sums[:2] += _ratio_sums(np.square(seen - said), ones, table), _ratio_sums(np.abs(seen - said), ones, table)
        if kind == "count":
            deviances = 2 * (y * (np.log(np.maximum(y, 1)) - logs) - y + linear) / unit[1]
            sums[2:] += _ratio_sums(deviances, ones, table), _ratio_sums(seen, said, table)
        else:
            sums[2:] += _ratio_sums(seen - said, ones, table), _ratio_sums(seen, said)
    return sums


def squared_errors(schema: Schema, table: Table, linear: np.ndarray, scale: float) -> np.ndarray:
    """Each row's, in units of `scale`. A time has none."""
    if schema.outcome.kind == "survival":
        return np.zeros(table.rows)
    predicted = linear
    if schema.outcome.kind == "count":
        exposure = table.column(schema.options.exposure).values if schema.options.exposure else 1
        predicted = exposure * np.exp(np.minimum(linear, 2 * math.log(_LARGEST)))
    with np.errstate(over="ignore"):
        return np.square((schema.encode_outcome(table) - predicted) / scale)


def unit_of(schema: Schema, rows: int) -> tuple[float, float]:
    """`rows` are all sites'."""
    if schema.outcome.kind == "survival":
        return 0.0, float(rows)
    outcome = schema.design.feature(schema.outcome.column)
    return (outcome.mean, outcome.scale) if schema.outcome.kind == "measurement" else (0.0, outcome.scale)


def error_measures(kind: str, sums: np.ndarray, rows: int, unit: tuple[float, float], grouped: bool) -> Measured:
    scale = unit[1]
    if not rows:
        return Measured(rows=0, figures=dict.fromkeys(_MEASURES[kind], Estimate()))
    if kind == "survival":  # Harrell's C. Each pair stands in the sums of both its rows
        share, variance = _ratio(sums[0]) if sums[0, 1] > 0 else (None, 0)
        return Measured(
            rows=rows, figures={"concordance": Estimate() if share is None else normal(share, 4 * variance, 0, 1)}
        )
    square, variance = _ratio(sums[0])
    root = on_log_scale(scale * math.sqrt(square), variance / (2 * square) ** 2) if square > 0 else Estimate(0.0)
    figures = {"rmse": root, "mae": normal(*_ratio(sums[1], scale), 0)}
    if kind == "count":
        ratio, variance = _ratio(sums[3]) if sums[3, 1] > 0 else (0, 0)
        events = on_log_scale(ratio, variance / ratio**2) if ratio > 0 else Estimate(0.0)
        more = {"mean_deviance": normal(*_ratio(sums[2], scale), 0), "observed_over_expected": events}
        return Measured(rows=rows, figures=more | figures)
    seen, said, *products = sums[3]
    spread, shared, own = np.array(products) - np.array([seen**2, seen * said, said**2]) / rows
    slope = Estimate()
    if own > 1e-12 * products[2] and rows > 2:
        slope = normal(shared / own, None if grouped else (spread - shared**2 / own) / (rows - 2) / own)
    explained = Estimate(float(1 - sums[0, 0] / spread) if spread > 1e-12 * products[0] else None)
    more = {"r_squared": explained, "mean_error": normal(*_ratio(sums[2], scale)), "calibration_slope": slope}
    return Measured(rows=rows, figures=figures | more)


def _ratio_sums(above: np.ndarray, below: np.ndarray, table: Table | None = None) -> np.ndarray:
    if table is not None and table.groups is not None:
        above, below = np.bincount(table.groups, above), np.bincount(table.groups, below)
    return np.array([above.sum(), below.sum(), above @ above, above @ below, below @ below])


def _ratio(sums: np.ndarray, scale: float = 1.0) -> tuple[float, float]:
    ratio = sums[0] / sums[1]
    return float(scale * ratio), float(scale**2 * (sums[2] - 2 * ratio * sums[3] + ratio**2 * sums[4]) / sums[1] ** 2)


def _concordant(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the comparable pairs that it is part of: those in the right order (a tie is half), and all."""
    order = 2 * np.unique(times, return_inverse=True)[1] + ~events  # a time that is censored outlasts its ties
    ranks = np.unique(risks, return_inverse=True)[1]

    def pairs(keys: np.ndarray, values: np.ndarray, others: np.ndarray | slice) -> np.ndarray:
        bounds = (values, values + 1, np.full(len(keys), len(keys) + 1))
        below, to, every = _dominated(keys[others], values[others], keys, np.array(bounds))
        return np.array([(below + to) / 2, every])

    right, every = events * pairs(-order, ranks, slice(None)) + pairs(order, ranks.max() - ranks, events)
    return right, every


def _dominated(keys: np.ndarray, values: np.ndarray, key_bounds: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For each pair of bounds, the entries below both. The keys' prefix is taken as sorted blocks of 1, 2, 4, ..."""
    order, span = np.argsort(keys), int(bounds.max()) + 1
    lengths, counts = np.searchsorted(keys[order], key_bounds), np.zeros(bounds.shape, np.int64)
    for bit in range(len(keys).bit_length()):
        blocks = np.sort((np.arange(len(keys)) >> bit) * span + values[order])
        block = (lengths >> bit) - 1
        counts += (lengths >> bit & 1) * (np.searchsorted(blocks, block * span + bounds) - block * 2**bit)
    return counts
