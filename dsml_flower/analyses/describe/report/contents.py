"""The lines of Table 1, and its survival curves."""

from typing import Literal, NamedTuple

StatisticName = Literal[
    "rows", "patients", "weight", "effective", "count", "percent", "mean", "sd", "median", "q1", "q3", "missing",
    "followed", "events", "ci_low", "ci_high", "noise_sd",
]  # fmt: skip


class Weighting(NamedTuple):
    """How the figures are weighted."""

    kind: Literal["frequency", "sampling", "propensity"]
    column: str | None = None  # of frequency or sampling weights
    estimand: str | None = None  # of propensity weights
    imputations: int | None = None
    has_mean_curves: bool = False  # They are of the mean weights over the imputations, and not pooled.
    at_risk: Literal["rows", "weights"] = "rows"  # what a curve's numbers at risk and of events count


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
    """One group's Kaplan-Meier curve, with its pointwise 95% intervals.

    With competing events, `survival` is free of any event, and `incidence` is the risk of the one that is studied.
    """

    group: str
    times: list[float]
    survival: list[float]
    low: list[float]
    high: list[float]
    at_risk: list[int | None]  # None is withheld
    events: list[int]  # so far
    rows: int = 0
    all_events: int | None = None  # None is withheld
    incidence: list[float] | None = None
    incidence_low: list[float] | None = None
    incidence_high: list[float] | None = None
    incidence_margin: list[float] | None = None  # how far a policy's rounding may have moved it, if not held close


class LogRank(NamedTuple):
    statistic: float
    df: int
    p_value: float


class Comparison(NamedTuple):
    """The log-rank test of the groups, or why there is none."""

    test: LogRank | None
    obstacle: str = ""
    groups: tuple[str, ...] = ()  # those that it compares, if they are not all
    strata: tuple[str, ...] = ()  # beside the site
    is_cause_specific: bool = False
    is_robust: bool = False  # It is weighted, and its variance is a sandwich.
