"""Which sites and rows took part in a study, and what left the sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

COMPETING_EVENTS = "competing_events"  # the figure by which a fit hands that count to its `FollowUp`


class FollowUp(NamedTuple):
    """What a survival study took for the event. A count of None is withheld or unknown."""

    status: str  # the column's name
    event: list[str]  # its values that mean the event
    censored: list[str]
    recoded: list[str]
    may_censor_other_events: bool
    time: str
    rows: int | None
    patients: int | None
    events: int | None
    entry: str | None = None
    competing: Sequence[str] = ()  # the values that mean a competing event
    competing_events: int | None = None
    is_cause_specific: bool = False  # A model took the competing events as censored.
    strata: Sequence[str] = ()  # the columns that divide each site's baseline hazard


class WithheldSteps(NamedTuple):
    """What is known of a flow in which some step left out either no patients or `fewer_than` so many."""

    fewer_than: int
    at_least: dict[str, int]  # for each number that is None, the sum of its parts that were not withheld
    at_each_site: bool  # each site judged its own rows
    of_patients: bool  # a patient can have several rows


class RowsFlow(NamedTuple):
    """The numbers of rows that were read, left out at each step, and analysed. None is withheld."""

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


class Learnt(NamedTuple):
    """What the coordinator learnt, in the words of the replies' declarations."""

    only_as_totals: list[str]
    about_each_site: list[str]


class Sent(NamedTuple):
    """The kinds of disclosure among the sites' replies."""

    masked: list[str]
    in_the_clear: list[str]


@dataclass(kw_only=True)
class Traffic:
    """What passed between one site and the coordinator."""

    bytes_sent: int = 0
    bytes_received: int = 0
    rows_disclosed: int = 0


@dataclass(kw_only=True)
class Holding:
    """The rows that one site holds."""

    name: str
    rows: int | None  # None is withheld
    class_counts: dict[str, int | None]  # None is withheld


@dataclass(kw_only=True)
class Participant(Traffic, Holding):
    """A site that took part in a study."""

    unlabelled_rows: int | None  # a masked study learns only totals
    unlisted_rows: int | None  # whose label is in neither ⟦positive⟧ nor ⟦negative⟧
    controls: dict[str, int | None] | None  # the rows of each label that counts as a control
    groups: int | None  # the patients, if a column (⟦group⟧) names them
    incomplete_rows: int | None
    withheld: list[str]
    key_fingerprint: str | None  # of its public key for masking


@dataclass(kw_only=True)
class Absentee(Traffic):
    """A site that was asked, and whose rows are not in the result."""

    name: str
    cause: str
    had_no_rows: bool = False  # It had no usable rows or too few, and did not refuse or fail.
    rows: int | None = None  # 0 if it is known to have had none
