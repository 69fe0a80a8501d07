"""The geometry of the page's charts. The template draws them as inline SVG, and escapes every name."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsml_flower.families import family_named
from dsml_flower.report import words
from dsml_flower.report.coefficient_tables import POOLED, WITHIN_SITES, Line
from dsml_flower.report.contents import Curve, Figures, Report, Vote
from dsml_flower.support.text import quoted

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness. Dashes differ too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("", "6 3", "2 3")
INK, PALE = "#1b1f24", "#b4bcc6"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 380, 300, 58, 366, 12, 256


class Series(NamedTuple):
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
    ticks: list[tuple[float, str]]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass
class Plot:
    title: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    diagonal: bool = False
    bands: list[Series] = field(default_factory=list)  # outlines, to be filled

    def across(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.x.share(value), 1)

    def down(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.y.share(value), 1)


def axis(
    title: str, values: Sequence[float], show: Callable[[float], str] = "{:,.6g}".format, whole: bool = False
) -> Axis:
    low, high = min(values), max(values)
    if high - low <= 1e-5 * abs(high):
        low, high = low - (abs(low) / 20 or 1), high + (abs(high) / 20 or 1)
    rough = max((high - low) / 5, whole)
    step = next(
        m * 10.0 ** math.floor(math.log10(rough))
        for m in (1, 2, 5, 10)
        if m * 10.0 ** math.floor(math.log10(rough)) >= rough * 0.999
    )
    ticks = [step * at for at in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(title, ticks[0], ticks[-1], [(tick, show(tick)) for tick in ticks])


def styled(at: int) -> tuple[str, str]:
    return COLOURS[at % len(COLOURS)], DASHES[at // len(COLOURS) % len(DASHES)]


def square(title: str, across: str, up: str, series: list[Series], diagonal: bool = True) -> Plot | None:
    return Plot(title, axis(across, (0, 1)), axis(up, (0, 1)), series, diagonal) if series else None


def convergence(report: Report) -> Plot | None:
    found = report.convergence
    if not found or len(found.values) < 2:
        return None
    points = list(enumerate(found.values, 1))
    x, y = axis("training trip", (1, len(points)), whole=True), axis(found.measure, found.values, _short)
    title = "Convergence" if found.settled else "Convergence: stopped before it settled"
    return Plot(title, x, y, [Series("", points, COLOURS[0], marks=True)])


def _short(value: float) -> str:
    return (
        f"{value / 1e6:.5g}M" if abs(value) >= 1e6 else f"{value / 1e3:.5g}k" if abs(value) >= 1e4 else f"{value:.5g}"
    )


def shade(value: float, low: float, high: float) -> str:
    """One hue from white to dark, which reads in any colour vision and in grey print."""
    depth = 0.5 if high <= low else (value - low) / (high - low)
    red, green, blue = (round(255 + depth * (dark - 255)) for dark in (86, 160, 211))
    return f"#{red:02x}{green:02x}{blue:02x}"


def vote_graph(report: Report, vote: Vote) -> dict[str, Any]:
    """The paper's graph: an edge leads from a model to a site that scored it. Those that won a vote are heavy."""
    names, matrix = [site.name for site in report.sites], vote.accuracy_matrix
    radius = max(5, min(17, 330 / len(names)))
    angles = [2 * math.pi * at / len(names) - (math.pi if len(names) == 2 else math.pi / 2) for at in range(len(names))]
    places = [(190 + 135 * math.cos(angle), 170 + 135 * math.sin(angle)) for angle in angles]
    edges = []
    for model, row in enumerate(matrix):
        for site, accuracy in enumerate(row):
            voted = vote.votes[site] == names[model]
            if accuracy is not None and (voted or len(names) <= 6):
                edges.append(
                    {
                        "voted": voted and (len(names) <= 12 or names[model] == vote.winner),
                        "label": words.percent(accuracy),
                        **_curve(places[model], places[site], radius),
                    }
                )
    nodes = [{"x": round(x, 1), "y": round(y, 1), "name": name} for (x, y), name in zip(places, names, strict=True)]
    return {"radius": radius, "nodes": nodes, "edges": sorted(edges, key=lambda edge: edge["voted"])}


