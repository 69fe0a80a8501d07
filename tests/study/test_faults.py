"""Each fault ends with the site's name and the cause, or goes on under min_sites."""

import threading

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from kit.hospitals import hospitals, patients
from kit.running import audit_lines, study_on

from dsml_flower import InputError, RunError, run_study
from dsml_flower.clients import add_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.protocol.wire import bundle, unbundle
from dsml_flower.strategies import DSVM, CascadeSVM, LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.support import cores

NAMES = ["bern", "leeds", "oslo"]
NEW = patients(50, 9)


def at_leeds(trip, spoil):
    """A mod that lets `spoil(message, answer)` answer in the site's place in one trip."""

    def mod(message, context, call_next):
        if context.node_config["site"] == "leeds" and message.metadata.group_id == str(trip):
            return spoil(message, lambda: call_next(message, context))
        return call_next(message, context)

    return [mod]


def editing(edit):
    def spoil(message, answer):
        reply = answer()
        parts = unbundle(reply.content)  # jobs share trips
        for part in parts:
            edit(part)
        reply.content = bundle(parts)
        return reply

    return spoil


def each_array(change):
    def edit(content):
        for name, array in list(content["arrays"].items()):
            if array.dtype == "float64":
                content["arrays"][name] = Array(change(array.numpy()))

    return editing(edit)


def raising(message, answer):
    raise OSError("the disk is gone")


def old_request(message, answer):
    for part in unbundle(message.content):
        part["config"]["dsml-protocol"] = 99
    return answer()


FAULTS = {
    "raises": (raising, "the disk is gone"),
    "silent": (lambda message, answer: None, "no reply came"),
    "killed": (lambda message, answer: Message(Error(5, "unavailable"), reply_to=message), "went offline"),
    "died": (lambda message, answer: Message(Error(8, "crashed"), reply_to=message), "process died"),
    "empty": (lambda message, answer: Message(RecordDict(), reply_to=message), "cannot be used"),
    "other protocol asked": (old_request, "protocol version 99"),
    "other protocol answered": (editing(lambda c: c["config"].update({"dsml-protocol": 7})), "protocol version 7"),
    "other type": (editing(lambda c: c["config"].update({"dsml-type": "study.Delivered"})), "not of the type"),
    "bad stamp": (editing(lambda c: c["config"].update({"dsml-stamp": "[1"})), "cannot be used"),
    "config for arrays": (editing(lambda c: c.update({"config": ConfigRecord()})), "cannot be used"),
}


@pytest.mark.parametrize("trip", [1, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_run_with_the_name_and_the_cause(fault, trip):
    spoil, cause = FAULTS[fault]
    with pytest.raises(RunError, match=f"At site 'leeds': .*{cause}"):
        study_on(hospitals(), NewtonLogistic(), mods=at_leeds(trip, spoil), expected_sites=NAMES)


@pytest.mark.parametrize("trip", [2, 3])
@pytest.mark.parametrize(
    "strategy", [DSVM(), OneShotSGD(rounds=2), NewtonLogistic(), LandmarkSVM(), CascadeSVM()], ids=repr
)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda array: np.append(array.ravel()[1:], np.nan), "NaN"),
        (lambda array: np.ones((*array.shape, 2)), "shape"),
        (lambda array: array.astype(str), "type|float64"),
    ],
)
def test_a_malformed_array_is_named(strategy, trip, change, cause):
    with pytest.raises(RunError, match=f"At site 'leeds': its reply cannot be used: .*({cause})"):
        study_on(hospitals(), strategy, mods=at_leeds(trip, each_array(change)))


@pytest.mark.parametrize("trip", [1, 2, 4])
@pytest.mark.parametrize("strategy", [NewtonLogistic(), LandmarkSVM()], ids=repr)
def test_under_min_sites_the_model_is_exactly_that_of_the_other_sites(strategy, trip):
    sites = hospitals()
    run = study_on(sites, strategy, mods=at_leeds(trip, raising), min_sites=2, expected_sites=NAMES)
    del sites["leeds"]
    assert np.array_equal(run.model.scores(NEW), study_on(sites, strategy).model.scores(NEW))
    assert [site["name"] for site in run.report["sites"]] == ["bern", "oslo"]
    (absent,) = run.report["absent"]
    assert absent["name"] == "leeds" and "the disk is gone" in absent["cause"] and "leeds" in str(run)
    assert (absent["bytes_sent"] > 0) == (trip > 1)


def test_min_sites_is_a_floor():
    with pytest.raises(RunError, match="'leeds'"):
        study_on(hospitals(), DSVM(), mods=at_leeds(2, raising), min_sites=3)


def test_rows_that_a_lost_site_disclosed_stay_counted():
    run = study_on(hospitals(), DSVM(), mods=at_leeds(3, raising), min_sites=2)
    lost = run.report["absent"][0]["rows_disclosed"]
    assert lost > 0 and run.report["rows_disclosed"] == lost + sum(s["rows_disclosed"] for s in run.report["sites"])


