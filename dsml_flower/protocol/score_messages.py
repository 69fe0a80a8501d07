"""The messages by which models are scored on rows that they were not trained on.

A site makes one `Evaluation` of a classifier. In the clear it sends that. In a masked study it sends the same figures,
under the same names, as its part of the `ScoreTotals`. A single number that is to be masked is an array of length 1.

The *shared* model is the study's, and a site's *own* is the one that it would have trained alone. Under a policy,
scores are *merged*: pooled into bins of several patients, with small counts rounded or withheld. *Unsure* rows are
those that a count rounded to 0 may hide, and *lost* is what merging took from a measure, to be added back. A *small*
site may add to a masked total, but its own rows fall short of a rule on figures.
"""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from dsml_flower.disclosure.dominance import MAGNITUDES, quantities_of
from dsml_flower.models.tally import WITHHELD, BrierSums, Comparison, Tally, WithheldLosses, scored_classes
from dsml_flower.protocol.declarations import Discloses, summed_fields
from dsml_flower.protocol.messages import Body, Reply, Request, Sums, SumsRequest
from dsml_flower.report.scores import Measure, VerdictWords
from dsml_flower.support.serialisation.arrays import Arrays, checked, digest_of
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

Among = Literal["all", "large", "small"]  # a large site may give figures of its own
_Number = FiniteFloat | None
_Effect = Annotated[FiniteFloat, Field(ge=1), Discloses("results", "how alike a patient's rows score")]

# What several fields of a site's own evaluation disclose.
_OWN_BRIER = Discloses("results", "a summed Brier score")
_OWN_CLASS_COUNTS = Discloses("counts", "rows and correct rows, by class")
_OWN_BIN_COUNTS = Discloses("counts", "the rows in each bin of scores")
_OWN_BIN_SCORES = Discloses("results", "each bin's mean score")
_OWN_CLASS_COMPARISON = Discloses("counts", "the rows that only one of two models gets right, by class")
_OWN_BRIER_DIFFERENCE = Discloses("results", "its Brier score less that of its own model")
_OWN_LOST = Discloses("results", "what merging scores took from the AUC")
_OWN_WITHHELD_LOSSES = Discloses("results", "bounds on losses that are withheld")

# What several fields of a total disclose.
_COUNTS = Discloses("counts", "the held-back rows that each model gets right")
_CLASS_COUNTS = Discloses("counts", "those by class")
_BIN_COUNTS = Discloses("counts", "the rows of each class in some hundreds of bins of scores")
_PATIENTS = Discloses("counts", "the patients behind those rows")
_UNSURE = Discloses("counts", "a bound on the rows that rounding hides")
_WITHHOLDING_SITES = Discloses("counts", "how many sites withhold a figure", of_sites=True)
_LOSSES = Discloses("moments", "a log loss, a Brier score, the expected events, and how alike a patient's rows score")
_WITHHELD_LOSSES = Discloses("moments", "bounds on losses that are withheld")
_BRIER_DIFFERENCE = Discloses("moments", "the Brier score less that of the sites' own models")
_PAIRS = Discloses("moments", "the AUC within sites")
_LOST = Discloses("moments", "what merging scores took from the AUC")
_SIGMOID = Discloses("moments", "sums that fit a logistic curve to the scores")
_ERRORS = Discloses("moments", "sums of the model's errors, or of the pairs that it ranks rightly")
_DOMINANCE = Discloses("moments", "how many patients the errors rest on")
_PATIENTS_AT_SMALL_SITES = Discloses("counts", "the patients at those sites, and their outcomes")


class Scoring(Body):
    """The models that a site is to score. One request covers all folds, so that only their total leaves the site."""

    arrays: Arrays  # the models, stacked
    schemas: tuple[Schema, ...]
    parts: tuple[int | None, ...]  # which each is scored on; None is all rows
    reported: bool = False  # or else the scores only choose something
    scored_at: tuple[str, ...] = ()  # the site that each model is for, where masked totals leave sites out in turn
    among: Among = "all"  # the sites that add to the total; the others add zeros
    merged_first: bool = False  # too few sites add to the total, so each is to hold its own part to its rules


