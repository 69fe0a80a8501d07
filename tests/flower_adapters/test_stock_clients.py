"""Both strategies with clients of Flower's Message API that have only `train` and `evaluate`."""

import inspect
import logging
import time

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, MetricRecord
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg
from kit.stock_clients import (
    ROWS,
    SCORES,
    SITES,
    WireGrid,
    at,
    crash,
    mean_step,
    record,
    reply,
    stepping_app,
    voting_app,
    zeros,
)

from dsml_flower import InputError, RunError
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD, as_legacy

pytestmark = pytest.mark.usefixtures("in_a_run")


def embedded(app):
    return EmbeddedGrid(app, [{"site": site} for site in SITES])


@pytest.mark.parametrize("grid", [WireGrid, embedded])
@pytest.mark.parametrize("weighted", [True, False])
def test_the_average_is_numpys(grid, weighted):
    result = OneShotSGD(weighted=weighted, expected_sites=4).start(grid(stepping_app()), record(w=np.ones(2)))
    np.testing.assert_allclose(result.arrays["w"].numpy(), 1 + mean_step(weighted=weighted), rtol=1e-14)
    assert result.train_metrics_clientapp[1]["size"] == pytest.approx(5000 / 120)
    assert list(result.evaluate_metrics_clientapp) == [1]


@pytest.mark.parametrize("grid", [WireGrid, embedded])
def test_the_most_votes_win_among_models_of_different_shapes(grid):
    result = DSVM(expected_sites=4).start(grid(voting_app()), zeros())
    assert result.winner == result.sites[1]
    assert result.arrays["w"].numpy().tolist() == [1, 1]
    np.testing.assert_array_equal(result.accuracy_matrix, np.where(np.eye(4), np.nan, SCORES))


def test_the_last_evaluate_hands_every_site_the_winner():
    grid = WireGrid(voting_app())
    DSVM(expected_sites=4).start(grid, zeros())
    assert [message.metadata.message_type for _, message in grid.asked[4:]] == ["train"] * 4 + ["evaluate"] * 16
    assert {site: sent.content["arrays"]["w"].shape[0] for site, sent in grid.asked[-4:]} == dict.fromkeys(SITES, 2)


@pytest.mark.parametrize(
    ("settings", "winner"),
    [
        ({"metric": "eval_loss"}, "leeds"),
        ({"metric": "eval_loss", "higher_is_better": True}, "pisa"),
        ({"higher_is_better": False}, "pisa"),
    ],
)
def test_a_loss_is_minimised_unless_told_otherwise(settings, winner):
    assert DSVM(expected_sites=4, **settings).start(WireGrid(voting_app()), zeros()).winner == winner


def test_a_sample_of_sites_can_score_each_model():
    scored = ~np.isnan(DSVM(expected_sites=4, score_sites=2).start(WireGrid(voting_app()), zeros()).accuracy_matrix)
    assert scored.sum(axis=0).tolist() == scored.sum(axis=1).tolist() == [2] * 4


@pytest.mark.parametrize("kind", [OneShotSGD, DSVM])
def test_configs_timeout_and_evaluate_fn_are_honoured(kind):
    grid, train_config = WireGrid(stepping_app()), ConfigRecord({"lr": 0.5})
    result = kind(expected_sites=4).start(
        grid,
        zeros(),
        num_rounds=2,
        timeout=7,
        train_config=train_config,
        evaluate_config=ConfigRecord({"batch": 8}),
        evaluate_fn=lambda _, arrays: MetricRecord({"first": float(arrays["w"].numpy()[0])}),
    )
    configs = {(sent.metadata.message_type, *sorted(sent.content["config"].items())) for _, sent in grid.asked}
    assert configs == {
        (action, setting, ("server-round", number))
        for action, setting in (("train", ("lr", 0.5)), ("evaluate", ("batch", 8)))
        for number in (1, 2)
    }
    assert set(grid.timeouts) == {7}
    assert dict(train_config) == {"lr": 0.5}
    step = mean_step()[0] if kind is OneShotSGD else 0.5  # each round starts from the average, or from leeds' model
    firsts = {number: metrics["first"] for number, metrics in result.evaluate_metrics_serverapp.items()}
    assert firsts == pytest.approx({0: 0, 1: step, 2: 2 * step})


def test_rounds_can_be_the_strategys_own_and_it_can_start_again():
    strategy = OneShotSGD(rounds=3, expected_sites=4)
    for _ in range(2):
        result = strategy.start(WireGrid(stepping_app()), zeros())
        np.testing.assert_allclose(result.arrays["w"].numpy(), 3 * mean_step())


class LateGrid(WireGrid):
    """No node at first, then one more every 0.2 s."""

    began = None

    def get_node_ids(self):
        self.began = self.began or time.monotonic()
        return list(self.sites)[: int((time.monotonic() - self.began) / 0.2)]


