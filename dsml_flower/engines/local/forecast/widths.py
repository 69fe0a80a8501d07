"""The half-width of each interval in a rehearsal, with the study's noise and without."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.analyses.describe.private.describing import describe_privately
from dsml_flower.analyses.describe.private.noisy import Z_95
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.fit.analysis import Fitting
from dsml_flower.engines.local.forecast.made_up import MadeUpSites, made_up_table
from dsml_flower.methods.regression.private.server import private_estimates
from dsml_flower.methods.regression.server import Regression
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.site.handlers import load_on_demand
from dsml_flower.study.analysis import Analysis
from dsml_flower.tables.private.settings import MAX_EPSILON
from dsml_flower.tables.schema import Schema

_REHEARSALS = 5
_SEED = 0  # So that the same settings get the same forecast.


class Figure(NamedTuple):
    name: str
    group: str = ""


class Width(NamedTuple):
    """Half the width of a 95% interval. It is infinite where the study would give no estimate."""

    figure: Figure
    with_noise: float
    without_noise: float


Rehearse = Callable[[PrivateSites], dict[Figure, float]]


def rehearsal_of(analysis: Analysis) -> Rehearse | None:
    """Return what gives the half-widths of an analysis, or None if it has no intervals that are known here."""
    if not isinstance(analysis, Fitting):
        return _of_a_description
    if isinstance(analysis.method, Regression):
        return partial(_of_a_regression, analysis.method)
    return None


def forecast(rehearse: Rehearse, schema: Schema, n_patients: int, n_sites: int, is_uneven: bool = False) -> list[Width]:
    """Return the median of a few rehearsals, beside one without noise."""
    assert schema.options.epsilon is not None
    load_on_demand(SITE_HALVES)
    random = np.random.default_rng(_SEED)
    rows = made_up_table(schema, random, is_uneven)
    sites_at = partial(MadeUpSites, rows, schema, n_patients=n_patients, n_sites=n_sites, random=random)
    exact = rehearse(sites_at(MAX_EPSILON).without_noise())  # At the largest epsilon, next to nothing is clipped.
    noisy = [rehearse(sites_at(schema.options.epsilon)) for _ in range(_REHEARSALS)]
    widths = []
    for figure, without_noise in exact.items():
        with_noise = float(np.median([rehearsal.get(figure, math.inf) for rehearsal in noisy]))
        widths.append(Width(figure, max(with_noise, without_noise), without_noise))  # A width is itself noisy.
    return widths


def _of_a_regression(method: Regression, sites: PrivateSites) -> dict[Figure, float]:
    return {
        Figure(line.term): math.inf if line.std_error is None else Z_95 * line.std_error
        for line in private_estimates(sites, method.reference).coefficients
    }


def _of_a_description(sites: PrivateSites) -> dict[Figure, float]:
    table = describe_privately(sites).section(TableOne)
    assert table is not None
    values = {(line.column, line.level, line.statistic): line.values for line in table.table1}
    half_widths = {}
    for line in table.table1:
        if line.statistic not in ("mean", "percent"):
            continue
        name = f"{line.column}, mean" if line.level is None else f"{line.column} = {line.level}, %"
        lows = values[line.column, line.level, "ci_low"]
        highs = values[line.column, line.level, "ci_high"]
        for group, estimate, low, high in zip(table.groups, line.values, lows, highs, strict=True):
            has_an_estimate = estimate is not None
            half_widths[Figure(name, group)] = ((high or 0) - (low or 0)) / 2 if has_an_estimate else math.inf
    return half_widths
