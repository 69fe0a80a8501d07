"""Masking a site's sums, under a roster that it has checked."""

from dataclasses import replace

import numpy as np

from dsml_flower.protocol import wire
from dsml_flower.protocol.masking import PairKey, mask
from dsml_flower.protocol.messages import Request, Sums, SumsRequest
from dsml_flower.site import workspace
from dsml_flower.site.keys import key_of, roster_line
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import quoted


def pair_keys(rows: Rows) -> list[PairKey]:
    """Return the key that the site shares with each other site, and the sign of that pair's pad.

    The roster must have the site's present line, so that no pad covers two different values.
    """
    key = key_of(rows)
    peers = rows.header.peers
    names_differ = len({peer.name for peer in peers}) == len(peers)
    if len(peers) < 2 or not names_differ:
        raise RunError("the list of sites to mask among is not valid.")
    if rows.keep(("line", key.public), lambda: roster_line(rows, key)) not in peers:
        raise RunError("its key, site.toml, software or machine changed during the run, so it cannot mask. Run again.")
    return workspace.remember(rows.run, rows.site.name, peers, lambda: key.pair_keys(rows.site.name, peers))


def as_sent(reply: Sums, request: Request, rows: Rows) -> Sums:
    """Return the sums as they leave: masked if there is a roster, and with a count of rows that is safe to tell."""
    if rows.header.peers:
        return masked(reply, request, rows)
    n_training_rows = _count_training_rows(rows)
    if rows.header.schema is None or len(rows.training_indices) == n_training_rows:
        return reply
    return replace(reply, rows=n_training_rows)


def _count_training_rows(rows: Rows) -> int:
    """Count the training rows. Those of a class that no site has named are in it, or a difference would tell them."""
    return int(np.count_nonzero(rows.header.trains_on(rows.parts)))


def masked(reply: Sums, request: Request, rows: Rows) -> Sums:
    """Return the sums under the pads for this very request."""
    _require_shapes(reply, request, rows)
    n_training_rows = _count_training_rows(rows)
    reply = replace(reply, rows=0 if rows.on_totals else n_training_rows)  # the census has their total
    digest = wire.digest_of_request(request, rows.header)
    weight = n_training_rows if rows.header.weighted else 1
    try:
        return mask(reply, pair_keys(rows), digest, weight)
    except ValueError as error:
        raise RunError(f"a sum cannot be masked: {error}.") from None


def _require_shapes(reply: Sums, request: Request, rows: Rows) -> None:
    """Refuse an array of the wrong shape. Masking flattens it, so the coordinator could not tell what it was."""
    if not isinstance(request, SumsRequest) or rows.header.schema is None:
        return
    for name, due in request.shapes(rows.schema).items():
        given = np.shape(getattr(reply, name))
        if given != tuple(due):
            raise RunError(
                f"the handler of {request.wire_name} gave {quoted(name)} the shape {given}, where the request's "
                f"shapes() says {tuple(due)}."
            )
