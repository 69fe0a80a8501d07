"""The faults that need real processes, on three small sites and a study of three trips.

Each test prints the seconds from the fault to the command's exit: `-rP` shows them.
"""

import json
import os
import shutil
import signal
import time
from contextlib import contextmanager, suppress

import pytest
from kit.hospitals import hospitals, write_sites
from kit.paths import ROOT
from kit.processes import wait_until
from kit.supernodes import MISSING_TOOLS, Consortium, run_id, succeeded, unit_settings

pytestmark = [
    pytest.mark.slow,
    pytest.mark.faults,
    pytest.mark.skipif(bool(MISSING_TOOLS), reason=f"needs {MISSING_TOOLS}"),
]


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    files = write_sites(root, hospitals())
    with Consortium(root, {file.stem: file for file in files}) as consortium:
        for site in consortium.sites.values():  # a masked study cannot go on without a site
            site.settings.write_text(site.settings.read_text().replace("in-total = 3", "in-total = 1"))
        # This compiles the trainer, and leaves the results that a failed run must not touch.
        fit = f"dsml-flower fit {' '.join(map(str, files))} --label label --strategy one-shot-sgd --out results"
        succeeded(consortium.shell(fit))
        yield consortium


@pytest.fixture
def oslo(consortium):
    """The site that suffers. It is put right after each test."""
    site = consortium.sites["oslo"]
    yield site
    restore_data(site)
    if site.node.child.poll() is not None:
        supervise(site)


def restore_data(site):
    site.data.unlink(missing_ok=True)
    shutil.copy(site.home / "export.csv", site.data)


def supervise(site):
    """Start the SuperNode as its unit would, until it connects. Return the number of starts."""
    for starts in range(1, 10):
        site.start()
        wait_until(lambda: "SuperNode ID" in site.node.text() or site.node.child.poll() is not None, "the SuperNode")
        if site.node.child.poll() is None:
            return starts
        site.node.stop()
        time.sleep(float(*unit_settings("RestartSec")))
    raise AssertionError(site.node.text())


class Run:
    def __init__(self, consortium, options=""):
        self.results, self.before = consortium.folder / "results", self.files(consortium.folder / "results")
        shutil.rmtree(consortium.folder / "study", ignore_errors=True)
        new = f"dsml-flower new study --label label --strategy one-shot-sgd --expected-sites bern,leeds,oslo {options}"
        succeeded(consortium.shell(new))
        self.replies = {name: site.node.text().count("Sent successfully") for name, site in consortium.sites.items()}
        self.process = consortium.begin("exec dsml-flower run study consortium --out results")
        self.fault = time.monotonic()

    @staticmethod
    def files(folder):
        return {file: file.read_bytes() for file in folder.iterdir()}

    def after_first_trip_of(self, site):
        site.node.wait_for("Sent successfully", self.replies[site.name] + 1)
        self.fault = time.monotonic()
        return self

    def finish(self):
        done = self.process.finish()
        print(f"{time.monotonic() - self.fault:.0f} s, exit status {done.status}: {done.text.splitlines()[-1]}")
        return done

    def fails(self, status, *words):
        done = self.finish()
        assert done.status == status, done.text
        assert all(one in done.text.splitlines()[-1] for one in words), done.text
        assert self.files(self.results) == self.before
        return done.text

    def completes(self, absent=None):
        text = succeeded(self.finish())
        report = json.loads((self.results / "report.json").read_text())
        assert report["run"] == run_id(text)
        assert [site["name"] for site in report["sites"]] == ["bern", "leeds", *["oslo"] * (absent is None)]
        if absent is not None:
            assert [(site["name"], absent in site["cause"]) for site in report["absent"]] == [("oslo", True)]
        return report


@contextmanager
def hanging(site):
    """Its data file becomes a pipe that gives nothing, as a dead network drive would."""
    site.data.unlink()
    os.mkfifo(site.data)
    writers = []

    def being_read():
        with suppress(OSError):
            writers.append(os.open(site.data, os.O_WRONLY | os.O_NONBLOCK))
        return writers

    wait_until(being_read, "the handler to open its file")
    try:
        yield
    finally:
        restore_data(site)
        os.close(*writers)


