"""Figures with a row for each term or site: forest plots and Love plots."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.drawing.lettering import LINE_HEIGHT, Lettering, n_lines, width_of
from dsml_flower.analyses.plan.manuscript.drawing.lines import FULL_WIDTH
from dsml_flower.analyses.plan.manuscript.drawing.ratio_scale import FURTHEST_RATIO, ratio_axis
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Balance, Forest, ForestRow
from dsml_flower.report.charts import COLOURS, INK, PALE, Axis, axis

_MAX_NAME_WIDTH = 2.3  # inches, as are all lengths here
_TEXT_WIDTH = 1.5
_INDENT = 0.12
_ROW_GAP = 0.05
_BELOW = 0.6
_ABOVE = 0.4


def draw_forest(forest: Forest, lettering: Lettering) -> Figure:
    names = [lettering.fit(row.name, _MAX_NAME_WIDTH) for row in forest.rows]
    text_width = max(_TEXT_WIDTH, *(width_of(row.text) for row in forest.rows))
    figure, axes, places = _rows(names, [row.is_indented for row in forest.rows], text_width + 0.2)
    scale = _scale_of(forest)
    axes.set_xticks([value for value, _ in scale.ticks], [label for _, label in scale.ticks])
    axes.set_xlim(scale.low, scale.high)
    axes.set_xlabel(lettering.fit(opening(forest.title), 3))
    if forest.mark is not None:
        axes.axvline(_place(forest, forest.mark), color=PALE, linewidth=0.8, zorder=0)

    height = figure.get_figheight()
    has_intervals = any(row.low is not None for row in forest.rows)
    heading = lettering.fit(opening(forest.title) + (" (95% CI)" if has_intervals else ""), text_width)
    figure.text(0.995, 1 - (_ABOVE - 0.03) / height, heading, ha="right", va="bottom", fontweight="bold")
    for row, place in zip(forest.rows, places, strict=True):
        figure.text(0.995, 1 - (_ABOVE + place) / height, row.text, ha="right", va="center")
        _draw_interval(axes, forest, row, place, scale)
    return figure


def draw_balance(balance: Balance, lettering: Lettering) -> Figure:
    names = [lettering.fit(opening(name), _MAX_NAME_WIDTH) for name in balance.names]
    figure, axes, places = _rows(names, [False] * len(names), 0.3)
    sizes = [0, 1.5 * balance.limit]
    looks = (("Before weighting", balance.before, "o", "white"), ("After weighting", balance.after, "s", COLOURS[0]))
    for name, values, marker, fill in looks:
        points = [(abs(value), place) for value, place in zip(values, places, strict=True) if value is not None]
        across = [size for size, _ in points]
        sizes += across
        style: dict[str, Any] = {
            "markersize": 4.5,
            "markerfacecolor": fill,
            "markeredgecolor": INK,
            "markeredgewidth": 0.7,
        }
        axes.plot(across, [place for _, place in points], marker, label=name, clip_on=False, **style)
    for place in places:
        axes.axhline(place, color=PALE, linewidth=0.3, zorder=0)
    axes.axvline(balance.limit, color=INK, linewidth=0.7, linestyle=(0, (4, 3)), zorder=0)
    scale = axis("", sizes)
    axes.set_xticks([value for value, _ in scale.ticks], [label for _, label in scale.ticks])
    axes.set(xlim=(0, scale.high), xlabel="Absolute standardised difference")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def _rows(names: Sequence[str], indents: Sequence[bool], right: float) -> tuple[Figure, Axes, list[float]]:
    """Return a figure with the names down its left, its axes, and each row's distance from their top."""
    heights = [LINE_HEIGHT * n_lines(name) + _ROW_GAP for name in names]
    places = [end - height / 2 for end, height in zip(accumulate(heights), heights, strict=True)]
    depth = sum(heights) + _ROW_GAP
    height = _ABOVE + depth + _BELOW
    left = max(map(width_of, names)) + _INDENT + 0.25
    figure = Figure(figsize=(FULL_WIDTH, height))
    axes = figure.add_axes((left / FULL_WIDTH, _BELOW / height, 1 - (left + right) / FULL_WIDTH, depth / height))
    axes.set(ylim=(depth, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    for name, is_indented, place in zip(names, indents, places, strict=True):
        across = 0.03 + (_INDENT if is_indented else 0)
        figure.text(across / FULL_WIDTH, 1 - (_ABOVE + place) / height, name, va="center")
    return figure, axes, places


def has_arrows(forest: Forest) -> bool:
    scale = _scale_of(forest)
    ends = [end for row in forest.rows if row.low is not None and row.high is not None for end in (row.low, row.high)]
    return any(not scale.low <= _place(forest, end) <= scale.high for end in ends)


def _place(forest: Forest, value: float) -> float:
    if not forest.is_logarithmic:
        return value
    return math.log(value) if value > 0 else -math.inf


def _scale_of(forest: Forest) -> Axis:
    """Return an axis that cuts a huge interval short, so that it does not squeeze the others."""
    values = [_place(forest, row.value) for row in forest.rows if row.value is not None]
    if forest.mark is not None:
        values.append(_place(forest, forest.mark))
    values = [value for value in values if math.isfinite(value)] or [0.0]
    intervals = [
        (_place(forest, row.low), _place(forest, row.high))
        for row in forest.rows
        if row.low is not None and row.high is not None
    ]
    margin = 2 * median([high - low for low, high in intervals if math.isfinite(high - low)] or [0])
    ends = [min(max(end, min(values) - margin), max(values) + margin) for pair in intervals for end in pair]
    if forest.is_logarithmic:
        furthest = math.log(FURTHEST_RATIO)
        return ratio_axis("", [math.exp(min(value, furthest)) for value in (*values, *ends)])
    return axis("", [*values, *ends], numbers.plain)


def _draw_interval(axes: Axes, forest: Forest, row: ForestRow, place: float, scale: Axis) -> None:
    colour = INK if row.is_summary else COLOURS[0]
    if row.low is not None and row.high is not None:
        ends = [_place(forest, row.low), _place(forest, row.high)]
        inside = [min(max(end, scale.low), scale.high) for end in ends]
        axes.plot(inside, [place, place], color=colour, linewidth=1.1, solid_capstyle="butt")
        for end, shown, arrow in zip(ends, inside, "<>", strict=True):
            if end != shown:
                axes.plot(shown, place, arrow, color=colour, markersize=3.5, clip_on=False)
    if row.value is not None and scale.low <= _place(forest, row.value) <= scale.high:
        fill = "white" if row.low is None else colour
        marker = "D" if row.is_summary else "s"
        style: dict[str, Any] = {"color": colour, "markerfacecolor": fill, "markersize": 4.5, "clip_on": False}
        axes.plot(_place(forest, row.value), place, marker, **style)
