"""How the sites of a private study come to give the replies that they have stored, or else all give new ones.

A site knows a study by its settings and its *roster*: every site's name, key and nonce. A site that draws new noise has
a new nonce, and so the others see a new study too. A stored share of noise therefore never stands beside another site's
new share of a total that was already given, from which the coordinator could average the others' noise away.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import printable

MAX_STORED_NAMED = 10
Nonce = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class RosterLine(NamedTuple):
    name: str
    key: str
    nonce: str
    adds_whole_noise: bool = False  # Stored replies must have the noise that the coordinator reckons with.


@dataclass(frozen=True)
class StoredStudy:
    """A study with these settings and this export, whose replies the site still has."""

    roster: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # its digest
    nonce: Nonce  # the site's own in that roster


@dataclass(frozen=True)
class Offer:
    """What a site says of its budget as a private study opens. No patient can change it."""

    nonce: Nonce  # for a new study
    stored: Annotated[tuple[StoredStudy, ...], Field(max_length=MAX_STORED_NAMED)] = ()  # the latest comes first
    refusal: Annotated[str, Field(max_length=1000)] = (
        ""  # why it can only repeat a stored study, and not pay for a new one
    )


class Choice(NamedTuple):
    nonces: dict[str, str]  # by site
    is_repeat: bool


def digest_of_roster(lines: Iterable[RosterLine]) -> str:
    return hashlib.sha256(json.dumps(sorted(lines)).encode()).hexdigest()


def choose_nonces(
    keys: Mapping[str, str], offers: Mapping[str, Offer], adding_whole_noise: Collection[str] = ()
) -> Choice:
    """Choose the stored study that all sites name under these very keys, or else a new one that all can pay for."""
    stored_at = {name: {study.roster: study.nonce for study in offers[name].stored} for name in sorted(offers)}
    for roster in next(iter(stored_at.values())):
        if not all(roster in stored for stored in stored_at.values()):
            continue
        nonces = {name: stored[roster] for name, stored in stored_at.items()}
        lines = [RosterLine(name, keys[name], nonce, name in adding_whole_noise) for name, nonce in nonces.items()]
        if digest_of_roster(lines) == roster:
            return Choice(nonces, is_repeat=True)

    refusals = {name: printable(offer.refusal) for name, offer in offers.items() if offer.refusal}
    if refusals:
        # It is no `SitesFailed`, since these sites have answered, and are yet to be told that the study has stopped.
        raise RunError(SitesFailed(refusals).text)
    return Choice({name: offer.nonce for name, offer in offers.items()}, is_repeat=False)
