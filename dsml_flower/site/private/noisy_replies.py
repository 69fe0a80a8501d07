"""The one place where a private study's reply is clipped, given noise, stored and masked.

The site works out the noise and its cost for itself, from the reply's declarations and the roster that it has checked.
The ledger gives the same arrays whenever a request is repeated, so a pad never covers two different values.
"""

import hashlib
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.privacy.noise import Noise
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import Undeclared
from dsml_flower.protocol.masking import PairKey, SiteKey, mask
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.noisy_messages import NOT_SENT, NoisyRequest, NoisySums, sensitivities
from dsml_flower.site import workspace
from dsml_flower.site.ledger.account import account_of
from dsml_flower.site.private.admission import admit_noisy, own_line
from dsml_flower.site.private.failures import cause_withheld
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.public_failures import own_schema, try_on_made_up_rows
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.site.private.terms import terms_of
from dsml_flower.site.site import Call, Loaded
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.schema import Schema


class NoisyReply(NamedTuple):
    sent: NoisySums  # masked, unless the site is alone
    unmasked: NoisySums  # with its noise
    rho: float
    ledger_facts: dict[str, Any]  # for the audit log


def noisy_reply(request: NoisyRequest[Any], call: Call, load: Callable[[], Loaded]) -> NoisyReply:
    """Return the site's reply, once it is paid for and stored. `load` gives the table, if its columns are allowed."""
    header = call.header
    try:
        declared = sensitivities(request.answer)
    except Undeclared as error:
        raise Refusal("undeclared", str(error)) from None
    account = account_of(call)  # It notes the file's export first, so that a later one cannot pass for it.
    key = account.key
    terms = terms_of(call)
    admit_noisy(request, call, key.public, terms.rho)
    pair_keys = _pair_keys(call, key)
    n_sharing = 1 if own_line(call).adds_whole_noise else len(header.peers)
    noises = {name: Noise.costing(share * terms.rho, n_sharing) for name, share in request.shares.items()}
    rho = math.fsum(noise.rho for noise in noises.values())

    loaded = load()
    keep = _cache_for(loaded, call, account.export)
    sent_schema = header.schema
    assert sent_schema is not None
    schema = keep("schema", lambda: own_schema(sent_schema, loaded.table))
    call.site.witness.admitted(call.site.name, request)

    def draw() -> Arrays:
        with cause_withheld():
            try_on_made_up_rows(request, loaded.table, schema)
            totals = clipped_totals(request, PrivateRows(loaded.table, schema, keep))
            return {name: noises[name].added_to(units) for name, units in totals.items()}

    # A study that is run again has another purpose or ID in its header, and must still find its stored replies.
    asked = wire.digest_of_request(request, Header(options=header.options, schema=header.schema))
    drawn = account.draw(terms, header.peers, asked, rho, draw)
    not_sent = {name: np.zeros(NOT_SENT, np.int64) for name in declared}
    unmasked = request.answer(**(not_sent | drawn.arrays))
    sent = mask(unmasked, pair_keys, asked) if pair_keys else unmasked
    return NoisyReply(sent, unmasked, rho, drawn.audit_facts)


def _pair_keys(call: Call, key: SiteKey) -> list[PairKey]:
    """Return the key that the site shares with each other site. A site that is alone has none."""
    name = call.site.name
    peers = call.header.peers
    try:
        return workspace.remember(call.run, name, peers, lambda: key.pair_keys(name, peers))
    except ValueError:
        raise RunError("the list of sites to mask among is not valid.") from None


def _cache_for(loaded: Loaded, call: Call, export: str) -> workspace.Remember:
    """Return a cache that holds only for this table and this schema."""
    about = hashlib.sha256(f"{loaded.digest} {export} {to_json(Schema, call.header.schema)}".encode()).digest()

    def keep(key: Hashable, compute: Callable[[], Any]) -> Any:
        return workspace.remember(call.run, call.site.name, (about, key), compute)

    return keep
