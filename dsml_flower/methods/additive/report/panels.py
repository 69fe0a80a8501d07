"""The geometry of each column's panel, which the page and a manuscript both draw.

A *place* runs from 0 to 1 across a panel, and a share is as its axis has it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.report import scales, words
from dsml_flower.methods.additive.report.contents import Curve, Explanation, Term, Values
from dsml_flower.report.charts import COLOURS, Axis

MAX_CLASSES = 4  # in one panel
MAX_LEVELS = 16
_MIN_CELLS_FOR_STEPS = 3
_MAX_CODES = 8  # values of a number, which then each get a tick
_N_BARS = 40  # of a histogram whose cells are too many to have a bar each
_TALLEST_BAR = 0.7  # A dominant value's is 1.
_DOMINANT_SHARE = 0.15  # of the patients
_DOMINANT_OVER_EVEN = 4  # times the patients of an even division into cells
_DOMINANT_WIDTH = 0.02
_WIDTH_BESIDE_GAPS = 0.82
_GAP_PLACE = 0.93
_GAP_WIDTH = 0.05
_WILD_OVER_IMPORTANCE = 12  # A curve's span is wild beyond this multiple of the leading column's importance,
_WILD_OVER_USUAL = 2  # and this multiple of the widest span that is within it.
_NEGLIGIBLE = 1e-3  # of the leading term's importance. No eye would tell such a curve from a level line.


class Function(NamedTuple):
    """One of the model's functions, as a panel shows it."""

    position: int
    name: str  # of its class, if there are several
    colour: str


class Line(NamedTuple):
    function: Function
    steps: list[tuple[float, float]]  # the place and the share at each corner
    dots: list[tuple[float, float]]  # of the gaps, and of a dominant value


class Bar(NamedTuple):
    left: float
    right: float
    height: float  # from 0 to 1
    label: str = ""  # Such a bar stands apart from the histogram, and its label is its share of the patients.


class StepPanel(NamedTuple):
    column: str
    scale_kind: str
    ticks: list[tuple[float, str]]
    lines: list[Line]
    bars: list[Bar]

    @property
    def functions(self) -> list[Function]:
        return [line.function for line in self.lines]


class Level(NamedTuple):
    values: Values
    patients: str  # their share
    shares: list[float]  # of each of the panel's functions


class DotPanel(NamedTuple):
    """A category, or a number with too few cells for a curve."""

    column: str
    functions: list[Function]
    levels: list[Level]
    n_left_out: int  # levels


Panel = StepPanel | DotPanel


class Scaled(NamedTuple):
    panel: Panel
    scale: Axis  # of the shares
    has_own_scale: bool

    @property
    def title(self) -> str:
        return f"{self.panel.column} (on a wider scale)" if self.has_own_scale else self.panel.column


def worth_drawing(explanation: Explanation, terms: Sequence[Term]) -> list:
    """Return those of the terms that are not flat, or all but flat."""
    floor = _NEGLIGIBLE * explanation.terms[0].importance
    return [term for term in terms if term.importance > floor and len(term.patients) > 1]


def panels_of(explanation: Explanation, curves: Sequence[Curve]) -> list[Panel]:
    panels: list[Panel] = []
    for curve in curves:
        functions = _functions_of(explanation, curve)
        if curve.is_category or curve.n_value_cells < _MIN_CELLS_FOR_STEPS:
            panels.append(_dot_panel(curve, functions))
        else:
            panels.append(_step_panel(curve, functions))
    return panels


def scaled(explanation: Explanation, panels: Sequence[Panel]) -> list[Scaled]:
    """Give the panels one scale. One whose few extreme patients would flatten all the others gets its own."""
    ends = [_ends_of(panel) for panel in panels]
    spans = [highest - lowest for lowest, highest in ends]
    usual_spans = [span for span in spans if span <= _WILD_OVER_IMPORTANCE * explanation.curves[0].importance]
    widest = _WILD_OVER_USUAL * max(usual_spans, default=math.inf)
    common = [end for both, span in zip(ends, spans, strict=True) if span <= widest for end in both]

    def axis_of(shares: Sequence[float]) -> Axis:
        return scales.share_axis(words.axis_title(explanation), min(shares), max(shares), words.has_ratios(explanation))

    return [
        Scaled(panel, axis_of(own if span > widest else common), has_own_scale=span > widest)
        for panel, own, span in zip(panels, ends, spans, strict=True)
    ]


def _ends_of(panel: Panel) -> tuple[float, float]:
    if isinstance(panel, DotPanel):
        shares = [share for level in panel.levels for share in level.shares]
    else:
        shares = [share for line in panel.lines for _, share in (*line.steps, *line.dots)]
    return min(shares), max(shares)


def most_moved(term: Term, n_functions: int) -> list[int]:
    """Return the functions on which a term bears most, in their own order."""
    importances = np.abs(term.shares) @ term.patients
    return sorted(np.argsort(-importances, kind="stable")[:n_functions].tolist())


