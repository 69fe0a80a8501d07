"""The Love plot of the balance, and the mirrored histogram of the scores."""

from collections.abc import Sequence

from dsml_flower.methods.regression.propensity.contents import MAX_DIFFERENCE, Balance, Overlap
from dsml_flower.report.charts import COLOURS, PALE, Axis, Plot, Series, axis
from dsml_flower.tables.weighting import Treatment

_ROW_HEIGHT = 18  # pixels


def love_plot(balance: Sequence[Balance]) -> Plot:
    """Return each line's standardised difference before and after weighting. The first line is at the top."""
    names, before, after = [], [], []
    for line in reversed(balance):
        if line.before and line.after and line.before.difference is not None and line.after.difference is not None:
            names.append(line.term)
            before.append((line.before.difference, len(names)))
            after.append((line.after.difference, len(names)))
    top = len(names) + 1
    x = axis("standardised difference", [-MAX_DIFFERENCE, MAX_DIFFERENCE, *(value for value, _ in before + after)])
    y = Axis("", 0, top, list(enumerate(names, start=1)))
    limits = [Series("", [(limit, 0), (limit, top)], PALE, "6 3") for limit in (-MAX_DIFFERENCE, MAX_DIFFERENCE)]
    differences = [
        Series("unweighted", before, COLOURS[1], marks=True),
        Series("weighted", after, COLOURS[0], marks=True),
    ]
    return Plot("Balance before and after weighting", x, y, [*limits, *differences])


def love_plot_page(balance: Sequence[Balance]) -> str:
    """Return the plot for the page. It needs room for the lines' names, and grows with their number."""
    from dsml_flower.report.page import render

    plot = love_plot(balance)
    return render("love_plot.html.jinja", __package__, plot=plot, height=_ROW_HEIGHT * plot.y.high)


def mirrored_histogram(overlap: Overlap, treatment: Treatment, is_imputed: bool) -> Plot:
    """Return the treated patients' scores above the axis, and the controls' below it."""
    outlines = [
        Series(f"{treatment.column} = {treatment.treated}", _outline(overlap.edges, overlap.treated, 1), COLOURS[0]),
        Series(f"{treatment.column} = {treatment.control}", _outline(overlap.edges, overlap.control, -1), COLOURS[1]),
    ]
    heights = [height for outline in outlines for _, height in outline.points]
    y = axis("patients", heights, lambda tick: f"{abs(tick):,.0f}", whole=True)
    title = "Overlap of the scores, in the first imputation" if is_imputed else "Overlap of the scores"
    return Plot(title, axis("propensity score", (0, 1)), y, outlines, bands=outlines)


def _outline(edges: Sequence[float], counts: Sequence[float], direction: int) -> list[tuple[float, float]]:
    points = [(edges[0], 0.0)]
    for left, right, count in zip(edges, edges[1:], counts, strict=False):
        points += [(left, direction * count), (right, direction * count)]
    return [*points, (edges[-1], 0.0)]
