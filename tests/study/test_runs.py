import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients
from kit.running import study_on
from sklearn.svm import SVC

from dsml_flower import InputError, RunError, load_model, simulate
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD

EVERY = [DSVM(), DSVM(row_free=True), EnsembleSVM(), CascadeSVM(), LandmarkSVM(), OneShotSGD(), NewtonLogistic()]
every_strategy = pytest.mark.parametrize("strategy", EVERY, ids=lambda strategy: strategy.strategy_name())
NEW = patients(200, 99, classes=("a", "b", "c"))


class Reversed(EmbeddedGrid):
    def send_and_receive(self, messages, *, timeout=None):
        return super().send_and_receive(messages, timeout=timeout)[::-1]


def pooled_matrices(sites):
    pooled = pd.concat(sites.values())
    numbers = pooled[["age", "dose"]].fillna(pooled[["age", "dose"]].mean())

    def encode(frame):
        scaled = (frame[["age", "dose"]].fillna(numbers.mean()) - numbers.mean()) / numbers.std(ddof=0)
        return np.column_stack([scaled, *(frame["ward"] == ward for ward in ("east", "north", "west"))])

    return encode, 1 / (5 * encode(pooled).var())


@every_strategy
def test_the_model_depends_on_no_order_and_no_core_count(strategy):
    sites = hospitals(classes=("a", "b", "c"))
    first = simulate(strategy, sites, label="label", jobs=1).model.scores(NEW)
    backwards = {name: frame[frame.columns[::-1]] for name, frame in reversed(sites.items())}
    assert np.array_equal(simulate(strategy, backwards, label="label", jobs=4).model.scores(NEW), first)
    run = study_on(backwards, strategy, grid=Reversed, policy=UNRESTRICTED)
    assert np.array_equal(run.model.scores(NEW), first)


@every_strategy
def test_a_saved_run_predicts_what_it_did_in_memory(strategy, tmp_path):
    run = simulate(strategy, hospitals(classes=("a", "b", "c")), label="label", test=NEW)
    run.save(tmp_path)
    loaded = load_model(tmp_path / "model.npz")
    assert np.array_equal(loaded.scores(NEW), run.model.scores(NEW))
    assert np.mean(loaded.predict(NEW) == NEW["label"]) == run.report["test"]["accuracy"] > 0.55
    assert json.loads((tmp_path / "report.json").read_text()) == run.report


def test_dsvm_equals_the_protocol_worked_with_svc():
    sites = hospitals()
    encode, gamma = pooled_matrices(sites)
    models = [SVC(C=3, gamma=gamma).fit(encode(frame), frame["label"]) for frame in sites.values()]
    expected = np.array([[model.score(encode(frame), frame["label"]) for frame in sites.values()] for model in models])
    np.fill_diagonal(expected, np.nan)
    run = simulate(DSVM(C=3), sites, label="label")
    np.testing.assert_allclose(run.result.accuracy_matrix, expected, atol=1e-12)
    assert run.report["accuracy_matrix"][1][1] is None
    assert np.array_equal(run.model.predict(NEW), models[list(sites).index(run.report["winner"])].predict(encode(NEW)))
    assert abs(run.report["rows_disclosed"] - sum(len(model.support_) for model in models)) <= 2
    assert run.report["trips"] == 4


def test_the_ensemble_is_the_majority_of_svcs():
    sites = hospitals()
    encode, gamma = pooled_matrices(sites)
    votes = sum(SVC(gamma=gamma).fit(encode(f), f["label"]).predict(encode(NEW)) == "yes" for f in sites.values())
    assert np.array_equal(simulate(EnsembleSVM(), sites, label="label").model.predict(NEW) == "yes", votes >= 2)


