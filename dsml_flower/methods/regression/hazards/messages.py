"""The messages of a baseline hazard: counts that find its grid, and sums over those at risk in the grid's steps.

A row's *risk* is its weight times its hazard ratio. A step's *opening* sum counts each risk by the share of the step
for which its row is at risk. In a *tied* step all events count as at one moment, and the *closing* sum leaves them out.
Efron's rule goes from one to the other. In any other step the two are the same.
"""

from dataclasses import field
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat

from dsml_flower.methods.regression.hazards.round_points import UNITS, first_points
from dsml_flower.methods.regression.messages import ScoreProducts, Weighted
from dsml_flower.models.time_steps import StratifiedSteps
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.schema import Schema

EVENTS, OTHER_EXITS, ENTRIES = KINDS_OF_TIME = range(3)
MAX_STRATA = 100
OF_PREDICTOR = "predictor/"
TRIAL_FACTORS = (0.4, 1, 2.5)

_BY_TIME = Discloses("counts", "the events, censored times and entries between round times")
_OBJECTING = Discloses("counts", "how many sites have too few events of their own between them", of_sites=True)
_ON_UNITS = Discloses("counts", "how many sites have all their events at whole days, months or years", of_sites=True)
_EVENTS = "the events in each step of a grid of round times"
_EXPECTED = Discloses("gradients", "each column's sums over the expected events, weighted smoothly by time")
_SURVIVORS = Discloses("moments", "the sums of the predicted survival at up to 8 ends of steps")
_AT_RISK = Discloses("gradients", "the summed hazard ratios of those at risk in each step (a baseline hazard)")


def tallied_strata(schema: Schema) -> int:
    """Return the number of strata in which times are counted. If they are too many, all rows count as one."""
    n_strata = count_strata(schema)
    return n_strata if n_strata <= MAX_STRATA else 1


class TimeTallies(Sums):
    """A site with rules of its own rounds its counts, and objects to the cuts that would break those rules."""

    row_counts: Annotated[np.ndarray, _BY_TIME]  # (kinds of time, strata, bins)
    patients: Annotated[np.ndarray, _BY_TIME]  # Likewise. A patient's rows of one kind add up to 1.
    objections: Annotated[np.ndarray, _OBJECTING]  # (strata, cuts). One to cut 0 is to any step of the stratum.
    own_rules: Annotated[np.ndarray, _OBJECTING]
    on_units: Annotated[np.ndarray, _ON_UNITS]  # For each of `UNITS`.
    judging_units: Annotated[np.ndarray, _ON_UNITS]  # The sites that have events enough to tell.


class TallyTimes(SumsRequest[TimeTallies], name="hazards.TallyTimes"):
    doing = "counting events between round times"

    further_points: np.ndarray  # Beyond the first ones, which each site works out.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_strata = tallied_strata(schema)
        n_bins = len(first_points(schema)) + len(self.further_points)
        by_bin = (len(KINDS_OF_TIME), n_strata, n_bins)
        return {
            "row_counts": by_bin,
            "patients": by_bin,
            "objections": (n_strata, n_bins + 1),
            "own_rules": (1,),
            "on_units": (len(UNITS),),
            "judging_units": (1,),
        }


class StratifiedObjections(Sums):
    sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites' own rules forbid a fit stratified by site", of_sites=True)
    ]


class JudgeStratified(SumsRequest[StratifiedObjections], name="hazards.JudgeStratified"):
    doing = "checking the fit within sites"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (1,)}


class OnGrid(Weighted):
    """The steps of all strata, and the coefficients at which to sum over them."""

    strata: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    tick: NonNegativeFloat
    is_tied: np.ndarray
    is_blurred: np.ndarray  # The next step's opening sum stands in for such a step's closing one.
    # For the sites' clocks: a pilot's coefficients, and by step the total `Flow` at them and the rate of other exits.
    pilot_coef: np.ndarray  # Empty, for a hazard that is even within each step.
    pilot_totals: np.ndarray
    coef: np.ndarray  # (1, width + 1). The intercept only keeps the risks near 1.
    # Any predictor's, each name after `OF_PREDICTOR`. Its decision function is then the one column of `coef`.
    arrays: Arrays = field(default_factory=dict)

    @property
    def steps(self) -> StratifiedSteps:
        return StratifiedSteps(self.strata, self.starts, self.ends, self.tick)