@pytest.mark.parametrize("expected", [None, 4, SITES])
def test_late_nodes_are_waited_for(expected, caplog):
    with caplog.at_level(logging.INFO, "flwr.dsml"):
        assert OneShotSGD(expected_sites=expected).start(LateGrid(stepping_app()), zeros()).sites == SITES
    assert "4 sites connected" in caplog.text


def test_a_site_that_never_connects_is_named():
    with pytest.raises(RunError, match=r"'rome'.*did not connect"):
        DSVM(expected_sites=[*SITES, "rome"], wait=0).start(WireGrid(voting_app()), zeros())


def test_dsvm_needs_two_sites():
    with pytest.raises(RunError, match="at least two sites"):
        DSVM(expected_sites=1).start(WireGrid(voting_app(), ["bern"]), zeros())


def send(**arrays):
    return lambda content: content.update({"their-model": record(**arrays)})


def report(**metrics):
    return lambda content: content.update({"their-metrics": MetricRecord(metrics)})


FAULTS = {
    "fails": (crash, "the disk is full"),
    "is silent": (None, "no reply came in time"),
    "sends NaN": (send(w=[np.nan, 1]), "NaN"),
    "sends another shape": (send(w=np.ones(1)), r"shape \(1,\), not \(2,\)"),
    "sends another array": (send(v=np.ones(2)), "cannot be averaged"),
    "sends no model": (lambda content: content.pop("their-model"), "one ArrayRecord"),
    "lacks its count": (report(rows=3), "lacks the metric 'num-examples'; it holds 'rows'"),
    "counts below zero": (report(**{"num-examples": -1}), "negative"),
}


def faulty(app, action, fault, site="bern"):
    if fault is None:
        return WireGrid(app(), silent=lambda name, sent: (name, sent.metadata.message_type) == (site, action))
    return WireGrid(app([at(site, action, fault)]))


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_site_stops_the_average_unless_min_sites_allows_going_on(fault, cause):
    for least in (None, 4):
        with pytest.raises(RunError, match=f"^At site 'bern': .*{cause}"):
            OneShotSGD(expected_sites=4, min_sites=least).start(faulty(stepping_app, "train", fault), zeros())
    result = OneShotSGD(expected_sites=4, min_sites=3).start(faulty(stepping_app, "train", fault), zeros())
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean_step(SITES[1:]))
    assert (result.sites, list(result.absent)) == (SITES[1:], ["bern"])


def test_fedavg_averages_nan_silently():
    result = FedAvg().start(faulty(stepping_app, "train", send(w=[np.nan, 1])), zeros(), num_rounds=1)
    assert np.isnan(result.arrays["w"].numpy()[0])


@pytest.mark.parametrize(
    ("action", "fault", "cause"),
    [
        ("train", crash, "the disk is full"),
        ("train", None, "no reply"),
        ("train", send(w=[np.inf]), "NaN"),
        ("evaluate", crash, "the disk is full"),
        ("evaluate", None, "no reply"),
        ("evaluate", report(acc=1.0, f1=0.5), r"lacks the metric 'accuracy'; it holds 'acc'.*'f1'.*DSVM\(metric="),
        ("evaluate", report(accuracy=float("nan")), "NaN"),
    ],
)
def test_a_faulty_site_stops_the_vote_unless_min_sites_allows_going_on(action, fault, cause):
    with pytest.raises(RunError, match=f"^At site 'leeds': .*{cause}"):
        DSVM(expected_sites=4).start(faulty(voting_app, action, fault, "leeds"), zeros())
    result = DSVM(expected_sites=4, min_sites=3).start(faulty(voting_app, action, fault, "leeds"), zeros())
    assert (result.winner, result.sites, list(result.absent)) == ("bern", ["bern", "oslo", "pisa"], ["leeds"])
    assert result.accuracy_matrix.shape == (3, 3)


def test_a_site_lost_after_the_average_still_counts_as_in_it():
    result = OneShotSGD(expected_sites=4, min_sites=3).start(faulty(stepping_app, "evaluate", crash), zeros())
    assert (result.sites, list(result.absent)) == (SITES, ["bern"])


def test_a_node_without_a_name_goes_by_its_id():
    grid = WireGrid(stepping_app([at("bern", "train", crash)]), named=False)
    with pytest.raises(RunError, match=f"node-{grid.get_node_ids()[0]}"):
        OneShotSGD(expected_sites=4).start(grid, zeros())


def test_only_the_vote_needs_an_evaluate_handler():
    result = OneShotSGD(expected_sites=4).start(WireGrid(stepping_app(evaluates=False)), zeros())
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean_step())
    with pytest.raises(InputError, match="no such handler"):
        DSVM(expected_sites=4).start(WireGrid(stepping_app(evaluates=False)), zeros())


