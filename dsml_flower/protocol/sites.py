"""The sites as a method sees them once the columns are agreed: a trip is one call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.protocol import wire
from dsml_flower.protocol.census_messages import OwnSize
from dsml_flower.protocol.declarations import summed_fields
from dsml_flower.protocol.masking import require_masked, unmasked_total
from dsml_flower.protocol.messages import Answer, Header, Reply, Request, Sums, SumsRequest, Total, patient_counts
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Exchange, Trip, run_together
from dsml_flower.support.errors import InputError
from dsml_flower.tables.names import in_natural_order
from dsml_flower.tables.schema import Schema


@dataclass(frozen=True, kw_only=True)
class Member:
    """The numbers of a site with rules for the total are estimates. Their sum over the sites is exact."""

    rows: int
    fingerprint: str
    class_counts: dict[str, int | None]  # None is withheld
    groups: int | None = None  # its patients, under --group
    is_small: bool = False  # it has a few patients or none, and nobody is to learn which


class LeverageDoubts(NamedTuple):
    """What the census says of the fit to all rows."""

    in_doubt: bool = False  # some site's own rows do not show that every leverage is low
    is_safe_within_sites: bool = False  # no rule will keep the sums within sites from the coordinator


@dataclass
class Totals:
    """What a masked study knows in place of each site's class counts."""

    class_rows: dict[int | None, np.ndarray]  # by fold
    policy: Policy  # the strictest of those that are for the total. It allows everything if there is none
    sites_needed: int = 1  # the fewest among whom some site's policy lets its sum hide
    sizes: dict[str, OwnSize] = field(default_factory=dict)  # of the sites that tell theirs after the census
    excess: float = 0.0  # of `class_mix.excess` over the sites, once they have compared themselves with the total
    leverage: LeverageDoubts = LeverageDoubts()

    @property
    def least(self) -> int:
        return self.policy.min_group_rows


class Federation:
    """The training rows of one job. `names` are in order, and `rows` is their total."""

    def __init__(
        self,
        exchange: Exchange,
        header: Header,
        members: Mapping[str, Member],
        heard: dict[type[Reply], None],
        totals: Totals | None = None,
        delivered: bool = True,
        idle: Mapping[str, str] | None = None,
    ) -> None:
        """The types of the replies are noted in `heard`. A model that is not `delivered` will only be scored.

        `idle` has the fingerprint of each site without a usable row. It is no member, and is asked only for its pads.
        """
        assert header.schema is not None
        self.exchange, self.header, self.schema = exchange, header, header.schema
        self.design, self.outcome = self.schema.design, self.schema.outcome
        self.members, self.totals, self._heard = in_natural_order(members), totals, heard
        self.names, self.delivered = list(self.members), delivered
        self.idle = dict(idle or {})
        self.rows = sum(member.rows for member in members.values())

    def ask(self, requests: Request[Answer] | Mapping[str, Request[Answer]]) -> dict[str, Answer]:
        """One trip: the same request to every site, or one each. The replies are in the order of the names."""
        each = requests if isinstance(requests, Mapping) else dict.fromkeys(self.names, requests)
        if self.header.peers and any(issubclass(request.answer, Sums) for request in each.values()):
            raise InputError("In a masked study a sum is one request to sites.total: a site's own reply is noise.")
        return self._trip(each, self.header)

    def total(self, request: SumsRequest[Total], weighted: bool = False) -> Total:
        """One trip, whose replies are added field by field; if `weighted`, each times its site's rows."""
        total, _ = self.total_and_own(request, weighted)
        if self.totals is not None:
            counts = patient_counts(total, len(self.names) + len(self.idle))
            NO_SMALL_COUNTS.require_of_total(counts, self.totals.policy)
        return total

    def evidence(self, request: SumsRequest[Total]) -> Total:
        """A total whose counts can be small, since it is for a rule to judge. No report may show it as it is."""
        return self.total_and_own(request)[0]

    def total_and_own(self, request: SumsRequest[Total], weighted: bool = False) -> tuple[Total, dict[str, Total]]:
        """The `evidence`, and the replies for the sake of their fields that are no sums."""
        masked, shapes = bool(self.header.peers), request.shapes(self.schema)
        asked = [*self.names, *self.idle] if masked else self.names
        replies = self._trip(dict.fromkeys(asked, request), replace(self.header, weighted=weighted and masked))
        total = added(replies.values(), weighted, shapes if masked else None)
        if self.header.census is not None:  # the sites do not tell their own rows
            total = replace(total, rows=self.rows)
        return total, {site: replies[site] for site in self.names}

    def under(self, schema: Schema, exchange: Exchange | None = None) -> "Federation":
        """The same rows, for another model of them."""
        header = replace(self.header, schema=schema)
        return Federation(
            exchange or self.exchange, header, self.members, self._heard, self.totals, self.delivered, self.idle
        )

    def without(self, left_out: Sequence[str]) -> "Federation":
        """For masked totals. The sites that are left out add zeros, so that the roster stays the same."""
        members = {site: member for site, member in self.members.items() if site not in left_out}
        idle = self.idle | {site: self.members[site].fingerprint for site in left_out}
        header = replace(self.header, left_out=tuple(left_out))
        return Federation(self.exchange, header, members, self._heard, self.totals, False, idle)

    def together(self, jobs: Sequence[tuple[Schema, Callable[["Federation"], Any]]]) -> list[Any]:
        """Each job's result. Their messages share trips."""

        def run(schema: Schema, job: Callable[[Federation], Any], exchange: Exchange) -> Any:
            return job(self.under(schema, exchange))

        return run_together([partial(run, *job) for job in jobs], self.exchange)

    def _trip(self, each: Mapping[str, Request[Answer]], header: Header) -> dict[str, Answer]:
        first = next(iter(each.values()))
        return self.decode(each, self.exchange(Trip(self.encode(each, None, header), first.message_type, first.doing)))

    def encode(self, each: Mapping[str, Request], config: Any, header: Header | None = None) -> dict[str, wire.Content]:
        fingerprints = self.idle | {site: member.fingerprint for site, member in self.members.items()}
        headers = {site: replace(header or self.header, fingerprint=fingerprints[site]) for site in each}
        return wire.encode_requests({site: (each[site], headers[site]) for site in each}, config)

    def decode(self, each: Mapping[str, Request[Answer]], contents: dict[str, wire.Content]) -> dict[str, Answer]:
        answers: dict[str, Any] = {}
        causes = {}
        for site, request in in_natural_order(each).items():
            self._heard[request.answer] = None
            try:
                answers[site] = wire.decode(request.answer, contents.pop(site))
                if self.header.peers and isinstance(request, SumsRequest):
                    require_masked(answers[site], request.shapes(self.schema))
                else:
                    request.check(answers[site], self.schema)
            except ValueError as error:
                causes[site] = unusable(error)
        if causes:
            raise SitesFailed(causes)
        return answers


def added(
    replies: Collection[Total], weighted: bool, masked_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Total:
    def summed(name: str) -> Any:
        if masked_shapes is not None:
            return unmasked_total(replies, name, masked_shapes[name])
        parts = (getattr(one, name) * one.rows if weighted else getattr(one, name) for one in replies)
        return reduce(iadd, parts, 0.0)

    first = next(iter(replies))
    return replace(
        first, rows=sum(one.rows for one in replies), **{name: summed(name) for name in summed_fields(type(first))}
    )