def test_a_site_that_never_connects(consortium, oslo):
    oslo.node.stop()
    Run(consortium, "--wait 10").fails(1, "'oslo'", "did not connect within 10 s")
    Run(consortium, "--wait 10 --min-sites 2").completes(absent="did not connect")


def test_a_site_that_restarts_between_trips(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    oslo.node.stop()
    run.process.wait_for("Site 'oslo' went offline")
    oslo.connect()
    report = run.completes()
    # Flower drops a reply that it still holds when its node signs off, so the site may have sent one twice.
    distinct = {line["digest"]: line["bytes"] for line in oslo.audit(report["run"])}
    assert (len(distinct), sum(distinct.values())) == (3, report["sites"][2]["bytes_sent"])


def test_a_site_that_is_killed(consortium, oslo):
    run = Run(consortium, "--wait 10").after_first_trip_of(oslo)
    oslo.node.stop(signal.SIGKILL)
    run.fails(1, "'oslo'", "went offline")


def test_a_site_that_is_killed_under_min_sites(consortium, oslo):
    run = Run(consortium, "--wait 10 --min-sites 2").after_first_trip_of(oslo)
    oslo.node.stop(signal.SIGKILL)
    run.completes(absent="went offline")


def test_a_site_that_is_killed_and_restarted_by_its_unit(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    oslo.node.stop(signal.SIGKILL)
    assert supervise(oslo) > 1  # the SuperLink refuses it at first
    run.completes()


def test_a_site_that_hangs(consortium, oslo):
    run = Run(consortium, "--timeout 40").after_first_trip_of(oslo)
    with hanging(oslo):
        run.fails(1, "'oslo'", "no reply came in time")
    Run(consortium).completes()


def test_a_client_app_process_that_dies(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    with hanging(oslo):
        for pid in [pid for pid, line in oslo.node.members().items() if "flwr-clientapp" in line]:
            os.kill(pid, signal.SIGKILL)
    run.fails(1, "'oslo'", "ClientApp process died")


def test_a_file_that_is_lost(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    oslo.data.unlink()
    run.fails(2, "'oslo'", "data file cannot be read")
    assert str(oslo.data) not in run.process.text()


def test_a_file_that_changes(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    oslo.data.write_text(oslo.data.read_text() + "70,1.5,east,yes\n")
    run.fails(1, "'oslo'", "data changed during the run")


def test_a_bad_cell_is_quoted_at_its_site_only(consortium, oslo):
    oslo.data.write_text(oslo.data.read_text() + "PATIENT-7,1.5,east,yes\n")
    run = Run(consortium)
    run.fails(2, "'oslo'", "'age'")
    assert "PATIENT-7" in oslo.node.text()
    assert "PATIENT-7" not in run.process.text() + consortium.link.text() + (oslo.out / "audit.jsonl").read_text()


def test_a_duplicate_name(consortium, oslo):
    with oslo.edited('name = "oslo"', 'name = "bern"'):
        Run(consortium).fails(2, "Two sites have one name: 'bern'")


def test_an_unexpected_name(consortium, oslo):
    with oslo.edited('name = "oslo"', 'name = "pisa"'):
        text = Run(consortium, "--wait 10").fails(1, "'oslo'", "did not connect within 10 s")
    assert "does not name site 'pisa', which did connect. Is a name misspelt?" in text


def test_another_protocol_version(consortium, oslo, tmp_path):
    shutil.copytree(ROOT / "dsml_flower", tmp_path / "dsml_flower")
    with (tmp_path / "dsml_flower" / "protocol" / "wire.py").open("a") as file:
        file.write("PROTOCOL_VERSION += 1\n")
    oslo.node.stop()
    oslo.connect(PYTHONPATH=str(tmp_path))
    try:
        Run(consortium).fails(1, "'oslo'", "protocol version", "install the same release")
    finally:
        oslo.node.stop()


def test_an_interrupt_stops_the_run(consortium, oslo):
    run = Run(consortium).after_first_trip_of(oslo)
    os.killpg(run.process.child.pid, signal.SIGINT)
    done = run.finish()
    assert done.status != 0
    assert "finished:stopped" in consortium.shell(f"flwr ls consortium --run-id {run_id(done.text)} --format json").text
    assert run.files(run.results) == run.before


def test_the_next_run_works(consortium):
    assert Run(consortium).completes()["trips"] == 3
