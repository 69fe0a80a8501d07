"""Flower's differential-privacy wrappers and mods, with stock clients and in a study."""

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp import strategy as flower
from kit.hospitals import hospitals
from kit.stock_clients import STEPS, WireGrid, at, crash, record, stepping_app, zeros

from dsml_flower import InputError, RunError, run_study
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD

pytestmark = pytest.mark.usefixtures("in_a_run")

FIXED = {"clipping_norm": 1.0}
ADAPTIVE = {"initial_clipping_norm": 1.0, "clipped_count_stddev": 1e-3}
WRAPPERS = {
    "server fixed": (flower.DifferentialPrivacyServerSideFixedClipping, FIXED, []),
    "client fixed": (flower.DifferentialPrivacyClientSideFixedClipping, FIXED, [fixedclipping_mod]),
    "server adaptive": (flower.DifferentialPrivacyServerSideAdaptiveClipping, ADAPTIVE, []),
    "client adaptive": (flower.DifferentialPrivacyClientSideAdaptiveClipping, ADAPTIVE, [adaptiveclipping_mod]),
}
CLIPPED = np.mean([step / np.linalg.norm(step) for step in map(np.array, STEPS.values())], axis=0)
TABLES = hospitals()
each_wrapper = pytest.mark.parametrize("name", WRAPPERS)


def wrapped(name, strategy, sites=4):
    kind, settings, _ = WRAPPERS[name]
    return kind(strategy, noise_multiplier=1e-3, num_sampled_clients=sites, **settings)


def local_dp():
    return LocalDpMod(clipping_norm=1.0, sensitivity=1.0, epsilon=5000.0, delta=1e-5)


def study_grid(mods=(), app_mods=()):
    app = ClientApp(mods=list(app_mods))
    add_handlers(app, lambda context: TABLES[context.node_config["site"]], mods=mods, policy=Policy(allow_rows=True))
    return WireGrid(app, list(TABLES))


def study(grid, strategy, **settings):
    return run_study(grid, strategy, label="label", expected_sites=3, **settings)


def coefficients_heard(grid):
    trained = [answer for _, answer in grid.heard if answer.metadata.message_type.startswith("train")]
    return np.array([answer.content["arrays"]["coef"].numpy() for answer in trained])


def clipped_study_average():
    study(grid := study_grid(), OneShotSGD())
    models = coefficients_heard(grid)
    assert min(map(np.linalg.norm, models)) > 1
    return np.mean([model / np.linalg.norm(model) for model in models], axis=0)


@each_wrapper
def test_a_wrapper_clips_and_noises_the_average_of_stock_clients(name):
    grid = WireGrid(stepping_app(train_mods=WRAPPERS[name][2]))
    result = wrapped(name, OneShotSGD(weighted=False, expected_sites=4)).start(grid, zeros(), num_rounds=1)
    assert 1e-9 < np.abs(result.arrays["w"].numpy() - CLIPPED).max() < 0.01


@each_wrapper
def test_a_wrapper_clips_and_noises_the_model_of_a_study(name):
    run = study(study_grid(WRAPPERS[name][2]), wrapped(name, OneShotSGD(weighted=False), 3))
    assert 1e-9 < np.abs(run.result.arrays["coef"].numpy() - clipped_study_average()).max() < 0.01
    assert run.report["trips"] == 3


@each_wrapper
def test_a_round_that_a_wrapper_drops_stops_the_run(name):
    grid = WireGrid(stepping_app([at("oslo", "train", crash)], WRAPPERS[name][2]))
    with pytest.raises(RunError, match="Round 1 gave no model"):
        wrapped(name, OneShotSGD(expected_sites=4)).start(grid, zeros(), num_rounds=1)


def test_sites_that_do_not_clip_for_a_client_side_wrapper_stop_the_run():
    with pytest.raises(RunError, match="was not clipped"):
        wrapped("client fixed", OneShotSGD(expected_sites=4)).start(WireGrid(stepping_app()), zeros(), num_rounds=1)
    with pytest.raises(RunError, match="was not clipped"):
        study(study_grid(), wrapped("client fixed", OneShotSGD(), 3))


def test_an_integer_array_under_a_wrapper_is_warned_of(caplog):
    counting = [at(site, "train", lambda content: content["their-model"].update(record(n=9))) for site in STEPS]
    strategy = wrapped("server fixed", OneShotSGD(expected_sites=4))
    strategy.start(WireGrid(stepping_app(counting)), record(w=np.zeros(2), n=0), num_rounds=1)
    assert "integer arrays 'n'" in caplog.text


