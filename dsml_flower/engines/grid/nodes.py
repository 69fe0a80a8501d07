"""Flower's nodes: waiting for them, and reading their replies and errors."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.client_errors import in_one_line
from dsml_flower.engines.grid.internals import SECAGG_RECORD, Failure, upload_stalled
from dsml_flower.protocol.roster import Roster, SitesFailed, unusable
from dsml_flower.protocol.wire import ErrorCode, decode_error
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.support.text import counted, printable

Value = TypeVar("Value")
_QUIET_SECONDS = 2.0
NO_REPLY = "no reply came in time. See whether it is running, or raise the timeout."
_FLOWER_CAUSES: dict[int, str] = {
    Failure.NOT_DELIVERED: "it did not take the message in time. See whether its SuperNode is running.",
    Failure.REPLY_LOST: "its reply was lost or came too late. See its SuperNode's log, and run again.",
    Failure.OFFLINE: "it went offline. Start its SuperNode again, and run again.",
    Failure.DIED: "its ClientApp process died, perhaps for lack of memory. See its SuperNode's log.",
}


def wait_for_nodes(
    grid: Grid, expected: int | Sequence[str] | None, seconds: float, least: int | None = None
) -> dict[int, str]:
    """Each node's registered name, else `node-<id>`. A run can begin before any node is visible."""
    count = expected if expected is None or isinstance(expected, int) else len(expected)
    if count is not None and least is not None and least > count:
        raise InputError(f"min-sites is {least}, but the run expects only {counted(count, 'site')}.")
    began = changed = time.monotonic()
    nodes: set[int] = set()
    while True:
        now, seen = time.monotonic(), set(grid.get_node_ids())
        if seen != nodes:
            nodes, changed = seen, now
        settled = len(nodes) >= (count or max(2, least or 0)) and (count is not None or now - changed >= _QUIET_SECONDS)
        if settled or now - began >= seconds:
            break
        time.sleep(0.2)
    log.info("%s connected", counted(len(nodes), "site"))
    known = {node.node_id: getattr(node, "name", "") for node in getattr(grid, "get_nodes", list)()}
    registered = [known.get(node) for node in nodes]
    return {
        node: known[node] if known.get(node) and registered.count(known[node]) == 1 else f"node-{node}"
        for node in nodes
    }


def collect(
    roster: Roster, sent: Sequence[Message], replies: Iterable[Message], read: Callable[[RecordDict], Value]
) -> tuple[dict[int, Value], SitesFailed | None]:
    """What `read` makes of each reply, by the position of its request; and the sites that gave nothing usable."""
    values, causes, codes = {}, {}, set()
    for at, (message, reply) in enumerate(zip(sent, pair_up(sent, replies), strict=True)):
        site = roster.names[message.metadata.dst_node_id]
        if reply is None:
            causes[site] = NO_REPLY
        elif reply.has_error():
            causes[site] = cause_of(reply.error)
        else:
            try:
                values[at] = read(reply.content)
                continue
            except ValueError as error:
                causes[site] = unusable(error)
        codes.add(reply.error.code if reply is not None and reply.has_error() else None)
    return values, SitesFailed(causes, bad_input=codes == {ErrorCode.BAD_INPUT}) if causes else None


def pair_up(sent: Sequence[Message], replies: Iterable[Message]) -> list[Message | None]:
    """Flower's own errors come from node 1, so only the id tells whose they are. Not every Grid sets ids."""
    by_id = {message.metadata.message_id: at for at, message in enumerate(sent) if message.metadata.message_id}
    by_route = {(message.metadata.dst_node_id, message.metadata.group_id): at for at, message in enumerate(sent)}
    paired: list[Message | None] = [None] * len(sent)
    for reply in replies:
        about = reply.metadata
        at = by_id.get(about.reply_to_message_id, by_route.get((about.src_node_id, about.group_id)))
        if at is not None:
            paired[at] = reply
    return paired


def cause_of(error: Error) -> str:
    if ours := decode_error(error):
        return "\n".join(map(printable, ours[1][:5000].splitlines()))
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
