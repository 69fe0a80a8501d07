"""The first trip: find the sites, learn their names, and take their summaries."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from flwr.app import Message

from dsml_flower.engines.grid.link import Link
from dsml_flower.engines.grid.nodes import pair_up
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.study_messages import Describe, Description, Introduction
from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.support.log import log
from dsml_flower.support.text import check_site_name, listed, quoted, sites_named

_Heard = tuple[list[Message], list[Message], dict[int, str]]  # the requests, the replies, and the names that they told


def gather(
    link: Link, request: Describe, header: Header, expected: int | Sequence[str] | None, waited: float, began: float = 0
) -> dict[str, Introduction]:
    """Sites that are expected by name have `waited` seconds from `began` to connect."""
    roster = link.roster
    names = None if expected is None or isinstance(expected, int) else expected
    if names is None or not roster.names:
        roster.require_present(expected, waited)
    if names is None:
        sent, replies, told = _ask(link, request, header, roster.nodes)
    else:
        sent, replies, told = _ask_the_named(link, replace(request, among=tuple(names)), header, began + waited)
    roster.names = _with_names(roster.names, told, names)
    contents, failure = link.read(sent, replies)
    if failure and any(reply.has_error() and reply.error.code == wire.ErrorCode.MEASUREMENT for reply in replies):
        raise LabelIsMeasurement(failure.text)  # the fault is the study's, so `min_sites` must not drop these sites
    descriptions, causes = {}, dict(failure.causes) if failure else {}
    for site, content in contents.items():
        try:
            plain = not request.masked and wire.type_of(content) != Introduction.wire_name
            description = wire.decode(Description if plain else Introduction, content)
            if isinstance(description, Description) and len(description.folds) != len(header.split.folds):
                raise ValueError("it does not describe each fold")
            descriptions[site] = description
        except ValueError as error:
            causes[site] = unusable(error)
    if causes:
        unheard = [name for name in names or () if name not in roster.names.values()]
        hint = f" It may be one of {listed(unheard)}." if unheard else ""
        causes = {site: cause + hint * (names is not None and site not in names) for site, cause in causes.items()}
        roster.lose(SitesFailed(causes, bad_input=bool(failure and failure.bad_input)))
    if names is not None:
        roster.require_present(expected, waited)
    return descriptions


def _ask(link: Link, request: Describe, header: Header, sites: Iterable[str]) -> _Heard:
    contents = wire.encode_requests(dict.fromkeys(sites, (request, header)))
    sent, replies = link.send(Trip(contents, Describe.message_type, Describe.doing))
    pairs = zip(sent, pair_up(sent, replies), strict=True)
    return sent, replies, {one.metadata.dst_node_id: name for one, reply in pairs if (name := name_in(reply))}


def _ask_the_named(link: Link, request: Describe, header: Header, deadline: float) -> _Heard:
    """Flower may know other nodes too. Those tell only their name, and are then left alone."""
    roster, names = link.roster, set(request.among)
    if names <= set(roster.nodes):  # they are registered under their names, so no other need be contacted
        roster.names = {node: name for node, name in roster.names.items() if name in names}
    seen = set(roster.names)
    sent, replies, told = _ask(link, request, header, roster.nodes)
    while True:
        done = names <= set(told.values())
        others = {node for node in roster.names if (told[node] not in names if node in told else done)}
        roster.names = {node: name for node, name in roster.names.items() if node not in others}
        for node in others:
            link.traffic.pop(node, None)
            log.info("Site %s is not in this study", quoted(told.get(node, f"node-{node}")))
        if len(roster.names) >= len(names) or not (late := _newcomers(link, seen, deadline)):
            break
        seen |= late
        roster.names |= {node: f"node-{node}" for node in late}
        more = _ask(link, request, header, [f"node-{node}" for node in late])
        sent, replies, told = sent + more[0], replies + more[1], told | more[2]
    if strangers := sorted(set(told.values()) - names) if not done else []:
        log.warning("The study does not name %s, which did connect. Is a name misspelt?", sites_named(strangers))
    sent = [message for message in sent if message.metadata.dst_node_id in roster.names]
    return sent, replies, {node: name for node, name in told.items() if node in roster.names}


def _newcomers(link: Link, seen: set[int], deadline: float) -> set[int]:
    while not (late := set(link.grid.get_node_ids()) - seen) and time.monotonic() < deadline:
        time.sleep(0.2)
    return late


def name_in(reply: Message | None) -> str | None:
    with suppress(ValueError, InputError):
        if reply is not None:
            name = (
                (wire.decode_error(reply.error) or ("", ""))[0]
                if reply.has_error()
                else wire.stamp_of(reply.content).site
            )
            check_site_name(name)
            return name
    return None


def _with_names(provisional: dict[int, str], told: dict[int, str], expected: Sequence[str] | None) -> dict[int, str]:
    if twice := [name for name, count in Counter(told.values()).items() if count > 1]:
        raise InputError(f"Two sites have one name: {listed(sorted(twice))}. Give each its own name, and run again.")
    names = {
        node: told.get(node) or (f"node-{node}" if name in told.values() else name)
        for node, name in provisional.items()
    }
    silent = [node for node in names if node not in told and names[node] not in (expected or ())]
    unheard = [name for name in expected or () if name not in names.values()]
    if len(silent) == len(unheard) == 1:  # a site that failed before it could say its name
        names[silent[0]] = unheard[0]
    return names
