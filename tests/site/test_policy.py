import json

import numpy as np
import pytest
from kit.hospitals import hospitals, patients
from kit.running import study_on

from dsml_flower import InputError, RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.protocol import wire
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD


def watched(sites, strategy, policy, **settings):
    """The run, and each part of each reply of the site 'bern'."""
    parts = []

    def watch(message, context, call_next):
        reply = call_next(message, context)
        if context.node_config["site"] == "bern":
            parts.extend(wire.unbundle(reply.content))
        return reply

    return study_on(sites, strategy, mods=[watch], policy=policy, **settings), parts


@pytest.mark.parametrize("strategy", [DSVM(), EnsembleSVM(), CascadeSVM(), CascadeSVM(kernel="linear")], ids=repr)
def test_rows_stay_unless_the_operator_consents(strategy):
    with pytest.raises(RunError, match=r"sites 'bern', 'leeds', 'oslo'.*allow-rows = false.*row_free=True.*consent"):
        simulate(strategy, hospitals(), label="label", policy=Policy())
    assert simulate(strategy, hospitals(), label="label", policy=Policy(allow_rows=True)).report["rows_disclosed"] > 0


@pytest.mark.parametrize(
    "strategy",
    [DSVM(row_free=True), DSVM(kernel="linear"), LandmarkSVM(), NewtonLogistic(), OneShotSGD(merge="curvature")],
    ids=repr,
)
def test_the_default_policy_allows_the_row_free_strategies(strategy):
    assert simulate(strategy, hospitals(), label="label", policy=Policy(), cv=3).report["rows_disclosed"] == 0


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        (Policy(allowed_columns=["AGE", "dose", "label"]), {}, r"allowed-columns.*'ward'.*`drop`"),
        (Policy(allowed_columns=["age", "dose", "ward"]), {}, r"allowed-columns.*'label'"),
        (Policy(min_rows=100), {}, r"At site 'leeds'.*min-rows = 100"),
        (Policy(), {"cv": 10}, r"At site 'leeds'.*min-rows = 10.*held-back"),
        (Policy(), {"holdout": 0.1}, r"At site 'leeds'.*min-rows = 10.*held-back"),
        (Policy(max_hessian_columns_per_row=0.06), {}, r"At site 'leeds'.*per-row = 0.06.*6 columns.*90 rows"),
        (Policy(), {"cv": 6}, r"At site 'leeds'.*per-row = 0.33.*15 rows in a held-back part"),
    ],
)
def test_a_refusal_names_the_site_the_rule_and_the_way_forward(policy, settings, message):
    with pytest.raises(RunError, match=message):
        simulate(NewtonLogistic(), hospitals(), label="label", policy=policy, **settings)


def test_allowed_columns_pass_once_the_others_are_dropped():
    policy = Policy(allowed_columns=["age", "dose", "label"])
    assert simulate(OneShotSGD(), hospitals(), label="label", policy=policy, drop="ward").model.columns == [
        "age",
        "dose",
    ]


def test_small_groups_are_withheld_and_the_run_goes_on():
    sites = hospitals()
    bern = sites["bern"]
    bern.loc[:3, "ward"], bern.loc[:1, "label"], bern["dose"] = "leprosy", "plague", np.nan
    bern.loc[:3, "dose"] = 123.456
    run, parts = watched(sites, OneShotSGD(), Policy())
    told = json.dumps([dict(part["config"]) for part in parts])
    assert not any(secret in told for secret in ("leprosy", "plague", "123.45"))
    site = run.report["sites"][0]
    assert site["withheld"] == [
        "the few values of 'dose'",
        "rare categories of 'ward'",
        "rare values of 'label'",
        "class counts",
    ]
    assert list(site["class_counts"].values()).count(None) == 1  # or the total would give the rare count away
    assert "its policy withheld the few values of 'dose'" in str(run)


@pytest.mark.parametrize(
    ("counts", "hidden"),
    [([50, 5], []), ([50, 0], []), ([50, 4], [0, 1]), ([50, 20, 1], [1, 2]), ([50, 3, 3], [1, 2]), ([4, 4], [0, 1])],
)
def test_no_small_count_follows_from_the_total(counts, hidden):
    assert hidden_counts(dict(enumerate(counts)), 5) == set(hidden)


def test_a_larger_least_group_makes_larger_clusters():
    _, parts = watched(hospitals(), LandmarkSVM(), Policy(min_group_rows=15))
    assert parts[1]["arrays"]["counts"].numpy().min() >= 15


