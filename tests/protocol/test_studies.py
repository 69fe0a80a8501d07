"""A masked study gives what an unmasked one gives, and says what it learnt."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from kit.hospitals import hospitals, patients, write_sites
from kit.paths import KIT_POLICY
from kit.policies import ON_TOTALS
from kit.running import command, study_on
from kit.values import cohort, visits

from dsml_flower import InputError, RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD

NEW = patients(300, 9).dropna()
LARGE = hospitals((300, 200, 250))


def coefficients_by_class(run):
    return (
        pd.DataFrame(run.report["coefficients"]).set_index(["class", "term"])[["estimate", "std_error"]].astype(float)
    )


def both(strategy, sites, **settings):
    return (simulate(strategy, sites, **{"label": "label", **settings}, masked=masked) for masked in (False, True))


@pytest.mark.parametrize(
    ("strategy", "within"),
    [
        (NewtonLogistic(), 1e-9),
        (NewtonLogistic(site_intercepts=True), 1e-9),
        (OneShotSGD(), 1e-12),
        (OneShotSGD(weighted=False, rounds=2), 1e-12),
        (OneShotSGD(merge="curvature"), 1e-9),
        (LandmarkSVM(rounds=3), 3e-3),
        (DSVM(), 1e-3),
        (EnsembleSVM(row_free=True), 1e-3),
        (CascadeSVM(), 1e-2),
    ],
    ids=lambda one: getattr(one, "strategy_name", str)(),
)
def test_the_same_model_and_measures_for_one_more_trip(strategy, within):
    plain, masked = both(strategy, hospitals(classes=("a", "b", "c")), cv=2)
    np.testing.assert_allclose(*(run.model.scores(NEW, site="oslo") for run in (masked, plain)), atol=within)
    crowded = hasattr(strategy, "kernel")  # votes fill few bins, which are then cut finer
    assert masked.report["trips"] == plain.report["trips"] + 1 + crowded and masked.report["masked"]
    assert (
        masked.report["class_counts"] == plain.report["class_counts"]
        and masked.report["notes"] == plain.report["notes"]
    )
    ours, theirs = (run.report["validation"] for run in (masked, plain))
    for name in ("accuracy", "balanced_accuracy", "difference_low", "log_loss", "auc", "auc_within_sites"):
        assert ours["overall"][name] == pytest.approx(theirs["overall"][name], abs=2e-3 if name == "auc" else within), (
            name
        )
    assert all(
        a["verdict"] == b["verdict"] and set(a) == set(b) and a["accuracy"] is None
        for a, b in zip(ours["sites"], theirs["sites"], strict=True)
    )
    if "coefficients" in plain.report:
        np.testing.assert_allclose(coefficients_by_class(masked), coefficients_by_class(plain), atol=1e-9)


def test_site_intercepts_and_their_clustered_errors_are_the_pooled_fits():
    sites = {name: visits(seed) for seed, name in enumerate("abc")}
    run = simulate(NewtonLogistic(site_intercepts=True), sites, label="event", group="record_id", policy=ON_TOTALS)
    rows = pd.concat(sites, names=["site", None]).reset_index(level=0)
    X = pd.get_dummies(rows["site"], "(intercept) site", "=", dtype=float).assign(
        **rows.filter(like="lab").to_dict("list")
    )
    patient = pd.factorize(rows["site"] + rows["record_id"].astype(str))[0]
    pooled = sm.Logit(rows["event"], X).fit(disp=0, cov_type="cluster", cov_kwds={"groups": patient})
    np.testing.assert_allclose(
        coefficients_by_class(run).loc["1"].loc[X.columns].T, [pooled.params, pooled.bse], rtol=1e-6
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e15, 0), (1, 1e9), (1e-100, 0)])
def test_moments_are_exact_at_any_scale(scale, shift):
    sites = {site: rows.assign(dose=rows["dose"].fillna(0) * scale + shift) for site, rows in hospitals().items()}
    run = simulate(OneShotSGD(epochs=1), sites, label="label", masked=True, numeric="dose")
    values, dose = pd.concat(sites)["dose"].to_numpy() - shift, run.model._schema.design.features[1]
    assert dose.mean == pytest.approx(values.mean() + shift, rel=1e-14) and dose.scale == pytest.approx(
        values.std(), rel=1e-13
    )


def test_the_order_of_the_replies_changes_nothing(tmp_path):
    class Reversed(EmbeddedGrid):
        def send_and_receive(self, messages, *, timeout=None):
            return super().send_and_receive(messages, timeout=timeout)[::-1]

    runs = [
        study_on(hospitals(), NewtonLogistic(), grid=grid, out=tmp_path, masked=True)
        for grid in (EmbeddedGrid, Reversed)
    ]
    assert runs[0].report["coefficients"] == runs[1].report["coefficients"]
    assert runs[0].report["sites"][0]["key_fingerprint"] == runs[1].report["sites"][0]["key_fingerprint"]
    assert (tmp_path / "bern" / "site-key.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "strategy", [NewtonLogistic(), OneShotSGD(), LandmarkSVM(rounds=2)], ids=lambda one: one.strategy_name()
)
def test_a_tiny_site_takes_part_only_by_its_own_policy(strategy):
    sites = LARGE | {"pisa": patients(3, 5)}
    run = simulate(strategy, sites, label="label", policy=KIT_POLICY, cv=5)
    assert run.report["masked"] and [site["rows"] for site in run.report["sites"]] == [None, None, 250, None]
    assert run.report["validation"]["overall"]["rows"] == 753
    assert not run.report["warnings"]
    if "coefficients" in run.report:
        np.testing.assert_allclose(
            coefficients_by_class(run), coefficients_by_class(simulate(strategy, sites, label="label")), atol=1e-9
        )
    for policy in (Policy(), Policy(min_sites_in_total=2)):
        with pytest.raises(RunError, match=r"'pisa'.*min-rows"):
            simulate(strategy, sites, label="label", policy=policy, masked=True)


def test_a_site_too_small_for_its_own_intercept_takes_part_without_showing_it():
    run = simulate(
        NewtonLogistic(site_intercepts=True),
        LARGE | {"pisa": patients(3, 5)},
        label="label",
        policy=KIT_POLICY,
        min_sites=3,
    )
    assert not run.report["absent"]
    assert "(intercept) site=pisa" in [row["term"] for row in run.report["coefficients"] if row.get("withheld")]


def test_sites_with_two_events_each_give_the_pooled_fit():
    sites = {name: cohort(at).assign(event=[1, 1] + [0] * 148) for at, name in enumerate("abcd")}
    run = simulate(NewtonLogistic(), sites, label="event", positive="1", policy=KIT_POLICY, strict=True)
    assert run.report["class_counts"] == {"0": 592, "1": 8}
    np.testing.assert_allclose(
        coefficients_by_class(run), coefficients_by_class(simulate(NewtonLogistic(), sites, label="event")), atol=1e-9
    )


def test_the_readmes_run_passes_under_the_kits_policy(data_dir, tmp_path):
    files = sorted((data_dir / "heart").glob("*.csv"))
    settings = "--positive 1,2,3,4 --missing chol=0 --categorical cp --drop ca,thal,slope,restecg,fbs --cv 5"
    given = ["--label", "label", "--strategy", "newton", "--site-intercepts", "--policy", KIT_POLICY, "--out", tmp_path]
    shown = command("fit", *files, *settings.split(), *given)
    assert shown.status == 0 and shown.out.count("1.388") == 1
    assert "AUC on 920 held-back rows: 0.897" in shown.out
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["validation"]["overall"]["accuracy"] == pytest.approx(0.825)
    assert "all sites" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("ones", "settings"), [((1, 0, 0), {}), ((2, 1, 1), {}), ((2, 1, 1), {"cv": 5})])
def test_few_rows_behind_a_column_of_the_total_stop_the_study_before_any_gradient(ones, settings, tmp_path):
    sites = {site: rows.assign(flag=1 * (rows.index < n)) for (site, rows), n in zip(LARGE.items(), ones, strict=True)}
    with pytest.raises(RunError, match=r"min-group-rows = 5.*In 'flag', fewer patients"):
        simulate(OneShotSGD(), sites, label="label", policy=ON_TOTALS, audit=tmp_path, **settings)
    assert "gradients" not in (tmp_path / "bern" / "audit.jsonl").read_text()


def test_a_row_that_stands_alone_only_at_its_own_site_stops_it_too():
    sites = {site: rows.assign(ward="a" if site != "leeds" else "b", hiv=0.0) for site, rows in LARGE.items()}
    sites["bern"].loc[0, "ward"] = "b"
    with pytest.raises(RunError, match=r"A value of 'ward'.*compares patients within each site"):
        simulate(NewtonLogistic(site_intercepts=True), sites, label="label", policy=ON_TOTALS)
    sites["oslo"]["hiv"] = [1] + [np.nan] * 249
    with pytest.raises(RunError, match="In 'hiv', fewer patients"):
        simulate(NewtonLogistic(), sites, label="label", policy=ON_TOTALS)


def test_what_few_sites_hold_and_what_two_can_work_out_are_said():
    sites = hospitals()
    sites["bern"].loc[:19, "ward"] = "south"
    report = simulate(NewtonLogistic(), sites, label="label", policy=ON_TOTALS).report
    assert "'ward=south'" in report["learnt"]["about_each_site"][-1]
    assert "its Hessian" in " ".join(report["learnt"]["only_as_totals"])
    del sites["oslo"]
    assert (
        "each can work out the other's"
        in simulate(OneShotSGD(), sites, label="label", masked=True).report["warnings"][-1]
    )
    with pytest.raises(RunError, match=r"min-sites-in-total.*among 3 sites"):
        simulate(OneShotSGD(), sites, label="label", policy=ON_TOTALS)
    with pytest.raises(InputError, match="two sites or more"):
        simulate(OneShotSGD(), {"bern": sites["bern"]}, label="label", masked=True)


def test_a_site_finds_its_own_unit_and_the_class_mix_is_a_total(tmp_path):
    sites = {name: cohort(at) for at, name in enumerate("abcd")}
    sites["c"]["creat"] *= 88.4
    with pytest.raises(InputError, match="'creat' at site 'c' is unlike"):
        study_on(sites, OneShotSGD(), label="event", out=tmp_path, masked=True, strict=True)
    assert not (tmp_path / "a" / "model.npz").exists()
    run = simulate(OneShotSGD(), patients(600, classes=tuple("abcd")), label="label", sites=4, skew=0.1, masked=True)
    assert "class mixes differ widely" in run.report["warnings"][-1]


def test_check_compare_and_the_audit_summary_know_of_masking(tmp_path):
    files = write_sites(tmp_path, hospitals())
    given = [*files, "--label", "label", "--masked"]
    assert command("fit", *given, "--strategy", "newton", "--audit", tmp_path, "--out", tmp_path / "out").status == 0
    for arguments in (("check", "--study", tmp_path / "out" / "study.toml"), ("audit", tmp_path / "bern")):
        shown = command(*arguments, "--verbose")
        totals, alone = (
            shown.out.split(f"Learnt {how}")[1].splitlines()[0] for how in ("only as a total", "about this site")
        )
        assert "its Hessian" in totals and "mean and variance" in totals and "Hessian" not in alone and "name" in alone
    assert (
        command("compare", *given, "--strategy", "newton", "--policy", KIT_POLICY, "--out", tmp_path / "c").status == 0
    )
    assert json.loads((tmp_path / "c" / "comparison.json").read_text())["splits"][0]["results"][0]["accuracy"] > 0.75


def test_flowers_own_protections_are_refused_by_name():
    from flwr.server.workflow import SecAggPlusWorkflow

    for settings in ({"masked": True}, {"policy": ON_TOTALS}):
        with pytest.raises(InputError, match="cannot run with masked=True"):
            simulate(OneShotSGD(secagg=SecAggPlusWorkflow(3, 2)), hospitals(), label="label", **settings)
