"""The first trip: find the sites, learn their names, and take their summaries.

The *roster* lists the study's nodes. A node has a *provisional* name, its registered one or `node-<id>`, until its
reply *states* the site's own.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from flwr.app import Message, RecordDict

from dsml_flower.engines.grid.link import Link
from dsml_flower.engines.grid.nodes import pair_up
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.opening_messages import Open, Opening
from dsml_flower.protocol.roster import Roster, SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.study_messages import Describe, Description, Introduction
from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.support.log import log
from dsml_flower.support.text import check_site_name, listed, quoted, sites_named

FirstRequest = Describe | Open


class _Heard(NamedTuple):
    sent: list[Message]
    replies: list[Message]
    stated_names: dict[int, str]  # by node, the name in its reply


def gather(
    link: Link,
    request: FirstRequest,
    header: Header,
    expected: int | Sequence[str] | None,
    waited: float,
    began: float = 0,
) -> dict[str, Any]:
    """Make the first trip, and return each site's introduction by its name.

    Sites that are expected by name have `waited` seconds from `began` to connect.
    """
    roster = link.roster
    names = None if expected is None or isinstance(expected, int) else expected
    if names is None or not roster.names:
        roster.require_present(expected, waited)
    if names is None:
        heard = _ask(link, request, header, roster.nodes)
    else:
        heard = _ask_the_named(link, replace(request, among=tuple(names)), header, began + waited)
    roster.names = _with_names(roster.names, heard.stated_names, names)

    contents, failure = link.read(heard.sent, heard.replies)
    error_codes = {reply.error.code for reply in heard.replies if reply.has_error()}
    if failure and wire.ErrorCode.MEASUREMENT in error_codes:
        raise LabelIsMeasurement(failure.text)  # The fault is the study's, so `min_sites` must not drop these sites.
    causes = dict(failure.causes) if failure else {}
    introductions = {}
    for site, content in contents.items():
        try:
            introductions[site] = _read_introduction(content, request, header)
        except ValueError as error:
            causes[site] = unusable(error)
    if causes:
        failed = SitesFailed(_with_likely_names(causes, names, roster), codes=failure.codes if failure else (None,))
        if failed.is_refusal and header.split.may_be_given_up:
            raise failed  # The study had better go without its trials than without these sites.
        roster.lose(failed)
    if names is not None:
        roster.require_present(expected, waited)
    return introductions


def _read_introduction(content: RecordDict, request: FirstRequest, header: Header) -> Introduction | Opening:
    """Decode a site's first reply: a full description if it came in the clear, and else an introduction alone."""
    if isinstance(request, Open):
        return wire.decode(Opening, content)
    is_full = not request.masked and wire.type_of(content) != Introduction.wire_name
    introduction = wire.decode(Description if is_full else Introduction, content)
    if isinstance(introduction, Description) and len(introduction.folds) != len(header.split.folds):
        raise ValueError("it does not describe each fold")
    return introduction


def _with_likely_names(causes: dict[str, str], expected: Sequence[str] | None, roster: Roster) -> dict[str, str]:
    """Add to the cause of each node that failed without a name the expected sites that it may be."""
    if expected is None:
        return causes
    unheard = [name for name in expected if name not in roster.names.values()]
    if not unheard:
        return causes
    hint = f" It may be one of {listed(unheard)}."
    return {site: cause if site in expected else cause + hint for site, cause in causes.items()}


def _ask(link: Link, request: FirstRequest, header: Header, sites: Iterable[str]) -> _Heard:
    contents = wire.encode_requests(dict.fromkeys(sites, (request, header)))
    sent, replies = link.send(Trip(contents, request.message_type, request.doing))
    stated_names = {}
    for message, reply in zip(sent, pair_up(sent, replies), strict=True):
        name = name_in(reply)
        if name:
            stated_names[message.metadata.dst_node_id] = name
    return _Heard(sent, replies, stated_names)


