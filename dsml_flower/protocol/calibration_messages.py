"""The messages by which a survival model's risks at some times are set against those that are observed.

The first trip counts the patients by their predicted risk, without their outcomes, which gives the groups. The second
counts each group's follow-up on a grid of times. A *line* is one group or, last, all patients.
"""

from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.protocol.score_messages import Scoring
from dsml_flower.report.scores import RiskAtTime
from dsml_flower.tables.schema import Schema

_DOING = "setting predicted risks against observed ones"
_ROUNDING = Discloses("counts", "how many sites round their own counts", of_sites=True)
_UNSUITED = Discloses("counts", "how many sites have a patient without a single predicted risk", of_sites=True)
_FOLLOW_UP = Discloses("counts", "the patients who enter, have an event or are censored, by predicted risk and time")

_Time = Annotated[FiniteFloat, Field(ge=0)]


class RiskBins(Sums):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients in some hundreds of bins of predicted risk")]
    events: Annotated[np.ndarray, Discloses("counts", "the patients among them who had an event")]
    rounding_sites: Annotated[np.ndarray, _ROUNDING]
    sites_with_repeats: Annotated[np.ndarray, _UNSUITED]  # A patient there has several rows.
    sites_with_new_strata: Annotated[np.ndarray, _UNSUITED]  # The model has no baseline hazard for a patient there.


class CountRisks(Scoring, SumsRequest[RiskBins], name="calibration.CountRisks"):
    doing = _DOING
    ranking_time: _Time  # Patients are ranked by their risk at this time, whichever others the study asks for.
    edges: np.ndarray  # Each is the least risk of a bin, after the first bin.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        single = ("events", "rounding_sites", "sites_with_repeats", "sites_with_new_strata")
        return {"patients": (len(self.edges) + 1,), **dict.fromkeys(single, (1,))}


class OfFollowUp(Scoring):
    """The fields are those of `evaluation.follow_up.Layout`."""

    doing = _DOING
    ranking_time: _Time
    edges: np.ndarray
    points: np.ndarray
    risk_times: np.ndarray


class FollowUpSums(Sums):
    """The fields are those of `evaluation.follow_up.FollowUpCounts`."""

    patients: Annotated[np.ndarray, Discloses("counts", "the patients in up to ten groups of predicted risk")]
    predicted: Annotated[np.ndarray, Discloses("moments", "each group's summed risks")]
    events: Annotated[np.ndarray, _FOLLOW_UP]
    competing: Annotated[np.ndarray, _FOLLOW_UP]
    censored: Annotated[np.ndarray, _FOLLOW_UP]
    entered: Annotated[np.ndarray, _FOLLOW_UP]
    rounding_variance: Annotated[np.ndarray, Discloses("moments", "how far the sites have rounded those counts")]


class CountFollowUp(OfFollowUp, SumsRequest[FollowUpSums], name="calibration.CountFollowUp"):
    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = len(self.edges) + 2
        n_intervals = len(self.points) - 1
        return {
            "patients": (n_lines,),
            "predicted": (n_lines, len(self.risk_times)),
            **dict.fromkeys(("events", "competing"), (n_lines, n_intervals)),
            **dict.fromkeys(("censored", "entered"), (n_lines, 2 * n_intervals)),
            "rounding_variance": (1,),
        }


class OwnRisks(Reply, name="calibration.OwnRisks"):
    """A site's own figures at each time, or none if it withholds them."""

    may_be_withheld = True
    risks: Annotated[
        tuple[RiskAtTime, ...], Discloses("results", "its patients' observed and predicted risk at some times")
    ] = ()
    rows: Annotated[NonNegativeInt | None, Discloses("names", "the number of rows, if it gives those")] = None


class JudgeRisks(OfFollowUp, Request[OwnRisks], name="calibration.JudgeRisks"):
    """Asks a site of a masked study, which is scored whole, for its own figures."""

    times: tuple[_Time, ...]

    def check(self, reply: OwnRisks, schema: Schema) -> None:
        if len(reply.risks) not in (0, len(self.times)):
            raise ValueError("it does not give the risk at each time")
