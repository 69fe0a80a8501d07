"""A site that objects to a model sends noise in place of its masked sums for it.

The verdict and the sums can so share a trip. No total can then be read, and noise looks like any masked reply, so the
coordinator cannot tell which site objected.
"""

import math
from dataclasses import replace

from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import summed_fields
from dsml_flower.protocol.leverage_messages import JudgeTerms, Objections
from dsml_flower.protocol.masking import mask
from dsml_flower.protocol.messages import Reply, Request, Sums
from dsml_flower.protocol.total_messages import Unlikeness
from dsml_flower.site.keys import key_of
from dsml_flower.site.site import Rows


class Objector:
    """It sees each reply of one message in turn, and spoils the sums that follow an objection of the site's."""

    def __init__(self) -> None:
        self._replies_to_spoil = 0.0
        self.has_given_a_verdict = False  # one at which any site may have spoilt the rest of the message

    def to_send(self, masked: Reply, plain: Reply, request: Request, rows: Rows) -> Reply:
        """Return the `masked` reply, or noise in its place. `plain` is the same reply before masking.

        An objection to an adjustment spoils the next sums only. Any other spoils the rest of the message.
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
        # A pad that no other site subtracts. The digest covers the roster, so it too never covers two values.
        own_key = bytes.fromhex(key_of(rows).nonce("the pad of an objection"))
        noise = mask(plain, [(True, own_key)], wire.digest_of_request(request, rows.header))
        spoiled = replace(masked, **{name: getattr(noise, name) for name in summed_fields(type(plain))})
        if isinstance(spoiled, Unlikeness):
            return replace(spoiled, unlike=())  # or it would point to the site of a far value
        return spoiled
