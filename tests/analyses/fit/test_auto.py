"""`auto`: which model it delivers, that its score is honest, and that it runs wherever a single method would."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.consortium_plans import run_approved_plan
from kit.policies import MASKED_ON_TOTALS
from kit.running import audit_lines, command
from sklearn.metrics import log_loss, roc_auc_score

from dsml_flower import compare, load_model, simulate
from dsml_flower.analyses.fit.analysis import Fitting
from dsml_flower.analyses.fit.trials import choosing, layout
from dsml_flower.clients import Policy
from dsml_flower.methods.additive.server import Additive
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.study.jobs import ALL_ROWS
from dsml_flower.study.settings import Study

slow = pytest.mark.slow


@pytest.fixture
def as_if_large(monkeypatch):
    """Spare a test of something else the dozen fits of a small table."""
    monkeypatch.setattr(layout, "SMALL_TABLE", 0)


def patients(n, seed=0, *, intercept=0.0):
    """The log odds are a sum of two curves."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    log_odds = intercept + 1.5 * rows.a - rows.b
    return rows.assign(label=(log_odds + random.logistic(size=n) > 0).astype(int))


def parity(n, seed=0):
    """The class turns on three columns at once, which no sum of pairs can tell."""
    random = np.random.default_rng(seed)
    signs = random.choice([-1.0, 1.0], size=(n, 3))
    rows = pd.DataFrame(signs + random.normal(0, 0.5, (n, 3)), columns=["a", "b", "c"])
    return rows.assign(label=(signs.prod(axis=1) > 0).astype(int))


def at_sites(rows, *sizes):
    """Return sites of these sizes, and one with the rest."""
    starts = [0, *np.cumsum(sizes), len(rows)]
    return {f"site-{index}": rows.iloc[starts[index] : starts[index + 1]] for index in range(len(sizes) + 1)}


@pytest.mark.parametrize(
    ("settings", "strategy"),
    [
        ({}, "auto"),
        ({"pairs": 3}, "auto"),
        ({"pairs": (0, 3)}, "additive"),
        ({"pairs": 3, "family": "poisson"}, "auto"),
        ({"probability": True, "class_weight": "balanced", "cv": 3}, "auto"),
        ({"family": "gaussian"}, "newton"),
        ({"formula": "y ~ a"}, "newton"),
        ({"impute": 5}, "newton"),
        ({"C": 10.0}, "landmark-svm"),
        ({"landmarks": 50}, "landmark-svm"),
        ({"firth": True}, "landmark-svm"),
    ],
)
def test_the_default_follows_from_the_settings(settings, strategy):
    assert Study().having(**settings).strategy_name == strategy


def test_a_measurement_keeps_auto_unless_a_setting_is_of_a_regression():
    assert Study().as_measurement().strategy_name == "auto"
    assert Study().having(se="robust").as_measurement().strategy_name == "newton"
    assert Study().having(C=10.0).as_measurement() is None


def test_it_delivers_the_additive_model_of_all_rows_with_a_score():
    sites = at_sites(patients(150).drop(columns="b"), 2)
    run = simulate(sites, label="label")
    choice = run.report["auto"]
    assert (run.report["strategy"], choice["delivered"], choice["metric"]) == ("auto", "additive", "auc")
    assert [trial["strategy"] for trial in choice["tried"]] == ["additive", "landmark-svm"]
    assert run.report["validation"]["overall"]["rows"] == 150
    assert "The model is additive, chosen by AUC in trials" in str(run)
    new = patients(50, seed=1)
    alone = simulate("additive", sites, label="label")
    np.testing.assert_allclose(run.model.predict_proba(new), alone.model.predict_proba(new))


@slow
def test_a_clearly_better_svm_is_delivered_with_probabilities_and_the_saved_study_repeats_it(tmp_path, as_if_large):
    parity(400).to_csv(tmp_path / "all.csv", index=False)
    first = command("fit", tmp_path / "all.csv", "--sites", 3, "--label", "label", "--masked", "--out", tmp_path / "a")
    assert "The model is landmark-svm" in first.out
    assert "The choice of a model" in (tmp_path / "a" / "report.html").read_text()
    new = parity(2_000, seed=1)
    risks = load_model(tmp_path / "a" / "model.npz").predict_proba(new)[:, 1]
    scores = json.loads((tmp_path / "a" / "report.json").read_text())["validation"]["overall"]
    assert scores["auc"] == pytest.approx(roc_auc_score(new.label, risks), abs=0.03)
    assert log_loss(new.label, risks) < 0.35

    assert command("fit", "--study", tmp_path / "a" / "study.toml", "--out", tmp_path / "b").status == 0
    np.testing.assert_allclose(load_model(tmp_path / "b" / "model.npz").predict_proba(new)[:, 1], risks)


