"""The geometry of the page's charts. A template draws them as inline SVG, and escapes every name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness. Dashes differ too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("", "6 3", "2 3")
INK = "#1b1f24"
PALE = "#b4bcc6"
_DARKEST_SHADE = (86, 160, 211)  # red, green and blue

# The size of a plot, and the edges of the area within its axes.
WIDTH = 380
HEIGHT = 300
LEFT = 58
RIGHT = 366
TOP = 12
BOTTOM = 256

_HALF_WIDTH = 46  # percent of a drawn cell, which leaves a margin of 4 on each side
_MAX_STEPS = 5  # between the least and the greatest value on an axis
_ROUNDING = 1e-9  # of a step. A value so near to a tick counts as on it.


class Series(NamedTuple):
    """A line through (x, y) points. One without a name is left out of the legend."""

    name: str
    points: Sequence[Sequence[float]]
    colour: str
    dash: str = ""
    marks: bool = False


@dataclass
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]  # each with its label

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)


@dataclass
class Plot:
    """A chart whose axes and styles are settled."""

    title: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    diagonal: bool = False
    bands: list[Series] = field(default_factory=list)  # outlines, to be filled

    def across(self, value: float) -> float:
        """Return the SVG coordinate of a value of x."""
        return round(LEFT + (RIGHT - LEFT) * self.x.share(value), 1)

    def down(self, value: float) -> float:
        """Return the SVG coordinate of a value of y."""
        return round(BOTTOM - (BOTTOM - TOP) * self.y.share(value), 1)


def axis(
    title: str, values: Sequence[float], show: Callable[[float], str] = "{:,.6g}".format, whole: bool = False
) -> Axis:
    """Return an axis with round ticks that covers the values. `whole` keeps the ticks to whole numbers."""
    low = min(values)
    high = max(values)
    if high - low <= 1e-5 * abs(high):  # The values are all but equal, so they get some room on either side.
        low -= abs(low) / 20 or 1
        high += abs(high) / 20 or 1
    rough_step = (high - low) / _MAX_STEPS
    step = _round_step(max(rough_step, 1) if whole else rough_step)
    first = math.floor(low / step + _ROUNDING)
    last = math.ceil(high / step - _ROUNDING)
    ticks = [step * multiple for multiple in range(first, last + 1)]
    return Axis(title, ticks[0], ticks[-1], [(tick, show(tick)) for tick in ticks])


def _round_step(rough_step: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is no less than `rough_step`."""
    power = 10.0 ** math.floor(math.log10(rough_step))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough_step * 0.999)


def styled(index: int) -> tuple[str, str]:
    """Return the colour and the dash of a plot's line. The dash changes once the colours are used up."""
    turn, colour = divmod(index, len(COLOURS))
    return COLOURS[colour], DASHES[turn % len(DASHES)]


def square(title: str, x_title: str, y_title: str, series: list[Series], diagonal: bool = True) -> Plot | None:
    """Return a plot from 0 to 1 on both axes, or None if there is nothing to draw."""
    if not series:
        return None
    return Plot(title, axis(x_title, (0, 1)), axis(y_title, (0, 1)), series, diagonal)


def short_number(value: float) -> str:
    """Return the label of a tick, as in `12.5k`."""
    if abs(value) >= 1e6:
        return f"{value / 1e6:.5g}M"
    if abs(value) >= 1e4:
        return f"{value / 1e3:.5g}k"
    return f"{value:.5g}"


def shade(value: float, low: float, high: float) -> str:
    """Return a colour of one hue from white to dark, which reads in any colour vision and in grey print."""
    depth = 0.5 if high <= low else (value - low) / (high - low)
    red, green, blue = (round(255 + depth * (dark - 255)) for dark in _DARKEST_SHADE)
    return f"#{red:02x}{green:02x}{blue:02x}"


def around_the_middle(value: float) -> float:
    """Return the place of a value from -1 to 1 in a table's drawn cell, in percent of its width."""
    return round(50 + _HALF_WIDTH * value, 1)
