"""The messages by which models are scored on rows that they were not trained on."""

import hashlib
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from dsml_flower.federation.declarations import Discloses
from dsml_flower.federation.messages import Body, Reply, Request, SumsRequest
from dsml_flower.federation.total_messages import Counted
from dsml_flower.models.tally import WITHHELD, Tally
from dsml_flower.report.contents import Measure, VerdictWords
from dsml_flower.serialisation.arrays import Arrays, checked, digest_of
from dsml_flower.serialisation.json import to_json
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

_Effect = Annotated[FiniteFloat, Field(ge=1), Discloses("results", "how alike a patient's rows score")]
_Number = FiniteFloat | None


class Scoring(Body):
    """One request covers all folds, so that only their total leaves the site."""

    arrays: Arrays  # the models, stacked
    schemas: tuple[Schema, ...]
    parts: tuple[int | None, ...]  # which each is scored on; None is all rows
    reported: bool = False  # or else the scores only choose something


class Evaluation(Reply, name="study.Evaluation"):
    """A `Tally` of the shared model over all held-back rows, and the rows where just one of two models was right."""

    rows: Annotated[PositiveInt, Discloses("names", "the number of held-back rows")]
    correct: Annotated[NonNegativeInt, Discloses("results", "how many are predicted rightly")]
    log_loss: Annotated[_Number, Discloses("results", "a summed log loss")]
    brier: Annotated[tuple[FiniteFloat, FiniteFloat] | None, Discloses("results", "a summed Brier score")] = None
    expected: Annotated[_Number, Discloses("results", "the events that the model expects")] = None
    by_class: Annotated[np.ndarray, Discloses("counts", "rows and correct rows, by class")]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bins: Annotated[np.ndarray, Discloses("counts", "binned scores")]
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

    def tally(self) -> Tally:
        return Tally(**{field.name: getattr(self, field.name) for field in fields(Tally) if field.name != "edges"})

    def group_sizes(self) -> np.ndarray:
        return self.bins[:, 3]


class Evaluate(Scoring, Request[Evaluation], name="study.Evaluate"):
    doing = "scoring the held-back rows"
    own: dict[str, Any] | None = None  # how a site would have trained alone; `method` names a registered trainer

    def check(self, reply: Evaluation, schema: Schema) -> None:
        by_class = checked(vars(reply), "by_class", (schema.outcome.count, 2), "i")
        only = checked(vars(reply), "only_by_class", by_class.shape, "i")
        confusion = checked(vars(reply), "confusion", (len(by_class), len(by_class)), "i")
        bins = checked(vars(reply), "bins", (None, 4))
        if (
            reply.only_shared > reply.correct
            or reply.correct + reply.only_own > reply.rows
            or min(one.min() for one in (by_class, only, confusion)) < WITHHELD
            or (by_class[:, 1] > by_class[:, 0]).any()
            or (np.maximum(only, 0).sum(axis=1) > np.maximum(by_class[:, 0], 0)).any()
            or (bins[:, 3] < 1).any()
            or (bins[:, 3] > reply.rows).any()
            or ((bins[:, 1] < 0) | (bins[:, 1] > bins[:, 3])).any()
        ):
            raise ValueError("its counts do not add up")


class ScoreTotals(Counted):
    overall: Annotated[np.ndarray, Discloses("counts", "the held-back rows that each model gets right")]
    by_class: Annotated[np.ndarray, Discloses("counts", "those by class")]
    confusion: Annotated[np.ndarray, Discloses("counts", "what each class is taken for")]
    bins: Annotated[np.ndarray, Discloses("counts", "the rows of each class in each of some 1,000 bins of scores")]
    sums: Annotated[
        np.ndarray,
        Discloses("moments", "a log loss, a Brier score, the expected events, and how alike a patient's rows score"),
    ]
    brier_difference: Annotated[np.ndarray, Discloses("moments", "the Brier score less that of the sites' own models")]
    areas: Annotated[np.ndarray, Discloses("moments", "the AUC within sites")]
    verdict: Annotated[VerdictWords | None, Discloses("results", "whether the shared model beats its own, in a word")]


class SumScores(Scoring, SumsRequest[ScoreTotals], name="totals.SumScores"):
    doing = Evaluate.doing
    own: dict[str, Any] | None = None
    measure: Measure
    edges: np.ndarray  # each is the least score of a bin, after the first bin

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        classes = schema.outcome.count
        return {
            "overall": (5,),  # the last counts the sites that merged their scores first
            "by_class": (classes, 5),
            "confusion": (classes, classes, 2),  # the rows, and the sites that withheld the cell
            "bins": (classes - (classes == 2), len(self.edges) + 1, 2),
            "sums": (6,),
            "brier_difference": (3,),  # its sum, its variance, and the rows behind them
            "areas": (classes, 2),
        }


class SigmoidSums(Counted):
    sums: Annotated[np.ndarray, Discloses("moments", "sums that fit a logistic curve to the scores")]
    counts: Annotated[np.ndarray, Discloses("counts", "the rows of each class")]


class SumSigmoids(Scoring, SumsRequest[SigmoidSums], name="scores.SumSigmoids"):
    """For each pair of classes: of the model's margins or, if it is `reported`, of its probabilities' log odds."""

    doing = "fitting a curve to the scores"
    lines: np.ndarray  # (pairs, 2): a slope and an intercept
    targets: np.ndarray  # (pairs, 2): for a row of the first class, and of the second

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (len(self.lines), 6), "counts": (schema.outcome.count,)}


class ErrorSums(Counted):
    sums: Annotated[
        np.ndarray, Discloses("moments", "sums of the model's errors, or of the pairs that it ranks rightly")
    ]
    scored: Annotated[np.ndarray, Discloses("counts", "the number of held-back rows")]


class SumErrors(Scoring, SumsRequest[ErrorSums], name="scores.SumErrors"):
    doing = Evaluate.doing
    unit: tuple[FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (4, 5), "scored": (1,)}


class OwnFigures(Reply, name="scores.OwnFigures"):
    may_be_withheld = True
    figures: Annotated[
        dict[Annotated[str, Field(pattern="^[a-z_]{1,40}$")], tuple[_Number, _Number, _Number]] | None,
        Discloses("results", "the model's measures on its rows, with their intervals"),
    ]


class Judge(Scoring, Request[OwnFigures], name="scores.Judge"):
    doing = Evaluate.doing
    event: Annotated[int, Field(ge=0, le=1)] = 1


class SmallSites(Counted):
    sites: Annotated[np.ndarray, Discloses("counts", "how many sites withhold a figure")]


class CountSmallSites(SumsRequest[SmallSites], name="scores.CountSmallSites"):
    """Those that add to a masked total what they would not tell of themselves."""

    doing = Evaluate.doing

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (1,)}


def model_digest(arrays: Arrays, schema: Schema) -> str:
    """Of one model, stacked. It stands in a request for approval, and a site holds `evaluate` to it."""
    return hashlib.sha256(to_json(Design, schema.design).encode() + digest_of(arrays)).hexdigest()[:32]
