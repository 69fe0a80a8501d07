"""What can be drawn, as plain data."""

from collections.abc import Sequence
from typing import NamedTuple

from dsml_flower.methods.additive.report.maps import HeatMap, Legend
from dsml_flower.methods.additive.report.panels import Scaled
from dsml_flower.report.charts import Plot


class Panels(NamedTuple):
    """Plots side by side, and in further rows. Several get a letter and their title."""

    plots: Sequence[Plot]


class AtRisk(NamedTuple):
    group: str
    counts: Sequence[str]  # one for each tick of the time axis


class Curves(NamedTuple):
    """Survival or incidence, over a table of the numbers at risk."""

    plot: Plot
    at_risk: Sequence[AtRisk]
    title_of_counts: str = "Number at risk"


class ForestRow(NamedTuple):
    name: str
    text: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    is_indented: bool = False
    is_summary: bool = False  # It is drawn as a diamond.


class Forest(NamedTuple):
    title: str  # of the axis and of the column of figures
    rows: Sequence[ForestRow]
    is_logarithmic: bool
    mark: float | None  # where the upright line stands


class Balance(NamedTuple):
    """A Love plot: each covariate's absolute standardised difference before and after weighting."""

    names: Sequence[str]
    before: Sequence[float | None]
    after: Sequence[float | None]
    limit: float


class Stage(NamedTuple):
    """A box of a flow diagram, with the lines on those who were left out on the way to it."""

    lines: Sequence[str]
    excluded: Sequence[str] = ()


class Flow(NamedTuple):
    trunk: Sequence[Stage]
    branches: Sequence[Stage] = ()


class TermPanels(NamedTuple):
    """The curves of an additive model's columns."""

    panels: Sequence[Scaled]


class HeatMaps(NamedTuple):
    """An additive model's pairs, on one scale of colours."""

    maps: Sequence[HeatMap]
    legend: Legend


Drawing = Panels | Curves | Forest | Balance | Flow | TermPanels | HeatMaps
