"""Which sites the deployed ServerApp asks again, and what it makes of its study.toml."""

import json
import time

import pytest
from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from kit.hospitals import hospitals

from dsml_flower import server_app_for
from dsml_flower.clients import add_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.grid.nodes import collect
from dsml_flower.engines.grid.trip_grid import TripGrid, with_ids
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.engines.supernodes.patience import PatientGrid
from dsml_flower.protocol.roster import Roster

ERRORS = {
    "offline": Error(5, "offline"),
    "stalled": Error(3, "Reply message objects are unavailable."),
    "expired": Error(4, "expired"),
    "raises": Error(2, "the disk is full"),
}


class Unreliable(TripGrid):
    """Node 11 answers at once. Node 12 meets each of `faults` in turn, and takes one message at a time."""

    pull_interval = 0.001

    def __init__(self, faults, listed=(11, 12)):
        super().__init__()
        self.faults, self.listed, self.asks, self.busy_until, self.due = list(faults), listed, 0, 0, {}

    def get_node_ids(self):
        return list(self.listed)

    def send_and_receive(self, messages, *, timeout=None):
        raise NotImplementedError

    def push_messages(self, messages):
        for message in with_ids(messages):
            about, fault = message.metadata, None
            if about.dst_node_id == 12 and about.message_type == "query":
                self.asks += 1
                fault = self.faults.pop(0) if self.faults else None
                self.busy_until = time.monotonic() + {"slow": 0.1, "hangs": 60}.get(fault, 0)
            reply = Message(ERRORS.get(fault, RecordDict()), reply_to=message)
            if fault in ("offline", "stalled", "expired"):
                reply.metadata.__dict__["_src_node_id"] = 1  # as the SuperLink's own errors have it
            if fault != "dropped":
                self.due[about.message_id] = (self.busy_until * (about.dst_node_id == 12), reply)

    def pull_messages(self, message_ids):
        now = time.monotonic()
        return [self.due.pop(key)[1] for key in message_ids if key in self.due and self.due[key][0] <= now]


def outcome(grid, timeout=30):
    with task_identity():
        sent = [Message(RecordDict(), node, "query", group_id="2") for node in (11, 12)]
        replies = PatientGrid(grid, wait=0, quiet=0.01).send_and_receive(sent, timeout=timeout)
    return str(collect(Roster({11: "bern", 12: "oslo"}), sent, replies, len)[1] or "")


@pytest.mark.parametrize(
    ("faults", "asks"),
    [([], 1), (["slow"], 1), (["offline"], 2), (["dropped"], 2), (["expired"], 2), (["stalled", "dropped"], 3)],
    ids=str,
)
def test_a_site_is_asked_again_only_if_its_reply_is_lost(faults, asks):
    assert (outcome(grid := Unreliable(faults)), grid.asks) == ("", asks)


@pytest.mark.parametrize(
    ("fault", "asks", "cause"),
    [
        ("offline", 3, "it went offline"),
        ("dropped", 3, "its reply was lost"),
        ("stalled", 3, "the upload of its reply broke off"),
        ("raises", 1, "its ClientApp failed"),
    ],
)
def test_a_fault_that_stays_is_named(fault, asks, cause):
    assert outcome(grid := Unreliable([fault] * 9)).startswith(f"At site 'oslo': {cause}")
    assert grid.asks == asks


def test_a_site_that_hangs_or_stays_away_is_not_asked_again():
    assert ("no reply came" in outcome(grid := Unreliable(["hangs"]), timeout=0.1), grid.asks) == (True, 1)
    assert ("went offline" in outcome(grid := Unreliable(["offline"], listed=[11])), grid.asks) == (True, 1)


def test_a_setting_of_another_strategy_in_study_toml_is_warned_of(tmp_path):
    tables, study = hospitals(), tmp_path / "study.toml"
    study.write_text('label = "label"\nstrategy = "newton"\nepochs = 5\nexpected-sites = ["3"]\n')
    app = add_handlers(ClientApp(), lambda context: tables[context.node_config["site"]])
    with task_identity():
        grid = EmbeddedGrid(app, [{"site": site} for site in tables])
        server_app_for(study)(grid, Context(1, 1, {}, RecordDict(), {"out": str(tmp_path / "out")}))
    warnings = json.loads((tmp_path / "out" / "report.json").read_text())["warnings"]
    assert warnings[-1] == (
        '`epochs` in study.toml has no effect: newton has no such setting. It is for strategy = "one-shot-sgd".'
    )
