"""One parcel for the messages of several runs, so that a plan's analyses cross the line together.

The site gives each message to its gate by itself, in their order. So each run has its own approval, audit line and
error, as if it had travelled alone. The parcel also names the *plan*: the run that the coordinator says is still going.
"""

import secrets
import struct
from collections.abc import Callable, Sequence

from dsml_flower.engines.consortium.relay import Carrier, Parcel
from dsml_flower.protocol.roster import unusable

_MARK = b"dsml-runs"  # No Flower message begins so.
_NUMBER = struct.Struct("!Q")


def is_shared(body: bytes) -> bool:
    return body.startswith(_MARK)


def packed(plan: int, messages: Sequence[bytes]) -> bytes:
    pieces = [_MARK, _NUMBER.pack(plan)]
    for message in messages:
        pieces += [_NUMBER.pack(len(message)), message]
    return b"".join(pieces)


def unpacked(body: bytes) -> tuple[int, list[bytes]]:
    """Undo `packed`. Raise ValueError if the body is of another form."""
    position = len(_MARK) + _NUMBER.size
    if not is_shared(body) or len(body) < position:
        raise ValueError("it does not hold the messages of a plan")
    (plan,) = _NUMBER.unpack_from(body, len(_MARK))
    messages = []
    while position + _NUMBER.size <= len(body):
        (size,) = _NUMBER.unpack_from(body, position)
        start = position + _NUMBER.size
        position = start + size
        messages.append(body[start:position])
    if position != len(body):
        raise ValueError("its last message is cut short")
    return plan, messages


def sharing(carry: Carrier, plan: int) -> Callable[[list[Parcel], float | None], dict[str, bytes | str]]:
    """Return a carrier that sends all of a site's parcels as one."""

    def carry_together(parcels: list[Parcel], timeout: float | None) -> dict[str, bytes | str]:
        by_site: dict[str, list[Parcel]] = {}
        for parcel in parcels:
            by_site.setdefault(parcel.site, []).append(parcel)
        shared = [
            Parcel(site, secrets.token_hex(16), packed(plan, [parcel.body for parcel in own]))
            for site, own in by_site.items()
        ]
        outcomes = carry(shared, timeout)
        replies: dict[str, bytes | str] = {}
        for parcel in shared:
            if parcel.id in outcomes:
                ids = [own.id for own in by_site[parcel.site]]
                replies.update(zip(ids, _replies_in(outcomes[parcel.id], len(ids)), strict=True))
        return replies

    return carry_together


def _replies_in(outcome: bytes | str, n_messages: int) -> Sequence[bytes | str]:
    """Return the reply to each message, or for each the cause why there is none."""
    if isinstance(outcome, str):
        return [outcome] * n_messages
    try:
        _, replies = unpacked(outcome)
        if len(replies) != n_messages:
            raise ValueError("it does not answer each analysis")
    except ValueError as error:
        return [unusable(error)] * n_messages
    return replies
