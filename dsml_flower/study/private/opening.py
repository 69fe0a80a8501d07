"""From the sites' first replies to a private study's roster and schema. Nothing has been spent yet."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dsml_flower.disclosure.fellows import KNOWN_KEYS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.offers import choose_nonces
from dsml_flower.protocol.opening_messages import Opening
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import quoted, sites_named
from dsml_flower.tables.names import column_key, in_natural_order
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.schema import public_schema
from dsml_flower.tables.private.settings import parse_bounds


class Opened(NamedTuple):
    header: Header  # of every later trip
    is_repeat: bool  # every site has this very study stored


def opened(header: Header, openings: Mapping[str, Opening], must_mask: bool) -> Opened:
    """Return the header with its schema and roster, or raise if any site cannot take part."""
    openings = in_natural_order(openings)
    _require_enough_sites(openings, must_mask)
    _require_known_keys(openings)
    schema = public_schema(header.options, shared_columns({site: reply.columns for site, reply in openings.items()}))
    keys = {site: reply.peer.key for site, reply in openings.items()}
    offers = {site: reply.offer for site, reply in openings.items()}
    choice = choose_nonces(keys, offers, [site for site, reply in openings.items() if reply.peer.adds_whole_noise])
    peers = tuple(replace(reply.peer, name=site, nonce=choice.nonces[site]) for site, reply in openings.items())
    return Opened(replace(header, schema=schema, peers=peers), choice.is_repeat)


def _require_enough_sites(openings: Mapping[str, Opening], must_mask: bool) -> None:
    wanting_more = [site for site, reply in openings.items() if reply.sites_needed > len(openings)]
    if wanting_more:
        n_needed = max(reply.sites_needed for reply in openings.values())
        raise RunError(
            f"The policy of {sites_named(wanting_more)} (min-sites-in-total) lets a sum leave only masked among "
            f"{n_needed} sites, and the study has {len(openings)}. Add sites, or ask the operators."
        )
    if must_mask and len(openings) < 2:
        raise InputError("⟦masked=True⟧ needs two sites or more. Add sites, or go without it.")


def _require_known_keys(openings: Mapping[str, Opening]) -> None:
    """Each site checks the keys itself when it is asked for a total. By then, the others would have paid."""
    refusals = {}
    for site, reply in openings.items():
        fellows = {name: key_fingerprint(other.peer.key) for name, other in openings.items() if name != site}
        refusal = KNOWN_KEYS.judge(fellows, Policy(mask_with=reply.mask_with))
        if refusal is not None:
            refusals[site] = refusal.text
    if refusals:
        raise SitesFailed(refusals, codes=(ErrorCode.REFUSED,))


def shared_columns(columns_by_site: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Return the columns as the first site spells and orders them. Raise unless all sites have the same ones."""
    names: dict[str, str] = {}
    for columns in columns_by_site.values():
        for name in columns:
            names.setdefault(column_key(name), name)
    keys_by_site = {site: set(map(column_key, columns)) for site, columns in columns_by_site.items()}
    problems = []
    for key, name in names.items():
        lacking = [site for site, keys in keys_by_site.items() if key not in keys]
        if lacking:
            problems.append(f"There is no column {quoted(name)} at {sites_named(lacking)}.")
    if problems:
        remedy = (
            "A private study needs the same columns at every site. Leave these out with ⟦drop⟧, or use a ⟦formula⟧."
        )
        raise InputError("\n".join([*problems, remedy]))
    return list(names.values())


def require_stated_columns(options: ColumnOptions) -> None:
    """Where a formula names all columns, refuse a lack of bounds or levels before any operator is troubled."""
    if options.formula is None or options.formulas().has_dot:
        return
    named = [options.label, *(name for _, name in options.used_columns()), *options.named_columns()]
    named += parse_bounds(options.bounds)
    public_schema(options, list({column_key(name): name for name in named if name}.values()))