def _functions_of(explanation: Explanation, curve: Curve) -> list[Function]:
    if not explanation.has_many_classes:
        return [Function(0, "", COLOURS[0])]
    n_classes = len(explanation.classes)
    indices = list(range(n_classes)) if n_classes <= len(COLOURS) else most_moved(curve, MAX_CLASSES)
    return [
        Function(index, explanation.classes[index], colour) for index, colour in zip(indices, COLOURS, strict=False)
    ]


def _percent(patients: int, curve: Curve) -> str:
    share = patients / max(sum(curve.patients), 1)
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _dot_panel(curve: Curve, functions: list[Function]) -> DotPanel:
    """Keep the cells that move most patients furthest. A category's are sorted by share, and the gaps come last."""
    shares = np.array([curve.shares[function.position] for function in functions])
    weights = np.abs(shares).mean(axis=0) * curve.patients
    kept = sorted(np.argsort(-weights, kind="stable")[:MAX_LEVELS].tolist())
    if curve.is_category:
        kept.sort(key=lambda cell: (curve.cells[cell].is_gap, -shares[0, cell]))
    levels = [
        Level(curve.cells[cell], _percent(curve.patients[cell], curve), shares[:, cell].tolist()) for cell in kept
    ]
    n_left_out = sum(max(len(values.levels), 1) for cell, values in enumerate(curve.cells) if cell not in kept)
    return DotPanel(curve.column, functions, levels, n_left_out)


def _step_panel(curve: Curve, functions: list[Function]) -> StepPanel:
    n_cells = curve.n_value_cells
    has_gap_cell = len(curve.cells) > n_cells
    width = _WIDTH_BESIDE_GAPS if has_gap_cell else 1.0
    scale = scales.value_scale(curve)
    scale = scale._replace(borders=width * scale.borders)

    patients = np.array(curve.patients[:n_cells], float)
    dominant = dominant_cells(patients)
    marked = {cell: _place_of(curve.cells[cell], cell, scale) for cell in dominant}
    patients[dominant] = 0
    bars = _histogram(scale.borders, patients)
    for cell, place in marked.items():
        bars.append(_bar_apart(place, _DOMINANT_WIDTH, 1.0, _percent(curve.patients[cell], curve)))

    are_whole = all(cell.up_to is None or cell.up_to.is_integer() for cell in curve.cells)
    ticks = scales.value_ticks(scale, _wanted_ticks(curve, dominant, scale), are_whole)
    if has_gap_cell:
        marked[n_cells] = _GAP_PLACE
        height = curve.patients[n_cells] / sum(curve.patients)
        bars.append(_bar_apart(_GAP_PLACE, _GAP_WIDTH, height, _percent(curve.patients[n_cells], curve)))
        ticks = [*ticks, (_GAP_PLACE, words.MISSING)]

    lines = []
    for function in functions:
        shares = curve.shares[function.position]
        steps = [(place, shares[cell]) for cell in range(n_cells) for place in scale.borders[cell : cell + 2].tolist()]
        lines.append(Line(function, steps, [(place, shares[cell]) for cell, place in marked.items()]))
    return StepPanel(curve.column, scale.kind, ticks, lines, bars)


def dominant_cells(patients: np.ndarray) -> list[int]:
    """Return the cells so full that their bars would flatten all others."""
    least_share = max(_DOMINANT_SHARE, _DOMINANT_OVER_EVEN / len(patients))
    return np.flatnonzero(patients >= least_share * patients.sum()).tolist()


def _place_of(values: Values, cell: int, scale: scales.ValueScale) -> float:
    """Return the place of a cell's one value, or else its middle."""
    is_outermost = values.above is None or values.up_to is None
    if values.only is None or is_outermost:
        return float(scale.borders[cell : cell + 2].mean())
    return scale.place(values.only)


def _wanted_ticks(curve: Curve, dominant: list[int], scale: scales.ValueScale) -> list[tuple[float, float]]:
    """Return the place of each dominant value, and then of every value if the column has only a few."""
    cells = list(dominant)
    n_cells = curve.n_value_cells
    if n_cells <= _MAX_CODES and all(values.only is not None for values in curve.cells[:n_cells]):
        cells += range(n_cells)
    ticks = []
    for cell in cells:
        values = curve.cells[cell]
        if values.only is not None:
            ticks.append((_place_of(values, cell, scale), values.only))
    return ticks


def _histogram(borders: np.ndarray, patients: np.ndarray) -> list[Bar]:
    """Return bars whose areas are in proportion to the patients."""
    if len(patients) > _N_BARS:
        even_borders = np.linspace(0, borders[-1], _N_BARS + 1)
        patients = np.diff(np.interp(even_borders, borders, np.cumsum([0, *patients])))
        borders = even_borders
    densities = patients / np.maximum(np.diff(borders), borders[-1] / _N_BARS)
    heights = _TALLEST_BAR * densities / (densities.max() or 1)
    return [Bar(*bar) for bar in zip(borders[:-1].tolist(), borders[1:].tolist(), heights.tolist(), strict=True)]


def _bar_apart(place: float, width: float, height: float, label: str) -> Bar:
    return Bar(place - width / 2, place + width / 2, height, label)
