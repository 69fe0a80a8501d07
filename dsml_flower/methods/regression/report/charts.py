"""A regression's forest plots and the plots of its splines."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dsml_flower.families import family_named
from dsml_flower.methods.regression.report.coefficient_tables import POOLED, WITHIN_SITES, Line
from dsml_flower.methods.regression.report.contents import Curve, Figures
from dsml_flower.methods.regression.report.words import term_title
from dsml_flower.report.charts import COLOURS, DASHES, PALE, Axis, Plot, Series, around_the_middle, axis, short_number
from dsml_flower.report.contents import Report

_EDGES = (1.25, 2, 4, 10, 25)  # the ratios at which a forest plot may end
_WIDEST_EDGE = 100
_TICK_RATIOS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10)  # from one tick of a spline's plot to the next
_WIDEST_TICK_RATIO = 1e5
_MAX_STEPS = 6
_LARGEST_LOG_RATIO = 30
_FLAT_MARGIN = 0.1  # on either side of a flat curve, as a log ratio


class Forest(NamedTuple):
    bars: dict[Any, list[float]]  # by row: the low end, the estimate and the high end, in percent of the width
    ticks: list[str]


def forest_of_terms(lines: Sequence[Line], fits: Sequence[str], has_ratios: bool) -> Forest:
    """Return the bars by row and fit. An intercept is no effect, and has no bar."""
    rows = {}
    for row, line in enumerate(lines):
        for fit in (POOLED, WITHIN_SITES):
            if fit in fits and fit in line.fits and not line.is_intercept:
                rows[row, fit] = line.fits[fit]
    return forest(rows, has_ratios)


def forest_of_sites(rows: Sequence[tuple[str, Figures, list[str]]], has_ratios: bool) -> Forest:
    return forest({row: figures for row, (_, figures, _) in enumerate(rows)}, has_ratios)


def forest(rows: Mapping[Any, Figures], has_ratios: bool) -> Forest:
    """Return each row's interval, with no effect in the middle. Ratios are on a log scale."""
    intervals = {}
    for row, figures in rows.items():
        if figures.estimate is not None:
            intervals[row] = _interval(figures, has_ratios)
    furthest = max((abs(end) for interval in intervals.values() for end in interval), default=0)
    if has_ratios:
        edge = next((edge for edge in _EDGES if math.log(edge) >= furthest), _WIDEST_EDGE)
        reach = math.log(edge)
        ticks = [f"{1 / edge:g}", "1", f"{edge:g}"]
    else:
        reach = axis("", (0, furthest or 1)).high
        ticks = [f"{-reach:g}", "0", f"{reach:g}"]

    bars = {}
    for row, values in intervals.items():
        bars[row] = [around_the_middle(max(-1, min(1, value / reach))) for value in values]
    return Forest(bars, ticks)


def _interval(figures: Figures, has_ratios: bool) -> tuple[float, float, float]:
    """Return the low end, the estimate and the high end, on the estimate's scale. They need not be symmetric."""
    estimate = figures.estimate or 0.0
    if figures.std_error is None:
        return estimate, estimate, estimate
    if not has_ratios:
        return figures.ci_low or 0.0, estimate, figures.ci_high or 0.0
    # A ratio beyond the range of floats is stored as 0 or None.
    low = math.log(figures.ci_low) if figures.ci_low else -_LARGEST_LOG_RATIO
    high = math.log(figures.ci_high) if figures.ci_high else _LARGEST_LOG_RATIO
    return min(low, estimate), estimate, max(high, estimate)


def spline(curve: Curve, family: str, report: Report) -> Plot:
    """Return the plot of a spline with its band, and a line at no effect."""
    ratio_name = family_named(family).ratio_name
    heights = [*curve.low, *curve.high]
    y_axis = axis("difference", heights, short_number) if ratio_name is None else ratio_axis(ratio_name, heights)
    lines = [
        Series("", [(curve.values[0], 0), (curve.values[-1], 0)], PALE, DASHES[2]),
        Series("", list(zip(curve.values, curve.estimates, strict=True)), COLOURS[0]),
    ]
    lower_edge = list(zip(curve.values, curve.low, strict=True))
    upper_edge = list(zip(curve.values, curve.high, strict=True))
    band = Series("", lower_edge + upper_edge[::-1], COLOURS[0])
    return Plot(term_title(curve, report), axis(curve.column, curve.values), y_axis, lines, bands=[band])


def ratio_axis(title: str, log_ratios: Sequence[float]) -> Axis:
    """Return an axis on which the logarithms are drawn, and whose ticks name the ratios."""
    low = max(min(log_ratios), -_LARGEST_LOG_RATIO)
    high = min(max(log_ratios), _LARGEST_LOG_RATIO)
    if low == high:  # The lasso has left the whole spline out.
        low -= _FLAT_MARGIN
        high += _FLAT_MARGIN
    base = next((base for base in _TICK_RATIOS if high - low < _MAX_STEPS * math.log(base)), _WIDEST_TICK_RATIO)
    powers = range(math.floor(low / math.log(base)), math.ceil(high / math.log(base)) + 1)
    ticks = [(power * math.log(base), f"{base**power:.3g}") for power in powers]
    return Axis(title, ticks[0][0], ticks[-1][0], ticks)
