"""`as_legacy`, with NumPyClients and Flower's own legacy server loop and workflows."""

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.client.mod import adaptiveclipping_mod, fixedclipping_mod, secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerAppComponents, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from kit.stock_clients import ROWS, SCORES, SITES, STEPS, WireGrid, mean_step, server_context

from dsml_flower import InputError, RunError
from dsml_flower.clients import secure_average_mod
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD, as_legacy

pytestmark = pytest.mark.usefixtures("in_a_run")


class Stepping(NumPyClient):
    def __init__(self, site):
        self.site = site

    def get_parameters(self, config):
        return [np.zeros(2)]

    def fit(self, parameters, config):
        return [parameters[0] + config.get("scale", 1) * np.array(STEPS[self.site])], ROWS[self.site], {"note": "text"}

    def evaluate(self, parameters, config):
        return float(config.get("loss", 0.5)), ROWS[self.site], {"accuracy": float(parameters[0].sum())}


class Voting(Stepping):
    def fit(self, parameters, config):
        return [np.ones(SITES.index(self.site) + 1)], ROWS[self.site], {}

    def evaluate(self, parameters, config):
        score = float(SCORES[len(parameters[0]) - 1, SITES.index(self.site)])
        return 1 - score, ROWS[self.site], {"accuracy": score}


def grid_of(kind, mods=(), bern=None, **how):
    def client_fn(context):
        site = context.node_config["site"]
        return (bern if bern and site == "bern" else kind)(site).to_client()

    return WireGrid(ClientApp(client_fn=client_fn, mods=list(mods)), **how)


def serve(grid, strategy, rounds=1):
    components = ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=rounds))
    ServerApp(server_fn=lambda context: components)(grid, server_context())
    return strategy


def in_workflow(grid, strategy, fit_workflow=None):
    context = LegacyContext(server_context(), ServerConfig(num_rounds=1), strategy)
    DefaultWorkflow(fit_workflow=fit_workflow)(grid, context)
    return strategy


@pytest.mark.parametrize("run", [serve, in_workflow])
def test_the_average_is_numpys(run):
    result = run(grid_of(Stepping), as_legacy(OneShotSGD(expected_sites=4))).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), [mean_step()], rtol=1e-14)
    assert result.sites == SITES


@pytest.mark.parametrize("run", [serve, in_workflow])
@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_the_winner_is_the_one_worked_out_by_hand(run, metric):
    result = run(grid_of(Voting), as_legacy(DSVM(expected_sites=4, metric=metric))).result
    assert (result.winner, result.arrays.to_numpy_ndarrays()[0].tolist()) == ("leeds", [1, 1])
    expected = np.where(np.eye(4), np.nan, SCORES if metric == "accuracy" else 1 - SCORES)
    np.testing.assert_allclose(result.accuracy_matrix, expected)


@pytest.mark.parametrize(("kind", "step"), [(OneShotSGD, mean_step()), (DSVM, np.array(STEPS["leeds"]))])
def test_the_keywords_of_legacy_fedavg(kind, step, caplog):
    strategy = as_legacy(
        kind(expected_sites=4),
        initial_parameters=ndarrays_to_parameters([np.ones(2)]),
        on_fit_config_fn=lambda number: {"scale": number},
        on_evaluate_config_fn=lambda number: {"loss": 10 * number},
        evaluate_fn=lambda number, arrays, config: (arrays[0][0], {"round": number}),
    )
    result = serve(grid_of(Stepping), strategy, rounds=2).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), [1 + 3 * step])
    assert {number: one["loss"] for number, one in result.evaluate_metrics_clientapp.items()} == {1: 10, 2: 20}
    losses = [one["loss"] for one in result.evaluate_metrics_serverapp.values()]
    assert losses == pytest.approx([1, 1 + step[0], 1 + 3 * step[0]])
    assert caplog.text.count("With more than one round") == 1


def fitting(outcome):
    return type("Faulty", (Stepping,), {"fit": lambda self, parameters, config: (outcome(), 5, {})})


FAULTS = {
    "fails": ({"bern": fitting(lambda: 1 / 0)}, "failed: ZeroDivisionError: division by zero$"),
    "is silent": ({"silent": lambda site, sent: site == "bern"}, "no reply came in time"),
    "sends NaN": ({"bern": fitting(lambda: [np.full(2, np.nan)])}, "NaN"),
    "sends another shape": ({"bern": fitting(lambda: [np.ones(1)])}, "shape"),
}


@pytest.mark.parametrize("run", [serve, in_workflow])
@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_site_is_named(run, fault, cause):
    start = ndarrays_to_parameters([np.zeros(2)])
    with pytest.raises(RunError, match=f"^At site 'bern': .*{cause}"):
        run(grid_of(Stepping, **fault), as_legacy(OneShotSGD(expected_sites=4), initial_parameters=start))
    strategy = as_legacy(OneShotSGD(expected_sites=4, min_sites=3), initial_parameters=start)
    result = run(grid_of(Stepping, **fault), strategy).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), [mean_step(SITES[1:])])
    assert list(result.absent) == ["bern"]


def test_a_missing_metric_lists_those_that_came():
    with pytest.raises(RunError, match=r"lacks the metric 'f1'; it holds .*'accuracy'.*'loss'"):
        serve(grid := grid_of(Voting), as_legacy(DSVM(expected_sites=4, metric="f1")))
    assert "train" not in [sent.metadata.message_type for _, sent in grid.asked]


