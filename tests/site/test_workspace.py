import numpy as np
import pytest
from kit.hospitals import hospitals, write_sites
from kit.running import study_on

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.models.matrix import Matrix
from dsml_flower.site import workspace
from dsml_flower.strategies import DSVM, CascadeSVM, LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.tables import reading


@pytest.fixture(autouse=True)
def empty(monkeypatch):
    monkeypatch.setattr(workspace, "_workspaces", {})


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or real(*given, **named))
    return calls


@pytest.mark.parametrize(
    "strategy",
    [DSVM(), CascadeSVM(), LandmarkSVM(rounds=2), OneShotSGD(), NewtonLogistic()],
    ids=lambda s: s.strategy_name(),
)
def test_a_site_that_loses_it_sends_the_same_bytes(strategy):
    def replies(forgetful):
        sent = {}

        def watch(message, context, call_next):
            if forgetful:
                workspace.release(context.run_id, context.node_config["site"])
            reply = call_next(message, context)
            if message.metadata.group_id != "1":  # the first reply is salted with the run
                sent[context.node_id, message.metadata.group_id] = reply.content.object_id
            return reply

        study_on(hospitals((90, 90)), strategy, mods=[watch], cv=2)
        assert sent
        return sent

    assert replies(forgetful=False) == replies(forgetful=True)


def test_a_file_is_typed_and_encoded_once_and_nothing_stays(monkeypatch, tmp_path):
    typed, encoded = calls_of(monkeypatch, reading, "inspect_table"), calls_of(monkeypatch, Matrix, "of")
    run = study_on({path.stem: path for path in write_sites(tmp_path, hospitals())}, NewtonLogistic())
    assert run.report["trips"] > 5 and (len(typed), len(encoded)) == (3, 3)
    assert workspace._workspaces == {}


def test_a_failed_simulation_leaves_nothing():
    with pytest.raises(RunError, match="'leeds'"):
        simulate(NewtonLogistic(), hospitals(), label="label", policy=Policy(min_rows=100))
    assert workspace._workspaces == {}


def test_it_is_bounded_read_only_and_expires(monkeypatch):
    monkeypatch.setattr(workspace, "MAX_BYTES", 2_000)
    workspace.keep_open(7, "bern")
    kept = [workspace.remember(7, "bern", key, lambda: np.zeros(100)) for key in "abcac"]
    assert kept[0] is kept[3] and kept[2] is not kept[4] and workspace.held_bytes() == 1_600
    assert not any(array.flags.writeable for array in kept)
    workspace.release_idle()
    assert workspace.held_bytes() == 1_600
    monkeypatch.setattr(workspace, "IDLE_SECONDS", 0)
    workspace.release_idle()
    assert workspace.held_bytes() == 0
