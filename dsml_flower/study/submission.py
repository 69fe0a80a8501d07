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

from dsml_flower.errors import InputError, RunError
from dsml_flower.files import require_writable
from dsml_flower.study.study_file import read_study


def submit(folder: Path, connection: str, out: Path) -> None:
    study = read_study(folder / "study.toml")  # a mistake in it should not cost a trip
    study.require_deployable()
    study.make_strategy()
    require_writable(out)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "run.toml"
        config.write_text(tomli_w.dumps({"out": str(out.resolve())}), "utf-8")
        run = str(_ask("run", str(folder.resolve()), connection, "--run-config", str(config))["run-id"])
    print(f"Run {run} has been submitted.", flush=True)
    try:
        _flwr("log", run, connection, "--stream")
        while not (status := _ask("ls", connection, "--run-id", run)["runs"][0]["status"]).startswith("finished"):
            time.sleep(2)
    except KeyboardInterrupt:
        _flwr("stop", run, connection)
        raise
    if status != "finished:completed":
        raise RunError(f"Run {run} ended as '{status}'. The log above gives the cause; earlier results are untouched.")


def _flwr(*arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    # Flower starts its helpers by name, so its folder must be on PATH even if the environment is not active.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return subprocess.run(["flwr", *arguments], env=os.environ | {"PATH": path}, capture_output=capture, text=True)


def _ask(*arguments: str) -> dict[str, Any]:
    done = _flwr(*arguments, "--format", "json", capture=True)
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        answer = {"error-message": (done.stdout + done.stderr).strip()}
    if not answer.get("success"):
        failure = InputError if "not found" in answer["error-message"] else RunError
        raise failure(f"flwr {arguments[0]} failed. {answer['error-message'].strip()}")
    return answer