def test_clients_that_cannot_evaluate_still_give_an_average():
    kind = type("FitOnly", (Stepping,), {"evaluate": NumPyClient.evaluate})
    result = serve(grid_of(kind), as_legacy(OneShotSGD(expected_sites=4))).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), [mean_step()])


def test_legacy_clients_under_start_are_told_of_the_adapter():
    with pytest.raises(RunError, match="as_legacy"):
        OneShotSGD(expected_sites=4).start(grid_of(Stepping))


@pytest.mark.parametrize("mod", [secaggplus_mod, secure_average_mod])
def test_secagg_in_the_users_own_workflow(mod):
    grid = grid_of(Stepping, [mod])
    result = in_workflow(grid, as_legacy(OneShotSGD(expected_sites=4)), SecAggPlusWorkflow(4, 3)).result
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays(), [mean_step()], atol=1e-3)
    trained = [answer.content for _, answer in grid.heard if "fitres.parameters" in answer.content]
    assert [len(content["fitres.parameters"]) for content in trained] == [0] * 4


def test_clipping_in_the_users_own_workflow_stops_the_run(caplog):
    workflow = SecAggPlusWorkflow(4, 3, max_weight=60, clipping_range=1.0)
    with pytest.raises(RunError, match="Round 1 gave no model"):
        in_workflow(grid_of(Stepping, [secure_average_mod]), as_legacy(OneShotSGD(expected_sites=4)), workflow)
    assert "would clip" in caplog.text


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [(DSVM(), "needs more than that from each site"), (OneShotSGD(weighted=False), "weights each site")],
)
def test_what_secagg_cannot_do_is_refused_before_any_training(strategy, reason):
    grid = grid_of(Stepping, [secaggplus_mod])
    with pytest.raises(InputError, match=reason):
        in_workflow(grid, as_legacy(strategy), SecAggPlusWorkflow(4, 3))
    assert "train" not in [sent.metadata.message_type for _, sent in grid.asked]


FIXED, ADAPTIVE = {"clipping_norm": 1.0}, {"initial_clipping_norm": 1.0, "clipped_count_stddev": 1e-3}
WRAPPERS = [
    (legacy.DifferentialPrivacyServerSideFixedClipping, FIXED, []),
    (legacy.DifferentialPrivacyClientSideFixedClipping, FIXED, [fixedclipping_mod]),
    (legacy.DifferentialPrivacyServerSideAdaptiveClipping, ADAPTIVE, []),
    (legacy.DifferentialPrivacyClientSideAdaptiveClipping, ADAPTIVE, [adaptiveclipping_mod]),
]


@pytest.mark.parametrize(("wrapper", "settings", "mods"), WRAPPERS)
def test_legacy_privacy_wrappers(wrapper, settings, mods):
    def run(strategy, **how):
        inner = as_legacy(strategy, initial_parameters=ndarrays_to_parameters([np.zeros(2)]))
        serve(grid_of(Stepping, mods, **how), wrapper(inner, noise_multiplier=1e-3, num_sampled_clients=4, **settings))
        return inner.result

    (noised,) = run(OneShotSGD(weighted=False, expected_sites=4)).arrays.to_numpy_ndarrays()
    clipped = np.mean([step / np.linalg.norm(step) for step in map(np.array, STEPS.values())], axis=0)
    assert 1e-9 < np.abs(noised - clipped).max() < 0.01
    with pytest.raises(InputError, match="cannot run under"):
        run(DSVM())
    with pytest.raises(RunError, match="Round 1 gave no model"):
        run(OneShotSGD(expected_sites=4), **FAULTS["fails"][0])


@pytest.mark.parametrize(
    ("strategy", "remedy"),
    [(NewtonLogistic(), "run_study"), (OneShotSGD(secagg=SecAggPlusWorkflow(4, 3)), "DefaultWorkflow")],
)
def test_what_has_no_legacy_form_is_refused(strategy, remedy):
    with pytest.raises(InputError, match=remedy):
        as_legacy(strategy)


def test_forgetting_the_adapter_or_the_brackets_is_explained():
    with pytest.raises(InputError, match=r"as_legacy\(DSVM\(\.\.\.\)\)"):
        serve(grid_of(Voting), DSVM())
    with pytest.raises(InputError, match="not its class"):
        as_legacy(DSVM)


def test_a_run_with_no_site_ends_after_the_wait():
    with pytest.raises(RunError, match=r"No site connected within 0\.1 s"):
        serve(grid_of(Stepping, sites=[]), as_legacy(OneShotSGD(wait=0.1)))


def test_another_shape_is_never_masked(caplog):
    grid = grid_of(Stepping, [secure_average_mod], **FAULTS["sends another shape"][0])
    strategy = as_legacy(OneShotSGD(expected_sites=4), initial_parameters=ndarrays_to_parameters([np.zeros(2)]))
    with pytest.raises(RunError):
        in_workflow(grid, strategy, SecAggPlusWorkflow(4, 3))
    assert "differ in shape" in caplog.text


def test_clients_that_do_not_clip_for_a_client_side_wrapper_stop_the_run():
    strategy = legacy.DifferentialPrivacyClientSideFixedClipping(as_legacy(OneShotSGD(expected_sites=4)), 1e-3, 1.0, 4)
    with pytest.raises(RunError, match="was not clipped"):
        serve(grid_of(Stepping), strategy)
