"""One-shot SGD's average under Flower's SecAgg+."""

import numpy as np
import pytest
from flwr.app import Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import bytes_to_ndarray
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping
from kit.hospitals import hospitals
from kit.stock_clients import ROWS, SITES, WireGrid, at, crash, mean_step, record, reply, stepping_app, zeros

from dsml_flower import InputError, RunError, run_study, simulate
from dsml_flower.clients import Policy, add_handlers, secure_average_mod
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD

pytestmark = pytest.mark.usefixtures("in_a_run")
TABLES = hospitals((120, 90, 150, 60))
STAGES = ["setup", "share_keys", "collect_masked_vectors", "unmask"]


def masked(sites=4, weighted=True, min_sites=None, **workflow):
    secagg = SecAggPlusWorkflow(1.0, 0.6, **workflow)
    return OneShotSGD(secagg=secagg, weighted=weighted, expected_sites=sites, min_sites=min_sites)


def stock_grid(*mods, **how):
    return WireGrid(stepping_app([secure_average_mod, *mods]), **how)


def study_grid(app_mods=(secure_average_mod,), mods=(), **how):
    app = ClientApp(mods=list(app_mods))
    add_handlers(app, lambda context: TABLES[context.node_config["site"]], mods=mods, policy=Policy(allow_rows=True))
    return WireGrid(app, **how)


def stage_of(message):
    return message.content.config_records.get("secaggplus_configs", {}).get("stage")


def assert_only_noise_was_seen(grid):
    """No array came back from training, and each masked vector is spread far beyond any quantised model."""
    trained = [answer.content for _, answer in grid.heard if answer.metadata.message_type.startswith("train")]
    assert not any(arrays for content in trained for arrays in content.array_records.values())
    masked_parts = [one["secaggplus_configs"].get("masked_params") for one in trained]
    vectors = [np.concatenate([bytes_to_ndarray(part).ravel() for part in parts]) for parts in masked_parts if parts]
    assert len(vectors) == 4
    assert all(vector.max() > 2**22 for vector in vectors)  # a chance of 1e-9 each to fail


@pytest.mark.parametrize("weighted", [True, False])
def test_the_server_gets_the_average_and_sees_no_sites_model(weighted):
    result = masked(weighted=weighted).start(grid := stock_grid(), zeros())
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean_step(weighted=weighted), atol=1e-3)
    assert_only_noise_was_seen(grid)
    assert result.sites == SITES


def test_each_round_is_masked():
    result = masked().start(grid := stock_grid(), zeros(), num_rounds=2)
    np.testing.assert_allclose(result.arrays["w"].numpy(), 2 * mean_step(), atol=1e-3)
    assert [stage_of(sent) for site, sent in grid.asked if site == "bern"] == [*STAGES, None] * 2


@pytest.mark.parametrize("place", [{}, {"app_mods": (), "mods": [secure_average_mod]}], ids=["app-wide", "handler"])
def test_a_study_is_masked_although_its_type_is_not_plain_train(place):
    run = run_study(grid := study_grid(**place), masked(), label="label")
    plain = run_study(study_grid(()), OneShotSGD(expected_sites=4), label="label")
    np.testing.assert_allclose(run.result.arrays["coef"].numpy(), plain.result.arrays["coef"].numpy(), atol=1e-3)
    assert_only_noise_was_seen(grid)
    assert run.report["trips"] == len(grid.timeouts) == 6


def test_a_simulation_can_be_masked():
    runs = [simulate(strategy, TABLES, label="label") for strategy in (masked(), OneShotSGD())]
    np.testing.assert_allclose(*(run.model.predict_proba(TABLES["bern"]) for run in runs), atol=1e-3)
    assert [run.report["trips"] for run in runs] == [6, 3]


@pytest.mark.parametrize(("mod", "leaks"), [(secaggplus_mod, True), (secure_average_mod, False)])
def test_a_named_train_action_slips_past_flowers_mod_but_not_ours(mod, leaks):
    app = ClientApp(mods=[mod])
    app.train("x")(lambda message, context: reply(message, {}, record(w=[1.0])))
    grid = WireGrid(app)
    (answer,) = grid.send_and_receive([Message(RecordDict(), grid.get_node_ids()[0], "train.x")])
    assert answer.has_content() == leaks


def test_flowers_mod_beside_our_handlers_is_refused():
    with pytest.raises(InputError, match="would leave unmasked"):
        study_grid([secaggplus_mod])


@pytest.mark.parametrize(
    ("workflow", "cause"),
    [
        ({"max_weight": 60, "clipping_range": 2.5}, "At site 'oslo': SecAgg. would clip"),
        ({"quantization_range": 2**30}, "would overflow"),
        ({"max_weight": 1e9}, "would round its weight and its model away"),
        ({"clipping_range": 1e5}, "would round its model away"),
    ],
)
def test_nothing_is_clipped_or_rounded_away_silently(workflow, cause):
    with pytest.raises(RunError, match=cause):
        masked(**workflow).start(stock_grid(), zeros())


