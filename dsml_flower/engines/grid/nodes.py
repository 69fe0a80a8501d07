"""Flower's nodes: waiting for them, and reading their replies and errors."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.client_errors import in_one_line
from dsml_flower.engines.grid.internals import SECAGG_RECORD, Failure, upload_stalled
from dsml_flower.protocol.roster import Roster, SitesFailed, unusable
from dsml_flower.protocol.wire import decode_error
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.support.text import counted, printable

Value = TypeVar("Value")
_QUIET_SECONDS = 2.0  # If the number of sites is unknown, all are taken to be there after so long without a change.
_MAX_CAUSE_CHARACTERS = 5000
NO_REPLY = "no reply came in time. See whether it is running, or raise the timeout."
_FLOWER_CAUSES: dict[int, str] = {
    Failure.NOT_DELIVERED: "it did not take the message in time. See whether its SuperNode is running.",
    Failure.REPLY_LOST: "its reply was lost or came too late. See its SuperNode's log, and run again.",
    Failure.OFFLINE: "it went offline. Start its SuperNode again, and run again.",
    Failure.DIED: "its ClientApp process died, perhaps for lack of memory. See its SuperNode's log.",
}


def wait_for_nodes(
    grid: Grid, expected: int | Sequence[str] | None, seconds: float, min_sites: int | None = None
) -> dict[int, str]:
    """Wait up to `seconds` for the sites, since a run can begin before any node is visible.

    Return each node's registered name, or `node-<id>` if it has none or shares it.
    """
    n_expected = expected if expected is None or isinstance(expected, int) else len(expected)
    if n_expected is not None and min_sites is not None and min_sites > n_expected:
        raise InputError(f"min-sites is {min_sites}, but the run expects only {counted(n_expected, 'site')}.")
    n_needed = n_expected or max(2, min_sites or 0)
    began = time.monotonic()
    changed_at = began
    nodes: set[int] = set()
    while True:
        now = time.monotonic()
        visible = set(grid.get_node_ids())
        if visible != nodes:
            nodes = visible
            changed_at = now
        is_settled = n_expected is not None or now - changed_at >= _QUIET_SECONDS
        if (len(nodes) >= n_needed and is_settled) or now - began >= seconds:
            break
        time.sleep(0.2)
    log.info("%s connected", counted(len(nodes), "site"))
    return _names_of(grid, nodes)


def registered_nodes(grid: Any) -> Iterable[Any]:
    """Return Flower's records of the nodes, or none if this kind of grid keeps none."""
    if hasattr(grid, "get_nodes"):
        return grid.get_nodes()
    return []


def _names_of(grid: Grid, nodes: set[int]) -> dict[int, str]:
    registered = {node.node_id: getattr(node, "name", "") for node in registered_nodes(grid)}
    names_in_use = [registered.get(node) for node in nodes]
    names = {}
    for node in nodes:
        name = registered.get(node)
        names[node] = name if name and names_in_use.count(name) == 1 else f"node-{node}"
    return names


def collect(
    roster: Roster, sent: Sequence[Message], replies: Iterable[Message], read: Callable[[RecordDict], Value]
) -> tuple[dict[int, Value], SitesFailed | None]:
    """Return what `read` makes of each reply, by the position of its request, and the failure of the other sites."""
    values = {}
    causes = {}
    error_codes: set[int | None] = set()  # None stands for a failure that has no code.
    for position, (message, reply) in enumerate(zip(sent, pair_up(sent, replies), strict=True)):
        site = roster.names[message.metadata.dst_node_id]
        if reply is None:
            causes[site] = NO_REPLY
            error_codes.add(None)
        elif reply.has_error():
            causes[site] = cause_of(reply.error)
            error_codes.add(reply.error.code)
        else:
            try:
                values[position] = read(reply.content)
            except ValueError as error:
                causes[site] = unusable(error)
                error_codes.add(None)
    if not causes:
        return values, None
    return values, SitesFailed(causes, codes=error_codes)


def pair_up(sent: Sequence[Message], replies: Iterable[Message]) -> list[Message | None]:
    """Return the reply to each sent message, in their order, with None where there is none.

    Flower's own errors come from node 1, so only the ID tells whose they are. Not every Grid sets IDs, so the node and
    the group serve in their place.
    """
    by_id = {}
    by_route = {}
    for index, message in enumerate(sent):
        if message.metadata.message_id:
            by_id[message.metadata.message_id] = index
        by_route[message.metadata.dst_node_id, message.metadata.group_id] = index
    paired: list[Message | None] = [None] * len(sent)
    for reply in replies:
        metadata = reply.metadata
        position = by_id.get(metadata.reply_to_message_id)
        if position is None:
            position = by_route.get((metadata.src_node_id, metadata.group_id))
        if position is not None:
            paired[position] = reply
    return paired


def cause_of(error: Error) -> str:
    """Put a site's error into words, with the remedy where one is known."""
    decoded = decode_error(error)
    if decoded:  # Our own handlers sent it.
        _, cause = decoded
        return "\n".join(map(printable, cause[:_MAX_CAUSE_CHARACTERS].splitlines()))
    if upload_stalled(error):
        return "the upload of its reply broke off. See its SuperNode's log and its network, and run again."
    if error.code in _FLOWER_CAUSES:
        return _FLOWER_CAUSES[error.code]
    reason = error.reason or ""
    if SECAGG_RECORD in reason or "fitres.parameters" in reason:
        return (
            "its ClientApp masks with SecAgg+. Use OneShotSGD(secagg=...), with secure_average_mod in place of "
            "secaggplus_mod. DSVM cannot run so: it needs each site's model, and masking reveals only their sum."
        )
    if "fitins.parameters" in reason:
        return "its ClientApp uses the legacy API. Give as_legacy(strategy) to server_fn in place of calling start()."
    if "No train function registered with name 'default'" in reason:
        return (
            "its ClientApp has no plain train handler. For the handlers of add_handlers, call run_study, not start()."
        )
    if "function registered with name 'dsml'" in reason or "Invalid message type" in reason:
        return "its ClientApp lacks our handlers. Call dsml_flower.clients.add_handlers on it."
    return f"its ClientApp failed: {in_one_line(reason) or f'Flower error {error.code}'}"
