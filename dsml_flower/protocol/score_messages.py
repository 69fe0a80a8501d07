"""The messages by which models are scored on rows that they were not trained on."""

import hashlib
from dataclasses import field, fields
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from dsml_flower.disclosure.dominance import MAGNITUDES, quantities_of
from dsml_flower.models.tally import WITHHELD, Tally
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Body, Reply, Request, Sums, SumsRequest
from dsml_flower.report.contents import Measure, VerdictWords
from dsml_flower.support.serialisation.arrays import Arrays, checked, digest_of
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

_Effect = Annotated[FiniteFloat, Field(ge=1), Discloses("results", "how alike a patient's rows score")]
_Number = FiniteFloat | None
_WITHHOLDING_SITES = Discloses("counts", "how many sites withhold a figure", of_sites=True)
_UNSURE = Discloses("counts", "a bound on the rows that rounding hides")

Among = Literal["all", "large", "small"]  # a large site may give figures of its own


class Scoring(Body):
    """One request covers all folds, so that only their total leaves the site."""

    arrays: Arrays  # the models, stacked
    schemas: tuple[Schema, ...]
    parts: tuple[int | None, ...]  # which each is scored on; None is all rows
    reported: bool = False  # or else the scores only choose something
    scored_at: tuple[str, ...] = ()  # the site that each model is for, where masked totals leave sites out in turn
    among: Among = "all"  # the sites that add to the total; the others add zeros
    merged_first: bool = False  # too few sites add to the total, so each is to hold its own part to its rules


class Evaluation(Reply, name="study.Evaluation"):
    """A `Tally` of the shared model over all held-back rows, and the rows where just one of two models was right."""

    rows: Annotated[PositiveInt, Discloses("names", "the number of held-back rows")]
    correct: Annotated[NonNegativeInt, Discloses("results", "how many are predicted rightly")]
    log_loss: Annotated[_Number, Discloses("results", "a summed log loss")]
    brier: Annotated[tuple[FiniteFloat, FiniteFloat] | None, Discloses("results", "a summed Brier score")] = None
    expected: Annotated[_Number, Discloses("results", "the events that the model expects")] = None
    by_class: Annotated[np.ndarray, Discloses("counts", "rows and correct rows, by class")]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bin_counts: Annotated[np.ndarray, Discloses("counts", "the rows in each bin of scores")]  # of its class, and all
    bin_scores: Annotated[np.ndarray, Discloses("results", "each bin's mean score")]  # after the class that is scored
    exact: Annotated[bool, Discloses("names", "whether the scores in a bin are equal")] = False
    only_shared: Annotated[NonNegativeInt, Discloses("results", "the rows that only the shared model gets right")]
    only_own: Annotated[NonNegativeInt, Discloses("results", "those that only its own gets right")]
    only_by_class: Annotated[
        np.ndarray, Discloses("counts", "the rows that only one of two models gets right, by class")
    ]
    brier_difference: Annotated[  # summed over the rows, with the variance of that sum
        tuple[FiniteFloat, FiniteFloat] | None, Discloses("results", "its Brier score less that of its own model")
    ] = None
    design_effect: _Effect = 1.0
    outcome_effect: _Effect = 1.0
    # These two are empty unless a policy merged the scores.
    unsure: Annotated[np.ndarray, _UNSURE] = field(default_factory=lambda: np.empty((0, 2), np.int64))
    lost: Annotated[np.ndarray, Discloses("results", "what merging scores took from the AUC")] = field(
        default_factory=lambda: np.empty((0, 3))
    )
    withheld_losses: Annotated[
        tuple[FiniteFloat, FiniteFloat, FiniteFloat], Discloses("results", "bounds on losses that are withheld")
    ] = (0, 0, 0)

    @classmethod
    def of(cls, tally: Tally, only: np.ndarray, brier_difference: tuple[float, float] | None) -> "Evaluation":
        """`only` has the rows that only the shared model gets right, and only the site's own: by class, then in all."""
        figures = {name: value for name, value in vars(tally).items() if name not in ("bins", "edges")}
        return cls(
            **{name: value for name, value in figures.items() if value is not None or name == "log_loss"},
            bin_counts=tally.bins[:, [1, 3]],
            bin_scores=tally.bins[:, [0, 2]],
            only_shared=int(only[-1, 0]),
            only_own=int(only[-1, 1]),
            only_by_class=only[:-1],
            brier_difference=None if tally.withheld_losses[0] else brier_difference,
        )

    def tally(self) -> Tally:
        """Return the `Tally` that `of` was given."""
        figures = {
            tally_field.name: getattr(self, tally_field.name)
            for tally_field in fields(Tally)
            if tally_field.name not in ("bins", "edges")
        }
        if not self.unsure.size:
            figures |= {"unsure": None, "lost": None}
        return Tally(**figures, bins=np.hstack([self.bin_scores, self.bin_counts])[:, [0, 2, 1, 3]])


