"""The messages by which sites with rules for the total compare a study's sets of patients with earlier ones.

A study's *sets* are the groups of rows whose sums it shows. It is *near* earlier studies if sums and differences of its
sets and theirs leave only a few patients. That follows from their *overlaps*, the rows that each two sets share, and
from *checksums* that count the patients in a difference. Both are added under masks, and each site judges the totals
against its *memory* of earlier studies.

If no one site remembers all the earlier sets, the totals that each kept of them are *gathered* in the same trip. A
study is *unsettled* while it is not known whether its result was read.
"""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.disclosure.cohort_sets import (
    Detail,
    averaged_features,
    averages_within,
    divisions_of,
    has_slopes,
    summed_features,
)
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema

SetsByStudy = dict[str, tuple[NonNegativeInt, ...]]  # by a study's ID, places among its sets


@dataclass(frozen=True, kw_only=True)
class Recollection:
    """What a site with a memory says of it in the first trip."""

    sets: SetsByStudy = field(default_factory=dict)  # those that it needs overlaps with
    unsettled: tuple[str, ...] = ()  # the studies that may have been stopped, for all that any one site can tell
    state: str = ""  # it changes whenever the site's part of a census could


@dataclass(frozen=True, kw_only=True)
class OverlapPlan:
    """Which sets of patients are compared. It is the same at every site."""

    earlier: SetsByStudy
    unsettled: tuple[str, ...]
    states: dict[str, str]  # by site. Any other has no memory, or keeps to its own rules, and adds nothing
    split: Split
    detail: Detail
    checksums: PositiveInt  # of each set
    memories_differ: bool  # then a set that is of no use to one site may be of use to another
    gathered: NonNegativeInt = 0  # so many of the last earlier sets are gathered, if no one site remembers them all

    @property
    def earlier_sets(self) -> list[tuple[str, int]]:
        """Each earlier set, as its study's ID and its place among that study's sets."""
        return [(study, place) for study, places in self.earlier.items() for place in places]

    @property
    def gathered_sets(self) -> list[tuple[str, int]]:
        """The last `gathered` of the earlier sets."""
        return self.earlier_sets[-self.gathered :] if self.gathered else []

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the `Overlaps`. A *division* cuts the rows into sets, as a category into its levels."""
        divisions = divisions_of(schema, self.split, self.detail)
        n_sets = sum(division.size for division in divisions if division.shows_sums)
        n_groups = sum(division.size for division in divisions if division.name)
        # Checksums are also taken of each summed column, of the rows behind the slopes, and of each mean in a group.
        n_columns = len(summed_features(schema))
        if has_slopes(schema, self.detail):
            n_columns += 1
        n_averaged_groups = sum(division.size for division in divisions if averages_within(division))
        n_columns += n_averaged_groups * len(averaged_features(schema))
        return {
            "overlaps": (n_sets, len(self.earlier_sets) + n_sets),
            "checksums": (n_sets + n_groups + n_columns, self.checksums),
            "gathered": (self.gathered, self.gathered + self.checksums),
            "sites_holding_back": (len(self.unsettled),),
        }


class Overlaps(Sums, name="cohorts.Overlaps"):
    """The rows that this study's sets share with each other and with earlier sets.

    There is a line for each set whose sums the study shows. The checksums have further lines, for each group and each
    summed column.
    """

    overlaps: Annotated[
        np.ndarray, Discloses("counts", "the rows that its groups share with each other and with earlier studies'")
    ]
    checksums: Annotated[
        np.ndarray, Discloses("counts", "checksums that show whether two studies differ by only a few patients")
    ]
    gathered: Annotated[np.ndarray, Discloses("counts", "those totals of earlier studies that some site has missed")]
    sites_holding_back: Annotated[
        np.ndarray, Discloses("counts", "how many sites sent no sum for the result of the study before", of_sites=True)
    ]


class CountOverlaps(CensusRequest[Overlaps], name="cohorts.CountOverlaps"):
    """Asks a site for its share of the overlaps that the plan names."""

    plan: OverlapPlan

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.plan.shapes(schema)


class Remembered(Reply, name="cohorts.Remembered"):
    """An empty acknowledgement. A site that finds the study near an earlier one sends a refusal."""


class Remember(Request[Remembered], name="cohorts.Remember"):
    """Gives a site the total of the overlaps. It goes ahead of the first request for values, in the same message."""

    plan: OverlapPlan
    overlaps: np.ndarray
    checksums: np.ndarray
    gathered: np.ndarray  # a line for each gathered set: its overlaps with them all, and then its checksums
    sites_holding_back: np.ndarray  # for each unsettled study. If any did, its result was never read