class FlowSums(Sums):
    """The fields of `Flow`."""

    events: Annotated[np.ndarray, Discloses("moments", _EVENTS)]
    event_risks: Annotated[np.ndarray, Discloses("gradients", "the summed hazard ratios of each step's events")]
    at_risk: Annotated[np.ndarray, _AT_RISK]


class SumFlow(OnGrid, SumsRequest[FlowSums], name="hazards.SumFlow"):
    doing = "summing those at risk in each step"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("events", "event_risks", "at_risk"), self.ends.shape)


class RiskSums(Sums):
    """Each field but the last has an entry for every step."""

    n_events: Annotated[np.ndarray, Discloses("counts", _EVENTS)]
    weights: Annotated[np.ndarray, Discloses("moments", _EVENTS)]
    squared_weights: Annotated[np.ndarray, Discloses("moments", _EVENTS)]  # Zeros, unless they are sampling weights.
    opening: Annotated[np.ndarray, _AT_RISK]
    closing: Annotated[np.ndarray, _AT_RISK]
    overflowing: Annotated[
        np.ndarray, Discloses("counts", "how many sites have a hazard ratio that is too large to sum", of_sites=True)
    ]


class SumRisks(OnGrid, SumsRequest[RiskSums], name="hazards.SumRisks"):
    doing = "summing those at risk in each step"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        by_step = ("n_events", "weights", "squared_weights", "opening", "closing")
        return dict.fromkeys(by_step, self.ends.shape) | {"overflowing": (1,)}


class UnderOwnHazards(OnGrid):
    """Each site takes its own baseline hazards. `OwnBaselines` says when it borrows from those of all sites."""

    hazards: np.ndarray  # Of all sites together, in each step.


class Survivors(Sums):
    weights: Annotated[np.ndarray, Discloses("moments", "the sum of the weights")]  # Of each stratum.
    own: Annotated[np.ndarray, _SURVIVORS]  # (knots, strata), under the sites' own baselines
    pooled: Annotated[np.ndarray, _SURVIVORS]  # Likewise, under each of `TRIAL_FACTORS` times the pooled one.


class SumSurvivors(UnderOwnHazards, SumsRequest[Survivors], name="hazards.SumSurvivors"):
    doing = "calibrating the baseline hazard"

    knots: np.ndarray  # (knots, strata): the step that follows each, among those of all strata.
    cumulative: np.ndarray  # The pooled hazard up to each.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        by_knot = (len(self.knots), count_strata(schema))
        return {"weights": by_knot[1:], "own": by_knot, "pooled": (len(TRIAL_FACTORS), *by_knot)}


class UnderHazards(OnGrid):
    """A row's expected events are its risk times the hazards of the steps, by its opening and its closing shares.

    The first row of hazards is the baseline's. Each further one is that times a smooth wave over time.
    """

    opening_hazards: np.ndarray  # (waves, steps)
    closing_hazards: np.ndarray


class ExpectedSums(Sums):
    log_risks: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    score: Annotated[np.ndarray, Discloses("gradients", "each column's sum over the events, such as a level's count")]
    expected: Annotated[np.ndarray, _EXPECTED]
    emphasised: Annotated[np.ndarray, _EXPECTED]
    products: Annotated[np.ndarray, Discloses("hessians", "sums of products of columns at that model (its Hessian)")]

    @property
    def observed(self) -> np.ndarray:
        """The columns' sums over the events. They travel less the expected: a site's part can be one patient's row."""
        return self.score + self.emphasised


class SumExpected(UnderHazards, SumsRequest[ExpectedSums], name="hazards.SumExpected"):
    """`score`, `emphasised` and `products` weigh each step by `emphasis`, for a test of effects over time."""

    doing = "summing gradients and Hessians"

    emphasis: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        width = schema.design.width
        return {
            "log_risks": (1,),
            "score": (width,),
            "expected": (count_strata(schema), len(self.opening_hazards), width),
            "emphasised": (width,),
            "products": (width, width),
        }


class SumResiduals(UnderHazards, SumsRequest[ScoreProducts], name="hazards.SumResiduals"):
    doing = "summing over patients, for the robust errors"

    means: np.ndarray  # (strata, waves, width): the mean row of those at risk is these, times the waves.
    waves_at_events: np.ndarray  # (waves, steps)
    directions: np.ndarray  # As in `SumPatients`.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        width = schema.design.width
        return {"score_products": (width, width), "concentration": (2, len(self.directions))}
