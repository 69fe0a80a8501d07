"""No figure of a validation shows one to four patients, and the summary measures stay usable."""

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, rare_patients
from kit.policies import ON_TOTALS
from sklearn import metrics

from dsml_flower import RunError, evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.evaluation.clinical import over, under
from dsml_flower.evaluation.measures import measures
from dsml_flower.models.tally import patients_behind, tally
from dsml_flower.strategies import NewtonLogistic, Regression

FEW = {1, 2, 3, 4}
both_regimes = pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["total", "own"])
pytestmark = pytest.mark.filterwarnings("ignore:Imputed")


@pytest.fixture(scope="module")
def model():
    return simulate(NewtonLogistic(), rare_patients(1500, 7, 0.2), label="label", sites=2, threshold=0.237).model


def new_sites(*sizes, share=0.2):
    return {
        name: rare_patients(rows, seed, share) for seed, (name, rows) in enumerate(zip("abcdef", sizes, strict=False))
    }


def merged(y, risks, threshold, patient_numbers=None):
    answers = y, (risks >= threshold).astype(int), np.column_stack([1 - risks, risks])
    exact = tally(*answers, probabilities=True)
    return exact, MERGED_SCORES.merged(exact, patients_behind(*answers, patient_numbers), Policy())


def counts_in(scores):
    """All that can be worked out of a report's table and curves: each cell, and each step of each class."""
    counts = [count for line in scores["confusion"] for count in line]
    for group in [*scores["calibration_curve"], *scores["calibration"]]:
        counts += [group["rows"] * group["observed"], group["rows"] * (1 - group["observed"])]
    curve = pd.DataFrame(scores["decision_curve"])
    odds = (curve["threshold"] / (1 - curve["threshold"])).to_numpy()
    gains = curve["model"].to_numpy() * scores["rows"]
    # Where three neighbouring points lie on one line, its slope and height are the false and the true positives.
    alarmed = -np.diff(gains) / np.diff(odds)
    on_a_line = np.flatnonzero(np.isclose(alarmed[1:], alarmed[:-1], atol=1e-6))
    for positives in (alarmed[on_a_line], (gains[:-1] + alarmed * odds[:-1])[on_a_line]):
        counts += [*positives, *np.abs(np.diff(positives))]
    return {round(count) for count in counts if count is not None}


@pytest.mark.parametrize("seed", range(6))
def test_no_two_thresholds_differ_by_a_few_patients(seed):
    random = np.random.default_rng(seed)
    risks = random.beta(1, 2, 150).round(2 + seed % 2 * 6).clip(0.001, 0.999)
    y = (random.random(150) < risks).astype(int)
    below = [set(), set()]
    for threshold in np.append(np.unique(risks), 1):
        exact, shown = merged(y, risks, threshold)
        assert np.abs(shown.confusion - exact.confusion).max() < 5
        assert (shown.unsure[:2, 1] > exact.by_class[:, 0] - exact.by_class[:, 1])[shown.unsure[:2, 1] > 0].all()
        for observed in (0, 1):
            below[observed].add(shown.confusion[observed, 0])
    for observed in (0, 1):
        ends = shown.bins[(shown.bins[:, 1] > 0) == observed, 3].cumsum()
        assert np.diff(sorted({*below[observed], *ends})).min() >= 5


def test_a_round_threshold_is_exact_where_its_cells_are_large():
    random = np.random.default_rng(0)
    risks = random.random(600)
    y = (random.random(600) < risks).astype(int)
    for threshold in (0.2, 0.5, 0.8):
        exact, shown = merged(y, risks, threshold)
        assert (exact.confusion == shown.confusion).all()


def test_one_patients_visits_make_no_step():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), random.integers(1, 13, 60))
    risks = (random.random(60)[patients] + random.normal(0, 1e-3, len(patients))).clip(0.001, 0.999)
    y = (random.random(60) < 0.5).astype(int)[patients]
    for observed in (0, 1):
        ranked = patients[y == observed][np.argsort(risks[y == observed])]
        cuts = sorted({merged(y, risks, cut, patients)[1].confusion[observed, 0] for cut in np.linspace(0, 1, 60)})
        assert len(cuts) > 3
        assert min(len(set(step)) for step in np.split(ranked, cuts[1:-1])) >= 5


