"""Running a study's app through the `flwr` command, whose own exit status says nothing of the run's."""

import json
import os
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import tomli_w

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.engines.supernodes.scaffold import without_bystanders
from dsml_flower.study.study_file import read_study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import require_writable

# The ServerApp opens its error with one of these.
FAILED = "The study failed, and earlier results are untouched."
BAD_INPUT = "The study's settings or a site's data must be corrected. Earlier results are untouched."


def submit(folder: Path, connection: str, out: Path) -> None:
    """Run the app in `folder` on a SuperLink, show its log, and raise if the run fails. Ctrl-C stops the run."""
    study = read_study(folder / "study.toml")  # a mistake in it should not cost a trip
    study.require_deployable()
    analysis_of(study)
    if study.label is None:
        raise InputError(f"Set label in {folder / 'study.toml'} to the column that holds the class.")
    require_writable(out)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "run.toml"
        config.write_text(tomli_w.dumps({"out": str(out.resolve())}), "utf-8")
        app = without_bystanders(folder.resolve(), Path(scratch))
        run = str(_ask("run", str(app), connection, "--run-config", str(config))["run-id"])
    try:
        print(f"Run {run} has been submitted.", flush=True)
        _show_log(run, connection)
        state = _final_state(run, connection)
    except KeyboardInterrupt:
        _ask("stop", run, connection)
        print(f"Run {run} has been stopped.", flush=True)
        raise
    if state["status"] != "finished:completed":
        details = str(state.get("status-details") or "").removeprefix("ServerApp failed with exception: ")
        if details.startswith(BAD_INPUT):
            raise InputError(details)
        if details.startswith(FAILED):
            raise RunError(details)
        raise RunError(f"Run {run} ended as '{state['status']}'. {details}".strip())


def _final_state(run: str, connection: str) -> dict[str, Any]:
    """Wait until the run has finished, and return Flower's record of it."""
    while True:
        state = _ask("ls", connection, "--run-id", run)["runs"][0]
        if state["status"].startswith("finished"):
            return state
        time.sleep(2)


def _flwr(*arguments: str, errors_to: int) -> subprocess.Popen[str]:
    # Flower starts its helpers by name, so its folder must be on PATH even if the environment is not active.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    env = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    return subprocess.Popen(
        ["flwr", *arguments], env=env, stdout=subprocess.PIPE, stderr=errors_to, encoding="utf-8", errors="replace"
    )


def _show_log(run: str, connection: str) -> None:
    """Print the run's log up to a failure that we can explain. Flower's traceback after it would bury the cause."""
    with _flwr("log", run, connection, "--stream", errors_to=subprocess.STDOUT) as stream:
        explained = False
        for line in stream.stdout or ():
            explained = explained or line.rstrip().endswith(FAILED)
            if not explained:
                print(line, end="", flush=True)


def _ask(*arguments: str) -> dict[str, Any]:
    """Run a `flwr` command, and return its answer in JSON. Raise if it failed."""
    out, err = _flwr(*arguments, "--format", "json", errors_to=subprocess.PIPE).communicate()
    try:
        answer = json.loads(out)
    except ValueError:
        answer = {"error-message": out + err}
    if not answer.get("success"):
        failure = InputError if "not found" in answer["error-message"] else RunError
        raise failure(f"flwr {arguments[0]} failed. {answer['error-message'].strip()}")
    return answer
