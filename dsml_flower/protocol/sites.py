"""The sites as a method sees them once the columns are agreed: a trip is one call.

A site has *rules for the total* if its policy lets the rules on small numbers be judged on a masked total over all
sites. The *census* is the masked trip that first counts their patients.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian, Sizes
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
    """What the coordinator knows of one site's training rows.

    The numbers of a site with rules for the total are estimates. Their sum over the sites is exact.
    """

    n_rows: int
    fingerprint: str
    class_counts: dict[str, int | None]  # None is withheld
    groups: int | None = None  # its patients, under --group
    is_small: bool = False  # it has a few patients or none, and nobody is to learn which
    node: int = 0  # Flower's ID for it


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
    # The rows that would have to change class, beyond chance, to give every site the same mix of classes. It is known
    # once the sites have compared themselves with the total.
    excess: float = 0.0
    leverage: LeverageDoubts = LeverageDoubts()
    judged_on: tuple[tuple[Sizes, Policy], ...] = ()  # each site's limits, with the sizes that it holds to them

    def allows_hessian(self, columns: int) -> bool:
        """Return whether every site would add to a Hessian this wide, of all its rows."""
        return all(NARROW_HESSIAN.allows(Hessian(columns, sizes), policy) for sizes, policy in self.judged_on)

    @property
    def min_cell(self) -> int:
        """The fewest patients that may stand behind a figure of the total."""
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
        whole_schema: Schema | None = None,
    ) -> None:
        """`heard` is an ordered set, to which the type of each reply is added for the report of what was disclosed.

        `delivered` is true of the final fit, which the sites are given, and false of a fold's, which is only scored.
        `idle` has the fingerprint of each site without a usable row. Such a site is no member, but must still send
        masked zeros, or the others' masks would not cancel. `whole_schema` is that of the fit to all rows.
        """
        assert header.schema is not None
        self.exchange = exchange
        self.header = header
        self.schema = header.schema
        self.design = self.schema.design
        self.outcome = self.schema.outcome
        self.members = in_natural_order(members)
        self.totals = totals
        self._heard = heard
        self.names = list(self.members)
        self.delivered = delivered
        self.idle = dict(idle or {})
        self.whole_schema = whole_schema or self.schema
        self.rows = sum(member.n_rows for member in members.values())

    def ask(self, requests: Request[Answer] | Mapping[str, Request[Answer]]) -> dict[str, Answer]:
        """One trip: the same request to every site, or one each. The replies are in the order of the names."""
        by_site = requests if isinstance(requests, Mapping) else dict.fromkeys(self.names, requests)
        if self.header.peers and any(issubclass(request.answer, Sums) for request in by_site.values()):
            raise InputError("In a masked study a sum is one request to sites.total: a site's own reply is noise.")
        return self._trip(by_site, self.header)

    def total(self, request: SumsRequest[Total], weighted: bool = False) -> Total:
        """Make one trip, and add the replies field by field; if `weighted`, each times its site's rows.

        It raises if a count in a masked total is of too few patients.
        """
        total, _ = self.total_and_own(request, weighted)
        if self.totals is not None:
            counts = patient_counts(total, len(self.names) + len(self.idle))
            NO_SMALL_COUNTS.require_of_total(counts, self.totals.policy)
        return total

    def evidence(self, request: SumsRequest[Total]) -> Total:
        """A total whose counts can be small, since it is for a rule to judge. No report may show it as it is."""
        return self.total_and_own(request)[0]

    def total_and_own(self, request: SumsRequest[Total], weighted: bool = False) -> tuple[Total, dict[str, Total]]:
        """Return the `evidence`, and each member's reply for the sake of its fields that are not sums."""
        masked = bool(self.header.peers)
        shapes = request.shapes(self.schema)
        asked = [*self.names, *self.idle] if masked else self.names
        # The coordinator cannot weight a masked reply, so the sites are told to.
        header = replace(self.header, weighted=weighted and masked)
        replies = self._trip(dict.fromkeys(asked, request), header)
        total = added(replies.values(), weighted, shapes if masked else None)
        if self.header.census is not None:  # The sites do not tell their own numbers of rows.
            total = replace(total, rows=self.rows)
        return total, {site: replies[site] for site in self.names}

    def under(self, schema: Schema, exchange: Exchange | None = None) -> "Federation":
        """Return the same sites and rows under another schema, and optionally through another exchange."""
        header = replace(self.header, schema=schema)
        return self._like(exchange or self.exchange, header)

    def with_header(self, **fields: Any) -> "Federation":
        """Return the same sites with these fields of the header changed, such as those that weight or complete rows."""
        return self._like(self.exchange, replace(self.header, **fields))

    def _like(self, exchange: Exchange, header: Header) -> "Federation":
        return Federation(
            exchange, header, self.members, self._heard, self.totals, self.delivered, self.idle, self.whole_schema
        )

    def without(self, left_out: Sequence[str]) -> "Federation":
        """Return the federation without these sites, for masked totals.

        The sites that are left out add zeros, so that the roster stays the same.
        """
        members = {site: member for site, member in self.members.items() if site not in left_out}
        idle = self.idle | {site: self.members[site].fingerprint for site in left_out}
        header = replace(self.header, left_out=tuple(left_out))
        return Federation(self.exchange, header, members, self._heard, self.totals, False, idle, self.whole_schema)

    def together(self, jobs: Sequence[tuple[Schema, Callable[["Federation"], Any]]]) -> list[Any]:
        """Run each job under its own schema, and return their results. Their messages share trips."""

        def run(schema: Schema, job: Callable[[Federation], Any], exchange: Exchange) -> Any:
            return job(self.under(schema, exchange))

        return run_together([partial(run, schema, job) for schema, job in jobs], self.exchange)

    def _trip(self, requests: Mapping[str, Request[Answer]], header: Header) -> dict[str, Answer]:
        """Send each site its request, and return the checked replies."""
        first = next(iter(requests.values()))
        contents = self.encode(requests, None, header)
        replies = self.exchange(Trip(contents, first.message_type, first.doing))
        return self.decode(requests, replies)

    def encode(
        self, requests: Mapping[str, Request], config: Any, header: Header | None = None
    ) -> dict[str, wire.Content]:
        """Return each site's message, whose header has the fingerprint of that site's data."""
        fingerprints = self.idle | {site: member.fingerprint for site, member in self.members.items()}
        headers = {site: replace(header or self.header, fingerprint=fingerprints[site]) for site in requests}
        return wire.encode_requests({site: (requests[site], headers[site]) for site in requests}, config)

    def decode(self, requests: Mapping[str, Request[Answer]], contents: dict[str, wire.Content]) -> dict[str, Answer]:
        """Return each site's checked reply, or raise SitesFailed. It empties `contents` as it goes."""
        answers: dict[str, Any] = {}
        causes = {}
        for site, request in in_natural_order(requests).items():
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


def _clear_total(replies: Collection[Sums], name: str, weighted: bool) -> Any:
    """Add one field over replies that are not masked; if `weighted`, each times its site's rows."""
    total = 0.0
    for reply in replies:
        values = getattr(reply, name)
        total += values * reply.rows if weighted else values
    return total


def added(
    replies: Collection[Total], weighted: bool, masked_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Total:
    """Add the replies field by field. `masked_shapes` has the fields' shapes if the replies are masked.

    If `weighted`, each reply counts times its site's rows. Masked replies arrive already weighted.
    """
    first = next(iter(replies))
    sums: dict[str, Any] = {}
    for name in summed_fields(type(first)):
        if masked_shapes is None:
            sums[name] = _clear_total(replies, name, weighted)
        else:
            sums[name] = unmasked_total(replies, name, masked_shapes[name])
    return replace(first, rows=sum(reply.rows for reply in replies), **sums)