@pytest.mark.parametrize(
    ("error", "n_rows", "gain", "is_clear"),
    [(0.15, 50_000, 0.004, False), (0.15, 50_000, 0.008, True), (0.008, 7_500, 0.004, True), (0.2, 60, 0.06, False)],
)
def test_a_gain_must_matter_and_be_beyond_chance(error, n_rows, gain, is_clear):
    assert (gain > choosing.clear_gain(error, n_rows)) is is_clear


class Laid(Exception):
    """It ends a study once its fits are known."""


@pytest.mark.parametrize(
    ("n_rows", "settings", "n_trials"),
    [
        (100, {}, 3),
        (2_600, {}, 1),
        (2_600, {"threshold": "sensitivity=0.9"}, 3),
        (100, {"cv": 4}, 2),
        (100, {"holdout": 0.2}, 5),
        (2_600, {"holdout": 0.2}, 1),
        (2_600, {"cv": "sites"}, 3),
    ],
)
def test_no_scored_row_trains_or_chooses_for_its_model(monkeypatch, n_rows, settings, n_trials):
    def stop_at_the_layout(session, study):
        raise Laid(layout.layout_of(session, study))

    monkeypatch.setattr(choosing, "layout_of", stop_at_the_layout)
    with pytest.raises(Laid) as stopped:
        simulate(at_sites(patients(n_rows), 40), label="label", **settings)
    (laid,) = stopped.value.args
    assert laid.validated
    assert laid.fit_of[ALL_ROWS] == ALL_ROWS
    for outer in laid.validated:
        assert laid.trials[outer]
        for held in (laid.fit_of[outer], *(trial.held for trial in laid.trials[outer])):
            assert set(outer.parts) <= set(held.parts)
            assert held.site == outer.site
        for trial in laid.trials[outer]:
            assert set(trial.scored_parts) <= set(trial.held.parts) - set(outer.parts)
    assert len({trial.held for trials in laid.trials.values() for trial in trials}) == n_trials


@slow
def test_a_measurement_gets_the_additive_model_and_a_score_and_keeps_its_rows_with_gaps():
    rows = patients(200)
    rows = rows.assign(label=rows.a**2 + rows.b / 3, b=rows.b.mask(rows.index % 10 == 0))
    run = simulate(at_sites(rows, 80), label="label")
    assert (run.report["settings"]["strategy"], run.report["settings"]["family"]) == ("auto", "gaussian")
    assert run.report["auto"]["delivered"] == "additive"
    assert run.report["validation"]["overall"]["rows"] == 200
    assert run.report["validation"]["overall"]["r_squared"] > 0.7


@slow
def test_a_study_announces_cluster_means_only_if_it_tries_the_svm(tmp_path, as_if_large):
    simulate(at_sites(parity(200), 80), label="label", audit=tmp_path)
    sent = {kind for line in audit_lines(tmp_path / "site-0") for kind in line["discloses"]}
    assert "means" in sent
    assert sent <= set(kinds_of(*Fitting.of(Study(label="label")).replies(masked=False)))
    of_a_count = Fitting.of(Study(label="label", strategy="auto", family="poisson"))
    assert "means" not in kinds_of(*of_a_count.replies(masked=False))


@slow
def test_class_weights_leave_the_risks_true():
    run = simulate(at_sites(patients(400, intercept=-2.5), 150), label="label", class_weight="balanced")
    new = patients(4_000, seed=1, intercept=-2.5)
    assert run.model.predict_proba(new)[:, 1].mean() == pytest.approx(new.label.mean(), abs=0.04)


