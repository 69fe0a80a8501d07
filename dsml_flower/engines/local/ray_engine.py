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
from typing import Any, NamedTuple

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
from dsml_flower.study.analysis import Analysis, Outcomes
from dsml_flower.study.results import Results
from dsml_flower.study.study_file import read_study, to_toml
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError, import_extra, require_extra
from dsml_flower.support.serialisation.arrays import to_npz
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.signals import unwinding
from dsml_flower.tables.table import Table


class _Job(NamedTuple):
    """What the child process needs beside the study.toml and the tables. It is kept in job.json."""

    sites: list[str]
    policy: dict[str, Any]
    n_cores: int
    secrets: list[str]  # Each site's key for masking, in hexadecimal.


def run_on_ray(analysis: Analysis, tables: Mapping[str, Table], policy: Policy) -> Results:
    """Run the analysis in a child process, which gets its job and leaves its results in a temporary folder."""
    require_extra("ray", "simulation", "⟦engine=ray⟧")
    if not analysis.follows_from_its_settings():
        raise InputError(
            "engine='ray' runs our strategies as they are. For a wrapped one or your own, use run_study with flwr run."
        )
    address = cluster_address()
    if address:
        if analysis.study.audit:
            raise InputError("⟦audit⟧ needs a site to stay on one machine, so it cannot be used on a Ray cluster.")
        require_reachable(address)
    with unwinding(), tempfile.TemporaryDirectory(prefix="dsml-flower-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        _write_job(folder, analysis, tables, policy)
        last_lines = run_child(__name__, folder)
        _raise_any_failure(folder, last_lines)
        model = load_model(folder / "model.npz")
        report = from_json(Report, (folder / "report.json").read_bytes())
    return analysis.results(report, Outcomes(report, report.warnings, model=model))


def _table_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.npz"


def _write_job(folder: Path, analysis: Analysis, tables: Mapping[str, Table], policy: Policy) -> None:
    for index, table in enumerate(tables.values()):
        _table_file(folder, index).write_bytes(to_npz(table.to_arrays()))
    job = _Job(list(tables), asdict(policy), cores.allowance().jobs, [secrets.token_hex(32) for _ in tables])
    (folder / "job.json").write_text(json.dumps(job._asdict()))
    (folder / "study.toml").write_text(to_toml(analysis.study.to_settings()), "utf-8")
    if analysis.given_model is not None:
        analysis.given_model.save(folder / "model.npz")


def _raise_any_failure(folder: Path, last_lines: str) -> None:
    """Raise the error that the child has left, or one of our own if it has left nothing."""
    if (folder / "error.json").exists():
        text, is_bad_input = json.loads((folder / "error.json").read_text())
        raise InputError(text) if is_bad_input else RunError(text)
    if not (folder / "report.json").exists():
        raise RunError(f"Flower's simulation engine failed. Its last lines were:\n{last_lines}")


def _in_child(folder: Path) -> None:
    """Run the job in `folder` on Ray, and write its results or its error there."""
    job = _Job(**json.loads((folder / "job.json").read_text()))
    study = read_study(folder / "study.toml")
    # Ray pickles `open_site` for its workers, so that is given plain values.
    names, policy, n_cores, site_secrets = job

    def open_site(index: int) -> Site:
        def load_table() -> Table:
            with np.load(io.BytesIO(read_table_file(index))) as arrays:
                return Table.from_arrays(arrays)

        secret = bytes.fromhex(site_secrets[index])
        site = simulated_site(names[index], load_table, Policy(**policy), study.audit, secret)
        return replace(site, device=study.device)

    def run(grid: Any) -> None:
        with _saving_errors(folder):
            # This comes first, so that the limit on threads also covers the BLAS that the method imports.
            analysis = analysis_of(study, saved_model=folder / "model.npz")
            with cores.using(n_cores, study.device), cores.single_threaded_blas():
                results = run_on_grid(grid, analysis, wait_for_nodes(grid, len(names), study.wait))
                if isinstance(results, Run):
                    results.model.save(folder / "model.npz")
                (folder / "report.json").write_text(to_json(Report, results._contents), "utf-8")

    with _saving_errors(folder):
        import_extra("ray", "simulation", "⟦engine=ray⟧")
        read_table_file = readable_by_workers([_table_file(folder, index) for index in range(len(names))])
        simulate_on_ray(run, open_site, len(names), n_cores, study.device == "cuda")


@contextmanager
def _saving_errors(folder: Path) -> Iterator[None]:
    """Write an error to the folder, for the parent process to raise."""
    try:
        yield
    except (InputError, RunError) as error:
        (folder / "error.json").write_text(json.dumps([error.text, isinstance(error, InputError)]))


if __name__ == "__main__":
    as_child(_in_child, Path(sys.argv[1]))
