"""Flower's Ray simulation, in a process of its own.

Flower and Ray read their offline settings when they are imported, and Ray leaves processes behind if it fails.
A child with its own environment and process group settles both.
"""

import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from dsml_flower.engines.grid.client_app import serve
from dsml_flower.site.site import Site
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log, notice_of
from dsml_flower.support.notices import Notice
from dsml_flower.support.serialisation.json import adapter_for, from_json
from dsml_flower.support.text import printable, quoted

LOG_MARK = "dsml-log "
CLUSTER = "DSML_RAY_CLUSTER"
_CONNECT_SECONDS = 10
_LAST_LINES = 8
_ending = threading.RLock()  # so that the main thread cannot end the process with the rows half removed


class _LogLine(NamedTuple):
    """A record of the child's log, on its way to the parent."""

    level: int
    text: str
    notice: Notice | None


def cluster_address() -> str | None:
    """Return the address of the user's Ray cluster, if the environment names one.

    It is no setting of a study, or a study.toml from elsewhere could say where the rows are sent.
    """
    return os.environ.get(CLUSTER) or None


def require_reachable(address: str) -> None:
    """Refuse an address at which nothing answers. Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, ValueError, OverflowError):
        raise InputError(
            f"{CLUSTER} takes the HOST:PORT of a running Ray head, and none answers at {quoted(address)}."
        ) from None


def _child_environment(folder: Path) -> dict[str, str]:
    """Return an environment that keeps Flower and Ray offline, with `folder` as their home."""
    environment = os.environ | {
        "HOME": str(folder),
        "USERPROFILE": str(folder),  # the home folder on Windows
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "FLWR_HOME": str(folder / "flwr"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    if not cluster_address():  # on Linux too, this keeps every listener on 127.0.0.1
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return environment


def run_child(module: str, folder: Path) -> str:
    """Run a module that calls `as_child`. Return the last lines that it printed."""
    # Without this file in HOME, Ray asks the cloud providers' metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = _child_environment(folder)
    command = [sys.executable, "-m", module, str(folder)]
    printed_lines: list[str] = []
    with subprocess.Popen(
        command, cwd=folder, env=environment, start_new_session=True, text=True, errors="replace",
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as child:  # fmt: skip
        try:
            for line in child.stdout or ():
                if line.startswith(LOG_MARK):
                    level, text, notice = from_json(_LogLine, line.removeprefix(LOG_MARK))
                    log.log(level, "%s", text, extra={"notice": notice})
                else:
                    printed_lines.append(printable(line.rstrip()))
                    logging.getLogger("flwr").info("%s", printed_lines[-1])
        finally:
            kill_group(child.pid)
            child.kill()
    return "\n".join(printed_lines[-_LAST_LINES:])


def kill_group(leader: int) -> None:
    """Kill the process group that `leader` heads.

    Windows has no such groups. There Ray puts its processes in a job, which ends with the one that started them.
    """
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second if only zombies are left
            os.killpg(leader, signal.SIGKILL)


class _ToParent(logging.Handler):
    """Prints each log record as a marked line, which `run_child` logs again in the parent."""

    def emit(self, record: logging.LogRecord) -> None:
        line = _LogLine(record.levelno, record.getMessage(), notice_of(record))
        as_ascii = json.dumps(adapter_for(_LogLine).dump_python(line, mode="json"))  # The pipe's encoding may be any.
        # One write, so that another thread's output cannot land inside the line.
        print(f"\n{LOG_MARK}{as_ascii}\n", end="", flush=True)


def as_child(work: Callable[[Path], None], folder: Path) -> NoReturn:
    """Do `work` in the child process, and then end it with all that it started."""
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    log.addHandler(_ToParent())
    log.propagate = False
    log.filters.clear()  # the parent spells the settings
    try:
        work(folder)
    except BaseException as error:
        while error.__cause__:  # the parent shows the last lines, and Flower's wrappers name no cause
            error = error.__cause__
        traceback.print_exception(error)
    finally:
        # After a failure of the engine, Flower's thread for the ServerApp waits for replies, and Python for it.
        _end()


def readable_by_workers(files: Sequence[Path]) -> Callable[[int], bytes]:
    """Return a function with which a Ray worker gets the bytes of a file, by its index.

    A cluster's machines need share no file system, so there the contents go into Ray's store.
    """
    address = cluster_address()
    if not address:
        return lambda index: files[index].read_bytes()
    import ray

    ray.init(address, runtime_env={"env_vars": {"PYTHONPATH": os.environ["PYTHONPATH"]}})
    references = [ray.put(file.read_bytes()) for file in files]
    stored: Any = ray.put(references)  # One reference stands for all, since every message carries it.
    return lambda index: ray.get(ray.get(stored)[index])


def simulate_on_ray(
    run: Callable[[Grid], None], open_site: Callable[[int], Site], n_sites: int, jobs: int, use_gpu: bool
) -> None:
    """Call `run` with the Grid of a Flower simulation that has a node for each site."""
    from flwr.simulation import run_simulation  # Older releases import Ray with it.

    server = ServerApp()

    @server.main()
    def main(grid: Grid, context: Any) -> None:
        run(grid)

    app = serve(ClientApp(), lambda context: open_site(int(context.node_config["partition-id"])))
    backend = _cluster_backend(use_gpu) if cluster_address() else _local_backend(min(jobs, n_sites), use_gpu)
    run_simulation(server, app, n_sites, backend_config=backend)


def _local_backend(n_workers: int, use_gpu: bool) -> dict[str, Any]:
    """Give each worker one CPU. Flower's default of two would leave a small machine with one worker."""
    gpu_share = 1 / n_workers if use_gpu else 0.0
    return {"client_resources": {"num_cpus": 1, "num_gpus": gpu_share}, "init_args": {"num_cpus": n_workers}}


def _cluster_backend(use_gpu: bool) -> dict[str, Any]:
    """Give each worker one of the cluster's CPUs, and an equal share of its GPUs if they are wanted."""
    import ray

    resources = ray.cluster_resources()
    n_cpus = resources.get("CPU", 0)
    n_gpus = resources.get("GPU", 0)
    log.info("The cluster has %d nodes and %d CPUs", sum(node["Alive"] for node in ray.nodes()), n_cpus)
    if not n_cpus:
        raise InputError("The Ray cluster has no CPU.")
    if use_gpu and not n_gpus:
        raise InputError("The Ray cluster has no GPU.")
    gpu_share = min(1, n_gpus / n_cpus) if use_gpu else 0.0
    return {"client_resources": {"num_cpus": 1, "num_gpus": gpu_share}}


def _end_with_parent(folder: Path) -> None:
    """Wait for the parent to die, then clean up. It holds the other end of standard input, however it dies."""
    os.read(0, 1)
    with _ending:
        shutil.rmtree(folder, ignore_errors=True)  # it holds the sites' rows
        _end()


def _end() -> NoReturn:
    with _ending:
        kill_group(os.getpid())
        os._exit(1)
