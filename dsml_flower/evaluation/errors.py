"""How well a measurement, a count or a time is predicted, from sums that add up over sites.

Most measures are a ratio of two totals, which `RatioSums` give with its variance. The family's `measures` say which
of the `RATIOS` are needed, and the sums of the others are zeros.
"""

import math
from collections.abc import Mapping

import numpy as np

from dsml_flower.evaluation.clinical import normal, on_log_scale
from dsml_flower.evaluation.concordance import concordant_pairs, pairs_of_ordered_classes
from dsml_flower.families import Family
from dsml_flower.protocol.score_messages import RATIOS, RatioSums
from dsml_flower.report.scores import Estimate, Measured
from dsml_flower.support.errors import InputError
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.spells import spells_of
from dsml_flower.tables.table import Table

_MAX_PREDICTION = 1e30  # In units of the outcome's scale.
_ROUNDING = 1e-12  # A centred sum of squares below this share of the raw one is rounding error.

Unit = tuple[float, float]  # A centre and a scale for the outcome, which let masked sums keep their digits.


def _is_judged_by_ranks(family: Family) -> bool:
    return "concordance" in family.measures


def _is_judged_by_deviance(family: Family) -> bool:
    return "mean_deviance" in family.measures


def is_centred(family: Family) -> bool:
    """Return whether the outcome's `Unit` may have a centre. Observed over expected would not survive one."""
    return not _is_judged_by_ranks(family) and not _is_judged_by_deviance(family)


def unit_of(schema: Schema, n_rows: int) -> Unit:
    """Return the centre and the scale in which a site sums its errors. `n_rows` counts the rows of all sites.

    Pairs of rows grow with the square of the rows, so a concordance's counts are divided by `n_rows`.
    """
    if _is_judged_by_ranks(schema.family):
        return 0.0, float(n_rows)
    outcome = schema.design.feature(schema.outcome.column)
    centre = outcome.mean if is_centred(schema.family) else 0.0
    return centre, outcome.scale


def error_sums(schema: Schema, held: list[tuple[Table, np.ndarray]], unit: Unit) -> dict[str, RatioSums]:
    """Return the sums of each ratio over some tables, each of which comes with its rows' linear predictor."""
    totals = {ratio: np.zeros(len(RatioSums._fields)) for ratio in RATIOS}
    for table, linear_predictor in held:
        if _is_judged_by_ranks(schema.family):
            by_ratio = {"concordance": _concordance_sums(schema, table, linear_predictor, unit[1])}
        else:
            by_ratio = _residual_sums(schema, table, linear_predictor, unit)
        for ratio, sums in by_ratio.items():
            totals[ratio] += sums
    return {ratio: RatioSums(*total) for ratio, total in totals.items()}


def _concordance_sums(schema: Schema, table: Table, risks: np.ndarray, scale: float) -> RatioSums:
    """Return one table's sums for Harrell's C: each row's concordant pairs over its comparable ones."""
    if schema.family.is_ordered:
        concordant, comparable = pairs_of_ordered_classes(schema.encode_outcome(table), risks)
    else:
        spells = spells_of(table, schema)
        concordant, comparable = concordant_pairs(spells, risks, schema.family.keeps_competing_at_risk)
    return _ratio_sums(concordant / scale, comparable / scale, table.clusters)


def _residual_sums(schema: Schema, table: Table, linear_predictor: np.ndarray, unit: Unit) -> dict[str, RatioSums]:
    """Return one table's sums, for a model that predicts a mean."""
    family = schema.family
    centre, scale = unit
    if schema.options.exposure:
        linear_predictor = linear_predictor + np.log(table.column(schema.options.exposure).values)
    means = family.link.finite_inverse(linear_predictor)
    if not np.abs(means).max() < _MAX_PREDICTION * scale:
        raise InputError("the model's predictions overflow on its rows. Check the columns' units and ⟦missing⟧.")
    y = schema.encode_outcome(table)
    observed = (y - centre) / scale
    predicted = (means - centre) / scale
    residuals = observed - predicted

    def sums_for_mean(values: np.ndarray) -> RatioSums:
        return _ratio_sums(values, np.ones(table.n_rows), table.clusters)

    sums = {"squared_error": sums_for_mean(np.square(residuals)), "absolute_error": sums_for_mean(np.abs(residuals))}
    if _is_judged_by_deviance(family):
        sums["deviance"] = sums_for_mean(family.row_deviances(y, linear_predictor) / scale)
        sums["observed_over_predicted"] = _ratio_sums(observed, predicted, table.clusters)
    else:
        sums["error"] = sums_for_mean(residuals)
        # Taken row by row, these are the moments for the regression of the one on the other.
        sums["observed_over_predicted"] = _ratio_sums(observed, predicted, groups=None)
    return sums