def _ask_the_named(link: Link, request: FirstRequest, header: Header, deadline: float) -> _Heard:
    """Ask nodes as they connect, until the sites that the request names are found or the deadline passes.

    Flower may know other nodes too. Those tell only their name, and are then left alone.
    """
    roster = link.roster
    wanted = set(request.among)
    if wanted <= set(roster.nodes):  # They are registered under their names, so no other node need be contacted.
        roster.names = {node: name for node, name in roster.names.items() if name in wanted}
    asked_nodes = set(roster.names)
    sent, replies, stated_names = _ask(link, request, header, roster.nodes)
    while True:
        _drop_unwanted(link, stated_names, wanted)
        if len(roster.names) >= len(wanted):
            break
        newcomers = _newcomers(link, asked_nodes, deadline)
        if not newcomers:
            break
        asked_nodes |= newcomers
        provisional_names = {node: f"node-{node}" for node in newcomers}
        roster.names |= provisional_names
        more = _ask(link, request, header, provisional_names.values())
        sent += more.sent
        replies += more.replies
        stated_names |= more.stated_names

    missing = wanted - set(stated_names.values())
    strangers = sorted(set(stated_names.values()) - wanted)
    if missing and strangers:
        log.warning("The study does not name %s, which did connect. Is a name misspelt?", sites_named(strangers))
    return _Heard(
        [message for message in sent if message.metadata.dst_node_id in roster.names],
        replies,
        {node: name for node, name in stated_names.items() if node in roster.names},
    )


def _drop_unwanted(link: Link, stated_names: dict[int, str], wanted: set[str]) -> None:
    """Take the nodes that are not in the study off the roster. A nameless one stays while a wanted site is missing."""
    roster = link.roster
    all_found = wanted <= set(stated_names.values())
    unwanted = set()
    for node in roster.names:
        if node in stated_names:
            if stated_names[node] not in wanted:
                unwanted.add(node)
        elif all_found:
            unwanted.add(node)
    roster.names = {node: name for node, name in roster.names.items() if node not in unwanted}
    for node in unwanted:
        link.traffic.pop(node, None)
        log.info("Site %s is not in this study", quoted(stated_names.get(node, f"node-{node}")))


def _newcomers(link: Link, known_nodes: set[int], deadline: float) -> set[int]:
    """Wait for more nodes to connect, and return them. At the deadline the set is empty."""
    while True:
        newcomers = set(link.grid.get_node_ids()) - known_nodes
        if newcomers or time.monotonic() >= deadline:
            return newcomers
        time.sleep(0.2)


def name_in(reply: Message | None) -> str | None:
    """Return the site's name as its reply or its error states it, or None if it states no valid one."""
    if reply is None:
        return None
    with suppress(ValueError, InputError):
        if reply.has_error():
            name, _ = wire.decode_error(reply.error) or ("", "")
        else:
            name = wire.stamp_of(reply.content).site
        check_site_name(name)
        return name
    return None


def _with_names(provisional: dict[int, str], stated: dict[int, str], expected: Sequence[str] | None) -> dict[int, str]:
    """Return each node's name: the one that it stated, else its provisional one if no other node has stated that."""
    duplicates = sorted(name for name, count in Counter(stated.values()).items() if count > 1)
    if duplicates:
        raise InputError(f"Two sites have one name: {listed(duplicates)}. Give each its own name, and run again.")
    names = {}
    for node, provisional_name in provisional.items():
        if node in stated:
            names[node] = stated[node]
        elif provisional_name in stated.values():
            names[node] = f"node-{node}"
        else:
            names[node] = provisional_name
    expected = expected or ()
    nameless = [node for node in names if node not in stated and names[node] not in expected]
    unheard = [name for name in expected if name not in names.values()]
    if len(nameless) == len(unheard) == 1:  # That site failed before it could say its name.
        names[nameless[0]] = unheard[0]
    return names
