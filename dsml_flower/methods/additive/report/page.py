"""An additive model's parts of report.html. A template draws them as inline SVG, and escapes every name."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from dsml_flower.methods.additive.report import maps, panels, words
from dsml_flower.methods.additive.report.contents import Explanation, Values
from dsml_flower.methods.additive.report.scales import spaced_ticks
from dsml_flower.report.charts import Axis
from dsml_flower.report.contents import Report
from dsml_flower.report.page import render
from dsml_flower.support.text import counted, printable

MAX_TERMS = 20  # in the table
N_OPEN_CURVES = 18  # The others are folded away.
MAX_CURVES = 60
N_OPEN_MAPS = 6
MAX_MAPS = 24

WIDTH = 360  # of a panel, in the SVG's pixels
DASHES = ("none", "6 2", "2 2", "8 2 2 2", "4 4", "10 3")  # of each class's line, so that no colour is needed
MARKS = (  # a circle, a square, a triangle, a diamond, a triangle on its tip and a cross
    "M-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0",
    "M-3-3h6v6h-6z",
    "M0-4l4 7h-8z",
    "M0-4l4 4-4 4-4-4z",
    "M0 4l4-7h-8z",
    "M-1-4h2v3h3v2h-3v3h-2v-3h-3v-2h3z",
)
_CHARACTER_WIDTH = 6.1
_LONGEST_NAME = 22  # characters
_LONGEST_SLANTED_NAME = 16
_SLANT = 0.64  # the sine of the angle of names under a map
_MAP_HEIGHT = 190
_ROW_HEIGHT = 22
_DENSE_ROW_HEIGHT = 13


class Frame(NamedTuple):
    """The area within a panel's axes."""

    left: float
    right: float
    top: float
    bottom: float

    def across(self, place: float) -> float:
        return round(self.left + place * (self.right - self.left), 1)

    def up(self, place: float) -> float:
        return round(self.bottom - place * (self.bottom - self.top), 1)


CURVE = Frame(52, 352, 6, 186)
HISTOGRAM = Frame(52, 352, 192, 220)


def importance(report: Report, explanation: Explanation) -> str:
    terms = explanation.terms
    return _render("importance.html.jinja", report, explanation, terms=terms[:MAX_TERMS], n_terms=len(terms))


def curves_and_maps(report: Report, explanation: Explanation) -> str:
    curves = panels.worth_drawing(explanation, explanation.curves)
    drawn = panels.panels_of(explanation, curves[:MAX_CURVES])
    with_curves = {curve.column for curve in curves}
    html = _render(
        "curves.html.jinja",
        report,
        explanation,
        panels=panels.scaled(explanation, drawn),
        room_for_names=_room_for_names(drawn),
        n_undrawn=len(curves) - len(drawn),
        flat=[curve.column for curve in explanation.curves if curve.column not in with_curves],
    )
    pairs = panels.worth_drawing(explanation, explanation.pairs)
    if pairs:
        heat_maps, legend = maps.maps_of(explanation, pairs[:MAX_MAPS])
        n_undrawn = len(explanation.pairs) - len(heat_maps)
        html += _render("maps.html.jinja", report, explanation, maps=heat_maps, legend=legend, n_undrawn=n_undrawn)
    return html


def _render(template: str, report: Report, explanation: Explanation, **context: object) -> str:
    from dsml_flower.methods.additive.report import page

    outcome = words.outcome_of(report, explanation)
    return render(
        template,
        __package__,
        report=report,
        explanation=explanation,
        outcome=outcome,
        say=words,
        lay=page,
        counted=counted,
        **context,
    )


def points(corners: Iterable[tuple[float, float]], scale: Axis) -> str:
    """Return a curve's corners for a polyline."""
    drawn = (f"{CURVE.across(place):g},{CURVE.up(scale.share(share)):g}" for place, share in corners)
    return " ".join(dict.fromkeys(drawn))


def outline(bars: Iterable[panels.Bar]) -> str:
    """Return a histogram's corners for a polygon."""
    corners = [(place, bar.height) for bar in bars if not bar.label for place in (bar.left, bar.right)]
    closed = [(corners[0][0], 0.0), *corners, (corners[-1][0], 0.0)]
    return " ".join(f"{HISTOGRAM.across(place):g},{HISTOGRAM.up(height):g}" for place, height in closed)


def cut(text: str, room: int = _LONGEST_NAME) -> str:
    """Return a name that fits. Its element's title has the whole of it."""
    text = printable(text)
    return text if cell_len(text) <= room else f"{set_cell_size(text, room - 1).rstrip()}…"


def label(values: Values | float, room: int = _LONGEST_NAME) -> str:
    """Return the label of an edge, a cell or a band. Several levels are named by the first and a count."""
    if not isinstance(values, Values):
        return words.number(values)
    name = words.values_name(values)
    if len(values.levels) < 2 or cell_len(name) <= room:
        return cut(name, room)
    more = f" +{len(values.levels) - 1:,}"
    return cut(values.levels[0], room - len(more)) + more


def _width_of(labels: Iterable[str]) -> float:
    return _CHARACTER_WIDTH * max(map(cell_len, labels), default=0)


def _room_for_names(drawn: Iterable[panels.Panel]) -> float:
    """Return the same room for every panel of dots, so that their scales are alike too."""
    with_dots = [panel for panel in drawn if isinstance(panel, panels.DotPanel)]
    return max(_width_of(label(level.values) for panel in with_dots for level in panel.levels) + 6, CURVE.left)


def dot_frame(panel: panels.DotPanel, left: float) -> Frame:
    n_rows = len(panel.levels)
    height = min(n_rows * (_ROW_HEIGHT + 2 * len(panel.functions)), HISTOGRAM.bottom - CURVE.top)
    height = max(height, n_rows * _DENSE_ROW_HEIGHT)
    return Frame(left, WIDTH - 38, CURVE.top, CURVE.top + height)


def ticks_within(frame: Frame, scale: Axis) -> list[tuple[float, str]]:
    return spaced_ticks(scale, (frame.right - frame.left) / _CHARACTER_WIDTH)


class MapLayout(NamedTuple):
    frame: Frame
    labels_across: list[str]
    labels_up: list[str]
    is_slanted: bool
    height: float  # of the whole panel


def map_layout(heat_map: maps.HeatMap) -> MapLayout:
    labels_up = [label(values) for _, values in heat_map.up.ticks]
    labels_across = [label(values, _LONGEST_SLANTED_NAME) for _, values in heat_map.across.ticks]
    height = max(_MAP_HEIGHT, _DENSE_ROW_HEIGHT * len(heat_map.up.bands))
    frame = Frame(max(_width_of(labels_up) + 24, CURVE.left), CURVE.right, CURVE.top, CURVE.top + height)
    band_width = (frame.right - frame.left) / len(heat_map.across.bands)
    placed = zip((place for place, _ in heat_map.across.ticks), labels_across, strict=True)
    is_slanted = any(
        _width_of([first + second]) / 2 + 4 > band_width * (right - left)
        for (left, first), (right, second) in pairwise(placed)
    )
    below = 34 + (_SLANT * _width_of(labels_across) if is_slanted else 0)
    return MapLayout(frame, labels_across, labels_up, is_slanted, round(frame.bottom + below))
