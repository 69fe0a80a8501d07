import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from kit.hospitals import hospitals, rare_patients, write_sites
from kit.paths import KIT_POLICY
from kit.running import command
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from statsmodels.stats.proportion import proportion_confint

from dsml_flower import InputError, evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import DSVM, LandmarkSVM, NewtonLogistic, Regression

pytestmark = pytest.mark.filterwarnings("ignore:Imputed", "ignore:The sites' median")


@pytest.fixture(scope="module")
def model():
    return simulate(NewtonLogistic(), rare_patients(1500, 7, 0.1), label="label", sites=2, threshold=0.2).model


def new_sites(share=0.1, sizes=(700, 400, 900)):
    return {name: rare_patients(rows, at, share) for at, (name, rows) in enumerate(zip("abc", sizes, strict=True))}


def by_peers(y, p, cut):
    said, odds = p >= cut, np.log(p / (1 - p))
    line = sm.Logit(y, sm.add_constant(odds)).fit(disp=0, tol=1e-12)
    beats = np.sign(p[y][:, None] - p[~y]) / 2 + 0.5  # DeLong's, pair by pair
    error = np.sqrt(beats.mean(1).var(ddof=1) / y.sum() + beats.mean(0).var(ddof=1) / (~y).sum())
    offset = sm.GLM(y.astype(float), np.ones(len(y)), sm.families.Binomial(), offset=odds).fit(tol=1e-14)
    return {
        "calibration_intercept": offset.params[0],
        "calibration_intercept_low": offset.conf_int()[0, 0],
        "auc": metrics.roc_auc_score(y, p),
        "auc_low": beats.mean() - 1.959963984540054 * error,
        "average_precision": metrics.average_precision_score(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "log_loss": metrics.log_loss(y, p),
        "observed_over_expected": y.sum() / p.sum(),
        "calibration_slope": line.params[1],
        "calibration_slope_high": line.conf_int()[1, 1],
        "sensitivity": metrics.recall_score(y, said),
        "sensitivity_low": proportion_confint((y & said).sum(), y.sum(), method="wilson")[0],
        "specificity": metrics.recall_score(~y, ~said),
        "positive_predictive_value": metrics.precision_score(y, said),
        "negative_predictive_value": metrics.precision_score(~y, ~said),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, said),
        "net_benefit": np.mean(said & y) - np.mean(said & ~y) * cut / (1 - cut),
    }


def peers_on(model, rows):
    return by_peers((rows["label"] == "yes").to_numpy(), model.predict_proba(rows)[:, 1], 0.2)


def assert_holds(found, expected, close=1e-9):
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=close)


def test_every_measure_is_that_of_the_pooled_predictions(model):
    sites = new_sites()
    result, pooled = evaluate(model, sites), pd.concat(sites.values())
    for name, rows in (sites | {"all sites": pooled}).items():
        assert_holds(result.table.loc[name], peers_on(model, rows))
    overall, p, y = result.report["validation"]["overall"], model.predict_proba(pooled)[:, 1], pooled["label"] == "yes"
    assert overall["confusion"] == metrics.confusion_matrix(pooled["label"], model.predict(pooled)).tolist()
    tenths = pd.DataFrame({"p": p, "y": y.to_numpy()}).sort_values("p").to_numpy(float).reshape(10, -1, 2).mean(axis=1)
    assert [[one["predicted"], one["observed"]] for one in overall["calibration_curve"]] == pytest.approx(tenths)
    benefit = overall["decision_curve"][19]
    assert benefit["threshold"] == 0.2 and benefit["model"] == pytest.approx(overall["net_benefit"])


@pytest.mark.parametrize("share", [0.015, 0.1])
@pytest.mark.parametrize("masked", [True, False])
def test_under_a_policy_ranks_are_near_and_sums_exact(model, share, masked):
    sites = new_sites(share)
    report = evaluate(model, sites, policy=KIT_POLICY if masked else Policy(), masked=masked).report
    overall, expected = report["validation"]["overall"], peers_on(model, pd.concat(sites.values()))
    low, high = overall["average_precision_bounds"]
    assert low - 1e-12 <= expected["average_precision"] <= high + 1e-12 and report["masked"] == masked
    assert overall["auc"] == pytest.approx(expected["auc"], abs=0.005)
    assert_holds(overall, {name: expected[name] for name in ("brier", "observed_over_expected", "log_loss")})
    assert overall["calibration_slope"] == pytest.approx(expected["calibration_slope"], abs=1e-6)
    # At a share of 0.015 the intercept is near -3, where the highest step of scores makes most of the expected events.
    close = {0.1: 0.001, 0.015: 0.01 if masked else 0.07}[share]
    assert_holds(overall, {name: expected[name] for name in expected if "intercept" in name}, close)
    assert not [warning for warning in report["warnings"] if "unit" in warning]
    assert report["validation"]["sites"][2]["auc"] == pytest.approx(peers_on(model, sites["c"])["auc"])
    assert any("measures on its rows" in told for told in report["learnt"]["about_each_site"])


