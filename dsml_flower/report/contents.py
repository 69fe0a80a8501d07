"""What a report holds. report.json, the terminal and the page are views of these. None is undefined."""

from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

Measure = Literal["accuracy", "balanced_accuracy"]
VerdictMeasure = Literal[Measure, "brier"]
VerdictWords = Literal["better", "worse", "about the same", "too few rows to tell", "too few of a class to tell"]
StatisticName = Literal[
    "rows", "patients", "count", "percent", "mean", "sd", "median", "q1", "q3", "missing", "followed", "events"
]
Kind = Literal["strategy", "baseline", "alone", "guess"]  # of a method in a comparison
LOSSES = ("log_loss", "brier", "rmse", "mae", "mean_deviance")  # the measures in which lower is better


class Routine(str):
    """A note that changes no reading of the result. The page has it, and a summary only if it is verbose."""


class CalibrationBin(NamedTuple):
    predicted: float
    observed: float
    rows: int


class Unwithheld(NamedTuple):
    """The held-back rows whose classes the sites told."""

    rows: int
    accuracy: float


class Gain(NamedTuple):
    """The shared model's score less the site's `own`, with its 95% interval."""

    own: float
    difference: float
    low: float
    high: float


class Verdict(NamedTuple):
    gains: dict[VerdictMeasure, Gain | None]
    measure: VerdictMeasure  # that decides
    words: VerdictWords

    @property
    def gain(self) -> Gain | None:
        return self.gains[self.measure]


class Estimate(NamedTuple):
    """With its 95% interval, if it has one."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def bound(self) -> str | None:
        """Where a few patients would show, the value is only a bound, and is also one end of the interval."""
        if self.value is None:
            return None
        if self.value == self.low and self.value < 1 == self.high:
            return "over"
        if self.value == self.high and self.value > 0 == self.low:
            return "under"
        return None

    def as_stored(self, name: str) -> dict[str, float | None]:
        """By its keys in a file. A bound has a key of its own, so that nobody takes it for an estimate."""
        keys = (name, f"{name}_low", f"{name}_high")
        if self.bound:
            return {**dict.fromkeys(keys), f"{name}_{self.bound}": self.value}
        return dict(zip(keys, self, strict=True))


class RiskGroup(NamedTuple):
    """The interval is the observed share's."""

    predicted: float
    observed: float
    low: float
    high: float
    rows: int


class Benefit(NamedTuple):
    threshold: float
    model: float
    treat_all: float


@dataclass(frozen=True, kw_only=True)
class Measured:
    """All that is known of another family than binomial, and of a site in a masked evaluation."""

    rows: int
    figures: dict[str, Estimate]  # by their keys in report.json

    def of(self, name: str) -> float | None:
        return self.figures.get(name, Estimate()).value

    def estimate_of(self, name: str) -> float | None:
        """None for a figure that is only a bound, which must not be averaged, ranked or shown as a plain number."""
        figure = self.figures.get(name, Estimate())
        return None if figure.bound else figure.value


@dataclass(frozen=True, kw_only=True)
class Scores(Measured):
    accuracy: float
    baseline_accuracy: float | None
    balanced_accuracy: float | None
    baseline_balanced_accuracy: float | None
    measure: Measure  # that leads, for a model without probabilities
    beats_baseline: bool | None
    auc: float | None
    log_loss: float | None
    calibration: list[CalibrationBin] | None
    roc: list[list[float]] | None
    partly_withheld: bool
    merged: bool = False  # by a policy, so that its counts and curves are rounded
    unwithheld: Unwithheld | None
    auc_within_sites: float | None
    average_precision_bounds: list[float] | None  # that binning leaves
    confusion: list[list[int | None]]
    precision_recall: list[list[float]] | None
    calibration_curve: list[RiskGroup] | None
    decision_curve: list[Benefit] | None
    threshold: float | None

    @property
    def score(self) -> float:
        return getattr(self, self.measure)

    @property
    def leads_with_auc(self) -> bool:
        """A model with probabilities is judged by how it ranks rows and by its calibration, at no threshold."""
        return self.log_loss is not None and self.auc is not None


class Validated(NamedTuple):
    name: str
    scores: Scores | Measured | None  # of its folds, a masked study learns only a site's verdict
    verdict: Verdict | None  # where the site trained a model of its own


class Validation(NamedTuple):
    method: str
    scores: Scores | Measured
    verdict: Verdict | None
    sites: list[Validated]
    left_out: tuple[str, ...] = ()  # the sites that are in no figure, since the others' would have given theirs away