class Evaluation(Reply, name="study.Evaluation"):
    """A `Tally` of the shared model over all held-back rows, and its `Comparison` with the site's own model."""

    rows: Annotated[PositiveInt, Discloses("names", "the number of held-back rows")]
    correct: Annotated[NonNegativeInt, Discloses("results", "how many are predicted rightly")]
    log_loss: Annotated[_Number, Discloses("results", "a summed log loss")]
    brier: Annotated[_Number, _OWN_BRIER]
    brier_squares: Annotated[FiniteFloat, _OWN_BRIER]  # the sum of the squares of each row's part in it
    expected: Annotated[_Number, Discloses("results", "the events that the model expects")]
    class_rows: Annotated[np.ndarray, _OWN_CLASS_COUNTS]
    class_correct: Annotated[np.ndarray, _OWN_CLASS_COUNTS]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bin_cases: Annotated[np.ndarray, _OWN_BIN_COUNTS]  # the rows that are of the bin's class
    bin_rows: Annotated[np.ndarray, _OWN_BIN_COUNTS]
    bin_classes: Annotated[np.ndarray, _OWN_BIN_SCORES]  # the class whose scores the bin holds
    bin_scores: Annotated[np.ndarray, _OWN_BIN_SCORES]
    exact: Annotated[bool, Discloses("names", "whether the scores in a bin are equal")]
    only_shared: Annotated[NonNegativeInt, Discloses("results", "the rows that only the shared model gets right")]
    only_own: Annotated[NonNegativeInt, Discloses("results", "those that only its own gets right")]
    class_only_shared: Annotated[np.ndarray, _OWN_CLASS_COMPARISON]
    class_only_own: Annotated[np.ndarray, _OWN_CLASS_COMPARISON]
    brier_difference: Annotated[_Number, _OWN_BRIER_DIFFERENCE]
    brier_difference_variance: Annotated[FiniteFloat, _OWN_BRIER_DIFFERENCE]
    design_effect: _Effect
    outcome_effect: _Effect
    # The rest is empty or 0, unless a policy merged the scores.
    unsure_right: Annotated[np.ndarray, _UNSURE]  # by class, and then for all
    unsure_wrong: Annotated[np.ndarray, _UNSURE]
    lost_area: Annotated[np.ndarray, _OWN_LOST]  # by class
    lost_variance: Annotated[np.ndarray, _OWN_LOST]
    lost_precision: Annotated[np.ndarray, _OWN_LOST]
    withheld_rows: Annotated[FiniteFloat, _OWN_WITHHELD_LOSSES]
    max_withheld_log_loss: Annotated[FiniteFloat, _OWN_WITHHELD_LOSSES]
    max_withheld_brier: Annotated[FiniteFloat, _OWN_WITHHELD_LOSSES]

    @classmethod
    def of(cls, tally: Tally, comparison: Comparison) -> "Evaluation":
        """Return the message that has each of their figures in a field of its own."""
        class_rows, class_correct = tally.by_class.T
        bin_classes, bin_cases, bin_scores, bin_rows = tally.bins.T
        brier, brier_squares = tally.brier or (None, 0.0)
        unsure_right, unsure_wrong = np.empty((2, 0), np.int64) if tally.unsure is None else tally.unsure.T
        lost_area, lost_variance, lost_precision = np.empty((3, 0)) if tally.lost is None else tally.lost.T
        withheld_rows, max_withheld_log_loss, max_withheld_brier = tally.withheld_losses
        if withheld_rows:  # With the own model's Brier score, the difference would give the withheld one away.
            comparison = Comparison(comparison.only_right)
        only_shared, only_own = comparison.only_right.T
        return cls(
            rows=tally.rows,
            correct=tally.correct,
            log_loss=tally.log_loss,
            brier=brier,
            brier_squares=brier_squares,
            expected=tally.expected,
            class_rows=class_rows,
            class_correct=class_correct,
            confusion=tally.confusion,
            bin_cases=bin_cases,
            bin_rows=bin_rows,
            bin_classes=bin_classes,
            bin_scores=bin_scores,
            exact=tally.exact,
            only_shared=int(only_shared[-1]),
            only_own=int(only_own[-1]),
            class_only_shared=only_shared[:-1],
            class_only_own=only_own[:-1],
            brier_difference=comparison.brier_difference,
            brier_difference_variance=comparison.brier_difference_variance,
            design_effect=tally.design_effect,
            outcome_effect=tally.outcome_effect,
            unsure_right=unsure_right,
            unsure_wrong=unsure_wrong,
            lost_area=lost_area,
            lost_variance=lost_variance,
            lost_precision=lost_precision,
            withheld_rows=withheld_rows,
            max_withheld_log_loss=max_withheld_log_loss,
            max_withheld_brier=max_withheld_brier,
        )

    @property
    def is_merged(self) -> bool:
        """Whether a policy merged the scores. Only then are the bounds on unsure rows filled in."""
        return bool(self.unsure_right.size)

    def tally(self) -> Tally:
        """Return the `Tally` that `of` was given."""
        unsure = None
        lost = None
        if self.is_merged:
            unsure = np.column_stack([self.unsure_right, self.unsure_wrong])
            lost = np.column_stack([self.lost_area, self.lost_variance, self.lost_precision])
        return Tally(
            rows=self.rows,
            correct=self.correct,
            log_loss=self.log_loss,
            by_class=np.column_stack([self.class_rows, self.class_correct]),
            bins=np.column_stack([self.bin_classes, self.bin_cases, self.bin_scores, self.bin_rows]),
            confusion=self.confusion,
            brier=None if self.brier is None else BrierSums(self.brier, self.brier_squares),
            expected=self.expected,
            exact=self.exact,
            design_effect=self.design_effect,
            outcome_effect=self.outcome_effect,
            unsure=unsure,
            lost=lost,
            withheld_losses=WithheldLosses(self.withheld_rows, self.max_withheld_log_loss, self.max_withheld_brier),
        )


