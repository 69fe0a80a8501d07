"""The messages of a description's curves and of its log-rank test.

A *group* is a value of the column `by`. A request's `gaps_join` is the group that takes in the rows without a value of
`by`, if those are too few for a group of their own. Two groups *meet* at an event if both have a patient at risk then,
at its site and in its stratum.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.analyses.describe.layout import groups_of
from dsml_flower.analyses.describe.messages import DOUBLINGS
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Body, Sums, SumsRequest
from dsml_flower.protocol.quantile_messages import SITES_WITHHOLDING
from dsml_flower.tables.schema import Schema

_DEPENDENT = Discloses("counts", "how many sites have a patient whose rows are not one follow-up", of_sites=True)
_MEETINGS = Discloses("counts", "the patients of each group who were at risk beside another group's")
_LOG_RANK = Discloses("moments", "each group's events less those expected, and their variance")


class Episodes(Sums):
    dependent: Annotated[np.ndarray, _DEPENDENT]  # The rows overlap in time, or follow an event.
    repeats: Annotated[  # by group, and then for all rows, once consecutive episodes are joined
        np.ndarray, Discloses("counts", "how many sites have a patient with over 1, 2, 4... rows", of_sites=True)
    ]


class ExamineEpisodes(SumsRequest[Episodes], name="curves.ExamineEpisodes"):
    doing = "looking for patients with several rows"

    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"dependent": (1,), "repeats": (DOUBLINGS, len(groups_of(schema)) + 1)}


class TimeCounts(Sums):
    """The first axis is the groups that were asked for."""

    events: Annotated[np.ndarray, Discloses("counts", "each group's events between round times")]
    censored: Annotated[np.ndarray, Discloses("counts", "its censored times between them")]
    competing: Annotated[np.ndarray, Discloses("counts", "any competing events and entries between them")]
    entries: Annotated[np.ndarray, Discloses("counts", "any competing events and entries between them")]
    joined: Annotated[np.ndarray, Discloses("counts", "any rows that continue an earlier one")]  # which are in no bin
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]


class OfTimes(Body):
    """The bins are as those of `CountBins`. Competing events have the events' bins."""

    groups: tuple[NonNegativeInt, ...]
    event_edges: np.ndarray
    censored_edges: np.ndarray
    entry_edges: np.ndarray
    gaps_join: NonNegativeInt | None = None


class CountTimes(OfTimes, SumsRequest[TimeCounts], name="describe.CountTimes"):
    doing = "counting events by time"

    as_copies: bool = False  # Each row counts as often as its weight says, at a site that has no rule on steps.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_groups = len(self.groups)
        return {
            "events": (n_groups, len(self.event_edges) + 1),
            "censored": (n_groups, len(self.censored_edges) + 1),
            "competing": (n_groups, len(self.event_edges) + 1),
            "entries": (n_groups, len(self.entry_edges) + 1),
            "joined": (n_groups,),
            "withheld": (n_groups,),
        }


class MeetingCounts(Sums):
    """The fields of `Meetings`. A site with rules of its own tells only which counts are enough."""

    events: Annotated[np.ndarray, _MEETINGS]
    at_risk: Annotated[np.ndarray, _MEETINGS]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]


class CountMeetings(SumsRequest[MeetingCounts], name="curves.CountMeetings"):
    doing = "counting the patients whom the log-rank test compares"

    groups: tuple[NonNegativeInt, ...]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_groups = len(self.groups)
        return {"events": (n_groups, n_groups), "at_risk": (n_groups, n_groups), "withheld": (n_groups,)}


class LogRankSums(Sums):
    excess: Annotated[np.ndarray, _LOG_RANK]
    covariance: Annotated[np.ndarray, _LOG_RANK]


class SumLogRank(SumsRequest[LogRankSums], name="curves.SumLogRank"):
    """The rows of any other group are left out, and so are those without a group."""

    doing = "summing for the log-rank test"

    groups: tuple[NonNegativeInt, ...]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"excess": (len(self.groups),), "covariance": (len(self.groups), len(self.groups))}
