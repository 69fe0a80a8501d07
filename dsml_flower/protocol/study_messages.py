"""The messages that open and close every study."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.strictest import Limits
from dsml_flower.protocol.cohort_messages import Recollection
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Header, Peer, Reply, Request
from dsml_flower.report.contents import Report
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.schema import Schema

MAX_ANALYSES = 100  # in one request
_RECODES = Discloses("names", "the label of each code that the study recodes")
_SITE = Discloses(
    "names", "the site's name, its numbers of rows and patients or their rough size, and its file's layout"
)
_COLUMNS = Discloses(
    "names",
    "the names of its columns, categories, classes and small codes, in order, with a digest of each value label",
)
_FINDINGS = Discloses(
    "names", "the column and kind of each finding of the audit, and which of the study's values matched no cell"
)


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The terms on which a site will mask."""

    peer: Peer
    census: Census | None  # its own. With rules for the total, it tells none
    sites_needed: PositiveInt
    min_cell: PositiveInt  # its min-group-rows
    limits: Limits  # all the numbers of its policy, by which the coordinator is to judge a total
    on_totals: bool  # its rules on small numbers are for the total, and not for its own part
    in_every_part: tuple[int, ...]  # its numeric columns that `min_cell` patients stand behind in each held-back part


class Introduction(Reply, name="study.Introduction"):
    """A site's first reply in a masked study. The summary holds names, and no count or moment."""

    summary: Annotated[Summary, _SITE, _COLUMNS, _FINDINGS, _RECODES]
    fingerprint: Annotated[str, Discloses("names", "a hash of the data, salted with the run")]
    offer: Annotated[
        Offer | None, Discloses("names", "its public key and terms for masking, and the rows and patients of each fold")
    ]
    memory: Annotated[Recollection | None, Discloses("names", "the IDs of the earlier studies that it remembers")] = (
        None
    )
    has_thin_parts: Annotated[
        bool, Discloses("names", "whether its own rules may find something too rare in a held-back part")
    ] = False


class Description(Introduction, name="study.Description"):
    """A site's first reply in a study that is not masked. Its summary has counts and moments too."""

    summary: Annotated[
        Summary,
        _SITE,
        _COLUMNS,
        _FINDINGS,
        _RECODES,
        Discloses("counts", "the rows of each class, and the missing values of each column"),
        Discloses("moments", "each numeric column's mean and variance, and their rough size before rows are chosen"),
    ]
    folds: Annotated[tuple[Summary, ...], Discloses("moments", "the same for each fold, without counts of classes")]


class Describe(Request[Introduction], name="study.Describe"):
    """Asks a site what its table holds. It is the first trip of every study."""

    doing = "agreeing the columns"

    rows_wanted: bool = False  # said at once, so that no site discloses rows for a study that another will refuse
    # Whether each site will be asked for results of its own. That too is said at once, so that a site too small for
    # them is not lost after it has added to a total.
    results_wanted: bool = False
    masked: bool = False  # a site that requires it answers so anyway
    among: tuple[str, ...] = ()  # the study's sites, if it names them. Any other tells only its name

    @property
    def asks_for_rows(self) -> bool:
        return self.rows_wanted

    def is_for(self, site: str) -> bool:
        return not self.among or site in self.among

    def check(self, reply: Introduction, schema: Schema) -> None:
        """There is no schema yet; agreeing on one is the check."""


class Delivered(Reply, name="study.Delivered"):
    """An empty acknowledgement. A site that could not store the model sends an error."""


class Tried(Delivered, name="study.Tried"):
    """An acknowledgement that also says whether the model gives one class to nearly all the site's rows.

    It is a type of its own, so that a study which does not ask for this result does not declare it.
    """

    only_class: Annotated[
        NonNegativeInt | None,
        Discloses("results", "without validation, the class that the model gives to nearly all rows, if any"),
    ] = None
    abstains: Annotated[bool, Discloses("names", "whether it is too small to give results of its own")] = False


class Deliver(Request[Delivered], name="study.Deliver"):
    """Gives a site the finished model to store."""

    doing = "delivering the model"
    ends_run = True

    arrays: Arrays
    tried: bool = False  # on the site's rows, since no validation will show a model that always gives one class

    @property
    def answer(self) -> type[Delivered]:
        return Tried if self.tried else Delivered

    def check(self, reply: Delivered, schema: Schema) -> None:
        if isinstance(reply, Tried):
            schema.outcome.require_known(np.array(reply.only_class or 0))


class Standing(Reply, name="study.Standing"):
    """Where a study stands with a site's operator."""

    state: Annotated[
        Literal["approved", "pending", "rejected", "revoked"], Discloses("names", "whether the study is approved")
    ]
    id: Annotated[str, Field(max_length=40), Discloses("names", "the ID of the request")]
    reason: Annotated[str, Discloses("names", "a reason, if the operator says no")] = ""


@dataclass(frozen=True, kw_only=True)
class Proposed:
    """One analysis of a plan, as a site is asked to approve it."""

    name: Annotated[str, Field(min_length=1, max_length=100)]
    header: Header  # of its first trip
    near: bool = False  # as in `Propose`
    model_of: Annotated[str, Field(max_length=100)] | None = None  # the plan's fit whose model it is to score


class Propose(Request[Standing], name="study.Propose"):
    """Asks a site whether it approves the study that the header's proposal describes, or else a plan's `analyses`."""

    reads_table = False

    id: Annotated[str, Field(pattern="^[0-9a-f]{8}$")] | None = None  # the coordinator's, so that all sites share it
    # Some site refused the study as a few patients from an earlier one. This makes each site ask its operator whether
    # to allow that. It never allows anything by itself.
    near: bool = False
    analyses: Annotated[tuple[Proposed, ...], Field(max_length=MAX_ANALYSES)] = ()
    replaces: tuple[str, ...] = ()  # the requests for the plan's earlier edits, which become void if they still wait


class Closed(Reply, name="study.Closed"):
    """An empty acknowledgement."""


class Close(Request[Closed], name="study.Close"):
    """The run is over, so a site drops what it kept for it."""

    doing = "closing the study"
    ends_run = True
    reads_table = False

    report: Report | None = None  # for the site's folder of the study