class Candidate(NamedTuple):
    settings: dict[str, Any]
    score: float | None  # None if it could not be fitted
    bound: str | None = None  # "over" or "under", if the score is only that


class Tuning(NamedTuple):
    """The scores chose the settings, so they are no estimate of performance."""

    metric: str
    candidates: list[Candidate]
    chosen: dict[str, Any]
    by_fold: list[dict[str, Any]]  # what each validated fold chose without its own rows


class Vote(NamedTuple):
    accuracy_matrix: list[list[float | None]]
    votes: list[str | None]
    winner: str


class Figures(NamedTuple):
    """The interval is the ratio's: of odds, rates or hazards. A measurement has no ratio, and it is the estimate's."""

    estimate: float | None = None
    std_error: float | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None


class Coefficient(NamedTuple):
    term: str
    outcome: str | None  # the class
    reference: str | None
    estimate: float | None = None  # from here, as in `Figures`
    std_error: float | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    unadjusted: Figures | None = None
    within_sites: Figures | None = None  # adjusted for site as well
    differs_within_sites: bool = False  # by enough to change a conclusion
    units: int = 1  # of its column, for which the terminal and the page give the ratio
    withheld: bool = False  # a site's intercept, by its policy

    @property
    def figures(self) -> Figures:
        return Figures(self.estimate, self.std_error, self.ratio, self.ci_low, self.ci_high, self.p_value)


class Covariance(NamedTuple):
    terms: list[str]
    matrix: list[list[float | None]]


class WaldTest(NamedTuple):
    term: str
    statistic: float | None
    df: int
    p_value: float | None


class LikelihoodRatio(NamedTuple):
    against: str
    statistic: float
    df: int
    p_value: float | None
    log_likelihood: float  # of that other model
    aic: float


class Curve(NamedTuple):
    """A spline's part of the linear function, less that at `reference`, with its 95% band."""

    term: str
    column: str
    outcome: str | None
    knots: list[float]
    reference: float
    values: list[float]
    estimates: list[float]
    low: list[float]
    high: list[float]


class SiteCoefficient(NamedTuple):
    site: str
    term: str
    outcome: str | None
    withheld: bool
    figures: Figures


class Heterogeneity(NamedTuple):
    term: str
    outcome: str | None
    sites: int
    q: float | None = None
    p_value: float | None = None
    i_squared: float | None = None
    tau_squared: float | None = None


class Estimates(NamedTuple):
    coefficients: list[Coefficient]
    reference_class: str | None
    collinear: list[str]
    not_estimable: list[str]
    family: str
    errors: Literal["model", "robust", "clustered"]
    log_likelihood: float
    deviance: float
    aic: float | None
    parameters: int
    dispersion: float | None
    covariance: Covariance | None
    wald_tests: list[WaldTest]
    splines: list[Curve]
    likelihood_ratio: LikelihoodRatio | None = None
    by_site: list[SiteCoefficient] | None = None
    heterogeneity: list[Heterogeneity] | None = None
    sampling_weights: bool = False  # or else any weights are frequencies
    conditional_sites: int = 0  # whose likelihood is conditional, in the model or else in its adjustment for site


class CountRange(NamedTuple):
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
    group: str
    times: list[float]
    survival: list[float]
    low: list[float]
    high: list[float]
    at_risk: list[int | None]  # None is withheld
    events: list[int]  # so far
    rows: int = 0
    all_events: int | None = None  # None is withheld


class FollowUp(NamedTuple):
    """What a survival study took for the event. A count of None is withheld or unknown."""

    status: str
    event: list[str]
    censored: list[str]
    recoded: list[str]
    may_censor_other_events: bool
    time: str
    rows: int | None
    patients: int | None
    events: int | None


class TableOne(NamedTuple):
    by: str | None
    groups: list[str]  # all rows first
    table1: list[Statistic]
    survival: list[Survival]


class WithheldSteps(NamedTuple):
    """Of a flow of rows in which some step left out `fewer_than` so many patients, or none."""

    fewer_than: int
    at_least: dict[str, int]  # for each number that is None, the sum of its parts that were not withheld
    at_each_site: bool  # each site judged its own rows
    of_patients: bool  # a patient can have several rows


class RowsFlow(NamedTuple):
    read: int | None
    outside_where: int | None
    without_outcome: int | None
    incomplete: int | None
    zero_weight: int | None
    analysed: int
    unnamed_class: int | None = 0  # of a class that no site's policy would name
    includes_unnamed_class: bool = False  # nobody counted those rows, so they are among the `analysed`
    withheld: WithheldSteps | None = None
    small_sites: int = 0  # that took part with a few patients or with none, which nobody is to learn