_CLASS_FIELDS = ("class_rows", "class_correct", "class_only_shared", "class_only_own")
_UNSURE_FIELDS = ("unsure_right", "unsure_wrong")
_LOST_FIELDS = ("lost_area", "lost_variance", "lost_precision")
BINNED_FIELDS = ("bin_cases", "bin_rows", "bin_control_patients", "bin_case_patients")  # of `ScoreTotals`


class Evaluate(Scoring, Request[Evaluation], name="study.Evaluate"):
    """Asks for a site's evaluation in the clear."""

    doing = "scoring the held-back rows"
    own: dict[str, Any] | None = None  # how a site would have trained alone; `method` names a registered trainer

    def check(self, reply: Evaluation, schema: Schema) -> None:
        """Raise ValueError unless the reply's arrays have the right shapes, and its counts agree with each other."""
        _check_shapes(reply, schema.outcome.count)
        if not _counts_add_up(reply):
            raise ValueError("its counts do not add up")


def _check_shapes(reply: Evaluation, n_classes: int) -> None:
    """Raise ValueError unless each array has its shape, and each count by class is an integer."""
    arrays = vars(reply)
    for name in _CLASS_FIELDS:
        checked(arrays, name, (n_classes,), "i")
    checked(arrays, "confusion", (n_classes, n_classes), "i")
    n_bins = len(checked(arrays, "bin_rows", (None,)))
    for name in ("bin_cases", "bin_classes", "bin_scores"):
        checked(arrays, name, (n_bins,))
    if reply.is_merged:
        for name in _UNSURE_FIELDS:
            checked(arrays, name, (n_classes + 1,), "i")
        for name in _LOST_FIELDS:
            checked(arrays, name, (n_classes,))


def _counts_add_up(reply: Evaluation) -> bool:
    """Whether no count exceeds one that it is part of. A count that is `WITHHELD` is -1."""
    smallest_count = min(getattr(reply, name).min() for name in (*_CLASS_FIELDS, "confusion"))
    right_by_one_model = np.maximum(reply.class_only_shared, 0) + np.maximum(reply.class_only_own, 0)
    return bool(
        reply.only_shared <= reply.correct
        and reply.correct + reply.only_own <= reply.rows
        and smallest_count >= WITHHELD
        and np.all(reply.class_correct <= reply.class_rows)
        and np.all(right_by_one_model <= np.maximum(reply.class_rows, 0))
        and np.all((reply.bin_rows >= 1) & (reply.bin_rows <= reply.rows))
        and np.all((reply.bin_cases >= 0) & (reply.bin_cases <= reply.bin_rows))
        and 0 <= reply.withheld_rows <= reply.rows
    )