class Evaluate(Scoring, Request[Evaluation], name="study.Evaluate"):
    doing = "scoring the held-back rows"
    own: dict[str, Any] | None = None  # how a site would have trained alone; `method` names a registered trainer

    def check(self, reply: Evaluation, schema: Schema) -> None:
        """Raise ValueError unless the reply's arrays have the right shapes, and its counts agree with each other."""
        by_class = checked(vars(reply), "by_class", (schema.outcome.count, 2), "i")
        only = checked(vars(reply), "only_by_class", by_class.shape, "i")
        confusion = checked(vars(reply), "confusion", (len(by_class), len(by_class)), "i")
        members, sizes = checked(vars(reply), "bin_counts", (None, 2)).T
        checked(vars(reply), "bin_scores", (len(sizes), 2))
        if reply.unsure.size:
            checked(vars(reply), "unsure", (len(by_class) + 1, 2), "i")
            checked(vars(reply), "lost", (len(by_class), 3))
        if (
            reply.only_shared > reply.correct
            or reply.correct + reply.only_own > reply.rows
            or min(counts.min() for counts in (by_class, only, confusion)) < WITHHELD
            or (by_class[:, 1] > by_class[:, 0]).any()
            or (np.maximum(only, 0).sum(axis=1) > np.maximum(by_class[:, 0], 0)).any()
            or ((sizes < 1) | (sizes > reply.rows)).any()
            or ((members < 0) | (members > sizes)).any()
            or not 0 <= reply.withheld_losses[0] <= reply.rows
        ):
            raise ValueError("its counts do not add up")


class ScoreTotals(Sums):
    overall: Annotated[np.ndarray, Discloses("counts", "the held-back rows that each model gets right")]
    by_class: Annotated[np.ndarray, Discloses("counts", "those by class")]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bins: Annotated[np.ndarray, Discloses("counts", "the rows of each class in some hundreds of bins of scores")]
    class_patients: Annotated[np.ndarray, Discloses("counts", "the patients behind those rows")]
    confusion_patients: Annotated[np.ndarray, Discloses("counts", "the patients behind those rows")]
    bin_patients: Annotated[np.ndarray, Discloses("counts", "the patients behind those rows")]
    unsure: Annotated[np.ndarray, _UNSURE]
    merging_sites: Annotated[np.ndarray, Discloses("counts", "how many sites merged their scores first", of_sites=True)]
    withholding_sites: Annotated[np.ndarray, _WITHHOLDING_SITES]  # for each class
    sums: Annotated[
        np.ndarray,
        Discloses("moments", "a log loss, a Brier score, the expected events, and how alike a patient's rows score"),
    ]
    withheld_losses: Annotated[np.ndarray, Discloses("moments", "bounds on losses that are withheld")]
    brier_difference: Annotated[np.ndarray, Discloses("moments", "the Brier score less that of the sites' own models")]
    areas: Annotated[np.ndarray, Discloses("moments", "the AUC within sites")]
    lost: Annotated[np.ndarray, Discloses("moments", "what merging scores took from the AUC")]
    verdict: Annotated[VerdictWords | None, Discloses("results", "whether the shared model beats its own, in a word")]


