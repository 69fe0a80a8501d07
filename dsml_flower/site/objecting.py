"""A site that objects to a model sends noise in place of its masked sums for it.

A site objects if one of its patients has too much leverage. Its *verdict* is the masked reply that says so. With the
noise, the verdict and the sums can share a trip: no total can be read after an objection, and noise looks like any
masked reply, so the coordinator cannot tell which site objected.
"""

import math
from dataclasses import replace

from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import summed_fields
from dsml_flower.protocol.leverage_messages import JudgeTerms, Objections
from dsml_flower.protocol.masking import PairKey, mask
from dsml_flower.protocol.messages import Reply, Request, Sums
from dsml_flower.protocol.total_messages import Unlikeness
from dsml_flower.site.keys import key_of
from dsml_flower.site.site import Rows


class Objector:
    """Sees each reply of one message in turn, and spoils the sums that follow an objection of the site's."""

    def __init__(self) -> None:
        self._replies_to_spoil = 0.0  # a float, since it is infinite for the whole rest of the message
        self.has_given_a_verdict = False  # one at which any site may have spoilt the rest of the message

    def to_send(self, masked: Reply, plain: Reply, request: Request, rows: Rows) -> Reply:
        """Return the `masked` reply, or noise in its place. `plain` is the same reply before masking.

        An objection to the *adjustment*, which is the extra fit with an intercept for each site, spoils the next sums
        only. Any other spoils the rest of the message.
        """
        if isinstance(plain, Objections):
            is_adjustment = isinstance(request, JudgeTerms) and request.adjustment
            self.has_given_a_verdict |= not is_adjustment
            if plain.sites.any():
                self._replies_to_spoil += 1 if is_adjustment else math.inf
            return masked
        if not (self._replies_to_spoil and isinstance(plain, Sums) and rows.header.peers):
            return masked
        self._replies_to_spoil -= 1
        # The noise is the reply under a mask that no other site subtracts. The request's digest includes every site's
        # nonce, so this mask, like the others, is never used for two different values.
        own_key = bytes.fromhex(key_of(rows).nonce("the pad of an objection"))
        noise = mask(plain, [PairKey(adds=True, key=own_key)], wire.digest_of_request(request, rows.header))
        spoiled = replace(masked, **{name: getattr(noise, name) for name in summed_fields(type(plain))})
        if isinstance(spoiled, Unlikeness):
            return replace(spoiled, unlike=())  # These names are not masked, and would point to this site.
        return spoiled
