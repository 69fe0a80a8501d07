"""Odds, rate and hazard ratios as a paper prints them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from dsml_flower.methods.regression.report.contents import Estimates, Figures
from dsml_flower.tables.design import Design

Format = Callable[[float | None], str]

# Outside this range, two decimals show too little or too much.
_TWO_DECIMALS_FROM = 0.05
_TWO_DECIMALS_BELOW = 100
_MIN_VISIBLE_LOG = 0.05  # of a ratio whose size two decimals show well enough
_MIN_VISIBLE_WIDTH = 0.05  # of an interval whose ends two decimals tell well from its ratio
_SDS_IN_A_SPAN = 4  # Two patients seldom differ by more.


def two_decimals(value: float | None) -> str:
    return "too large" if value is None else f"{value:.2f}"


def three_figures(value: float | None) -> str:
    if value is None:
        return "too large"
    rounded = float(f"{value:.3g}")
    if 1000 <= rounded < 1e6:
        return f"{rounded:,.0f}"
    return f"{value:#.3g}".rstrip(".")


def format_for(lines: Iterable[Figures]) -> Format:
    """Return one format for all the ratios of a table, and for their intervals."""
    values = [value for line in lines for value in (line.ratio, line.ci_low, line.ci_high) if value is not None]
    if all(_TWO_DECIMALS_FROM <= value < _TWO_DECIMALS_BELOW for value in values):
        return two_decimals
    return three_figures


def units_to_show(line: Figures) -> int:
    """Return the power of ten for which the ratio, or the width of its interval, shows at two decimals.

    For one unit of a large quantity, such as an income, a ratio would read 1.00 (1.00 to 1.00).
    """
    if line.estimate is None:
        return 1
    width = 0.0  # The lasso gives no interval.
    if line.ci_low and line.ci_high:
        width = math.log(line.ci_high / line.ci_low)
    elif line.std_error is not None:  # An end lies beyond the range of floats.
        return 1
    visibility = max(abs(line.estimate) / _MIN_VISIBLE_LOG, width / _MIN_VISIBLE_WIDTH)
    if not 0 < visibility < 1:
        return 1
    return 10 ** math.ceil(-math.log10(visibility))


def with_units(estimates: Estimates, design: Design) -> Estimates:
    """Return the estimates with the number of units for which each term's ratio is shown."""
    # Ten units have no meaning for a level, or for a column that varies as little as one of 0 and 1.
    sds = {feature.name: feature.scale for feature in design.features if feature.levels is None and feature.scale >= 1}
    units: dict[str, int] = defaultdict(lambda: 1)  # These are the same for every class, so that their tables compare.
    for term in estimates.coefficients:
        wide_columns = sds.keys() & {term.term, *term.term.split(":")}
        if wide_columns:
            span = _SDS_IN_A_SPAN * math.prod(sds[name] for name in wide_columns)
            most_units = 10 ** math.floor(math.log10(span))  # Nobody reads an age per 100 years.
            units[term.term] = max(units[term.term], min(units_to_show(term.figures), most_units))
    terms = [term._replace(units=units[term.term]) for term in estimates.coefficients]
    return estimates._replace(coefficients=terms)


def for_units(line: Figures, units: int) -> Figures:
    """Return the figures for a difference of so many units."""
    if units == 1 or line.estimate is None:
        return line

    def raised(ratio: float | None) -> float | None:
        try:
            return None if ratio is None else ratio**units
        except OverflowError:
            return None

    return line._replace(
        estimate=line.estimate * units,
        std_error=line.std_error and line.std_error * units,
        ratio=raised(line.ratio),
        ci_low=raised(line.ci_low),
        ci_high=raised(line.ci_high),
    )
