"""Real processes are killed, race each other and run out of room, and the ledger never shows less than has left."""

import json
import multiprocessing
import random
import time

import pytest
from kit.ledger_processes import race, spend_for_ever, spend_within
from kit.ledgers import DELTA, opened, spend, spending, write_site

from dsml_flower.disclosure.privacy.accounting import rho_for

pytestmark = [pytest.mark.slow, pytest.mark.faults]
RHO = rho_for(1.0, DELTA)
WAIT_SECONDS = 120


@pytest.fixture(scope="module")
def processes():
    """Each process is forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dsml_flower.site.ledger.statement", "dsml_flower.site.ledger.account", "opendp"])
    return context


def assert_all_is_charged(folder, left):
    """`left` has the settings, step and values of each reply that left. None may have left in two versions."""
    versions = {}
    for settings, step, values in left:
        assert versions.setdefault((settings, step), values) == values
    studies = spending(folder)["studies"]
    assert len(studies) >= len({settings for settings, _ in versions})
    assert sum(study["replies"] for study in studies) >= len(versions)


def test_a_process_is_killed_at_any_point(tmp_path, processes):
    bern = write_site(tmp_path / "bern")
    record = tmp_path / "left"
    record.touch()
    pauses = random.Random(0)
    left = []
    for _ in range(40):
        has_begun = processes.Event()
        first_study = left[-1][0] if left else 0
        process = processes.Process(target=spend_for_ever, args=(bern, first_study, record, has_begun))
        process.start()
        assert has_begun.wait(WAIT_SECONDS)
        time.sleep(pauses.uniform(0, 0.15))
        process.kill()
        process.join()
        assert process.exitcode < 0
        left = [json.loads(line) for line in record.read_text().splitlines()]
        assert_all_is_charged(bern, left)
    assert left and len(spending(bern)["studies"]) <= left[-1][0] + 2  # No kill made a study pay twice.


def run_together(processes, folder, runs):
    start = processes.Barrier(len(runs))
    replies = processes.Queue()
    racers = [processes.Process(target=race, args=(folder, run, start, replies)) for run in runs]
    for racer in racers:
        racer.start()
    received = [replies.get(timeout=WAIT_SECONDS) for _ in racers]
    for racer in racers:
        racer.join()
    return received


def test_studies_at_once_cannot_overspend(tmp_path, processes):
    bern = write_site(tmp_path / "bern", "max-epsilon = 2")
    received = run_together(processes, bern, [opened([bern], settings) for settings in "abcdef"])
    refusals = [reply for reply in received if isinstance(reply, str)]
    assert len(refusals) == 3 and all("max-epsilon = 2" in refusal for refusal in refusals)
    assert [study["replies"] for study in spending(bern)["studies"]] == [4, 4, 4]


def test_one_request_in_several_processes_gets_one_reply(tmp_path, processes):
    bern = write_site(tmp_path / "bern")
    received = run_together(processes, bern, [opened([bern])] * 4)
    assert isinstance(received[0], list) and received == [received[0]] * 4
    assert spending(bern)["rho"] == RHO


def test_the_disk_fills_at_any_point(tmp_path, processes):
    causes = set()
    for limit in range(1000, 100_000, 9000):
        bern = write_site(tmp_path / f"bern-{limit}")
        outcomes = processes.Queue()
        process = processes.Process(target=spend_within, args=(bern, limit, outcomes))
        process.start()
        left, cause = outcomes.get(timeout=WAIT_SECONDS)
        process.join()
        causes.add(cause)
        assert_all_is_charged(bern, left)
        for settings, step, values in left:  # With room again, it needs no repair.
            assert opened([bern], str(settings)).ask(bern, step) == values
        spend(bern, "another")
    assert causes == {"ledger"}
