"""The messages of the test of proportional hazards. cells.py says what a cell, a period and a depth are.

The *transform* of a time is the share of all sites' patients who have had the event before it, by Kaplan and Meier.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.methods.regression.messages import Weighted
from dsml_flower.methods.regression.proportional_hazards.cells import cell_counts, deepest
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.protocol.quantile_messages import SITES_WITHHOLDING
from dsml_flower.tables.schema import Schema

_GRADIENT = Discloses("gradients", "the gradient, weighted smoothly by time, and in each of up to 8 periods")
_HESSIAN = Discloses("hessians", "the Hessian, weighted smoothly by time")


class PeriodCounts(Sums):
    """A site with rules of its own tells only which counts are enough."""

    events: Annotated[np.ndarray, Discloses("counts", "the events of each level in each of up to 8 periods")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]  # (terms, depths)


class CountPeriods(Weighted, SumsRequest[PeriodCounts], name="trends.CountPeriods"):
    doing = "counting each level's events by period"

    cuts: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        design = schema.design
        return {
            "events": (2 * len(self.cuts) + 1, sum(cell_counts(design))),
            "withheld": (len(design.model_terms), deepest(self.cuts) + 1),
        }


class TrendSums(Sums):
    """The fields of `Trends`."""

    score: Annotated[np.ndarray, _GRADIENT]
    trend_score: Annotated[np.ndarray, _GRADIENT]
    cross_information: Annotated[np.ndarray, _HESSIAN]
    trend_information: Annotated[np.ndarray, _HESSIAN]
    period_scores: Annotated[np.ndarray, _GRADIENT]
    period_weights: Annotated[np.ndarray, Discloses("moments", "the events in each of those periods")]


class SumTrends(Weighted, SumsRequest[TrendSums], name="trends.SumTrends"):
    doing = "testing for proportional hazards"

    coef: np.ndarray
    curve: np.ndarray  # A `SurvivalCurve`.
    cuts: np.ndarray
    depths: tuple[NonNegativeInt | None, ...]  # For each term. One with None has no sums over time.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        width = schema.design.width
        n_periods = len(self.cuts) + 1
        return {
            "score": (width,),
            "trend_score": (width,),
            "cross_information": (width, width),
            "trend_information": (width, width),
            "period_scores": (n_periods, width),
            "period_weights": (n_periods,),
        }