def test_a_site_lost_at_delivery_has_still_taken_part():
    run = study_on(hospitals(), OneShotSGD(), mods=at_leeds(3, raising), min_sites=2)
    assert len(run.report["sites"]) == 3 and "did not get the model" in run.report["absent"][0]["cause"]


def test_a_site_that_hangs_is_given_up():
    released = threading.Event()
    try:
        with cores.using(jobs=3), pytest.raises(RunError, match=r"site 'leeds': no reply came"):
            study_on(
                hospitals(),
                NewtonLogistic(),
                mods=at_leeds(1, lambda *_: released.wait()),
                timeout=3,
                expected_sites=NAMES,
            )
    finally:
        released.set()


def test_a_site_that_never_connects_is_named_or_noted():
    with pytest.raises(RunError, match=r"site 'pisa': it did not connect within 0\.1 s"):
        study_on(hospitals(), DSVM(), expected_sites=[*NAMES, "pisa"], wait=0.1)
    run = study_on(hospitals(), DSVM(), expected_sites=[*NAMES, "pisa"], wait=0.1, min_sites=3)
    assert [site["name"] for site in run.report["absent"]] == ["pisa"]
    with pytest.raises(RunError, match="'bern', 'leeds', 'oslo': it did not connect"):
        study_on({}, DSVM(), expected_sites=NAMES, wait=0)
    with pytest.raises(RunError, match="Only 3 sites connected"):
        study_on(hospitals(), DSVM(), expected_sites=4, wait=0, min_sites=4)


def test_a_site_that_the_study_does_not_name_tells_only_its_name(tmp_path):
    run = study_on(hospitals(), DSVM(), expected_sites=["bern", "leeds"], out=tmp_path)
    assert [site["name"] for site in run.report["sites"]] == ["bern", "leeds"] and run.report["absent"] == []
    (line,) = audit_lines(tmp_path / "oslo")
    assert (line["rule"], line["shapes"], line.get("data_digest")) == ("not named", {}, None)


def test_a_named_site_is_waited_for_though_others_make_up_the_number():
    class Late(EmbeddedGrid):
        asked = False

        def get_node_ids(self):
            return super().get_node_ids()[: 3 if self.asked else 2]

        def send_and_receive(self, messages, **how):
            self.asked = True
            return super().send_and_receive(messages, **how)

    run = study_on(hospitals(), DSVM(), expected_sites=["bern", "oslo"], grid=Late)
    assert [site["name"] for site in run.report["sites"]] == ["bern", "oslo"]
    with pytest.raises(RunError, match="site 'olso': it did not connect"):
        study_on(hospitals(), DSVM(), expected_sites=["bern", "olso"], wait=0)


def on_nodes(names, load, strategy, app=None):
    with task_identity():
        grid = EmbeddedGrid(app or add_handlers(ClientApp(), load), [{"site": name} for name in names])
        return run_study(grid, strategy, label="label", expected_sites=len(names))


def test_a_duplicate_name_is_refused():
    with pytest.raises(InputError, match="Two sites have one name: 'bern'"):
        on_nodes(["bern", "bern", "oslo"], lambda context: patients(), OneShotSGD())


def test_an_app_without_our_handlers_is_told_so():
    with pytest.raises(RunError, match="add_handlers"):
        on_nodes(["bern", "oslo"], None, OneShotSGD(), ClientApp())


def test_data_that_changes_in_mid_run_is_caught():
    sites = hospitals()

    def change(message, answer):
        sites["leeds"] = sites["leeds"].assign(age=sites["leeds"]["age"][::-1].to_numpy())
        return answer()

    with pytest.raises(RunError, match="site 'leeds': its data changed during the run"):
        study_on(sites, NewtonLogistic(), mods=at_leeds(3, change))


def test_a_site_that_forgets_everything_between_trips_carries_on():
    def restart(message, context, call_next):
        context.state.clear()
        return call_next(message, context)

    fresh, plain = (study_on(hospitals(), LandmarkSVM(), mods=mods) for mods in ([restart], []))
    assert np.array_equal(fresh.model.scores(NEW), plain.model.scores(NEW))


@pytest.mark.parametrize(
    "load", [lambda context: float("PATIENT-123"), lambda context: patients().assign(age=["PATIENT-123", *range(119)])]
)
def test_no_cell_reaches_the_server_in_an_error(load):
    with pytest.raises((RunError, InputError), match="sites 'bern', 'oslo'") as caught:
        on_nodes(["bern", "oslo"], load, OneShotSGD())
    assert "PATIENT" not in str(caught.value)


@pytest.mark.parametrize(
    "content", [{}, {"config": ConfigRecord({"dsml-type": "os.system"})}, {"0/config": ConfigRecord({"dsml-type": 3})}]
)
def test_any_request_gets_a_reply_that_flower_can_encode(content):
    with task_identity():
        grid = EmbeddedGrid(add_handlers(ClientApp(), lambda context: patients()), [{"site": "bern"}])
        (reply,) = grid.send_and_receive([Message(RecordDict(content), grid.get_node_ids()[0], "query.dsml")])
    assert "cannot read the coordinator's request" in reply.error.reason and reply.deflate()
