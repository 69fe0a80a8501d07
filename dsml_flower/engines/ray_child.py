"""The process that `ray_engine` starts. Its one argument is the folder that holds the job."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

from dsml_flower.clients.app import serve
from dsml_flower.clients.policy import Policy
from dsml_flower.clients.site import Site, simulated_site
from dsml_flower.engines.ray_engine import LOG_MARK
from dsml_flower.errors import InputError, RunError
from dsml_flower.log import log
from dsml_flower.protocol.roster import wait_for_nodes
from dsml_flower.study.conduct import conduct
from dsml_flower.study.study_file import read_study
from dsml_flower.tables.table import Table
from dsml_flower.trainers import cores


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"\n{LOG_MARK}{json.dumps([record.levelno, record.getMessage()])}", flush=True)


def main(folder: Path) -> None:
    job, study = json.loads((folder / "job.json").read_text()), read_study(folder / "study.toml")
    log.addHandler(_ToParent())
    log.propagate = False
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()

    def open_site(context: Context) -> Site:
        at = int(context.node_config["partition-id"])
        with np.load(folder / f"{at}.npz") as arrays:
            table = Table.from_arrays(arrays)
        return replace(simulated_site(job["sites"][at], table, Policy(**job["policy"])), device=study.device)

    server = ServerApp()

    @server.main()
    def run(grid: Grid, context: Context) -> None:
        outcome: dict[str, Any]
        try:
            with cores.using(job["jobs"], study.device), cores.single_threaded_blas():
                strategy = study.make_strategy().set_params(seed=job["seed"])
                done = conduct(grid, strategy, study, wait_for_nodes(grid, len(job["sites"]), study.wait))
            done.model.save(folder / "model.npz")
            outcome = done.report
        except (InputError, RunError) as error:
            outcome = {"error": str(error), "bad_input": isinstance(error, InputError)}
        (folder / "outcome.json").write_text(json.dumps(outcome))

    # Flower's default of 2 CPUs for each site would leave a small machine with no parallelism.
    workers = min(job["jobs"], len(job["sites"]))
    resources = {"num_cpus": 1, "num_gpus": (study.device == "cuda") / workers}
    backend: Any = {"client_resources": resources, "init_args": {"num_cpus": workers}}
    run_simulation(server, serve(ClientApp(), open_site), len(job["sites"]), backend_config=backend)


def _end_with_parent(folder: Path) -> None:
    """The parent holds the other end of standard input, however it dies."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)  # it holds the sites' rows
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