def test_a_site_that_fails_under_a_wrapper_in_a_study_is_named():
    with pytest.raises(RunError, match="At site 'oslo'"):
        study(study_grid([at("oslo", "train", crash)]), wrapped("server fixed", OneShotSGD(), 3))


@pytest.mark.parametrize("weighted", [True, False])
def test_unequal_weights_under_a_wrapper_are_warned_of(weighted, caplog):
    strategy = wrapped("server fixed", OneShotSGD(weighted=weighted, expected_sites=4))
    strategy.start(WireGrid(stepping_app()), zeros(), num_rounds=1)
    assert ("less protection" in caplog.text) == weighted


@each_wrapper
def test_dsvm_under_a_wrapper_is_refused_before_any_message(name):
    with pytest.raises(InputError, match="protect an average"):
        wrapped(name, DSVM()).start(grid := WireGrid(stepping_app()), zeros())
    assert not grid.asked


@pytest.mark.parametrize("strategy", [DSVM(), NewtonLogistic(), OneShotSGD(merge="curvature")], ids=str)
def test_a_study_refuses_other_methods_under_a_wrapper(strategy):
    with pytest.raises(InputError, match="protect an average"):
        study(study_grid(), wrapped("server fixed", strategy, 3))


def test_validation_under_a_wrapper_is_refused():
    with pytest.raises(InputError, match="scores as they are"):
        study(study_grid(), wrapped("server fixed", OneShotSGD(), 3), holdout=0.2)


@pytest.mark.parametrize("place", ["mods", "train_mods"])
def test_local_dp_on_stock_clients_app_wide_or_on_train(place):
    result = OneShotSGD(weighted=False, expected_sites=4).start(
        WireGrid(stepping_app(**{place: [local_dp()]})), zeros()
    )
    assert 1e-9 < np.abs(result.arrays["w"].numpy() - CLIPPED).max() < 0.01
    assert bool(result.evaluate_metrics_clientapp) == (place == "train_mods")


@pytest.mark.parametrize("place", ["mods", "train_mods"])
@pytest.mark.parametrize("sites", [list(STEPS), ["oslo"]], ids=["every site", "one site"])
def test_dsvm_is_refused_wherever_local_dp_is_and_no_noised_site_sends_a_model(place, sites):
    def mod(message, context, call_next):
        noised = context.node_config["site"] in sites
        return local_dp()(message, context, call_next) if noised else call_next(message, context)

    with pytest.raises(InputError, match="DSVM cannot run with LocalDpMod"):
        DSVM(expected_sites=4, min_sites=3).start(grid := WireGrid(stepping_app(**{place: [mod]})), zeros())
    assert not any(one.has_content() and one.content.array_records for site, one in grid.heard if site in sites)


def test_a_wrappers_rounds_are_pointed_out(caplog):
    wrapped("server fixed", OneShotSGD(expected_sites=4)).start(WireGrid(stepping_app()), zeros())
    assert caplog.text.count("one-shot SGD is FedAvg") == 1
    wrapped("server fixed", OneShotSGD(expected_sites=4, rounds=5)).start(WireGrid(stepping_app()), zeros(), 1)
    assert "rounds= has no effect" in caplog.text


def test_local_dp_on_our_handlers_acts_before_the_coefficients_leave():
    run = study(grid := study_grid([local_dp()]), OneShotSGD(weighted=False))
    np.testing.assert_allclose([np.linalg.norm(model) for model in coefficients_heard(grid)], [1] * 3, atol=0.02)
    assert 1e-9 < np.abs(run.result.arrays["coef"].numpy() - clipped_study_average()).max() < 0.01


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [(DSVM(), {}), (NewtonLogistic(), {}), (OneShotSGD(merge="curvature"), {}), (OneShotSGD(), {"holdout": 0.2})],
)
def test_a_site_with_local_dp_refuses_what_would_get_round_it(strategy, settings):
    with pytest.raises(RunError, match="its mods protect one-shot SGD's average only"):
        study(study_grid([local_dp()]), strategy, **settings)


@pytest.mark.parametrize("mod", [local_dp(), fixedclipping_mod, adaptiveclipping_mod])
def test_an_app_wide_mod_beside_our_handlers_is_refused_with_the_remedy(mod):
    with pytest.raises(InputError, match=r"add_handlers\(mods="):
        study_grid(app_mods=[mod])
