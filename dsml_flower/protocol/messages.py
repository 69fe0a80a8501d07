"""What every request and reply has in common.

In a masked study the *roster* lists the sites with their keys, and each pair of them derives from it the one-time masks
(*pads*) that cancel in a total. A site has *rules for the total* (`on_totals`) if its policy lets the rules on small
numbers be judged on a masked total over all sites. Otherwise it has *own rules*, which judge its own rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, cast, dataclass_transform, get_args

import numpy as np
from pydantic import Field, NonNegativeInt

from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.small_sites import Bounds
from dsml_flower.protocol.declarations import Discloses, Kind, declarations, kinds_of, summed_fields
from dsml_flower.protocol.imputation import Imputation
from dsml_flower.report.participation import Learnt, Sent
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.weighting import Weighting

# Flower's actions. Only SGD's coefficients travel as `train`, which is where its privacy mods belong.
ACTION = "dsml"
TRAIN = f"train.{ACTION}"
QUERY = f"query.{ACTION}"
ANY = ""  # The type of a request that never travels alone. It joins the trip of a later job, whatever its type.
MAX_PURPOSE = 500  # characters


@dataclass(frozen=True, kw_only=True)
class Peer:
    """A site's line in the roster of a masked study. Every pad depends on all lines, and each site checks its own."""

    name: str
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    nonce: str  # changes whenever the site's answer to the same request could
    patients: Bounds  # exact, unless its rules are for the total
    adds_whole_noise: bool = False  # in a private study: it does not know the other sites, and counts on none of them

    @property
    def stands_aside(self) -> bool:
        """Whether the site is known to add only zeros, and so hides nobody."""
        return self.patients.most == 0


class Fellow(NamedTuple):
    """A site of a consortium's study, with the fingerprint of its key."""

    name: Annotated[str, Field(max_length=100)]
    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """What the coordinator says of a study. A site logs it, and holds each message to what it has approved of it."""

    purpose: Annotated[str, Field(max_length=MAX_PURPOSE)] = ""
    asker: Annotated[str, Field(max_length=200)] = ""
    table: Annotated[str, Field(max_length=100)] | None = None
    fellows: tuple[Fellow, ...] = ()  # in a consortium: every site of the study, by name
    masked: bool = False
    replies: tuple[str, ...] = ()  # the types that it will ask for, whose declarations the site reads for itself
    settings: dict[str, Any] = field(default_factory=dict)  # as in study.toml


@dataclass(frozen=True, kw_only=True)
class Header:
    """Goes with every request, so that a site needs no state and can restart between trips."""

    options: ColumnOptions
    split: Split = field(default_factory=Split)
    fold: int | None = None  # the part of the rows that is held back
    also: int | None = None  # a second one, while settings are chosen for a fold
    # How many times two folds were merged into one. A part is held back with those that were joined to it.
    joins: NonNegativeInt = 0
    schema: Schema | None = None  # None until the columns are agreed
    fingerprint: str = ""  # of the site's data, as the site gave it in the first trip
    peers: tuple[Peer, ...] = ()  # among whom sums are masked; empty if they are not
    own_rules: bool = False  # too few sites hide in the totals, so each is to hold its own part to its rules
    census: Census | None = None  # of all sites, once it has been taken
    cohort_id: Annotated[str, Field(pattern="^[a-z]{0,12}$")] = ""  # by which every site remembers this study's rows
    beside: tuple[str, ...] = ()  # the cohort IDs of a plan's other studies, which are not to be taken for stopped
    in_plan: str = ""  # its name in a plan. It allows nothing: it picks among like approvals, and words a refusal
    rows_in_all: NonNegativeInt = 0  # the rows, over all sites, from which the schema's means and scales come
    unadjusted: bool = False  # each term of the model is also fitted by itself, which shows its levels' means
    left_out: tuple[str, ...] = ()  # the sites that add zeros to a masked total, in their turn under cv=sites
    weighted: bool = False  # a masked sum is to be multiplied by the site's rows
    imputation: Imputation | None = None  # by which the site completes its table
    weighting: Weighting | None = None  # from which it then derives its rows' propensity weights
    proposal: Proposal = Proposal()

    @property
    def masks_sums(self) -> bool:
        """Whether sums leave masked. A private study has a roster even if it has only one site."""
        return len(self.peers) > 1

    def parts_held_back(self) -> list[int]:
        """Return the parts of the split that this job does not train on."""
        named = [part for part in (self.fold, self.also) if part is not None]
        if not self.joins:
            return named
        held_back: list[int] = []
        for fold in self.split.joined(self.joins):
            if set(fold).intersection(named):
                held_back.extend(fold)
        return held_back

    def trains_on(self, parts: np.ndarray) -> np.ndarray:
        """Return whether each row is a training row, given its part."""
        return ~np.isin(parts, self.parts_held_back())


@dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
class Body:
    """A subclass is a frozen dataclass. Its `name` stands on the wire and in audit logs, so it never changes.

    Arrays travel as arrays, under their field's name or from the field `arrays`; other fields as JSON.
    """

    wire_name: ClassVar[str] = "messages.Reply"

    def __init_subclass__(cls, name: str = "", **others: object) -> None:
        super().__init_subclass__(**others)
        dataclass(frozen=True, eq=False, kw_only=True)(cls)
        if name:
            cls.wire_name = name


class Reply(Body):
    """Each field is annotated with what it `Discloses`, or the reply cannot be sent."""

    may_be_withheld: ClassVar[bool] = False  # a site that is too small for it sends it empty, and stays in the study


