"""How well a model predicts, and how its settings were chosen. A figure of None is undefined."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from dsml_flower.report.two_stage import TwoStage

Measure = Literal["accuracy", "balanced_accuracy"]
VerdictMeasure = Literal[Measure, "brier"]
VerdictWords = Literal["better", "worse", "about the same", "too few rows to tell", "too few of a class to tell"]
LOSSES = ("log_loss", "brier", "rmse", "mae", "mean_deviance")  # the measures in which lower is better


class CalibrationBin(NamedTuple):
    """The rows whose probability falls in one bin: their mean probability, and their share of events."""

    predicted: float
    observed: float
    rows: int


class Unwithheld(NamedTuple):
    """The held-back rows whose classes the sites told."""

    rows: int
    accuracy: float


class Gain(NamedTuple):
    """The shared model's score minus that of the site's `own` model, with the 95% interval of that difference."""

    own: float
    difference: float
    low: float
    high: float


class Verdict(NamedTuple):
    """Whether the shared model does better than a model that a site trained alone."""

    gains: dict[VerdictMeasure, Gain | None]
    measure: VerdictMeasure  # the one that decides the verdict
    words: VerdictWords

    @property
    def gain(self) -> Gain | None:
        return self.gains[self.measure]


class Estimate(NamedTuple):
    """A figure with its 95% interval, if it has one."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def bound(self) -> str | None:
        """The word "over" or "under", if the value is only a bound because a few patients would show.

        Such a value is stored as one end of the interval, whose other end is 1 or 0.
        So (0.95, 0.95, 1) is "over 0.95".
        """
        if self.value is None:
            return None
        if self.value == self.low and self.high == 1 and self.value < 1:
            return "over"
        if self.value == self.high and self.low == 0 and self.value > 0:
            return "under"
        return None

    def as_stored(self, name: str) -> dict[str, float | None]:
        """Return it by its keys in a file. A bound has its own key, so that nobody takes it for an estimate."""
        keys = (name, f"{name}_low", f"{name}_high")
        if self.bound:
            return {**dict.fromkeys(keys), f"{name}_{self.bound}": self.value}
        return dict(zip(keys, self, strict=True))


class RiskGroup(NamedTuple):
    """A point of a calibration curve. The interval is that of the observed share."""

    predicted: float
    observed: float
    low: float
    high: float
    rows: int


class RiskAtTime(NamedTuple):
    """The risk that some patients were seen to have by a time, the risk that the model expects, and their ratio."""

    observed: Estimate = Estimate()
    expected: float | None = None
    ratio: Estimate = Estimate()


class Benefit(NamedTuple):
    """A point of a decision curve: the net benefit of the model, and of treating everyone."""

    threshold: float
    model: float
    treat_all: float


@dataclass(frozen=True, kw_only=True)
class Measured:
    """A model's measures on some rows. A classifier has `Scores`, except at a single site of a masked study."""

    rows: int
    figures: dict[str, Estimate]  # by their keys in report.json

    def of(self, name: str) -> float | None:
        """Return the value of a measure, which may be only a bound, or None if it is unknown."""
        return self.figures.get(name, Estimate()).value

    def estimate_of(self, name: str) -> float | None:
        """Return a figure, or None if it is only a bound, which must not be averaged, ranked or shown as a number."""
        figure = self.figures.get(name, Estimate())
        return None if figure.bound else figure.value


@dataclass(frozen=True, kw_only=True)
class Scores(Measured):
    """A classifier's measures, curves and confusion matrix."""

    accuracy: float
    baseline_accuracy: float | None  # of always guessing the commonest class
    balanced_accuracy: float | None
    baseline_balanced_accuracy: float | None
    measure: Measure  # the headline measure of a model without probabilities
    beats_baseline: bool | None
    auc: float | None
    log_loss: float | None
    calibration: list[CalibrationBin] | None
    roc: list[list[float]] | None
    partly_withheld: bool  # A site kept back a class of which it had too few, so some figures are without it.
    merged: bool = False  # A policy merged the scores, so the counts and curves are rounded.
    unwithheld: Unwithheld | None
    auc_within_sites: float | None
    average_precision_bounds: list[float] | None  # between which it lies, given that the scores came in bins
    confusion: list[list[int | None]]
    precision_recall: list[list[float]] | None
    calibration_curve: list[RiskGroup] | None
    decision_curve: list[Benefit] | None
    threshold: float | None

    @property
    def score(self) -> float:
        """The value of the headline `measure`."""
        return getattr(self, self.measure)

    @property
    def leads_with_auc(self) -> bool:
        """A model with probabilities is judged by how it ranks rows and by its calibration, at no threshold."""
        return self.log_loss is not None and self.auc is not None


class Validated(NamedTuple):
    """One site's part of a validation."""

    name: str
    scores: Scores | Measured | None  # None in the folds of a masked study, which learns only the verdict
    verdict: Verdict | None  # where the site trained a model of its own


class Validation(NamedTuple):
    """A model's scores on rows that it was not trained on, over all sites and at each."""

    method: str
    scores: Scores | Measured
    verdict: Verdict | None
    sites: list[Validated]
    left_out: tuple[str, ...] = ()  # the sites that are in no figure, since the others' would have given theirs away
    two_stage: Mapping[str, TwoStage] = {}  # by measure, where whole sites were scored


class Candidate(NamedTuple):
    """One combination of settings that was tried."""

    settings: dict[str, Any]
    score: float | None  # None if it could not be fitted
    bound: str | None = None  # "over" or "under", if the score is only that


class Tuning(NamedTuple):
    """How the settings were chosen. Its scores chose them, so they are no estimate of performance."""

    metric: str
    candidates: list[Candidate]
    chosen: dict[str, Any]
    by_fold: list[dict[str, Any]]  # what each validated fold chose without its own rows