def test_a_site_with_very_few_events_gives_no_figure_that_counts_them(model):
    sites = new_sites() | {"d": rare_patients(200, 5, 0.01)}
    found = evaluate(model, sites, policy=KIT_POLICY, masked=True)
    assert found.table["brier"].dropna().index.tolist() == ["a", "b", "c", "d", "all sites"]
    assert found.table["auc"].dropna().index.tolist() == ["a", "b", "c", "all sites"]
    assert "are without site 'd'" in str(found)
    assert_holds(found.table.loc["all sites"], {"brier": peers_on(model, pd.concat(new_sites().values()))["brier"]})
    plain = evaluate(model, sites, policy=Policy())
    assert plain.table["partly_withheld"].tolist() == [0, 0, 0, 1, 1] and "all sites*" in str(plain)


def test_leaving_out_each_heart_hospital_is_a_loop_by_hand(data_dir):
    columns = ["age", "sex", "trestbps", "thalach", "exang", "oldpeak"]
    files = sorted((data_dir / "heart").glob("*.csv"))
    sites = {file.stem: pd.read_csv(file, na_values="?")[[*columns, "label"]] for file in files}
    report = simulate(NewtonLogistic(), sites, label="label", positive=[1, 2, 3, 4], cv="sites").report
    ys, ps = [], []
    for found, (name, own) in zip(report["validation"]["sites"], sites.items(), strict=True):
        others = pd.concat(rows for other, rows in sites.items() if other != name)
        means, peer = others[columns].mean(), LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
        peer.fit(others[columns].fillna(means), others["label"] > 0)
        ys.append((own["label"] > 0).to_numpy())
        ps.append(peer.predict_proba(own[columns].fillna(means))[:, 1])
        assert_holds(found, by_peers(ys[-1], ps[-1], 0.5), 1e-6)
    assert_holds(report["validation"]["overall"], by_peers(np.concatenate(ys), np.concatenate(ps), 0.5), 1e-6)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
def test_other_families_have_their_usual_measures(family, masked):
    random = np.random.default_rng(0)
    sites = {
        name: rows.assign(
            y=random.poisson(np.exp(rows["age"] / 50)), t=random.exponential(1e5 / rows["age"] ** 2).round() + 1
        )
        for name, rows in hospitals().items()
    }
    how = {
        "gaussian": {"formula": "y ~ age + ward"},
        "poisson": {"formula": "y ~ age + ward", "exposure": "t"},
        "cox": {"formula": "label ~ age + ward", "time": "t", "positive": ["yes"]},
    }[family]
    run, pooled = (
        simulate(Regression(family=family), sites, test=sites["oslo"].copy(), **how),
        pd.concat(sites.values()),
    )
    found = evaluate(run.model, sites, masked=masked)
    for name, parts in (("all sites", list(sites.values())), ("oslo", [sites["oslo"]])):
        y, said = (pooled := pd.concat(parts))["y"], run.model.predict(pooled)
        expected = {"rmse": metrics.root_mean_squared_error(y, said), "mae": metrics.mean_absolute_error(y, said)}
        if family == "gaussian":
            expected |= {"r_squared": metrics.r2_score(y, said), "calibration_slope": np.polyfit(said, y, 1)[0]}
        elif family == "poisson":
            expected |= {
                "mean_deviance": metrics.mean_poisson_deviance(y, said),
                "observed_over_expected": y.sum() / said.sum(),
            }
        else:
            orders = []
            for rows in parts:
                t, event, risk = rows["t"].to_numpy(), (rows["label"] == "yes").to_numpy(), run.model.predict(rows)
                comparable = event[:, None] & ((t[:, None] < t) | ((t[:, None] == t) & ~event))
                orders += list(np.sign(np.round(risk[:, None] - risk, 12))[comparable] / 2 + 0.5)
            expected = {"concordance": np.mean(orders)}
        assert_holds(found.table.loc[name], expected, 1e-8)
    assert_holds(run.report["test"], expected, 1e-8)
    assert "95% intervals" in str(found) and "How it varies between sites" in found._page("")
    for cv in (3, "sites"):
        held_back = simulate(Regression(family=family), sites, cv=cv, masked=masked, **how)
        assert held_back.report["validation"]["overall"]["rows"] == 360 and "held-back rows" in str(held_back)


