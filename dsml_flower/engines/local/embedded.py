"""A Flower Grid that calls real ClientApps in threads of this process: no Ray, no sockets, no polling."""

import copy
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from dsml_flower.engines.grid.client_app import serve
from dsml_flower.engines.grid.internals import Failure, task_identity
from dsml_flower.engines.grid.trip_grid import TripGrid, with_ids
from dsml_flower.site import workspace
from dsml_flower.site.site import Site
from dsml_flower.support import cores

_FIRST_NODE = 2  # 1 is the server


class EmbeddedGrid(TripGrid):
    """A Grid with one node for each config, for use inside `task_identity()`.

    The cores granted by `cores.using` are shared out among the nodes.
    """

    def __init__(self, app: ClientApp, node_configs: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        self._app = app
        self.contexts = {
            node: Context(self.run.run_id, node, dict(config), RecordDict(), {})
            for node, config in enumerate(node_configs, _FIRST_NODE)
        }

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Deliver the messages in worker threads, and return the replies that come in time.

        One thread takes all of a node's messages, in order, so a node never handles two at once.
        """
        inboxes: dict[int, list[Message]] = {node: [] for node in self.contexts}
        for message in with_ids(messages):
            inboxes[message.metadata.dst_node_id].append(message)
        waiting = [inbox for inbox in reversed(inboxes.values()) if inbox]
        jobs = cores.allowance().jobs
        stop = threading.Event()
        replies: list[Message] = []

        def work() -> None:
            while not stop.is_set():
                try:
                    inbox = waiting.pop()  # A test for emptiness first would race with the other threads.
                except IndexError:
                    return
                for message in inbox:
                    reply = self._deliver(message)
                    if reply is not None:
                        replies.append(reply)

        with cores.using(jobs=max(1, jobs // max(len(waiting), 1)), stop=stop):
            # Each thread copies the context, and so this share of the cores.
            # They are daemons, so that neither Ctrl-C nor a timeout waits for a handler that hangs.
            n_threads = min(jobs, len(waiting))
            threads = [threading.Thread(target=copy_context().run, args=(work,), daemon=True) for _ in range(n_threads)]
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
            return list(replies)
        finally:
            stop.set()

    def _deliver(self, message: Message) -> Message | None:
        """Return the app's reply to a message. An exception becomes an error reply, as at a SuperNode."""
        try:
            # Mods change a message in place. The copy shares the arrays' bytes, which cannot change.
            reply = self._app(copy.deepcopy(message), self.contexts[message.metadata.dst_node_id])
            return reply if isinstance(reply, Message) else None
        except KeyboardInterrupt:
            return None
        except Exception as error:
            return Message(Error(Failure.RAISED.value, f"{type(error).__name__}: {error}"), reply_to=message)


@contextmanager
def embedded(sites: Sequence[Site], mods: Sequence[Any] = ()) -> Iterator[tuple[EmbeddedGrid, dict[int, str]]]:
    """Yield a grid of these sites with our handlers, and their names by node. `mods` apply to training."""
    app = serve(ClientApp(), lambda context: sites[int(context.node_config["index"])], mods)
    grid = EmbeddedGrid(app, [{"index": index} for index in range(len(sites))])
    try:
        with task_identity():
            yield grid, {node: site.name for node, site in zip(grid.get_node_ids(), sites, strict=True)}
    finally:
        for site in sites:
            workspace.release(grid.run.run_id, site.name)
