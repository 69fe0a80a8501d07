"""A study on Flower's Ray simulation. Its process is started with the folder that holds the job."""

import io
import json
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.fit.run import Run
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.grid.nodes import wait_for_nodes
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.ray import (
    as_child,
    cluster_address,
    readable_by_workers,
    require_reachable,
    run_child,
    simulate_on_ray,
)
from dsml_flower.models.model import load_model
from dsml_flower.report.contents import Report
from dsml_flower.site.site import Site, simulated_site
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.reporting import Outcomes
from dsml_flower.study.results import Results
from dsml_flower.study.study_file import read_study, to_toml
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError, import_extra, require_extra
from dsml_flower.support.serialisation.arrays import to_npz
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.signals import unwinding
from dsml_flower.tables.table import Table


def run_on_ray(analysis: Analysis, tables: Mapping[str, Table], policy: Policy) -> Results:
    require_extra("ray", "simulation", "⟦engine=ray⟧")
    study = analysis.study
    if not analysis.follows_from_its_settings():
        raise InputError(
            "engine='ray' runs our strategies as they are. For a wrapped one or your own, use run_study with flwr run."
        )
    if address := cluster_address():
        if study.audit:
            raise InputError("⟦audit⟧ needs a site to stay on one machine, so it cannot be used on a Ray cluster.")
        require_reachable(address)
    with unwinding(), tempfile.TemporaryDirectory(prefix="dsml-flower-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        for at, table in enumerate(tables.values()):
            (folder / f"{at}.npz").write_bytes(to_npz(table.to_arrays()))
        job = {"sites": list(tables), "policy": asdict(policy), "jobs": cores.allowance().jobs}
        job["secrets"] = [secrets.token_hex(32) for _ in tables]
        (folder / "job.json").write_text(json.dumps(job))
        (folder / "study.toml").write_text(to_toml(study.to_settings()), "utf-8")
        if analysis.given_model is not None:
            analysis.given_model.save(folder / "model.npz")
        last_lines = run_child(__name__, folder)
        if (folder / "error.json").exists():
            text, bad_input = json.loads((folder / "error.json").read_text())
            raise (InputError if bad_input else RunError)(text)
        if not (folder / "report.json").exists():
            raise RunError(f"Flower's simulation engine failed. Its last lines were:\n{last_lines}")
        model, report = load_model(folder / "model.npz"), from_json(Report, (folder / "report.json").read_bytes())
    return analysis.results(report, Outcomes(report, report.warnings, model=model))


def _in_child(folder: Path) -> None:
    job, study = json.loads((folder / "job.json").read_text()), read_study(folder / "study.toml")

    def open_site(at: int) -> Site:
        def table() -> Table:
            with np.load(io.BytesIO(read(at))) as arrays:
                return Table.from_arrays(arrays)

        return replace(
            simulated_site(
                job["sites"][at], table, Policy(**job["policy"]), study.audit, bytes.fromhex(job["secrets"][at])
            ),
            device=study.device,
        )

    def run(grid: Any) -> None:
        with _telling_errors(folder):
            # First, so that the limit on threads also covers the BLAS that the method imports.
            analysis = analysis_of(study, saved_model=folder / "model.npz")
            with cores.using(job["jobs"], study.device), cores.single_threaded_blas():
                done = run_on_grid(grid, analysis, wait_for_nodes(grid, len(job["sites"]), study.wait))
                if isinstance(done, Run):
                    done.model.save(folder / "model.npz")
                (folder / "report.json").write_text(to_json(Report, done._contents), "utf-8")

    with _telling_errors(folder):
        import_extra("ray", "simulation", "⟦engine=ray⟧")
        read = readable_by_workers([folder / f"{at}.npz" for at in range(len(job["sites"]))])
        simulate_on_ray(run, open_site, len(job["sites"]), job["jobs"], study.device == "cuda")


@contextmanager
def _telling_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        (folder / "error.json").write_text(json.dumps([error.text, isinstance(error, InputError)]))


if __name__ == "__main__":
    as_child(_in_child, Path(sys.argv[1]))