@pytest.mark.parametrize("masked", [False, True])
def test_several_classes_are_scored_each_against_the_rest(masked):
    sites = hospitals(classes=("a", "b", "c"))
    model, pooled = simulate(LandmarkSVM(), sites, label="label", probability=True).model, pd.concat(sites.values())
    result, p = evaluate(model, sites, masked=masked), model.predict_proba(pooled)
    overall = result.report["validation"]["overall"]
    assert overall["auc"] == pytest.approx(
        metrics.roc_auc_score(pooled["label"], p, multi_class="ovr"), abs=0.005 * masked + 1e-9
    )
    assert overall["brier"] == pytest.approx(metrics.brier_score_loss(pooled["label"], p), abs=1e-6)
    assert overall["confusion"] == metrics.confusion_matrix(pooled["label"], model.predict(pooled)).tolist()
    assert "Confusion matrix" in result._page("")


def test_the_command_reads_new_files_as_the_model_did_and_keeps_the_fits_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sites = {
        name: rows.replace({"label": {"yes": "dead"}}).assign(id=range(len(rows))) for name, rows in new_sites().items()
    }
    sites["c"] = sites["c"].replace({"ward": {"west": "W"}}).assign(age=sites["c"]["age"] * 12, note="=1+1")
    files = write_sites(tmp_path, {name.replace("c", "<c>"): rows for name, rows in sites.items()})
    command(
        "fit",
        *files[:2],
        "--label",
        "label",
        "--positive",
        "dead",
        "--drop",
        "id",
        "--strategy",
        "newton",
        "--out",
        "out",
    )
    shown = command("evaluate", "out", *files[1:], "--out", "out")
    assert (
        shown.status == 0
        and "'W'" in shown.out
        and "Is the unit different" in shown.out
        and "times as many" in shown.out
    )
    assert json.loads(Path("out/report.json").read_text())["strategy"] == "newton"
    page = Path("out/validation.html").read_text()
    assert "How it varies between sites" in page and "Decision curve" in page and "<c>" not in page
    assert pd.read_csv("out/validation.csv")["site"].tolist() == ["<c>", "b", "all sites"]
    assert "'W'" not in command("evaluate", "out", files[2], "--recode", "ward:W=west", "--out", "one").out
    sites["a"].drop(columns="dose").to_csv("a.csv", index=False)
    assert "'dose'" in (lacking := command("evaluate", "out", "a.csv", "--out", "none")).err and lacking.status == 2


def test_a_model_with_rows_says_that_the_sites_got_them():
    warnings.simplefilter("ignore")
    found = evaluate(simulate(DSVM(), hospitals(), label="label").model, new_sites())
    assert any("training rows" in note for note in found.report["notes"]) and "brier" not in found.table


def test_the_measures_are_of_the_event_that_is_meant():
    sites = {name: rows.replace({"label": {"yes": "died", "no": "lived"}}) for name, rows in new_sites().items()}
    run = simulate(NewtonLogistic(reference={"label": "lived"}), sites, label="label", cv="sites")
    assert max(site["sensitivity"] for site in run.report["validation"]["sites"]) < 0.7
    died, risks = (sites["a"]["label"] == "died").to_numpy(), run.model.predict_proba(sites["a"])[:, 0]
    assert_holds(evaluate(run.model, sites, event="died").table.loc["a"], by_peers(died, risks, 0.5))
    with pytest.raises(InputError, match='event="died"'):
        evaluate(run.model, sites, positive=["died"])
    cases = simulate(NewtonLogistic(), sites, label="label", positive=["died"]).model
    assert "no row is a case" in evaluate(cases, new_sites()).report["warnings"][0]