def _curve(start: tuple[float, float], end: tuple[float, float], radius: float) -> dict[str, Any]:
    """Bent to its own side, so that the two edges between a pair of sites stay apart."""
    a, b = complex(*start), complex(*end)
    bend = (a + b) / 2 + (b - a) * 0.12j
    a, b = (point + (bend - point) / abs(bend - point) * gap for point, gap in ((a, radius), (b, radius + 2)))
    label = 0.09 * a + 0.42 * bend + 0.49 * b
    path = "M{:.1f} {:.1f}Q{:.1f} {:.1f} {:.1f} {:.1f}".format(*(v for p in (a, bend, b) for v in (p.real, p.imag)))
    return {"path": path, "x": round(label.real, 1), "y": round(label.imag, 1)}


def forest_of_terms(lines: Sequence[Line], fits: Sequence[str], ratios: bool) -> dict[str, Any]:
    """The bars by row and fit. An intercept is no effect, and has no bar."""
    drawn = [fit for fit in (POOLED, WITHIN_SITES) if fit in fits]
    effects = {at: line.fits for at, line in enumerate(lines) if not line.is_intercept}
    return forest({(at, fit): own[fit] for at, own in effects.items() for fit in drawn if fit in own}, ratios)


def forest(rows: Mapping[Any, Figures], ratios: bool) -> dict[str, Any]:
    """Each row's interval in percent of the width, with no effect in the middle. Ratios are on a log scale."""
    drawn = {}
    for at, one in rows.items():
        if one.estimate is not None:
            drawn[at] = one.estimate, 1.96 * (one.std_error or 0) if ratios else (one.ci_high or 0) - one.estimate
    reach = max((abs(estimate) + margin for estimate, margin in drawn.values()), default=0)
    if ratios:
        edge = next((edge for edge in (1.25, 2, 4, 10, 25) if math.log(edge) >= reach), 100)
        reach, ticks = math.log(edge), [f"{1 / edge:g}", "1", f"{edge:g}"]
    else:
        reach = axis("", (0, reach or 1)).high
        ticks = [f"{-reach:g}", "0", f"{reach:g}"]

    def place(value: float) -> float:
        return round(50 + 46 * max(-1, min(1, value / reach)), 1)

    bars = {at: [place(estimate + side * margin) for side in (-1, 0, 1)] for at, (estimate, margin) in drawn.items()}
    return {"bars": bars, "ticks": ticks}


def spline(curve: Curve, report: Report) -> Plot:
    assert report.estimates is not None
    name, heights = family_named(report.estimates.family).ratio_name, [*curve.low, *curve.high]
    y = axis("difference", heights, _short)
    if name is not None:  # the logarithms are drawn, and the ticks name the ratios
        low, high = max(min(heights), -30), min(max(heights), 30)
        base = next((base for base in (1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10) if high - low < 6 * math.log(base)), 1e5)
        powers = range(math.floor(low / math.log(base)), math.ceil(high / math.log(base)) + 1)
        ticks = [(power * math.log(base), f"{base**power:.3g}") for power in powers]
        y = Axis(name, ticks[0][0], ticks[-1][0], ticks)
    title = curve.term + f", for {quoted(curve.outcome or '')}" * (len(report.classes) > 2)
    lines = [
        Series("", [(curve.values[0], 0), (curve.values[-1], 0)], PALE, DASHES[2]),
        Series("", list(zip(curve.values, curve.estimates, strict=True)), COLOURS[0]),
    ]
    band = list(zip([*curve.values, *curve.values[::-1]], [*curve.low, *curve.high[::-1]], strict=True))
    return Plot(title, axis(curve.column, curve.values), y, lines, bands=[Series("", band, COLOURS[0])])


def survival(report: Report) -> Plot:
    curves = report.table1.survival if report.table1 else []

    def steps(times: Sequence[float], heights: Sequence[float]) -> list[tuple[float, float]]:
        pairs = zip(times, [1.0, *heights], heights, strict=False)
        return [point for time, before, after in pairs for point in ((time, before), (time, after))]

    return Plot(
        "Kaplan-Meier curves",
        axis(str(report.settings.get("time")), [0, *(one.times[-1] for one in curves)], _short),
        axis("survival", (0, 1)),
        [Series(one.group, steps(one.times, one.survival), *styled(at)) for at, one in enumerate(curves)],
        bands=[
            Series("", steps(one.times, one.low) + steps(one.times, one.high)[::-1], styled(at)[0])
            for at, one in enumerate(curves if len(curves) <= 4 else ())
        ],
    )