def with_events(n_rows, n_events):
    return patients(n_rows).assign(label=(np.arange(n_rows) % (n_rows // n_events) == 0).astype(int))


@pytest.mark.parametrize(
    ("sites", "settings", "how"),
    [
        pytest.param(
            at_sites(with_events(180, 18), 60, 60), MASKED_ON_TOTALS, "2-fold cross-validation", id="events", marks=slow
        ),
        pytest.param(at_sites(with_events(180, 6), 60, 60), MASKED_ON_TOTALS, None, id="fewer", marks=slow),
        pytest.param(
            at_sites(patients(150), 34),
            {"policy": Policy(), "min_sites": 1},
            "2-fold cross-validation",
            id="own rules",
            marks=slow,
        ),
        pytest.param(at_sites(patients(100), 4), {"holdout": 0.2}, "a holdout of 20%", id="holdout", marks=slow),
        pytest.param(at_sites(patients(100), 1), {}, "a holdout of 40%", id="one row", marks=slow),
        pytest.param(at_sites(patients(100), 50), {"cv": 2}, "2-fold cross-validation", id="two folds", marks=slow),
        pytest.param(at_sites(with_events(8, 4), 4), {}, "2-fold cross-validation", id="eight rows", marks=slow),
        pytest.param(at_sites(with_events(60, 1), 30), {}, None, id="one event", marks=slow),
    ],
)
def test_it_holds_back_what_the_sites_can_spare(tmp_path, sites, settings, how):
    run = simulate(sites, label="label", audit=tmp_path, **settings)
    assert run.report["auto"]["delivered"] == "additive"
    assert (run.report.get("validation") or {}).get("method") == how
    assert len(run.report["sites"]) == len(sites)


@slow
def test_the_svm_stands_in_for_an_additive_model_that_is_refused(monkeypatch):
    def refuse(self, sites):
        raise SitesFailed({"site-0": "its policy refuses this."}, codes={ErrorCode.REFUSED})

    monkeypatch.setattr(Additive, "train", refuse)
    run = simulate(at_sites(patients(100), 50), label="label")
    assert "The model is landmark-svm: no additive model could be fitted." in str(run)
    assert any("its policy refuses this" in note for note in run.report["notes"])


@slow
def test_an_ordinary_series_of_studies_is_not_refused(tmp_path, as_if_large):
    sites = at_sites(patients(180), 60, 60)
    where = {"label": "label", "audit": tmp_path, **MASKED_ON_TOTALS}
    runs = [
        simulate(sites, **where),
        simulate("newton", sites, cv=5, **where),
        simulate("newton", sites, holdout=0.25, **where),
        simulate(sites, where="a > -1", **where),
    ]
    assert [len(run.report["auto"]["tried"]) for run in runs[::3]] == [2, 2]


@slow
def test_compare_makes_the_choice_that_fit_makes(as_if_large):
    sites = at_sites(parity(200), 80)
    scores = compare(sites, label="label", strategy="auto", holdout=0.3).loc["auto"]
    fitted = simulate(sites, label="label", holdout=0.3).report
    assert fitted["auto"]["delivered"] == "landmark-svm"
    assert scores["log_loss"] == pytest.approx(fitted["validation"]["overall"]["log_loss"])


@slow
def test_one_approval_covers_a_study_that_begins_again(tmp_path):
    with Members(tmp_path, at_sites(with_events(180, 18), 60, 60)) as members:
        assert "still waiting for approval" in members.fit("--label", "label").err
        members.approve("--once")
        shown = members.fit("--label", "label")
        assert shown.status == 0, shown.err
        assert members.report()["validation"]["method"] == "2-fold cross-validation"


@slow
def test_a_plans_fits_give_way_and_find_a_measurement_under_its_one_approval(tmp_path, as_if_large):
    rows = patients(240)[["a"]].assign(rare=with_events(240, 16).label, size=np.random.default_rng(1).normal(size=240))
    (tmp_path / "plan.toml").write_text('[fit.rare]\nlabel = "rare"\n[fit.size]\nlabel = "size"\ndrop = ["rare"]\n')
    with Members(tmp_path, at_sites(rows, 80, 80)) as members:
        run_approved_plan(members, tmp_path / "plan.toml", tmp_path / "paper")
    names = ("rare", "size")
    reports = [json.loads((tmp_path / "paper" / name / "report.json").read_text()) for name in names]
    assert [report["validation"]["method"] for report in reports] == ["2-fold cross-validation", "a holdout of 20%"]
