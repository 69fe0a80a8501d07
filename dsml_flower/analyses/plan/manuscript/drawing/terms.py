"""An additive model's curves and heat maps."""

import math
from collections.abc import Sequence
from string import ascii_uppercase

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.drawing.lettering import FONT_SIZE, Lettering
from dsml_flower.analyses.plan.manuscript.drawing.lines import DASHES, FULL_WIDTH
from dsml_flower.analyses.plan.manuscript.drawing.shapes import HeatMaps, TermPanels
from dsml_flower.analyses.plan.manuscript.numbers import MINUS
from dsml_flower.methods.additive.report import words
from dsml_flower.methods.additive.report.contents import Values
from dsml_flower.methods.additive.report.maps import HeatMap, Legend, Side
from dsml_flower.methods.additive.report.panels import DotPanel, Function, StepPanel
from dsml_flower.methods.additive.report.scales import spaced_ticks
from dsml_flower.report.charts import COLOURS, PALE, Axis

_PANEL_HEIGHT = 2.6  # inches, as are all lengths here
_LEGEND_HEIGHT = 0.6
_TITLE_WIDTH = 2.7
_NAME_WIDTH = 1.4
_AXIS_TITLE_WIDTH = 1.6
_CHARACTERS_ACROSS_DOTS = 24
_SMALL_FONT = FONT_SIZE - 1.5
_MARKERS = dict(zip(COLOURS, "os^DvP", strict=True))
_GREY = "#8b96a3"


def draw_terms(drawing: TermPanels, lettering: Lettering) -> Figure:
    figure = _figure(len(drawing.panels))
    titles = [panel.title for panel in drawing.panels]
    for part, (panel, scale, _) in zip(_parts(figure, titles, lettering), drawing.panels, strict=True):
        if isinstance(panel, StepPanel):
            _draw_steps(part, panel, scale, lettering)
        else:
            _draw_dots(part.add_subplot(), panel, scale, lettering)
        if len(panel.functions) > 1:
            _name_classes(part, panel.functions, lettering)
    return figure


def draw_maps(drawing: HeatMaps, lettering: Lettering) -> Figure:
    figure = _figure(len(drawing.maps), _LEGEND_HEIGHT)
    heights = [figure.get_figheight() - _LEGEND_HEIGHT, _LEGEND_HEIGHT]
    above, below = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    titles = [heat_map.title for heat_map in drawing.maps]
    for part, heat_map in zip(_parts(above, titles, lettering), drawing.maps, strict=True):
        _draw_map(part.add_subplot(), heat_map, lettering)
    _draw_legend(below.add_axes((0.25, 0.6, 0.5, 0.2)), drawing.legend, lettering)
    return figure


def _figure(n_panels: int, below: float = 0.0) -> Figure:
    size = (FULL_WIDTH * min(n_panels, 2) / 2, math.ceil(n_panels / 2) * _PANEL_HEIGHT + below)
    return Figure(figsize=size, layout="constrained")


def _parts(figure: Figure | SubFigure, titles: Sequence[str], lettering: Lettering) -> list[SubFigure]:
    """Return a part of the figure for each title. Each has its own margins, so long names narrow no other."""
    grid = figure.subfigures(math.ceil(len(titles) / 2), min(len(titles), 2), squeeze=False)
    parts = list(grid.flat)[: len(titles)]
    for letter, part, title in zip(ascii_uppercase, parts, titles, strict=False):
        start = f"{letter}   " if len(titles) > 1 else ""
        text = start + lettering.fit(opening(title), _TITLE_WIDTH)
        part.suptitle(text, x=0.02, ha="left", fontsize=FONT_SIZE, fontweight="bold")
    return parts


def _signed(label: str) -> str:
    return label.replace("-", MINUS)


def _draw_steps(part: SubFigure, panel: StepPanel, scale: Axis, lettering: Lettering) -> None:
    axes, strip = part.subplots(2, sharex=True, height_ratios=[6, 1])
    axes.axhline(0, color=PALE, linewidth=0.8)
    for function, steps, dots in panel.lines:
        axes.plot(*zip(*steps, strict=True), color=function.colour, linestyle=DASHES[function.colour], linewidth=1.2)
        for place, share in dots:
            axes.plot(place, share, color=function.colour, marker=_MARKERS[function.colour], markersize=3.5)
    axes.set_yticks([value for value, _ in scale.ticks], [_signed(label) for _, label in scale.ticks])
    axes.set(xlim=(0, 1), ylim=(scale.low, scale.high), ylabel=lettering.fit(opening(scale.title), _AXIS_TITLE_WIDTH))
    axes.tick_params(bottom=False)
    axes.spines["bottom"].set_visible(False)

    for bar in panel.bars:
        colour = _GREY if bar.label else PALE
        strip.fill_between([bar.left, bar.right], bar.height, color=colour, linewidth=0.3 * bool(bar.label))
        if bar.label:
            middle = (bar.left + bar.right) / 2
            strip.text(middle, bar.height, bar.label, ha="center", va="bottom", fontsize=_SMALL_FONT, in_layout=False)
    strip.set_xticks([place for place, _ in panel.ticks], [_signed(label) for _, label in panel.ticks])
    strip.set(ylim=(0, 1), yticks=[])
    strip.spines["left"].set_visible(False)
    title = f"{panel.column}; {panel.scale_kind}" if panel.scale_kind else panel.column
    strip.set_xlabel(lettering.fit(opening(title), _TITLE_WIDTH))


