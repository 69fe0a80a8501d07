"""What every request and reply has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, cast, dataclass_transform, get_args

import numpy as np
from pydantic import Field, NonNegativeInt

from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.small_sites import Bounds
from dsml_flower.protocol.declarations import Discloses, Kind, declarations, kinds_of, summed_fields
from dsml_flower.report.contents import Learnt, Sent
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema

# Flower's actions. Only SGD's coefficients travel as `train`, which is where its privacy mods belong.
ACTION = "dsml"
TRAIN, QUERY = f"train.{ACTION}", f"query.{ACTION}"
ANY = ""  # of a request that only ever shares the trip of a later job
MOST_PURPOSE = 500


@dataclass(frozen=True, kw_only=True)
class Peer:
    """A site's line in the roster of a masked study. Every pad depends on all lines, and each site checks its own."""

    name: str
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    nonce: str  # changes whenever the site's answer to the same request could
    patients: Bounds  # exact, unless its rules are for the total

    @property
    def stands_aside(self) -> bool:
        """It is known to add only zeros, and so hides nobody."""
        return self.patients.most == 0


class Fellow(NamedTuple):
    name: Annotated[str, Field(max_length=100)]
    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """What the coordinator says of a study. A site logs it, and holds each message to what it has approved of it."""

    purpose: Annotated[str, Field(max_length=MOST_PURPOSE)] = ""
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
    joins: NonNegativeInt = 0  # of the split's parts into fewer folds. A part is held back with those joined to it
    schema: Schema | None = None  # None until the columns are agreed
    fingerprint: str = ""  # of the site's data, as the site gave it in the first trip
    peers: tuple[Peer, ...] = ()  # among whom sums are masked; empty if they are not
    own_rules: bool = False  # too few sites hide in the totals, so each is to hold its own part to its rules
    census: Census | None = None  # of all sites, once it has been taken
    cohort_id: Annotated[str, Field(pattern="^[a-z]{0,12}$")] = ""  # by which every site remembers this study's rows
    rows_in_all: NonNegativeInt = 0  # of which the schema has the means and scales
    unadjusted: bool = False  # each term of the model is also fitted by itself, which shows its levels' means
    left_out: tuple[str, ...] = ()  # the sites that add zeros to a masked total, in their turn under cv=sites
    weighted: bool = False  # a masked sum is to be multiplied by the site's rows
    proposal: Proposal = Proposal()

    def parts_held_back(self) -> list[int]:
        named = [part for part in (self.fold, self.also) if part is not None]
        if not self.joins:
            return named
        return [part for fold in self.split.joined(self.joins) if set(fold).intersection(named) for part in fold]

    def trains_on(self, parts: np.ndarray) -> np.ndarray:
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
    """Each array, list of numbers or number in its fields, with that field's declaration."""
    for name, declared in declarations(type(reply)).items():
        for numbers in _numbers_in(getattr(reply, name)):
            yield from ((declaration, numbers) for declaration in declared)


def patient_counts(reply: Reply, sites: int = 1) -> np.ndarray:
    """Every count in a reply, or in a total over so many `sites`. It is no method, so that no reply can override it."""
    found = [np.empty(0)]
    for declared, numbers in numbers_disclosed(reply):
        if declared.kind == "counts" and not (declared.of_sites and np.all(numbers <= sites)):
            found.append(numbers.ravel())
    return np.concatenate(found)


def _numbers_in(value: Any) -> Iterator[np.ndarray]:
    parts = list(value.values()) if isinstance(value, dict) else value
    several = isinstance(parts, list | tuple) and any(isinstance(part, np.ndarray) for part in parts)
    with suppress(ValueError):  # a ragged list
        if not several and (array := np.asarray(parts)).dtype.kind in "biuf":
            yield np.atleast_1d(array)
            return
    for part in parts if isinstance(parts, list | tuple) else ():
        yield from _numbers_in(part)


Answer = TypeVar("Answer", bound=Reply)


class Request(Body, ABC, Generic[Answer]):
    doing: ClassVar[str] = "asking the sites"  # for the progress line
    message_type: ClassVar[str] = QUERY
    reads_table: ClassVar[bool] = True  # if not, its handler gets a `Call` and no rows

    @property
    def answer(self) -> type[Answer]:
        """The type in the brackets of the class's base."""
        given = (
            kind
            for cls in type(self).__mro__
            for base in vars(cls).get("__orig_bases__", ())
            for kind in get_args(base)
        )
        return cast(type[Answer], next(kind for kind in given if isinstance(kind, type)))

    @property
    def asks_for_rows(self) -> bool:
        return "rows" in kinds_of(self.answer)

    def check(self, reply: Answer, schema: Schema) -> None:
        """Raise ValueError if the reply does not fit this request."""


class Sums(Reply, name="messages.Sums"):
    """Whatever the server only adds up. A subclass adds arrays, whose shapes the request fixes.

    Under masking, those of a kind that can be masked reach the server only as a total.
    """

    rows: Annotated[NonNegativeInt, Discloses("names", "the number of rows, unless its rules are for the total")]


Total = TypeVar("Total", bound=Sums)


class SumsRequest(Request[Total]):
    # A site without a row sends masked zeros, and no handler is run; unless the reply tells of the site itself.
    counts_sites: ClassVar[bool] = False

    @abstractmethod
    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]: ...

    def check(self, reply: Total, schema: Schema) -> None:
        for name, shape in self.shapes(schema).items():
            checked(vars(reply), name, shape)


def learnt_from(replies: Iterable[type[Reply]], masked: bool) -> Learnt:
    totals, alone = dict[str, None](), dict[str, None]()
    for reply in replies:
        hidden = summed_fields(reply) if masked and issubclass(reply, Sums) else []
        for name, own in declarations(reply).items():
            (totals if name in hidden else alone).update({one.what: None for one in own})
    return Learnt(list(totals), list(alone))


def kinds_sent(replies: Iterable[type[Reply]], masked: bool) -> Sent:
    under_masks, in_the_clear = set[str](), set[str]()
    for reply in replies:
        hidden = summed_fields(reply) if masked and issubclass(reply, Sums) else []
        for name, own in declarations(reply).items():
            (under_masks if name in hidden else in_the_clear).update(one.kind for one in own)
    return Sent(sorted(under_masks), sorted(in_the_clear))


def kinds_needed(replies: Iterable[type[Reply]]) -> list[Kind]:
    """What a site must allow in order to take part."""
    return kinds_of(*(reply for reply in replies if not reply.may_be_withheld))