class ScoreTotals(Sums):
    """The figures of an `Evaluation` in a form that adds up over sites, and what the rules need to judge the total.

    A withheld count adds 0. The bins are those of the request, by scored class and then by bin.
    """

    scored_rows: Annotated[np.ndarray, _COUNTS]
    correct: Annotated[np.ndarray, _COUNTS]
    only_shared: Annotated[np.ndarray, _COUNTS]
    only_own: Annotated[np.ndarray, _COUNTS]
    class_rows: Annotated[np.ndarray, _CLASS_COUNTS]
    class_correct: Annotated[np.ndarray, _CLASS_COUNTS]
    class_only_shared: Annotated[np.ndarray, _CLASS_COUNTS]
    class_only_own: Annotated[np.ndarray, _CLASS_COUNTS]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bin_cases: Annotated[np.ndarray, _BIN_COUNTS]
    bin_rows: Annotated[np.ndarray, _BIN_COUNTS]
    class_patients: Annotated[np.ndarray, _PATIENTS]  # and last, those of classes that the study does not know
    confusion_patients: Annotated[np.ndarray, _PATIENTS]
    bin_control_patients: Annotated[np.ndarray, _PATIENTS]
    bin_case_patients: Annotated[np.ndarray, _PATIENTS]
    unsure_right: Annotated[np.ndarray, _UNSURE]
    unsure_wrong: Annotated[np.ndarray, _UNSURE]
    merging_sites: Annotated[np.ndarray, Discloses("counts", "how many sites merged their scores first", of_sites=True)]
    withholding_sites: Annotated[np.ndarray, _WITHHOLDING_SITES]  # for each class
    log_loss: Annotated[np.ndarray, _LOSSES]
    brier: Annotated[np.ndarray, _LOSSES]
    brier_squares: Annotated[np.ndarray, _LOSSES]
    brier_squares_by_patient: Annotated[np.ndarray, _LOSSES]
    expected: Annotated[np.ndarray, _LOSSES]
    rows_times_design_effect: Annotated[np.ndarray, _LOSSES]
    rows_times_outcome_effect: Annotated[np.ndarray, _LOSSES]
    withheld_rows: Annotated[np.ndarray, _WITHHELD_LOSSES]
    max_withheld_log_loss: Annotated[np.ndarray, _WITHHELD_LOSSES]
    max_withheld_brier: Annotated[np.ndarray, _WITHHELD_LOSSES]
    brier_difference: Annotated[np.ndarray, _BRIER_DIFFERENCE]
    brier_difference_variance: Annotated[np.ndarray, _BRIER_DIFFERENCE]
    brier_difference_rows: Annotated[np.ndarray, _BRIER_DIFFERENCE]  # the rows of the sites that gave one
    concordant_pairs: Annotated[np.ndarray, _PAIRS]  # by class: a case and a control of one site, in the right order
    pairs: Annotated[np.ndarray, _PAIRS]
    lost_area: Annotated[np.ndarray, _LOST]
    lost_variance: Annotated[np.ndarray, _LOST]
    lost_precision: Annotated[np.ndarray, _LOST]
    verdict: Annotated[VerdictWords | None, Discloses("results", "whether the shared model beats its own, in a word")]


