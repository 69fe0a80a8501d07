"""From a figure's description to its picture."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure as Canvas

from dsml_flower.analyses.plan.manuscript.content import Figure, Picture
from dsml_flower.analyses.plan.manuscript.drawing.flow_diagram import draw_flow
from dsml_flower.analyses.plan.manuscript.drawing.forests import draw_balance, draw_forest, has_arrows
from dsml_flower.analyses.plan.manuscript.drawing.lettering import FONT_SIZE, Lettering, fonts_for
from dsml_flower.analyses.plan.manuscript.drawing.lines import draw_curves, draw_panels
from dsml_flower.analyses.plan.manuscript.drawing.shapes import (
    Balance,
    Curves,
    Drawing,
    Flow,
    Forest,
    HeatMaps,
    Panels,
    TermPanels,
)
from dsml_flower.analyses.plan.manuscript.drawing.terms import draw_maps, draw_terms
from dsml_flower.analyses.plan.manuscript.numbers import MINUS
from dsml_flower.report.charts import Plot
from dsml_flower.report.formats import joined

DOTS_PER_INCH = 300
_MAX_DESCRIPTION = 1000  # characters
_DRAWERS: dict[type, Callable[[Any, Lettering], Canvas]] = {
    Panels: draw_panels,
    Curves: draw_curves,
    Forest: draw_forest,
    Balance: draw_balance,
    Flow: draw_flow,
    TermPanels: draw_terms,
    HeatMaps: draw_maps,
}
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def picture_of(figure: Figure) -> Picture:
    lettering = Lettering()
    png = io.BytesIO()
    fonts = fonts_for(f"{figure.drawing!r}…{MINUS}")
    with matplotlib.style.context(["default", _STYLE | {"font.family": fonts}]):  # The user's own style is set aside.
        canvas = _DRAWERS[type(figure.drawing)](figure.drawing, lettering)
        canvas.savefig(png, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    description = _description(figure.drawing)
    if len(description) > _MAX_DESCRIPTION:
        description = f"{description[:_MAX_DESCRIPTION]}…"
    notes = list(figure.notes)
    if isinstance(figure.drawing, Forest) and has_arrows(figure.drawing):
        notes.append("An arrow marks an interval that goes beyond the axis.")
    notes += lettering.notes
    return Picture(figure.number, figure.caption, notes, description, png.getvalue(), canvas.get_figwidth())


def _description(drawing: Drawing) -> str:
    match drawing:
        case Panels(plots):
            return " ".join(map(_plot_in_words, plots))
        case Curves(plot):
            return f"{_plot_in_words(plot)} The numbers at risk are below it."
        case Forest(title, rows):
            return f"Forest plot of the {title}. " + "; ".join(f"{row.name} {row.text}".strip() for row in rows)
        case Balance(names):
            return f"Standardised differences before and after weighting, for {joined(names)}."
        case TermPanels(panels):
            return f"Plots of the {panels[0].scale.title} against {joined([panel.title for panel in panels])}."
        case HeatMaps(maps, legend):
            return f"Heat maps of the {legend.title}, for {joined([heat_map.title for heat_map in maps])}."
    stages = [*drawing.trunk, *drawing.branches]
    return "Flow diagram. " + "; ".join(line for stage in stages for line in (*stage.excluded, *stage.lines))


def _plot_in_words(plot: Plot) -> str:
    names = [series.name for series in plot.series if series.name]
    lines = f", with lines for {joined(names)}" if len(names) > 1 else ""
    return f"Plot of {plot.y.title} against {plot.x.title}{lines}."