@pytest.mark.parametrize("weighted", [True, False])
def test_sgd_averages_what_the_sites_sent(weighted):
    sent = {}

    def watch(message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type == "train.dsml":
            assert not message.content["arrays"]["coef"].numpy().any()
            sent[context.node_config["site"]] = reply.content["arrays"]["coef"].numpy()
        return reply

    run = study_on(hospitals(), OneShotSGD(weighted=weighted), mods=[watch])
    expected = np.average([sent[site] for site in sorted(sent)], axis=0, weights=[120, 90, 150] if weighted else None)
    np.testing.assert_allclose(run.result.arrays["coef"].numpy(), expected, rtol=1e-12)
    assert run.report["trips"] == 3


def test_the_seed_and_the_rounds_reach_sgd():
    def scores(**settings):
        return simulate(OneShotSGD(**settings), hospitals(), label="label").model.scores(NEW)

    assert not np.array_equal(scores(), scores(seed=1))
    assert simulate(OneShotSGD(rounds=3), hospitals(), label="label").report["trips"] == 5


@every_strategy
def test_sites_with_one_class_or_without_a_class_take_part(strategy):
    sites = hospitals((150, 150, 150, 150), classes=("a", "b", "c"))
    sites["bern"], sites["leeds"] = sites["bern"].query("label == 'a'"), sites["leeds"].query("label != 'b'")
    run = simulate(strategy, sites, label="label")
    assert [site["name"] for site in run.report["sites"]] == list(sites)
    assert run.report["sites"][0]["class_counts"] == {"a": len(sites["bern"]), "b": 0, "c": 0}
    assert np.mean(run.model.predict(NEW) == NEW["label"]) > 0.5


def test_a_linear_svm_is_published_as_weights():
    assert simulate(DSVM(kernel="linear"), hospitals(), label="label").report["rows_disclosed"] == 0


def test_a_sample_of_sites_cuts_dsvms_traffic():
    whole, sampled = (simulate(DSVM(score_sites=k), patients(1200), label="label", sites=12) for k in (None, 2))
    assert (~np.isnan(sampled.result.accuracy_matrix)).sum(axis=1).tolist() == [2] * 12
    known = ~np.isnan(sampled.result.accuracy_matrix)
    assert np.array_equal(sampled.result.accuracy_matrix[known], whole.result.accuracy_matrix[known])
    assert sampled.report["sites"][0]["bytes_received"] < whole.report["sites"][0]["bytes_received"] / 2


@pytest.mark.parametrize("labels", [[3, 10], [0.5, 1.5], [False, True], ["007", "008"], ["1", "2"], ["sí", "=1+1"]])
def test_labels_come_back_as_they_were_given(labels):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.array(labels)[(X[:, 0] > 0).astype(int)]
    predicted = simulate(OneShotSGD(), {"a": (X[:99], y[:99]), "b": (X[99:], y[99:])}).model.predict(X)
    assert np.mean(predicted == y) > 0.9
    assert {type(label) for label in predicted.tolist()} == {type(labels[0])}


def test_numpys_numbers_are_settings_like_any_other(tmp_path):
    simulate(DSVM(C=np.float32(2), seed=np.int64(1)), patients(), label="label", sites=np.int64(2), cv=np.int8(2)).save(
        tmp_path
    )
    assert "cv = 2" in (tmp_path / "study.toml").read_text()


def test_files_frames_and_arrays_mix(tmp_path):
    sites = {name: frame.drop(columns="ward") for name, frame in hospitals().items()}
    expected = simulate(NewtonLogistic(), sites, label="label").model.predict_proba(NEW)
    sites["bern"].to_csv(tmp_path / "bern.csv", index=False)
    sites |= {
        "bern": tmp_path / "bern.csv",
        "oslo": (sites["oslo"][["age", "dose"]].to_numpy(), sites["oslo"]["label"]),
    }
    np.testing.assert_allclose(simulate(NewtonLogistic(), sites, label="label").model.predict_proba(NEW), expected)


def test_a_site_column_makes_the_same_sites():
    pooled = pd.concat(frame.assign(centre=name) for name, frame in hospitals().items())
    split = simulate(DSVM(), pooled, label="label", site_column="Centre")
    assert split.report["accuracy_matrix"] == simulate(DSVM(), hospitals(), label="label").report["accuracy_matrix"]


def test_skew_parts_the_classes_and_loses_no_row():
    table = patients(2000, classes=("a", "b", "c"))

    def spread(skew):
        sites = simulate(OneShotSGD(epochs=1), table, label="label", sites=4, skew=skew).report["sites"]
        assert sum(site["rows"] for site in sites) == 2000
        return np.std(
            [[count / site["rows"] for count in site["class_counts"].values()] for site in sites], axis=0
        ).mean()

    assert spread(None) < 0.005 < 0.2 < spread(0.1)


@pytest.mark.parametrize("rate", [1e4, 1e300])
def test_diverging_sgd_is_named(rate):
    with pytest.raises(RunError, match=r"sites? 'bern'.*diverged.*`learning_rate`"):
        simulate(OneShotSGD(learning_rate=rate), hospitals(), label="label")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DSVM(C=-1), "C must be"),
        (lambda: DSVM(gamma="big"), "gamma must be"),
        (lambda: OneShotSGD(epochs=0), "epochs must be"),
        (lambda: DSVM(expected_sites="leeds"), "expected_sites"),
        (lambda: simulate(DSVM(), hospitals(), label="label", C=10), "Give it to the strategy"),
        (lambda: simulate(DSVM(), hospitals(), label="label", holdot=0.2), "'holdout'"),
        (lambda: simulate(DSVM(), hospitals(), label="label", cv=2.5), "'cv' is wrong"),
        (lambda: simulate(DSVM(), hospitals(), label="label", policy={"allow_rows": False}), "policy takes"),
        (lambda: simulate(3, hospitals(), label="label"), "a strategy's name, or an object"),
        (lambda: simulate(DSVM(), {}, label="label"), "no site"),
        (lambda: simulate(DSVM(), hospitals(), label="label").model.predict_proba(NEW), "no probabilities"),
        (lambda: LandmarkSVM().start(EmbeddedGrid(None, [])), "run_study"),
    ],
)
def test_a_mistake_in_python_names_its_remedy(make, message):
    with pytest.raises(InputError, match=message):
        make()