def test_each_array_keeps_its_type_and_no_start_is_needed():
    app = ClientApp()

    @app.train()
    def train(message, context):
        rows = ROWS[context.node_config["site"]]
        return reply(message, {"num-examples": rows}, record(w=np.float32([rows]), n=rows, labels=["no", "yes"]))

    mean = OneShotSGD(expected_sites=4).start(WireGrid(app)).arrays
    assert [(mean[name].dtype, mean[name].numpy().tolist()) for name in mean] == [
        ("float32", [np.float32(5000 / 120)]),
        ("int64", 42),
        ("<U3", ["no", "yes"]),
    ]


@pytest.mark.parametrize(("kind", "setting"), [(DSVM, "C"), (DSVM, "seed"), (OneShotSGD, "seed")])
def test_settings_that_stock_clients_never_see_are_pointed_out(kind, setting, caplog):
    kind(**{setting: 10}, expected_sites=4).start(WireGrid(stepping_app()), zeros())
    assert f"ignore {setting}" in caplog.text


@pytest.mark.parametrize("strategy", [NewtonLogistic(), OneShotSGD(merge="curvature")])
def test_methods_that_need_our_handlers_say_so(strategy):
    with pytest.raises(InputError, match="add_handlers"):
        strategy.start(WireGrid(stepping_app()), zeros())


def scoring_app(score):
    """`score(model, site)` is the metric `neg_log_loss`, and its negative is `loss`."""

    def mod(message, context, call_next):
        if message.metadata.message_type == "train":
            return call_next(message, context)
        value = score(message.content["arrays"]["w"].shape[0] - 1, SITES.index(context.node_config["site"]))
        return reply(message, {"neg_log_loss": float(value), "loss": -float(value), "by-class": [1.0, 3.0]})

    return WireGrid(voting_app([mod]))


@pytest.mark.parametrize("metric", ["loss", "neg_log_loss"])
def test_a_model_with_an_infinite_loss_comes_last_and_no_site_is_blamed(metric):
    grid = scoring_app(lambda model, site: -np.inf if model == 1 else SCORES[model, site])
    result = DSVM(expected_sites=4, metric=metric).start(grid, zeros())
    assert (result.winner, result.sites) == ("bern", SITES)
    assert result.evaluate_metrics_clientapp[1]["by-class"] == [1, 3]


def test_a_score_of_nan_names_the_model_too():
    grid = scoring_app(lambda model, site: np.nan if (model, site) == (1, 2) else 0)
    with pytest.raises(RunError, match=r"^At site 'oslo': its 'loss' for the model of 'leeds' is NaN"):
        DSVM(expected_sites=4, metric="loss").start(grid, zeros())


def test_min_sites_is_a_floor_from_the_start():
    with pytest.raises(RunError, match=r"Only 4 sites connected .* 5 are needed"):
        OneShotSGD(min_sites=5, wait=0).start(WireGrid(stepping_app()), zeros())
    with pytest.raises(InputError, match="min-sites is 5, but the run expects only 4"):
        OneShotSGD(min_sites=5, expected_sites=np.int64(4)).start(WireGrid(stepping_app()), zeros())


def test_common_slips_are_explained():
    with pytest.raises(InputError, match="as they are"):
        DSVM(row_free=True).start(WireGrid(voting_app()), zeros())
    with pytest.raises(InputError, match="ArrayRecord"):
        OneShotSGD().start(WireGrid(stepping_app()), [np.zeros(2)])
    with pytest.raises(RunError, match="no plain train handler"):
        OneShotSGD(expected_sites=4).start(WireGrid(ClientApp()), zeros())


def actions(grid):
    return {sent.metadata.message_type for _, sent in grid.asked}


def test_a_wrong_metric_or_a_missing_handler_costs_no_training():
    with pytest.raises(RunError, match=r"lacks the metric 'acuracy'; it holds .*'accuracy'"):
        DSVM(expected_sites=4, metric="acuracy").start(grid := WireGrid(stepping_app()), zeros())
    assert actions(grid) == {"evaluate"}
    with pytest.raises(InputError, match="no such handler"):
        DSVM(expected_sites=4).start(grid := WireGrid(stepping_app(evaluates=False)), zeros())
    assert actions(grid) == {"evaluate"}


@pytest.mark.parametrize(
    "fault", [crash, report(**{"num-examples": 0, "loss": 0.0}), report(accuracy=np.nan), report()]
)
def test_clients_need_not_be_able_to_score_the_start(fault):
    def mod(message, context, call_next):
        answer = call_next(message, context)
        if message.metadata.message_type == "evaluate" and not message.content["arrays"]["w"].numpy().any():
            fault(answer.content)
        return answer

    assert DSVM(expected_sites=4).start(WireGrid(voting_app([mod])), zeros()).winner == "leeds"