def squared_errors(schema: Schema, table: Table, linear_predictor: np.ndarray, scale: float) -> np.ndarray:
    """Return each row's squared error, in units of `scale`. A model that only ranks the rows has none."""
    if _is_judged_by_ranks(schema.family):
        return np.zeros(table.n_rows)
    predicted = schema.family.link.finite_inverse(linear_predictor)
    if schema.options.exposure:
        predicted = table.column(schema.options.exposure).values * predicted
    with np.errstate(over="ignore"):
        return np.square((schema.encode_outcome(table) - predicted) / scale)


def error_measures(family: Family, sums: Mapping[str, RatioSums], n_rows: int, unit: Unit, grouped: bool) -> Measured:
    """Return the family's measures, from `error_sums` or their total. If `grouped`, patients have several rows."""
    if not n_rows:
        return Measured(rows=0, figures=dict.fromkeys(family.measures, Estimate()))
    scale = unit[1]
    if _is_judged_by_ranks(family):
        figures = {"concordance": _concordance(sums["concordance"])}
    else:
        figures = {
            "rmse": _rmse(sums["squared_error"], scale),
            "mae": normal(*_ratio(sums["absolute_error"], scale), 0),
        }
        if _is_judged_by_deviance(family):
            figures["mean_deviance"] = normal(*_ratio(sums["deviance"], scale), 0)
            figures["observed_over_expected"] = _observed_over_expected(sums["observed_over_predicted"])
        else:
            figures["mean_error"] = normal(*_ratio(sums["error"], scale))
            figures |= _calibration(sums["observed_over_predicted"], sums["squared_error"].numerator, n_rows, grouped)
    return Measured(rows=n_rows, figures={name: figures[name] for name in family.measures if name in figures})


def _concordance(sums: RatioSums) -> Estimate:
    """Return Harrell's C with its interval, or nothing if no pair is comparable."""
    if not sums.denominator > 0:
        return Estimate()
    share, variance = _ratio(sums)
    # Each pair stands in the sums of both its rows. As for any U-statistic of pairs, that doubles the standard error.
    return normal(share, 4 * variance, 0, 1)


def _rmse(sums: RatioSums, scale: float) -> Estimate:
    """Return the root mean squared error. Its logarithm has a quarter of the variance of log MSE."""
    mean_square, variance = _ratio(sums)
    if not mean_square > 0:
        return Estimate(0.0)
    return on_log_scale(scale * math.sqrt(mean_square), variance / (2 * mean_square) ** 2)


def _observed_over_expected(sums: RatioSums) -> Estimate:
    """Return the observed total over the predicted one, with an interval on the log scale."""
    if not sums.denominator > 0:
        return Estimate(0.0)
    ratio, variance = _ratio(sums)
    if not ratio > 0:
        return Estimate(0.0)
    return on_log_scale(ratio, variance / ratio**2)


def _calibration(moments: RatioSums, squared_residuals: float, n_rows: int, grouped: bool) -> dict[str, Estimate]:
    """Return R², and the slope of the regression of the observed values y on the predicted values x."""
    sum_y, sum_x, sum_yy, sum_xy, sum_xx = moments
    syy = sum_yy - sum_y**2 / n_rows
    sxy = sum_xy - sum_y * sum_x / n_rows
    sxx = sum_xx - sum_x**2 / n_rows
    r_squared = Estimate()
    if syy > _ROUNDING * sum_yy:
        r_squared = Estimate(float(1 - squared_residuals / syy))
    slope = Estimate()
    if sxx > _ROUNDING * sum_xx and n_rows > 2:
        variance = None if grouped else (syy - sxy**2 / sxx) / (n_rows - 2) / sxx
        slope = normal(sxy / sxx, variance)
    return {"r_squared": r_squared, "calibration_slope": slope}


def _ratio_sums(above: np.ndarray, below: np.ndarray, groups: np.ndarray | None) -> RatioSums:
    """Return the five sums for the ratio of two totals. The rows of a group are added first."""
    if groups is not None:
        above = np.bincount(groups, above)
        below = np.bincount(groups, below)
    return RatioSums(above.sum(), below.sum(), above @ above, above @ below, below @ below)


def _ratio(sums: RatioSums, scale: float = 1.0) -> tuple[float, float]:
    """Return the ratio that `_ratio_sums` stand for, and its variance by the delta method."""
    above, below, above_squared, product, below_squared = sums
    ratio = above / below
    variance = scale**2 * (above_squared - 2 * ratio * product + ratio**2 * below_squared) / below**2
    return float(scale * ratio), float(variance)
