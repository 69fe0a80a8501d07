"""Plots of lines and bands, alone, in panels, or over the numbers at risk."""

import math
from string import ascii_uppercase
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.drawing.lettering import LINE_HEIGHT, Lettering, n_lines, width_of
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Curves, Panels
from dsml_flower.analyses.plan.manuscript.numbers import MINUS
from dsml_flower.report.charts import COLOURS, PALE, Plot, Series

FULL_WIDTH = 6.25  # inches, as are all lengths here
_SINGLE_SIZE = (4.4, 3.4)
_PANEL_HEIGHT = 2.6
_CURVES_HEIGHT = 2.9
_MAX_NAME_WIDTH = 1.7
_LEGEND_WIDTH = 1.9
_MAX_IN_LEGEND = 18  # Further lines would repeat the styles of these.
_LEGEND_ROWS = 6
# Each colour has its own dashes, so that the lines stay apart in grey.
DASHES: dict[str, Any] = dict(
    zip(COLOURS, ("-", (0, (5, 2)), (0, (1, 1.3)), (0, (6, 2, 1, 2)), (0, (3, 3)), (0, (9, 3))), strict=True)
)


def draw_panels(panels: Panels, lettering: Lettering) -> Figure:
    plots = panels.plots
    if len(plots) == 1:
        figure = Figure(figsize=_SINGLE_SIZE, layout="constrained")
        _draw_plot(figure.add_subplot(), plots[0], lettering, _SINGLE_SIZE[1] - 0.6)
        return figure
    n_rows = math.ceil(len(plots) / 2)
    figure = Figure(figsize=(FULL_WIDTH, n_rows * _PANEL_HEIGHT), layout="constrained")
    for index, plot in enumerate(plots):
        axes = figure.add_subplot(n_rows, 2, index + 1)
        _draw_plot(axes, plot, lettering, _PANEL_HEIGHT - 0.6)
        title = lettering.fit(opening(plot.title), FULL_WIDTH / 2 - 1)
        axes.set_title(f"{ascii_uppercase[index]}   {title}", loc="left", fontweight="bold")
    return figure


def draw_curves(curves: Curves, lettering: Lettering) -> Figure:
    names = [lettering.fit(opening(row.group), _MAX_NAME_WIDTH) for row in curves.at_risk]
    gap = 0.3  # between a name and the count at time 0, which is centred on the axis
    left = max(width_of(name) for name in [curves.title_of_counts, *names]) + gap + 0.1
    below = 0.75 + sum(LINE_HEIGHT * n_lines(name) + 0.03 for name in names)
    height = _CURVES_HEIGHT + below + 0.1
    figure = Figure(figsize=(FULL_WIDTH, height))
    box = (left / FULL_WIDTH, below / height, (FULL_WIDTH - left - 0.25) / FULL_WIDTH, _CURVES_HEIGHT / height)
    axes = figure.add_axes(box)
    _draw_plot(axes, curves.plot, lettering, _CURVES_HEIGHT)

    def write(across: float, up: float, text: str, **style: Any) -> None:
        figure.text(across / FULL_WIDTH, up / height, text, va="top", **style)

    up = below - 0.5
    write(left - gap, up, curves.title_of_counts, ha="right", fontweight="bold")
    up -= LINE_HEIGHT + 0.03
    for name, row in zip(names, curves.at_risk, strict=True):
        write(left - gap, up, name, ha="right")
        for (time, _), count in zip(curves.plot.x.ticks, row.counts, strict=True):
            write(left + curves.plot.x.share(time) * box[2] * FULL_WIDTH, up, count, ha="center")
        up -= LINE_HEIGHT * n_lines(name) + 0.03
    return figure


def _draw_plot(axes: Axes, plot: Plot, lettering: Lettering, room: float) -> None:
    """Draw one plot. `room` is the length that the title of an axis may have."""
    for band in plot.bands:
        if band.points:
            axes.fill(*zip(*band.points, strict=True), color=band.colour, alpha=0.15, linewidth=0)
    if plot.diagonal:
        axes.axline((0, 0), slope=1, color=PALE, linewidth=0.8)
    named = []
    for series in plot.series:
        if series.points:
            (line,) = axes.plot(*zip(*series.points, strict=True), **_style_of(series))
            if series.name:
                named.append((line, series.name))
    for drawn_axis, axis in ((axes.xaxis, plot.x), (axes.yaxis, plot.y)):
        labels = [lettering.fit(label.replace("-", MINUS), 1) for _, label in axis.ticks]
        drawn_axis.set_ticks([value for value, _ in axis.ticks], labels)
        drawn_axis.set_label_text(lettering.fit(opening(axis.title), room))
    margin = (plot.y.high - plot.y.low) / 200  # A line along the edge keeps its whole width.
    axes.set(xlim=(plot.x.low, plot.x.high), ylim=(plot.y.low - margin, plot.y.high + margin))
    if 1 < len(named) <= _MAX_IN_LEGEND:
        n_columns = math.ceil(len(named) / _LEGEND_ROWS)
        # The space keeps matplotlib from leaving out a name that starts with an underscore.
        labels = [f" {lettering.fit(opening(name), _LEGEND_WIDTH / n_columns)}" for _, name in named]
        axes.legend([line for line, _ in named], labels, ncols=n_columns, handlelength=2.8, handletextpad=0.3)


def _style_of(series: Series) -> dict[str, Any]:
    style: dict[str, Any] = {"color": series.colour, "linewidth": 1.3 if series.name or series.marks else 0.8}
    if series.dash:
        style["linestyle"] = (0, tuple(float(length) / 1.5 for length in series.dash.split()))
    elif series.name:
        style["linestyle"] = DASHES.get(series.colour, "-")
    if series.marks:
        style |= {"marker": "o", "markersize": 3.5, "clip_on": False}
    return style