class Convergence(NamedTuple):
    measure: str
    values: list[float] | list[int]
    settled: bool


class Learnt(NamedTuple):
    """By the coordinator, in the words of the replies' declarations."""

    only_as_totals: list[str]
    about_each_site: list[str]


class Sent(NamedTuple):
    """The kinds of disclosure among the sites' replies."""

    masked: list[str]
    in_the_clear: list[str]


@dataclass(kw_only=True)
class Findings:
    """What a method has to say. `figures` are further numbers, each under its own key of report.json."""

    vote: Vote | None = None
    estimates: Estimates | None = None
    table1: TableOne | None = None
    convergence: Convergence | None = None
    figures: dict[str, int | float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Traffic:
    bytes_sent: int = 0
    bytes_received: int = 0
    rows_disclosed: int = 0


@dataclass(kw_only=True)
class Holding:
    name: str
    rows: int | None  # None is withheld
    class_counts: dict[str, int | None]  # None is withheld


@dataclass(kw_only=True)
class Participant(Traffic, Holding):
    unlabelled_rows: int | None  # a masked study learns only totals
    unlisted_rows: int | None
    controls: dict[str, int | None] | None
    groups: int | None
    incomplete_rows: int | None
    withheld: list[str]
    key_fingerprint: str | None


@dataclass(kw_only=True)
class Absentee(Traffic):
    name: str
    cause: str
    had_no_rows: bool = False  # or too few; it did not refuse or fail
    rows: int | None = None  # 0 if it is known to have had none


@dataclass(kw_only=True)
class Report(Findings):
    strategy: str
    label: str
    classes: list[str]
    columns: list[str]
    trips: int
    rows_disclosed: int
    bytes_sent: int
    sites: list[Participant]
    absent: list[Absentee]
    settings: dict[str, Any]
    seconds: float
    masked: bool
    learnt: Learnt
    sent: Sent
    class_counts: dict[str, int | None]  # over all sites
    rows_flow: RowsFlow | None = None  # unknown if some sites mask their counts and too few do for a total
    groups: int | None = None  # over all sites, under --group
    follow_up: FollowUp | None = None
    validation: Validation | None = None
    tuning: Tuning | None = None
    threshold: float | None = None  # of the delivered model, if one was asked for
    event: str | None = None  # of two classes, the one that sensitivity and the like are of
    test: Scores | Measured | None = None
    trained_on_test: bool = False
    run: str | None = None  # Flower's id, in a deployment
    cohort_id: str | None = None  # by which the sites remember its rows, if any keeps a memory

    @property
    def rows(self) -> int:
        """That were analysed."""
        return self.rows_flow.analysed if self.rows_flow else sum(site.rows or 0 for site in self.sites)

    @property
    def scored(self) -> dict[str, Measured]:
        """The figures over all sites, by what was scored."""
        overall = {"all sites": self.validation.scores} if self.validation else {}
        return overall | ({"training file" if self.trained_on_test else "test file": self.test} if self.test else {})

    @property
    def classified(self) -> dict[str, Scores]:
        return {name: one for name, one in self.scored.items() if isinstance(one, Scores)}


class Costs(NamedTuple):
    """Of one fit. Pooling has no trips."""

    trips: float | None
    bytes_sent: float | None
    rows_disclosed: float
    seconds: float


class Contender(NamedTuple):
    name: str
    kind: Kind
    by_seed: list[Scores]
    costs: Costs
    settings: dict[str, Any]

    @property
    def scores(self) -> Scores:
        """The first seed's, which give the curves."""
        return self.by_seed[0]

    def mean(self, measure: str) -> float | None:
        return fmean(values) if (values := self._known(measure)) else None

    def spread(self, measure: str) -> float | None:
        return stdev(values) if len(values := self._known(measure)) > 1 else None

    def _known(self, measure: str) -> list[float]:
        return [value for one in self.by_seed if (value := one.estimate_of(measure)) is not None]


class Failed(NamedTuple):
    name: str
    kind: Kind
    failure: str
    bad_input: bool


class Compared(NamedTuple):
    """All methods at one skew. The `sites` are the first seed's."""

    skew: float | None
    sites: list[Holding]
    results: list[Contender | Failed]

    @property
    def done(self) -> list[Contender]:
        return [result for result in self.results if isinstance(result, Contender)]


@dataclass(kw_only=True)
class Comparison:
    label: str
    classes: list[str]
    method: str
    metric: str
    seeds: list[int]
    skew_by: str
    searched: dict[str, list[Any]]
    splits: list[Compared]
    notes: list[str]
    warnings: list[str]