class SumScores(Scoring, SumsRequest[ScoreTotals], name="totals.SumScores"):
    """Asks for a site's evaluation as its part of a masked total."""

    doing = Evaluate.doing
    own: dict[str, Any] | None = None  # as in `Evaluate`
    measure: Measure  # by which a site gives its verdict
    edges: np.ndarray  # each is the least score of a bin, after the first bin

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shapes. A field that is not named here is a single number."""
        n_classes = schema.outcome.count
        by_class = (*_CLASS_FIELDS, *_LOST_FIELDS, "withholding_sites", "concordant_pairs", "pairs")
        return {
            **dict.fromkeys(summed_fields(ScoreTotals), (1,)),
            **dict.fromkeys(by_class, (n_classes,)),
            **dict.fromkeys((*_UNSURE_FIELDS, "class_patients"), (n_classes + 1,)),
            **dict.fromkeys(("confusion", "confusion_patients"), (n_classes, n_classes)),
            **dict.fromkeys(BINNED_FIELDS, (len(scored_classes(n_classes)), len(self.edges) + 1)),
        }


class SigmoidSums(Sums):
    """For each pair of classes, the logistic loss at its line, and its derivatives by the slope and the intercept."""

    loss: Annotated[np.ndarray, _SIGMOID]
    gradient: Annotated[np.ndarray, _SIGMOID]
    hessian: Annotated[np.ndarray, _SIGMOID]
    class_rows: Annotated[np.ndarray, Discloses("counts", "the rows of each class")]


class SumSigmoids(Scoring, SumsRequest[SigmoidSums], name="scores.SumSigmoids"):
    """Asks for one step of a logistic fit for each pair of classes.

    The fit is of the model's margins or, if the model is `reported`, of its probabilities' log odds.
    """

    doing = "fitting a curve to the scores"
    lines: np.ndarray  # (pairs, 2): a slope and an intercept
    targets: np.ndarray  # (pairs, 2): for a row of the first class, and of the second

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = len(self.lines)
        return {
            "loss": (n_lines,),
            "gradient": (n_lines, 2),
            "hessian": (n_lines, 2, 2),
            "class_rows": (schema.outcome.count,),
        }


# The ratios of two totals from which the measures of an outcome without classes come. A family needs only some.
RATIOS = ("concordance", "squared_error", "absolute_error", "error", "deviance", "observed_over_predicted")


class RatioSums(NamedTuple):
    """The sums over patients that give the ratio of two totals, and its variance."""

    numerator: float
    denominator: float
    numerator_squares: float
    products: float
    denominator_squares: float


class ErrorSums(Sums):
    """The first five fields are those of `RatioSums`, with a number for each of the `RATIOS`."""

    numerator: Annotated[np.ndarray, _ERRORS]
    denominator: Annotated[np.ndarray, _ERRORS]
    numerator_squares: Annotated[np.ndarray, _ERRORS]
    products: Annotated[np.ndarray, _ERRORS]
    denominator_squares: Annotated[np.ndarray, _ERRORS]
    scored_rows: Annotated[np.ndarray, Discloses("counts", "the number of held-back rows")]
    with_events: Annotated[np.ndarray, Discloses("counts", "the patients among them who had an event")]
    squared_error: Annotated[np.ndarray, _DOMINANCE]
    squares_by_patient: Annotated[np.ndarray, _DOMINANCE]  # the sum of the squares of each patient's part in it

    @staticmethod
    def fields_for(by_ratio: Mapping[str, RatioSums]) -> dict[str, np.ndarray]:
        """Return the five fields that hold these sums."""
        by_field = np.array([by_ratio[ratio] for ratio in RATIOS]).T
        return dict(zip(RatioSums._fields, by_field, strict=True))

    def by_ratio(self) -> dict[str, RatioSums]:
        """Undo `fields_for`."""
        lines = np.column_stack([getattr(self, name) for name in RatioSums._fields])
        return {ratio: RatioSums(*line) for ratio, line in zip(RATIOS, lines, strict=True)}

    @property
    def dominance(self) -> np.ndarray:
        """The two sums that show whether the errors rest on one patient."""
        return np.concatenate([self.squared_error, self.squares_by_patient])


class SumErrors(Scoring, SumsRequest[ErrorSums], name="scores.SumErrors"):
    """Asks for the errors of a model that predicts a measurement, a count or a time."""

    doing = Evaluate.doing
    unit: tuple[FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]]  # a centre and a scale for the outcome

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {
            **dict.fromkeys(RatioSums._fields, (len(RATIOS),)),
            **dict.fromkeys(("scored_rows", "with_events", "squared_error", "squares_by_patient"), (1,)),
        }


class OwnFigures(Reply, name="scores.OwnFigures"):
    """A site's own measures, each as a value with the two ends of its interval."""

    may_be_withheld = True
    figures: Annotated[
        dict[Annotated[str, Field(pattern="^[a-z_]{1,40}$")], tuple[_Number, _Number, _Number]] | None,
        Discloses("results", "the model's measures on its rows, with their intervals"),
    ]
    rows: Annotated[NonNegativeInt | None, Discloses("names", "the number of rows, if it gives those")] = None
    is_small: Annotated[bool, Discloses("names", "whether its own rows fall short of a rule")] = False


class Judge(Scoring, Request[OwnFigures], name="scores.Judge"):
    """Asks a site that is scored whole for its own measures."""

    doing = Evaluate.doing
    event: Annotated[int, Field(ge=0, le=1)] = 1  # which of two classes the measures are of
    beside_small_sites: bool = False  # those are in the total, so its figures less these must not give theirs exactly


class SmallSites(Sums):
    """The sites that would add to a masked total what they may not tell of themselves."""

    sites: Annotated[np.ndarray, _WITHHOLDING_SITES]
    patients: Annotated[np.ndarray, _PATIENTS_AT_SMALL_SITES]
    patients_by_outcome: Annotated[np.ndarray, _PATIENTS_AT_SMALL_SITES]
    magnitudes: Annotated[np.ndarray, Discloses("counts", "the patients whose scores stand out by each power of two")]


class CountSmallSites(Scoring, SumsRequest[SmallSites], name="scores.CountSmallSites"):
    """Asks for the `SmallSites`, before any sum of scores."""

    doing = "checking that no patient stands out"
    counts_sites = True

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_quantities = len(quantities_of(self.schemas[0]))
        return {"sites": (1,), "patients": (1,), "patients_by_outcome": (2,), "magnitudes": (n_quantities, MAGNITUDES)}


def model_digest(arrays: Arrays, schema: Schema) -> str:
    """Return a digest of one stacked model. It stands in a request for approval, and a site holds `evaluate` to it."""
    return hashlib.sha256(to_json(Design, schema.design).encode() + digest_of(arrays)).hexdigest()[:32]