def insists_on_one_record(message, context, call_next):
    (_,) = message.content.array_records
    return call_next(message, context)


def answers_with_what_it_was_sent(message, context, call_next):
    answer = call_next(message, context)
    if message.metadata.message_type == "train":
        message.content["arrays"] = answer.content["their-model"]
        answer.content = message.content
    return answer


@pytest.mark.parametrize("mod", [insists_on_one_record, answers_with_what_it_was_sent])
def test_the_search_for_local_dp_harms_no_other_client(mod):
    assert DSVM(expected_sites=4).start(WireGrid(voting_app([mod])), zeros()).winner == "leeds"


@pytest.mark.parametrize(
    ("strategy", "num_rounds", "said"),
    [
        (OneShotSGD(expected_sites=4), 3, [("WARNING", "With 3 rounds, one-shot SGD is FedAvg")]),
        (OneShotSGD(expected_sites=4, rounds=2), None, [("INFO", "With 2 rounds, one-shot SGD is FedAvg")]),
        (DSVM(expected_sites=4), 2, [("WARNING", "With 2 rounds, DSVM trains and votes ")]),
        (OneShotSGD(expected_sites=4), 1, []),
    ],
)
def test_further_rounds_are_said_to_be_another_method(strategy, num_rounds, said, caplog):
    with caplog.at_level(logging.INFO, "flwr.dsml"):
        strategy.start(WireGrid(stepping_app()), zeros(), num_rounds)
    assert [(line.levelname, line.message[:37]) for line in caplog.records if line.message[:5] == "With "] == said


@pytest.mark.parametrize("taker", [DSVM, OneShotSGD, NewtonLogistic, lambda **given: as_legacy(DSVM(), **given)])
def test_every_keyword_of_fedavg_has_its_remedy(taker):
    keywords = {name for kind in (FedAvg, legacy.FedAvg) for name in inspect.signature(kind).parameters}
    for name in keywords - set(inspect.signature(as_legacy).parameters):
        with pytest.raises(InputError, match=f"does not take {name}, which is FedAvg's. Here "):
            taker(**{name: 1})


def test_other_wrong_keywords_and_values():
    with pytest.raises(TypeError, match=r"Did you mean 'epochs'.*\n.*num_rounds. It belongs to start"):
        OneShotSGD(epoch=1, num_rounds=2)
    with pytest.raises(InputError, match="True or False"):
        DSVM(higher_is_better="false")
    with pytest.raises(InputError, match="name of a metric"):
        DSVM(metric=np.mean)


def test_a_subclass_may_take_keywords_of_its_own():
    class Theirs(OneShotSGD):
        def __init__(self, fraction_train, **others):
            super().__init__(**others)

    assert Theirs(fraction_train=1, epochs=3).epochs == 3


RAY = "\x1b[36mray::ClientAppActor.run()\x1b[39m (pid=61, ip=127.0.0.1)\n           ^^^^^^^^\n"
ON_RAY = f"""<class 'ray.exceptions.RayTaskError(ClientAppException)'>:<'{RAY}\
  File "/env/site-packages/flwr/clientapp/client_app.py", line 161, in __call__
    return self._registered_funcs[full_name](message, context)
  File "/project/task.py", line 20, in train
    np.linalg.inv(hessian)
    ^^^^^^^^^^^^^^^^^^^^^^
  File "/env/site-packages/numpy/linalg/_linalg.py", line 144, in inv
    raise LinAlgError("Singular matrix")
numpy.linalg.LinAlgError: Singular
\tmatrix

The above exception was the direct cause of the following exception:

{RAY}  File "/env/site-packages/flwr/simulation/ray_transport/ray_actor.py", line 65, in run
    raise ClientAppException(str(ex)) from ex
flwr.clientapp.client_app.ClientAppException: \nException ClientAppException occurred. Message: Singular matrix'>"""


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        (ON_RAY, "LinAlgError: Singular matrix (task.py, line 20, in train)"),
        ("<class 'KeyError'>:<''weights''>", "KeyError: 'weights'"),
        ("<class 'AssertionError'>:<''>", "AssertionError"),
        (f"<class 'OSError'>:<'the cause\n{'x' * 900}'>", f"OSError: the cause {'x' * 381}..."),
        ("", "Flower error 2"),
    ],
    ids=["simulated", "deployed", "no text", "long", "no reason"],
)
def test_a_clients_exception_is_one_line_with_the_cause_first(reason, shown):
    app = stepping_app([lambda message, *_: Message(Error(2, reason), reply_to=message)])
    with pytest.raises(RunError) as raised:
        OneShotSGD(expected_sites=1).start(WireGrid(app, ["bern"]), zeros())
    assert str(raised.value) == f"At site 'bern': its ClientApp failed: {shown}"
