"""The flow of patients, as boxes and arrows. Lengths are in inches, from the top left corner."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from dsml_flower.analyses.plan.manuscript.drawing.lettering import LINE_HEIGHT, Lettering
from dsml_flower.analyses.plan.manuscript.drawing.lines import FULL_WIDTH
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Flow, Stage
from dsml_flower.report.charts import INK

_PADDING = 0.08
_GAP = 0.22
_BOX_WIDTH = 2.7
_MARGIN = 0.03
_MAX_LINES = 5  # of one statement
_ARROW_HEAD = 0.035


class _Box(NamedTuple):
    left: float
    top: float
    width: float
    lines: list[tuple[str, bool]]  # each with whether it is bold
    is_of_exclusions: bool

    @property
    def bottom(self) -> float:
        return self.top + LINE_HEIGHT * len(self.lines) + 2 * _PADDING


class _Link(NamedTuple):
    start: tuple[float, float]
    end: tuple[float, float]
    has_head: bool = True


class _Layout:
    def __init__(self, lettering: Lettering) -> None:
        self.lettering = lettering
        self.boxes: list[_Box] = []
        self.links: list[_Link] = []

    def box(self, statements: Sequence[str], left: float, top: float, width: float, excludes: bool = False) -> _Box:
        lines = []
        for index, statement in enumerate(statements):
            fitted = self.lettering.fit(statement, width - 2 * _PADDING, _MAX_LINES)
            lines += [(line, index == 0) for line in fitted.split("\n")]
        self.boxes.append(_Box(left, top, width, lines, excludes))
        return self.boxes[-1]

    def trunk(self, stages: Sequence[Stage], centre: float) -> float:
        """Lay the stages out downwards, with those left out at their right, and return where they end."""
        bottom = self.box(stages[0].lines, centre - _BOX_WIDTH / 2, _MARGIN, _BOX_WIDTH).bottom
        for stage in stages[1:]:
            top = bottom + _GAP
            if stage.excluded:
                left = centre + 2 * _GAP
                width = min(FULL_WIDTH - _MARGIN - left, _BOX_WIDTH + 0.4)
                side = self.box(stage.excluded, left, top, width, excludes=True)
                middle = (side.top + side.bottom) / 2
                self.links.append(_Link((centre, middle), (left, middle)))
                top = side.bottom + _GAP
            self.links.append(_Link((centre, bottom), (centre, top)))
            bottom = self.box(stage.lines, centre - _BOX_WIDTH / 2, top, _BOX_WIDTH).bottom
        return bottom

    def branches(self, stages: Sequence[Stage], centre: float, top: float) -> None:
        """Lay the stages out side by side, each under its own exclusions."""
        step = (FULL_WIDTH - 2 * _MARGIN + _GAP / 2) / len(stages)
        width = step - _GAP / 2
        lefts = [_MARGIN + index * step for index in range(len(stages))]
        fork = top + _GAP
        self.links.append(_Link((centre, top), (centre, fork), has_head=False))
        self.links.append(_Link((lefts[0] + width / 2, fork), (lefts[-1] + width / 2, fork), has_head=False))
        bottoms = []
        for stage, left in zip(stages, lefts, strict=True):
            bottoms.append(fork)
            if stage.excluded:
                self.links.append(_Link((left + width / 2, fork), (left + width / 2, fork + _GAP), has_head=False))
                bottoms[-1] = self.box(stage.excluded, left, fork + _GAP, width, excludes=True).bottom
        last_row = max(bottoms) + _GAP
        for stage, left, bottom in zip(stages, lefts, bottoms, strict=True):
            self.links.append(_Link((left + width / 2, bottom), (left + width / 2, last_row)))
            self.box(stage.lines, left, last_row, width)


def draw_flow(flow: Flow, lettering: Lettering) -> Figure:
    layout = _Layout(lettering)
    has_side_boxes = any(stage.excluded for stage in flow.trunk)
    centre = FULL_WIDTH / 3 if has_side_boxes and not flow.branches else FULL_WIDTH / 2
    bottom = layout.trunk(flow.trunk, centre)
    if flow.branches:
        layout.branches(flow.branches, centre, bottom)

    height = max(box.bottom for box in layout.boxes) + _MARGIN
    figure = Figure(figsize=(FULL_WIDTH, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, FULL_WIDTH), ylim=(height, 0))
    axes.set_axis_off()
    for box in layout.boxes:
        fill = "white" if box.is_of_exclusions else "#eef2f6"
        size = (box.width, box.bottom - box.top)
        axes.add_patch(Rectangle((box.left, box.top), *size, facecolor=fill, edgecolor=INK, linewidth=0.7))
        for index, (line, is_bold) in enumerate(box.lines):
            baseline = box.top + _PADDING + LINE_HEIGHT * (index + 0.75)
            axes.text(box.left + _PADDING, baseline, line, fontweight="bold" if is_bold else "normal")
    for (x, y), (end_x, end_y), has_head in layout.links:
        head = _ARROW_HEAD if has_head else 0
        style = {"head_width": 1.6 * head, "head_length": 2 * head, "linewidth": 0.7, "color": INK}
        axes.arrow(x, y, end_x - x, end_y - y, width=0, length_includes_head=True, **style)
    return figure
