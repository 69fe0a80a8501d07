"""The lines of Table 1, and its survival curves."""

from typing import Literal, NamedTuple

StatisticName = Literal[
    "rows", "patients", "count", "percent", "mean", "sd", "median", "q1", "q3", "missing", "followed", "events"
]


class CountRange(NamedTuple):
    """The ends between which a withheld count lies."""

    low: int
    high: int


class Statistic(NamedTuple):
    """A line of Table 1, with a value for each group."""

    column: str
    level: str | None
    statistic: StatisticName
    values: list[int | float | None]
    withheld: list[bool]
    smd: float | None  # on a column's first line
    ranges: list[CountRange | None] | None = None  # for the withheld counts that may be given roughly


class Survival(NamedTuple):
    """One group's Kaplan-Meier curve, with its pointwise 95% intervals."""

    group: str
    times: list[float]
    survival: list[float]
    low: list[float]
    high: list[float]
    at_risk: list[int | None]  # None is withheld
    events: list[int]  # so far
    rows: int = 0
    all_events: int | None = None  # None is withheld