def _draw_dots(axes: Axes, panel: DotPanel, scale: Axis, lettering: Lettering) -> None:
    axes.axvline(0, color=PALE, linewidth=0.8)
    rows = range(len(panel.levels))
    for index, function in enumerate(panel.functions):
        shares = [level.shares[index] for level in panel.levels]
        axes.plot(shares, rows, color=function.colour, marker=_MARKERS[function.colour], markersize=3.5, linewidth=0)
        if len(panel.functions) == 1:
            axes.hlines(rows, 0, shares, color=function.colour, linewidth=0.7)
    names = [f"{_name(level.values, lettering)} ({level.patients})" for level in panel.levels]
    axes.set_yticks(rows, names, fontsize=_SMALL_FONT)
    ticks = spaced_ticks(scale, _CHARACTERS_ACROSS_DOTS)
    axes.set_xticks([value for value, _ in ticks], [_signed(label) for _, label in ticks])
    axes.set(
        xlim=(scale.low, scale.high),
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=lettering.fit(opening(scale.title), _AXIS_TITLE_WIDTH),
    )


def _name(values: Values | float, lettering: Lettering) -> str:
    if not isinstance(values, Values):
        return _signed(words.number(values))
    if not values.levels:
        return opening(_signed(words.values_name(values)))
    more = f" +{len(values.levels) - 1:,}" if len(values.levels) > 1 else ""
    return lettering.fit(values.levels[0], _NAME_WIDTH, max_lines=1) + more


def _name_classes(part: SubFigure, functions: Sequence[Function], lettering: Lettering) -> None:
    colours = [function.colour for function in functions]
    keys = [
        Line2D([], [], color=colour, linestyle=DASHES[colour], marker=_MARKERS[colour], markersize=3.5)
        for colour in colours
    ]
    # The space keeps matplotlib from leaving out a name that starts with an underscore.
    names = [f" {lettering.fit(opening(function.name), 0.7, max_lines=1)}" for function in functions]
    part.legend(keys, names, loc="outside lower center", ncols=3, fontsize=_SMALL_FONT, handletextpad=0.2)


def _draw_map(axes: Axes, heat_map: HeatMap, lettering: Lettering) -> None:
    for across, crossings in enumerate(heat_map.crossings):
        for up, crossing in enumerate(crossings):
            if crossing.is_thin:
                square = Rectangle((across, up), 1, 1, fill=False, edgecolor=PALE, hatch="/////", linewidth=0)
            else:
                square = Rectangle((across, up), 1, 1, facecolor=crossing.colour, edgecolor="white", linewidth=0.3)
            axes.add_patch(square)
    axes.set(xlim=(0, len(heat_map.across.bands)), ylim=(0, len(heat_map.up.bands)))
    axes.set_xticks(*_ticks(heat_map.across, lettering), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(*_ticks(heat_map.up, lettering))
    axes.tick_params(labelsize=_SMALL_FONT, length=2)
    axes.set_xlabel(lettering.fit(opening(heat_map.across.column), _NAME_WIDTH))
    axes.set_ylabel(lettering.fit(opening(heat_map.up.column), _NAME_WIDTH))


def _ticks(side: Side, lettering: Lettering) -> tuple[list[float], list[str]]:
    return [place for place, _ in side.ticks], [_name(values, lettering) for _, values in side.ticks]


def _draw_legend(axes: Axes, legend: Legend, lettering: Lettering) -> None:
    n_colours = len(legend.colours)
    axes.bar(range(n_colours), 1, width=1, align="edge", color=legend.colours)
    axes.set_xticks([0.5, n_colours / 2, n_colours - 0.5], list(map(_signed, legend.labels)))
    axes.set(xlim=(0, n_colours), ylim=(0, 1), yticks=[])
    axes.set_ylabel(lettering.fit(opening(legend.title), _NAME_WIDTH), rotation=0, ha="right", va="center")
    axes.spines[:].set_visible(False)