class SumScores(Scoring, SumsRequest[ScoreTotals], name="totals.SumScores"):
    doing = Evaluate.doing
    own: dict[str, Any] | None = None
    measure: Measure
    edges: np.ndarray  # each is the least score of a bin, after the first bin

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shapes. Of two classes only one has its scores binned, since the other's mirror them."""
        n_classes = schema.outcome.count
        n_scored_classes = 1 if n_classes == 2 else n_classes
        bins = (n_scored_classes, len(self.edges) + 1, 2)
        return {
            "overall": (4,),  # the rows, the correct ones, and those that only the shared or the own model gets right
            "by_class": (n_classes, 4),
            "confusion": (n_classes, n_classes),
            "bins": bins,  # the cases, and all rows
            "class_patients": (n_classes + 1,),
            "confusion_patients": (n_classes, n_classes),
            "bin_patients": bins,  # the controls, and the cases
            "unsure": (n_classes + 1, 2),
            "merging_sites": (1,),
            "withholding_sites": (n_classes,),
            "sums": (7,),
            "withheld_losses": (3,),
            "brier_difference": (3,),  # its sum, its variance, and the rows behind them
            "areas": (n_classes, 2),
            "lost": (n_classes, 3),
        }


class SigmoidSums(Sums):
    sums: Annotated[np.ndarray, Discloses("moments", "sums that fit a logistic curve to the scores")]
    counts: Annotated[np.ndarray, Discloses("counts", "the rows of each class")]


class SumSigmoids(Scoring, SumsRequest[SigmoidSums], name="scores.SumSigmoids"):
    """For each pair of classes: of the model's margins or, if it is `reported`, of its probabilities' log odds."""

    doing = "fitting a curve to the scores"
    lines: np.ndarray  # (pairs, 2): a slope and an intercept
    targets: np.ndarray  # (pairs, 2): for a row of the first class, and of the second

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (len(self.lines), 6), "counts": (schema.outcome.count,)}


class ErrorSums(Sums):
    sums: Annotated[
        np.ndarray, Discloses("moments", "sums of the model's errors, or of the pairs that it ranks rightly")
    ]
    scored: Annotated[np.ndarray, Discloses("counts", "the number of held-back rows")]
    with_events: Annotated[np.ndarray, Discloses("counts", "the patients among them who had an event")]
    squared_errors: Annotated[np.ndarray, Discloses("moments", "how many patients the errors rest on")]


class SumErrors(Scoring, SumsRequest[ErrorSums], name="scores.SumErrors"):
    doing = Evaluate.doing
    unit: tuple[FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (4, 5), "scored": (1,), "with_events": (1,), "squared_errors": (2,)}


class OwnFigures(Reply, name="scores.OwnFigures"):
    may_be_withheld = True
    figures: Annotated[
        dict[Annotated[str, Field(pattern="^[a-z_]{1,40}$")], tuple[_Number, _Number, _Number]] | None,
        Discloses("results", "the model's measures on its rows, with their intervals"),
    ]
    rows: Annotated[NonNegativeInt | None, Discloses("names", "the number of rows, if it gives those")] = None
    is_small: Annotated[bool, Discloses("names", "whether its own rows fall short of a rule")] = False


class Judge(Scoring, Request[OwnFigures], name="scores.Judge"):
    doing = Evaluate.doing
    event: Annotated[int, Field(ge=0, le=1)] = 1
    beside_small_sites: bool = False  # those are in the total, so its figures less these must not give theirs exactly


class SmallSites(Sums):
    sites: Annotated[np.ndarray, _WITHHOLDING_SITES]
    patients: Annotated[np.ndarray, Discloses("counts", "the patients at those sites, and their outcomes")]
    magnitudes: Annotated[np.ndarray, Discloses("counts", "the patients whose scores stand out by each power of two")]


class CountSmallSites(Scoring, SumsRequest[SmallSites], name="scores.CountSmallSites"):
    """Those that would add to a masked total what they may not tell of themselves. It precedes any sum of scores."""

    doing = "checking that no patient stands out"
    counts_sites = True

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (1,), "patients": (3,), "magnitudes": (len(quantities_of(self.schemas[0])), MAGNITUDES)}


def model_digest(arrays: Arrays, schema: Schema) -> str:
    """Return a digest of one stacked model. It stands in a request for approval, and a site holds `evaluate` to it."""
    return hashlib.sha256(to_json(Design, schema.design).encode() + digest_of(arrays)).hexdigest()[:32]
