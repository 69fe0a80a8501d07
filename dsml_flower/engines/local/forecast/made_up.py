"""Made-up rows within a study's bounds and levels, and sites that hold any number of such patients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.reading import read_privately
from dsml_flower.tables.private.settings import Bounds
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

SDS_WITHIN_BOUNDS = 6
EVENT_SHARE = 0.25
RARE_LEVEL = 0.2  # of an even share: what a category's last level has in uneven rows
SKEWED_MEAN = 0.2  # In uneven rows, a number's mean is so far from its lower bound towards its upper.
_SKEWED_SHAPE = 2  # of its gamma distribution
_COUNT_WITHIN_BOUNDS = 0.1  # A count's mean is so far from its lower bound towards its upper.
_LARGEST_MEAN_COUNT = 1e15  # that NumPy can draw from
_N_ROWS = 10_000
_SILENCING = 1e8  # So many times the budget leaves a ten-thousandth of the noise.
_A_CONTROL = "(a control)"


def made_up_table(schema: Schema, random: np.random.Generator, is_uneven: bool = False) -> Table:
    """Return rows that are all eligible, each of one patient, with unrelated columns and no gaps.

    Uneven rows have rare levels and skewed numbers, to which the noise adds far more than to even ones.
    """
    options = schema.options
    names = dict.fromkeys(column for feature in schema.design.features for column in feature.columns)
    columns = {name: _column(name, schema, random) for name in names}
    if is_uneven:
        predictors = [name for name in names if column_key(name) != column_key(options.label or "")]
        columns |= {name: _uneven_column(name, options, random) for name in predictors}
    if options.has_classes:
        columns[options.label or ""] = _classes(options, random)
    as_they_are = replace(options, where=None, required=(), missing=(), recode=(), group=None, site="made-up")
    if column_key(options.site_column or "") not in map(column_key, columns):
        as_they_are = replace(as_they_are, site_column=None)
    return read_privately(pd.DataFrame(columns, index=range(_N_ROWS)), as_they_are)


def _column(name: str, schema: Schema, random: np.random.Generator) -> np.ndarray:
    bounds = schema.options.bounds_of(name)
    if bounds is None:
        return random.choice(schema.options.levels_of(name), _N_ROWS)
    if schema.outcome.kind == "count" and column_key(name) == column_key(schema.options.label or ""):
        return random.poisson(mean_count(bounds), _N_ROWS)
    return random.normal(bounds.centre, (bounds.high - bounds.low) / SDS_WITHIN_BOUNDS, _N_ROWS)


def _uneven_column(name: str, options: ColumnOptions, random: np.random.Generator) -> np.ndarray:
    bounds = options.bounds_of(name)
    if bounds is not None:
        mean_excess = SKEWED_MEAN * (bounds.high - bounds.low)
        return bounds.low + random.gamma(_SKEWED_SHAPE, mean_excess / _SKEWED_SHAPE, _N_ROWS)
    levels = options.levels_of(name)
    if len(levels) == 1:
        return random.choice(levels, _N_ROWS)
    rare_share = RARE_LEVEL / len(levels)
    shares = np.full(len(levels), (1 - rare_share) / (len(levels) - 1))
    shares[-1] = rare_share
    return random.choice(levels, _N_ROWS, p=shares)


def mean_count(bounds: Bounds) -> float:
    return min(bounds.low + _COUNT_WITHIN_BOUNDS * (bounds.high - bounds.low), _LARGEST_MEAN_COUNT)


def _classes(options: ColumnOptions, random: np.random.Generator) -> np.ndarray:
    label = options.label or ""
    classes = options.levels_of(label)
    if options.positive:
        key = options.level_key(label)
        cases = {key(value.strip()) for value in options.positive}
        controls = [*options.negative, *(level for level in classes if key(level) not in cases), _A_CONTROL]
        classes = (controls[0], options.positive[0])
    return random.choice(classes, _N_ROWS, p=[1 - EVENT_SHARE, EVENT_SHARE] if len(classes) == 2 else None)


class MadeUpSites(PrivateSites):
    """Each row stands for as many patients as it takes, so that a forecast costs the same for any number."""

    def __init__(
        self, table: Table, schema: Schema, epsilon: float, n_patients: int, n_sites: int, random: np.random.Generator
    ) -> None:
        assert schema.options.delta is not None
        super().__init__(schema, epsilon, schema.options.delta, n_sites)
        self._patients_of_a_row = n_patients / max(table.n_rows, 1)
        self._rehearsed = RehearsedSites(table, schema, epsilon, self.delta, n_sites, random)
        self._rehearsed.rho *= self._patients_of_a_row**2  # Its noise is scaled up with its totals.

    def without_noise(self) -> "MadeUpSites":
        self._rehearsed.rho *= _SILENCING
        return self

    def _noisy_units(self, requests: Sequence[NoisyRequest[Any]]) -> list[Arrays]:
        totals = self._rehearsed._noisy_units(requests)
        return [{name: self._patients_of_a_row * units for name, units in total.items()} for total in totals]