def test_no_file_has_a_bound_in_the_place_of_an_estimate(model):
    sites = new_sites(150, 150, 150)
    for rows in sites.values():
        rows["age"] = np.where(rows["label"] == "yes", 200.0, -100.0) + rows["age"] / 100
    result = evaluate(model, sites, policy=ON_TOTALS)
    overall, line = result.report["validation"]["overall"], result.table.loc["all sites"]
    cases = sum((rows["label"] == "yes").sum() for rows in sites.values())
    assert overall["sensitivity_over"] == line["sensitivity_over"] == pytest.approx(1 - 5 / cases)
    for key in ("accuracy_over", "balanced_accuracy_over", "specificity_over", "brier_under", "log_loss_under"):
        name = key.rpartition("_")[0]
        assert overall[key] == line[key] > 0
        assert overall[name] is overall.get(f"{name}_low") is overall.get(f"{name}_high") is None
        assert np.isnan(line[name])


@pytest.mark.parametrize(("estimate", "key"), [(over(0), "x_over"), (under(1), "x_under"), (under(0.04), "x_under")])
def test_a_bound_at_the_end_of_the_scale_is_a_bound_too(estimate, key):
    assert estimate.as_stored("x") == {"x": None, "x_low": None, "x_high": None, key: estimate.value}


def test_a_few_mistakes_look_like_none_and_leave_a_bound():
    shown = []
    for mistakes in range(3):
        y = np.repeat([0, 1], 200)
        risks = np.where(np.arange(400) < 200 + mistakes, 1e-9, 1 - 1e-9)
        scores = measures([merged(y, risks, 0.5)[1]], 0.5)
        shown.append({name: scores.figures[name] for name in ("accuracy", "sensitivity", "brier", "log_loss")})
        shown[-1] |= {"confusion": scores.confusion, "events": scores.of("observed_over_expected")}
        assert scores.figures["sensitivity"] == (0.975, 0.975, 1) and scores.figures["brier"].bound == "under"
    assert shown[0] == shown[1] == shown[2]
    assert all(one["confusion"] == [[200, None], [None, 200]] for one in shown)


@both_regimes
def test_an_evaluation_shows_no_few_and_keeps_its_auc(model, policy):
    sites = new_sites(150, 90, 120)
    pooled = pd.concat(sites.values())
    risks, y = model.predict_proba(pooled)[:, 1], pooled["label"] == "yes"
    validation = evaluate(model, sites, policy=policy).report["validation"]
    overall = validation["overall"]
    assert not counts_in(overall) & FEW
    assert not any(counts_in(site) & FEW for site in validation["sites"] if site["confusion"])
    assert overall["auc"] == pytest.approx(metrics.roc_auc_score(y, risks), abs=0.005)
    assert overall["brier"] == pytest.approx(metrics.brier_score_loss(y, risks))
    assert np.abs(overall["confusion"] - metrics.confusion_matrix(y, risks >= 0.237)).max() < 5 * len(sites)


@pytest.mark.slow
@both_regimes
def test_folds_and_a_found_threshold_show_no_few(policy):
    sites = new_sites(300, 250, 250)
    settings = {"label": "label", "cv": 3, "threshold": "sensitivity=0.9"}
    run, exact = (
        simulate(NewtonLogistic(), sites, policy=policy, **settings),
        simulate(NewtonLogistic(), sites, **settings),
    )
    overall = run.report["validation"]["overall"]
    assert not counts_in(overall) & FEW and "merged the scores" in run._page("")
    assert overall["auc"] == pytest.approx(exact.report["validation"]["overall"]["auc"], abs=0.005)
    assert 0.87 < (overall["sensitivity"] or overall["sensitivity_over"]) < 0.97
    assert np.abs(run.model.predict_proba(pd.concat(sites.values()))[:, 1] - run.report["threshold"]).min() > 1e-9


@both_regimes
def test_several_classes_hide_small_cells_from_the_lines_totals(policy):
    sites = hospitals(classes=("a", "b", "c"))
    fitted = simulate(NewtonLogistic(), sites, label="label").model
    pooled = pd.concat(sites.values())
    overall = evaluate(fitted, sites, policy=policy).report["validation"]["overall"]
    shown = np.array([[count or 0 for count in line] for line in overall["confusion"]])
    unshown = pooled["label"].value_counts().sort_index() - shown.sum(axis=1)
    assert not {*shown.ravel(), *unshown} & FEW
    exact = metrics.roc_auc_score(pooled["label"], fitted.predict_proba(pooled), multi_class="ovr")
    assert overall["auc"] == pytest.approx(exact, abs=0.005)


