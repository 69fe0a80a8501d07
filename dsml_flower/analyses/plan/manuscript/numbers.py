"""Numbers as a medical journal prints them."""

import math
from collections.abc import Callable

from dsml_flower.analyses.plan.manuscript.content import Protection
from dsml_flower.analyses.plan.manuscript.units import with_unit

MINUS = "\N{MINUS SIGN}"
TIMES = "\N{MULTIPLICATION SIGN}"
DASH = "\N{EN DASH}"  # in a cell that has no figure
WITHHELD = "withheld"
NOT_ESTIMABLE = "not estimable"
WITHHELD_NOTE = Protection(
    "A figure is withheld where it could disclose a few patients, alone or by subtraction from others."
)

_MAX_DECIMALS = 6  # A smaller number is given with a power of ten.
_MAX_RATIO_DECIMALS = 12
_HALF_UP = 1e-9  # Python rounds a half to even, and a reader who checks 17 of 40 expects 43%.
_LARGEST_IN_FULL = 1e12
_LARGEST_RATIO = 10_000
_SMALLEST_RATIO = 0.0001
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", MINUS)


def plain(value: float) -> str:
    """Return a time, a knot or a threshold, with the digits that it has."""
    return f"{value:z,.10g}".replace("-", MINUS)


def superscript(power: int) -> str:
    return str(power).translate(_SUPERSCRIPTS)


def rounded(value: float, decimals: int) -> str:
    """Return the value to so many decimals, or with a power of ten if it would be a long row of zeros."""
    if not value:
        return fixed(value, min(decimals, _MAX_DECIMALS))
    is_tiny = decimals > _MAX_DECIMALS and abs(value) < _SMALLEST_RATIO
    if not is_tiny and abs(value) < _LARGEST_IN_FULL:
        return fixed(value, decimals)
    mantissa, _, power = f"{value:.2e}".partition("e")
    return f"{mantissa.replace('-', MINUS)}{TIMES}10{superscript(int(power))}"


def decimals_for(size: float, digits: int = 2) -> int:
    """Return the decimals that show so many digits of a size, such as an interval's width."""
    if not size or not math.isfinite(size):
        return digits - 1
    return max(0, digits - 1 - math.floor(math.log10(abs(size))))


def significant(value: float, digits: int = 3) -> str:
    return rounded(value, decimals_for(value, digits)) if value else "0"


def percent(share: float, decimals: int = 0) -> str:
    """Return a share as in `34%`. One that is not nothing, or not all, never reads as if it were."""
    step = 10.0**-decimals
    shown = round(100 * share + _HALF_UP, decimals)
    if share > 0 and shown == 0:
        return f"<{fixed(step, decimals)}%"
    if share < 1 and shown == 100:
        return f">{fixed(100 - step, decimals)}%"
    return f"{fixed(shown, decimals)}%"


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    if value < 0.001:
        return "<0.001"
    if value >= 0.995:
        return ">0.99"
    return fixed(value, 3 if value < 0.0995 else 2)


def p_equals(value: float) -> str:
    """Return a p-value for a sentence, as in `P=0.034` or `P<0.001`."""
    text = p_value(value)
    return f"P{text}" if text[0] in "<>" else f"P={text}"


def interval(value: float, low: float | None, high: float | None, show: Callable[[float], str]) -> str:
    """Return a figure as in `1.07 (0.84 to 1.35)`, or alone if it has no interval."""
    if low is None or high is None:
        return show(value)
    return f"{show(value)} ({show(low)} to {show(high)})"


def in_sentence(cell: str, p: float | None = None, unit: str = "") -> str:
    """Turn a table's `1.07 (0.84 to 1.35)` into a sentence's `1.07 (95% CI 0.84 to 1.35; P=0.58)`."""
    value, bracket, ends = cell.partition(" (")
    value = with_unit(value, unit)
    if not bracket:
        return value
    test = "" if p is None else f"; {p_equals(p)}"
    return f"{value} (95% CI {ends.removesuffix(')')}{test})"


def ratio(value: float | None, low: float | None = None, high: float | None = None) -> str:
    """Return a ratio with its interval. It has two decimals, or as many as tell the three numbers apart.

    None stands for a number that overflowed, unless both ends are None.
    """
    value = math.inf if value is None else value
    if low is None and high is None:
        return _ratio_to(value, _decimals_apart([value, 1.0]))
    low = math.inf if low is None else low
    high = math.inf if high is None else high
    decimals = _decimals_apart([low, value, high])
    return interval(value, low, high, lambda number: _ratio_to(number, decimals))


def _decimals_apart(ratios: list[float]) -> int:
    for decimals in range(2, _MAX_RATIO_DECIMALS):
        if len({_ratio_to(value, decimals) for value in ratios}) == len(ratios):
            return decimals
    return 2  # They are equal, or out of range.


def _ratio_to(value: float, decimals: int) -> str:
    if value > _LARGEST_RATIO:
        return f">{_LARGEST_RATIO:,}"
    if value < _SMALLEST_RATIO:
        return f"<{_SMALLEST_RATIO}"
    if value >= 100:
        return fixed(value, decimals - 2)
    return fixed(value, max(decimals, decimals_for(value)))


def difference(value: float, low: float | None = None, high: float | None = None) -> str:
    """Return a figure in the outcome's unit, with the decimals that show two digits of its interval's half-width."""
    if low is None or high is None:
        return significant(value)
    decimals = decimals_for((high - low) / 2)
    return interval(value, low, high, lambda number: rounded(number, decimals))


def risk(value: float, low: float | None = None, high: float | None = None, unit: str = "%") -> str:
    """Return a share as in `12.5% (10.1 to 15.2)`. A narrow interval gets more decimals."""
    if low is None or high is None or low == high:
        return f"{fixed(100 * value, 1)}{unit}"
    decimals = min(max(1, decimals_for(100 * (high - low) / 2, digits=1)), _MAX_DECIMALS)
    return f"{fixed(100 * value, decimals)}{unit} ({fixed(100 * low, decimals)} to {fixed(100 * high, decimals)})"


def ends_of(cell: str) -> str:
    """Return the `0.84 to 1.35` of `1.07 (0.84 to 1.35)`."""
    return cell.partition(" (")[2].removesuffix(")")