def numbers_disclosed(reply: Reply) -> Iterator[tuple[Discloses, np.ndarray]]:
    """Yield each array, list of numbers or number in a reply's fields, with that field's declaration."""
    for name, declared in declarations(type(reply)).items():
        for numbers in _numbers_in(getattr(reply, name)):
            for declaration in declared:
                yield declaration, numbers


def patient_counts(reply: Reply, sites: int = 1) -> np.ndarray:
    """Return every count of patients in a reply, or in a total over so many `sites`.

    This is not a method, so that no reply can override it.
    """
    counts = [np.empty(0)]
    for declaration, numbers in numbers_disclosed(reply):
        if declaration.kind != "counts":
            continue
        counts_only_sites = declaration.of_sites and np.all(numbers <= sites)
        if not counts_only_sites:
            counts.append(numbers.ravel())
    return np.concatenate(counts)


def _numbers_in(value: Any) -> Iterator[np.ndarray]:
    """Yield the numbers in a field's value as arrays, however deep they lie in lists, tuples and dicts."""
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, list | tuple) else ()
    holds_arrays = any(isinstance(item, np.ndarray) for item in items)
    array = None if holds_arrays else _as_numeric_array(value)
    if array is not None:
        yield array
        return
    for item in items:
        yield from _numbers_in(item)


def _as_numeric_array(value: Any) -> np.ndarray | None:
    """Return the value as an array of at least one axis, or None if it is not all numbers of one shape."""
    try:
        array = np.asarray(value)
    except ValueError:  # The list is ragged.
        return None
    return np.atleast_1d(array) if array.dtype.kind in "biuf" else None


Answer = TypeVar("Answer", bound=Reply)


class Request(Body, ABC, Generic[Answer]):
    """What the coordinator asks of a site. A subclass names its type of reply in brackets: `Request[Answer]`."""

    doing: ClassVar[str] = "asking the sites"  # for the progress line
    message_type: ClassVar[str] = QUERY
    reads_table: ClassVar[bool] = True  # if not, its handler gets a `Call` and no rows
    is_private: ClassVar[bool] = False  # it belongs to a study with differential privacy, and is served in no other
    ends_run: ClassVar[bool] = False  # the site then drops what it has kept for the run

    @property
    def answer(self) -> type[Answer]:
        """The type of the reply, which is the first class in the brackets of a base class."""
        type_arguments: list[Any] = []
        for cls in type(self).__mro__:
            for base in vars(cls).get("__orig_bases__", ()):
                type_arguments.extend(get_args(base))
        return cast(type[Answer], next(argument for argument in type_arguments if isinstance(argument, type)))

    @property
    def asks_for_rows(self) -> bool:
        """Whether the reply would hold whole rows, as a support vector does."""
        return "rows" in kinds_of(self.answer)

    def is_for(self, site: str) -> bool:
        """Return whether the study takes this site in. A request that opens one may name its only sites."""
        return True

    def check(self, reply: Answer, schema: Schema) -> None:
        """Raise ValueError if the reply does not fit this request."""


class Sums(Reply, name="messages.Sums"):
    """Whatever the server only adds up. A subclass adds arrays, whose shapes the request fixes.

    Under masking, those of a kind that can be masked reach the server only as a total.
    """

    rows: Annotated[NonNegativeInt, Discloses("names", "the number of rows, unless its rules are for the total")]


Total = TypeVar("Total", bound=Sums)


class SumsRequest(Request[Total]):
    """A request whose replies are only added up, and so can be masked."""

    # Whether the reply tells of the site itself, so that its handler must run even at a site without a row. Otherwise
    # such a site sends masked zeros.
    counts_sites: ClassVar[bool] = False

    @abstractmethod
    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array of the reply, by its field's name."""

    def check(self, reply: Total, schema: Schema) -> None:
        for name, shape in self.shapes(schema).items():
            checked(vars(reply), name, shape)


def _declarations_by_masking(replies: Iterable[type[Reply]], masked: bool) -> tuple[list[Discloses], list[Discloses]]:
    """Return the declarations of the fields that travel under masks, and of those that travel in the clear."""
    under_masks: list[Discloses] = []
    in_the_clear: list[Discloses] = []
    for reply in replies:
        masked_fields = summed_fields(reply) if masked and issubclass(reply, Sums) else []
        for name, declared in declarations(reply).items():
            if name in masked_fields:
                under_masks.extend(declared)
            else:
                in_the_clear.extend(declared)
    return under_masks, in_the_clear


def learnt_from(replies: Iterable[type[Reply]], masked: bool) -> Learnt:
    """Return, in words and without repeats, what the coordinator learns only as totals, and what of each site."""
    under_masks, in_the_clear = _declarations_by_masking(replies, masked)
    as_totals = dict.fromkeys(declaration.what for declaration in under_masks)
    of_each_site = dict.fromkeys(declaration.what for declaration in in_the_clear)
    return Learnt(list(as_totals), list(of_each_site))


def kinds_sent(replies: Iterable[type[Reply]], masked: bool) -> Sent:
    """Return the kinds of disclosure that a site sends under masks, and those that it sends in the clear."""
    under_masks, in_the_clear = _declarations_by_masking(replies, masked)
    masked_kinds: set[str] = {declaration.kind for declaration in under_masks}
    clear_kinds: set[str] = {declaration.kind for declaration in in_the_clear}
    return Sent(sorted(masked_kinds), sorted(clear_kinds))


def kinds_needed(replies: Iterable[type[Reply]]) -> list[Kind]:
    """Return the kinds of disclosure that a site must allow to take part. It may withhold the other replies."""
    return kinds_of(*(reply for reply in replies if not reply.may_be_withheld))
