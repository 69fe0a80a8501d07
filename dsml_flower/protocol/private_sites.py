"""The sites as a method sees them in a study with differential privacy: noisy totals, and nothing else."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.disclosure.privacy.noise import Noise
from dsml_flower.protocol import wire
from dsml_flower.protocol.masking import require_masked, unmasked_total
from dsml_flower.protocol.messages import Header, Reply
from dsml_flower.protocol.noisy_messages import MAX_SHARES, NoisyRequest, NoisySums, NoisyTotal, sensitivities
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Exchange, Trip
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.private.schema import bounds_by_column
from dsml_flower.tables.schema import Schema


class PrivateSites(ABC):
    """The rows of all sites, and the study's budget for asking about them."""

    def __init__(
        self, schema: Schema, epsilon: float, delta: float, n_sites: int, n_adding_whole_noise: int = 0
    ) -> None:
        self.schema = schema
        self.epsilon = epsilon
        self.delta = delta
        self.rho = rho_for(epsilon, delta)
        self.n_sites = n_sites
        self.n_adding_whole_noise = n_adding_whole_noise  # the sites that do not count on the others
        self.masked = n_sites > 1
        self.bounds = bounds_by_column(schema)
        self.share_spent = 0.0  # the part of the study's rho that the requests so far have had
        self._units: dict[bytes, Arrays] = {}  # the totals so far, by their request's digest

    def noise_sd(self, share: float, sensitivity: float = 1.0) -> float:
        """Return the standard deviation of the noise in each entry of a total that has this share."""
        shared = Noise.costing(share * self.rho, self.n_sites).scale
        whole = Noise.costing(share * self.rho, n_sites=1).scale
        variance = (self.n_sites - self.n_adding_whole_noise) * shared**2 + self.n_adding_whole_noise * whole**2
        return math.sqrt(variance) * sensitivity / UNITS

    def total(self, request: NoisyRequest[NoisyTotal]) -> NoisyTotal:
        """Make one trip, and return the noisy total. A request that is repeated gets the same one, at no cost."""
        return self.totals([request])[0]

    def totals(self, requests: Sequence[NoisyRequest[Any]]) -> list[Any]:
        """Return the total of each request, from one trip."""
        header = Header(options=self.schema.options)
        digests = [wire.digest_of_request(request, header) for request in requests]
        new = {digest: request for digest, request in zip(digests, requests, strict=True) if digest not in self._units}
        for request in new.values():
            self._spend(request)
        if new:
            self._units.update(zip(new, self._noisy_units(list(new.values())), strict=True))
        return [_from_units(request, self._units[digest]) for digest, request in zip(digests, requests, strict=True)]

    @abstractmethod
    def _noisy_units(self, requests: Sequence[NoisyRequest[Any]]) -> list[Arrays]:
        """Return each request's noisy totals over all sites, in units."""

    def _spend(self, request: NoisyRequest[Any]) -> None:
        """Count the request's shares. Each site does so for itself; this only stops a faulty method before the trip."""
        try:
            request.check_shares(self.rho)
        except ValueError as error:
            raise InputError(f"The request {request.wire_name} cannot be sent: {error}.") from None
        share_spent = self.share_spent + math.fsum(request.shares.values())
        if share_spent > MAX_SHARES:
            raise InputError(f"The request {request.wire_name} would take the study past its epsilon.")
        self.share_spent = share_spent


def _from_units(request: NoisyRequest[NoisyTotal], units: Arrays) -> NoisyTotal:
    """Return the total in the handler's own measure."""
    fields: dict[str, Any] = {name: units[name] * (l2 / UNITS) for name, l2 in sensitivities(request.answer).items()}
    return request.answer(**fields)


class ConnectedSites(PrivateSites):
    """The sites of a study's roster, which is `header.peers` even if there is only one."""

    def __init__(self, exchange: Exchange, header: Header, heard: dict[type[Reply], None]) -> None:
        """`heard` is an ordered set, to which the type of each reply is added for the report of what was disclosed."""
        options = header.options
        assert header.schema is not None and options.epsilon is not None and options.delta is not None
        n_adding_whole_noise = sum(peer.adds_whole_noise for peer in header.peers)
        super().__init__(header.schema, options.epsilon, options.delta, len(header.peers), n_adding_whole_noise)
        self.exchange = exchange
        self.header = header
        self.names = [peer.name for peer in header.peers]
        self._heard = heard

    def _noisy_units(self, requests: Sequence[NoisyRequest[Any]]) -> list[Arrays]:
        encoded = [wire.encode_requests(dict.fromkeys(self.names, (request, self.header))) for request in requests]
        contents = {site: wire.bundle([by_site[site] for by_site in encoded]) for site in self.names}
        reply_bundles = self.exchange(Trip(contents, requests[-1].message_type, requests[-1].doing))
        self._heard.update(dict.fromkeys(request.answer for request in requests))

        replies_by_site = []
        causes = {}
        for site in self.names:
            try:
                replies_by_site.append(self._decoded(requests, wire.unbundle(reply_bundles[site])))
            except ValueError as error:
                causes[site] = unusable(error)
        if causes:
            raise SitesFailed(causes)
        replies_by_request = zip(*replies_by_site, strict=True)
        return [self._added(request, replies) for request, replies in zip(requests, replies_by_request, strict=True)]

    def _decoded(self, requests: Sequence[NoisyRequest[Any]], contents: Sequence[wire.Content]) -> list[NoisySums]:
        """Return one site's reply to each request. Raise ValueError if any does not fit."""
        if len(contents) != len(requests):
            raise ValueError("it does not answer each request")
        replies = []
        for request, content in zip(requests, contents, strict=True):
            reply = wire.decode(request.answer, content)
            shapes = request.shapes_sent(self.schema)
            if self.masked:
                require_masked(reply, shapes)
            else:
                for name, shape in shapes.items():
                    checked(vars(reply), name, shape, "i")
            replies.append(reply)
        return replies

    def _added(self, request: NoisyRequest[Any], replies: Sequence[NoisySums]) -> Arrays:
        shapes = request.shapes_sent(self.schema)
        if self.masked:
            return {name: unmasked_total(replies, name, shape) for name, shape in shapes.items()}
        return {name: getattr(replies[0], name) for name in shapes}
