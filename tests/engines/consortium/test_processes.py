"""The guides' own commands as real processes, and what happens when those are killed."""

import shutil
import signal
import subprocess
import sys
import time
import tomllib
from importlib.resources import files
from pathlib import Path

import pytest
from kit.consortium import done
from kit.consortium_processes import Processes, status_of
from kit.paths import KIT_POLICY, ROOT
from kit.processes import wait_until
from kit.supernodes import HOSPITALS, SCRIPTS, succeeded

pytestmark = pytest.mark.slow

# A site that is killed once in every trip: in turn before the work, and between the audit line and the upload.
DYING = """
import os, pathlib, sys
from dsml_flower.cli import main
from dsml_flower.engines.consortium.connection import Connection

def call(self, route, body=b"", message="", call=Connection.call):
    deaths = pathlib.Path("deaths").read_text().split()
    answer = None if route.endswith("push") and message not in deaths else call(self, route, body, message)
    id = message or answer[1]
    if id and id not in deaths and (answer is None or len(deaths) % 2):
        pathlib.Path("deaths").write_text(" ".join([*deaths, id]))
        os.kill(os.getpid(), 9)
    return answer

Connection.call = call
main(["site", "serve", "my-site"])
"""


@pytest.fixture(scope="module")
def heart(tmp_path_factory, data_dir):
    with Processes(tmp_path_factory.mktemp("heart"), {n: data_dir / "heart" / f"{n}.csv" for n in HOSPITALS}) as heart:
        study = heart.begin("Run a study")
        study.wait_for("Waiting for approval at sites")
        heart.approve_what_is_printed()
        succeeded(study.finish())
        heart.first, heart.counts = heart.report(), {who: len(typed) for who, typed in heart.typed.items()}
        yield heart


def test_four_commands_and_three_give_the_masked_fit(heart):
    assert heart.counts == {"coordinator": 4} | dict.fromkeys(HOSPITALS, 3)
    for name, table in heart.tables.items():
        (heart.root / "coordinator" / f"{name}.csv").symlink_to(table)
    heart.follow("Rehearse")
    rehearsed = tomllib.loads((heart.root / "coordinator/rehearsal/study.toml").read_text())
    assert rehearsed["masked"] and heart.first["masked"] and "consortium" not in rehearsed
    models = [(heart.root / "coordinator" / folder / "model.npz") for folder in ("results", "rehearsal")]
    assert done("predict", models[0], heart.tables["va"]) == done("predict", models[1], heart.tables["va"])
    assert "Learnt only as a total" in heart.follow("See what left", "va")


def test_only_the_coordinator_listens_and_on_one_port(heart):
    tables = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    listening = {f"socket:[{row[9]}]": row[1] for row in tables if row[3] == "0A"}

    def ports(process):
        links = [str(fd.readlink()) for pid in process.members() for fd in Path(f"/proc/{pid}/fd").iterdir()]
        return [listening[link] for link in links if link in listening]

    assert ports(heart.server) == [f"0100007F:{heart.port:04X}"]
    assert [port for site in heart.sites.values() for port in ports(site)] == []
    assert "already serving" in heart.begin("Serve").finish().text


def test_twenty_studies_leave_memory_flat(heart):
    sizes = []
    for _ in range(20):
        done("fit", "--study", heart.root / "coordinator/results/study.toml", "--out", heart.root / "again")
        sizes.append([status_of(process, "VmRSS") for process in (heart.server, heart.sites["va"])])
    assert all(last - early < 4_000 for early, last in zip(sizes[4], sizes[-1], strict=True)), sizes


def test_a_site_killed_in_every_trip_gives_the_same_model(heart):
    heart.sites["va"].stop(signal.SIGKILL)
    (heart.root / "va" / "deaths").write_text("")
    (heart.root / "va" / "dying.py").write_text(DYING)
    dying = heart.shell(f"while true; do {sys.executable} dying.py || true; done", "va")
    heart.follow("Run a study")
    dying.stop(signal.SIGKILL)
    assert len((heart.root / "va" / "deaths").read_text().split()) == heart.first["trips"] + 2
    assert heart.report()["coefficients"] == heart.first["coefficients"]
    assert "No line is changed or missing" in done("audit", heart.root / "va" / "my-site")
    heart.sites["va"] = heart.begin("Serve", "va")
    heart.sites["va"].wait_for("Connected")


def long_study(heart, wait):
    """It has begun, and has thousands of trips to go."""
    log = heart.root / "va" / "my-site" / "audit.jsonl"
    before = log.read_text().count("sgd.")
    study = heart.shell(
        f"dsml-flower fit --study results/study.toml --strategy one-shot-sgd --rounds 9999 --wait {wait}"
    )
    wait_until(lambda: log.read_text().count("sgd.") > before or study.child.poll() is not None, "the study")
    assert study.child.poll() is None, study.text()
    return study


def test_a_killed_coordinator_loses_only_its_study_and_a_lost_site_is_named(heart):
    study = long_study(heart, 600)
    for process in (study, heart.server):
        process.stop(signal.SIGKILL)
    heart.sites["va"].wait_for("ended without a model")
    heart.follow("Run a study")  # with no server
    assert heart.report()["coefficients"] == heart.first["coefficients"]

    study = long_study(heart, 1)
    heart.sites["hungarian"].stop(signal.SIGKILL)
    killed, ended = time.monotonic(), study.finish()
    assert time.monotonic() - killed < 30 and ended.status == 1 and "'hungarian': it went offline" in ended.text


def test_join_writes_the_kits_policy():
    template = files("dsml_flower.engines.consortium").joinpath("site.toml.template").read_text()
    assert (
        tomllib.loads(template.format(name="", tables=""))["policy"] == tomllib.loads(KIT_POLICY.read_text())["policy"]
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("side", ["site", "coordinator"])
def test_systemd_accepts_the_service_file(side, tmp_path):
    text = (ROOT / "clients" / f"consortium-{side}.service").read_text()
    (unit := tmp_path / "one.service").write_text(text.replace("%h/dsml-flower/bin", SCRIPTS))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, "one.service" in checked.stderr) == (0, False), checked.stderr
