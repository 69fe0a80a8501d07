"""The ServerApp of a deployed study."""

import time
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from dsml_flower.errors import InputError, RunError
from dsml_flower.files import require_writable
from dsml_flower.log import log
from dsml_flower.protocol.grid import TripGrid
from dsml_flower.protocol.roster import pair_up
from dsml_flower.study.conduct import conduct
from dsml_flower.study.study_file import read_study
from dsml_flower.study.submission import BAD_INPUT, FAILED
from dsml_flower.text import quoted
from dsml_flower.trainers import cores

_OFFLINE = 5  # Flower's error code


def server_app_for(study_file: str | PathLike[str]) -> ServerApp:
    """A ServerApp that runs this study.toml, and saves the run in the folder that the run's config names as `out`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        try:
            study, out = read_study(Path(study_file)), Path(str(context.run_config["out"])).absolute()
            study.require_deployable()
            require_writable(out)
            strategy = study.make_strategy()
            study = replace(study.resolved(strategy), timeout=study.timeout or 3600)
            with cores.using(cores.available_cores()), cores.single_threaded_blas():
                run = conduct(PatientGrid(grid, study.wait), strategy, study)
            run.report["run"] = str(context.run_id)
            run.save(out)
        except (InputError, RunError) as error:
            log.error("%s\n%s", FAILED, error)
            # Only an exception marks the run as failed, and only its text reaches `dsml-flower run`.
            raise RunError(f"{BAD_INPUT if isinstance(error, InputError) else FAILED}\n{error}") from None
        print(f"{run}\nSaved model.npz, report.json, report.html and study.toml in {out}", flush=True)

    return app


class PatientGrid(TripGrid):
    """Asks a site again, once, if it goes offline in a trip and is back within `wait` seconds.

    Flower fails a message as soon as its node signs off, even for a restart of a few seconds. Sites keep no state
    between trips, so a repeated request gets the same answer.
    """

    def __init__(self, grid: Grid, wait: float) -> None:
        super().__init__()
        self.grid, self.wait, self.names = grid, wait, dict[int, str]()
        self.set_run(grid.run)

    def get_node_ids(self) -> list[int]:
        return list(self.grid.get_node_ids())

    def get_nodes(self) -> list[Any]:
        nodes = list(getattr(self.grid, "get_nodes", list)())
        self.names |= {node.node_id: node.name for node in nodes}
        return nodes

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        sent = list(messages)
        replies = self._trip(sent, timeout)
        gone = {
            sent[at].metadata.dst_node_id: at
            for at, reply in enumerate(replies)
            if reply is not None and reply.has_error() and reply.error.code == _OFFLINE
        }
        if back := self._await(set(gone)):
            again = [_repeated(sent[gone[node]]) for node in back]
            for node, reply in zip(back, self._trip(again, timeout), strict=True):
                if reply is not None and reply.metadata.src_node_id == node:  # else its first failure stands
                    replies[gone[node]] = reply
        return [reply for reply in replies if reply is not None]

    def _trip(self, sent: list[Message], timeout: float | None) -> list[Message | None]:
        return pair_up(sent, list(self.grid.send_and_receive(sent, timeout=timeout)))

    def _await(self, nodes: set[int]) -> list[int]:
        for node in nodes:
            name = quoted(self.names.get(node) or f"node-{node}")
            log.warning("Site %s went offline. Waiting up to %g s for it to come back.", name, self.wait)
        deadline = time.monotonic() + self.wait
        while nodes:
            back = nodes.intersection(self.grid.get_node_ids())
            if back == nodes or time.monotonic() >= deadline:
                return sorted(back)
            time.sleep(1)
        return []


def _repeated(message: Message) -> Message:
    """Under a new id. Its reply is matched to the first request by the node and the group."""
    about = message.metadata
    return Message(message.content, about.dst_node_id, about.message_type, ttl=about.ttl, group_id=about.group_id)