def test_folds_reveal_no_count_and_no_thin_mean_by_difference():
    sites = hospitals()
    sites["bern"].loc[12:, "dose"] = np.nan
    _, parts = watched(sites, OneShotSGD(), Policy(), cv=4)
    folds = json.loads(parts[0]["config"]["dsml.folds"])
    assert len(folds) == 4
    for fold in folds:
        age, dose, ward = fold["columns"]
        assert age["mean"] is not None and dose["mean"] is None
        assert set(fold["labels"].values()) == set(ward["levels"].values()) == {None}


def test_the_folds_cluster_means_are_the_same_or_share_no_row():
    sites = {"bern": patients(300)[["age", "label"]], "oslo": patients(90)[["age", "label"]]}
    sites["bern"]["age"] += np.random.default_rng(0).normal(size=300)
    _, parts = watched(sites, LandmarkSVM(), Policy(), cv=3)
    whole, *folds = (part["arrays"]["counts"].numpy().tolist() for part in parts[1:5])
    assert sorted(whole * 2) == sorted(count for fold in folds for count in fold)


def test_validation_sends_only_large_enough_bins_and_stays_close():
    sites = hospitals((400, 400, 400))
    run, parts = watched(sites, OneShotSGD(), Policy(), cv=4)
    bin_cases, bin_rows = (parts[-2]["arrays"][name].numpy() for name in ("bin_cases", "bin_rows"))
    assert len(bin_rows) > 1
    assert not {*bin_cases, *bin_rows} & {1, 2, 3, 4}
    exact = simulate(OneShotSGD(), sites, label="label", cv=4).report["validation"]["overall"]
    assert run.report["validation"]["overall"]["auc"] == pytest.approx(exact["auc"], abs=0.002)
    assert run.report["validation"]["overall"]["accuracy"] == exact["accuracy"]


def test_scores_of_a_class_with_few_held_back_rows_are_withheld():
    sites = hospitals()
    bern = sites["bern"]
    sites["bern"] = bern.drop(bern.index[bern["label"] == "no"][9:])
    run, parts = watched(sites, OneShotSGD(), Policy(), holdout=0.3)
    sent = {name: array.numpy().tolist() for name, array in parts[-2]["arrays"].items()}
    assert sent["bin_cases"] == sent["bin_rows"] == []
    assert sent["class_rows"] == sent["class_correct"] == [-1, -1]
    assert run.report["validation"]["sites"][0]["auc"] is None and "withheld" in str(run)


@pytest.mark.parametrize(
    "setting",
    [{"allow_rows": "false"}, {"min_rows": 0}, {"allowed_columns": "age"}, {"max_hessian_columns_per_row": np.nan}],
)
def test_a_policy_that_could_be_misread_is_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting)).replace("_", "-")):
        Policy(**setting)


def test_the_values_behind_a_withheld_mean_are_in_no_sum():
    def sums(value):
        sites = hospitals()
        sites["bern"]["dose"] = [value, *[np.nan] * 119]
        return simulate(OneShotSGD(), sites, label="label", policy=Policy()).model.scores(patients().dropna())

    assert np.array_equal(sums(9.5), sums(-1.0))


def test_withholding_excuses_no_misspelt_positive_value():
    sites = hospitals()
    sites["bern"].loc[:2, "ward"] = "south"
    with pytest.raises(InputError, match="`positive` names 'yse'"):
        simulate(OneShotSGD(), sites, label="label", policy=Policy(), positive=["yes", "yse"])
    sites["bern"].loc[:2, "label"] = "dead"
    run = simulate(OneShotSGD(), sites, label="label", policy=Policy(), positive=["yes", "yse"])
    assert "`positive` names 'yse'" in run.report["warnings"][0]
    assert (
        "its rows were left out" in simulate(OneShotSGD(), sites, label="label", policy=Policy()).report["warnings"][0]
    )


def test_an_outcome_too_rare_to_name_is_put_down_to_the_policy():
    sites = {
        name: frame.assign(label=np.where(frame.index < 4, "dead", "alive")) for name, frame in hospitals().items()
    }
    with pytest.raises(InputError, match=r"min-group-rows.*`positive`"):
        simulate(OneShotSGD(), sites, label="label", policy=Policy())
    assert len(simulate(OneShotSGD(), sites, label="label", policy=Policy(), positive="dead").model.classes) == 2