def test_sites_larger_than_max_weight_are_averaged_rightly_while_nothing_clips():
    result = masked(max_weight=min(ROWS.values()), clipping_range=20.0).start(stock_grid(), zeros())
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean_step(), atol=1e-3)


def test_a_count_that_would_be_clipped_is_named():
    fault = at("oslo", "train", lambda content: content.update({"their-model": record(w=[1.0, 1], batches=500)}))
    with pytest.raises(RunError, match=r"would clip 'batches' .* BatchNorm"):
        masked().start(stock_grid(fault), zeros())


def send(values):
    return lambda content: content.update({"their-model": record(w=values)})


@pytest.mark.parametrize("site", ["bern", "pisa"])
@pytest.mark.parametrize(("fault", "cause"), [(crash, "disk"), (send([np.nan, 0]), "NaN"), (send([1.0]), "shape")])
def test_a_faulty_site_alone_is_named(site, fault, cause):
    with pytest.raises(RunError, match=f"^At site '{site}': [^\n]*{cause}[^\n]*$"):
        masked().start(stock_grid(at(site, "train", fault)), zeros())


def leaving_at(stage):
    gone = []

    def silent(site, message):
        if site == "bern" and stage_of(message) == stage:
            gone.append(site)
        return site in gone

    return silent


@pytest.mark.parametrize("stage", STAGES)
def test_a_site_that_drops_out(stage):
    with pytest.raises(RunError, match=r"^At site 'bern': no reply[^\n]*$"):
        masked().start(stock_grid(silent=leaving_at(stage)), zeros())
    result = masked(min_sites=3).start(stock_grid(silent=leaving_at(stage)), zeros())
    summed = SITES if stage == "unmask" else SITES[1:]
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean_step(summed), atol=1e-3)
    assert (result.sites, list(result.absent)) == (summed, ["bern"])


def test_a_study_does_not_average_again_without_a_site_that_is_in_the_first_average():
    run = run_study(grid := study_grid(silent=leaving_at("unmask")), masked(min_sites=3), label="label")
    assert [stage_of(sent) for site, sent in grid.asked if site == "oslo"].count("unmask") == 1
    assert len(run.report["sites"]) == 4


def test_a_study_goes_on_without_a_site_that_drops_out_earlier():
    run = run_study(study_grid(silent=leaving_at("share_keys")), masked(min_sites=3), label="label")
    assert [site["name"] for site in run.report["sites"]] == SITES[1:]


def test_an_average_of_two_is_never_unmasked():
    grid = stock_grid(sites=SITES[:3], silent=leaving_at("collect_masked_vectors"))
    with pytest.raises(RunError, match="fewer than three sites remained"):
        masked(3, min_sites=2).start(grid, zeros())
    assert "unmask" not in [stage_of(sent) for _, sent in grid.asked]
    with pytest.raises(RunError, match="three sites or more"):
        masked(2).start(stock_grid(sites=SITES[:2]), zeros())


def test_a_threshold_above_the_sites_is_explained():
    with pytest.raises(RunError, match="reconstruction_threshold"):
        OneShotSGD(secagg=SecAggPlusWorkflow(7, 6), expected_sites=4).start(stock_grid(), zeros())


@pytest.mark.parametrize("mods", [[], [secaggplus_mod]])
def test_stock_clients_without_our_mod_are_told_of_it_and_send_no_model(mods):
    with pytest.raises(RunError, match="secure_average_mod"):
        masked().start(grid := WireGrid(stepping_app(mods)), zeros())
    assert not any(answer.has_content() and answer.content.array_records for _, answer in grid.heard)


def test_our_handlers_without_the_mod_are_told_of_it():
    with pytest.raises(RunError, match="secure_average_mod"):
        run_study(study_grid(()), masked(), label="label")


@pytest.mark.parametrize("mod", [secure_average_mod, secaggplus_mod])
@pytest.mark.parametrize("kind", [DSVM, OneShotSGD])
def test_masking_clients_refuse_an_unmasked_run(kind, mod):
    with pytest.raises(RunError, match=r"OneShotSGD\(secagg=.*DSVM cannot run so"):
        kind(expected_sites=4).start(WireGrid(stepping_app([mod])), zeros())


@pytest.mark.parametrize("kind", [DSVM, NewtonLogistic, OneShotSGD])
def test_masking_sites_refuse_an_unmasked_study(kind):
    with pytest.raises(RunError, match=r"average only|only under SecAgg"):
        run_study(study_grid(), kind(expected_sites=4), label="label")


def test_impossible_settings_are_refused():
    with pytest.raises(InputError, match="would clip a Hessian"):
        OneShotSGD(secagg=SecAggPlusWorkflow(4, 3), merge="curvature")
    with pytest.raises(InputError, match="must be a SecAggPlusWorkflow"):
        OneShotSGD(secagg=True)
    with pytest.raises(InputError, match="scores as they are"):
        run_study(study_grid(), masked(), label="label", cv=3)
    with pytest.raises(InputError, match="would bypass secagg"):
        DifferentialPrivacyServerSideFixedClipping(masked(), 1.0, 1.0, 4).start(stock_grid(), zeros())