def with_one_aged_97(sites):
    random = np.random.default_rng(0)
    sites = {
        name: rows.assign(
            age=rows["age"].clip(20, 85),
            y=random.poisson(3, len(rows)),
            days=random.integers(1, 900, len(rows)),
        )
        for name, rows in sites.items()
    }
    sites["b"].loc[0, "age"] = 97
    return sites


@pytest.mark.parametrize(
    ("family", "outcome", "settings"),
    [
        ("binomial", "label", {}),
        ("gaussian", "y", {}),
        pytest.param("poisson", "y", {}, marks=pytest.mark.slow),
        pytest.param("cox", "label", {"time": "days", "positive": ["yes"]}, marks=pytest.mark.slow),
    ],
)
def test_a_model_that_picks_out_a_patient_is_not_scored(family, outcome, settings):
    sites = with_one_aged_97(new_sites(150, 90, 120))
    elsewhere = pd.concat(sites.values()).assign(age=np.random.default_rng(1).choice([50, 60, 97], 360))
    formula = f"{outcome} ~ ward + I(1/(age - 97.01)^2)"
    question = simulate(Regression(family=family), elsewhere, sites=2, formula=formula, **settings).model
    with pytest.raises(RunError, match="stand so far from all others") as refusal:
        evaluate(question, sites, policy=ON_TOTALS)
    assert "'b'" not in str(refusal.value)
    assert evaluate(question, sites, policy=ON_TOTALS, where="age < 90").report["validation"]["overall"]["rows"] == 359

    with_the_patient = evaluate(question, sites, policy=Policy()).table
    others = evaluate(question, {name: sites[name] for name in "ac"}, policy=Policy()).table
    measure = {"binomial": "brier", "cox": "concordance"}.get(family, "rmse")
    assert np.isnan(with_the_patient.loc["b", measure])
    assert with_the_patient.loc["all sites", measure] == pytest.approx(others.loc["all sites", measure])


def test_an_error_that_outweighs_all_others_is_withheld():
    sites = with_one_aged_97(new_sites(150, 90, 120))
    fitted = simulate(Regression(family="gaussian"), sites, formula="y ~ age").model
    sites["b"].loc[0, "y"] = 400
    found = evaluate(fitted, sites, policy=ON_TOTALS)
    assert found.table["rmse"].dropna().index.tolist() == ["a", "c", "all sites"] and found.table["rmse"].max() < 2


@pytest.mark.parametrize("large", [(200,), (200, 150, 250)])
def test_a_tiny_site_stays_out_and_blanks_nobody(model, large):
    sites = new_sites(*large, 3, 4)
    kept = list(sites)[: len(large)]
    found = evaluate(model, sites, policy=ON_TOTALS)
    for name, rows in {**{name: sites[name] for name in kept}, "all sites": pd.concat(map(sites.get, kept))}.items():
        y, risks = rows["label"] == "yes", model.predict_proba(rows)[:, 1]
        assert found.table.loc[name, "rows"] == len(rows)
        assert found.table.loc[name, "auc"] == pytest.approx(metrics.roc_auc_score(y, risks), abs=0.005)
        assert found.table.loc[name, "brier"] == pytest.approx(metrics.brier_score_loss(y, risks))
    assert found.report["validation"]["left_out"] == list(sites)[len(large) :]
    assert [site["name"] for site in found.report["absent"]] == list(sites)[len(large) :]
    assert f"{sum(large)} analysed" in str(found) and str(sum(large) + 7) not in str(found)
    assert set(found.report["class_counts"].values()) == {None}


@pytest.mark.slow
def test_a_site_without_patients_looks_like_one_with_a_few(model):
    def shown(patients):
        sites = new_sites(200, 150, 250, 30)
        sites["d"].loc[patients:, "age"] = 200
        found = evaluate(model, sites, policy=ON_TOTALS, where="age < 150")
        return found.report["validation"], found.report["notes"], found.report["absent"][0]["cause"]

    assert shown(0) == shown(3)


def test_small_sites_that_are_enough_together_stay_in_the_total(model):
    sites = new_sites(200, 150, 9, 9, 9, 9, share=0.4)
    found = evaluate(model, sites, policy=ON_TOTALS)
    assert found.table["auc"].dropna().index.tolist() == ["a", "b", "all sites"]
    assert found.table.loc["all sites", "rows"] == 386 and "only in the total" in str(found)
