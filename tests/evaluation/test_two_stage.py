"""The summaries as a study gives them. test_meta_analysis.py holds their arithmetic to metafor's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from kit.paths import KIT_POLICY
from scipy.special import expit, logit

from dsml_flower import evaluate, simulate
from dsml_flower.evaluation.meta_analysis import meta_analyse
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.report.page import run_page
from dsml_flower.report.sharing import shared_with
from dsml_flower.strategies import Regression
from dsml_flower.support.serialisation.json import from_json, to_json

UNDER_THE_KIT = {"policy": KIT_POLICY, "masked": True}
FORMULA = "died ~ age + treated"


def unlike_sites(sizes):
    random = np.random.default_rng(1)
    sites = {}
    for name, n_rows in zip("abcdefg", sizes, strict=False):
        age, treated = random.normal(60, 10, n_rows).round(1), random.integers(0, 2, n_rows)
        log_odds = random.normal(-0.7, 0.6) + 0.06 * (age - 60) + random.normal(-0.5, 0.4) * treated
        columns = {"age": age, "treated": treated, "died": random.binomial(1, expit(log_odds))}
        columns |= {"falls": random.poisson(np.exp(log_odds)), "days": random.exponential(np.exp(-log_odds)) * 100}
        sites[name] = pd.DataFrame(columns)
    return sites


@pytest.fixture(scope="module")
def sites():
    return unlike_sites((400, 250, 150, 200, 300, 7))


@pytest.fixture(scope="module")
def run(sites):
    return simulate(Regression(by_site=True), sites, formula=FORMULA, cv="sites", **UNDER_THE_KIT)


def ends(stored):
    return [stored[key] for key in ("ci_low", "ci_high", "prediction_low", "prediction_high")]


def test_each_lines_summary_is_of_the_sites_own_fits(sites, run):
    fits = [sm.Logit.from_formula(FORMULA, sites[name]).fit(disp=0) for name in "abcde"]
    for line in run.report["heterogeneity"]:
        expected = meta_analyse([fit.params[line["term"]] for fit in fits], [fit.bse[line["term"]] for fit in fits])
        found = line["two_stage"]
        assert np.log(ends(found)) == pytest.approx([*expected.interval, *expected.prediction_interval], abs=1e-5)
        assert [found["estimate"], np.log(found["odds_ratio"])] == pytest.approx([expected.estimate] * 2, abs=1e-5)
        assert (found["sites"], found["withheld"], found["without_estimate"]) == (5, 1, 0)
    assert "1 of 6 sites withheld" in str(run) and "a new site</th>" in run._page("")
    assert "pooled the estimates of 5 of 6 sites (1 withheld)" in run._page("")


def test_the_headline_of_leaving_sites_out_allows_for_their_differences(run):
    validation = run.report["validation"]
    ratio = validation["two_stage"]["observed_over_expected"]
    assert ratio["ci_high"] / ratio["ci_low"] > 1.5 * (
        validation["overall"]["observed_over_expected_high"] / validation["overall"]["observed_over_expected_low"]
    )
    first, second, third = str(run).splitlines()[:3]
    assert first.startswith("AUC, random-effects mean of 4 of 6 sites (2 withheld): ")
    assert f"({ratio['ci_low']:.2f} to {ratio['ci_high']:.2f})" in second
    assert f"{ratio['prediction_low']:.2f} to {ratio['prediction_high']:.2f}" in third


def test_each_sites_measures_are_pooled_on_their_scales(sites, run):
    summaries = evaluate(run.model, sites, **UNDER_THE_KIT).report["validation"]["two_stage"]
    by_measure = {"auc": [], "observed_over_expected": [], "calibration_intercept": []}
    for name in "abcde":
        y, risks = sites[name]["died"].to_numpy() == 1, run.model.predict_proba(sites[name])[:, 1]
        beats = np.sign(risks[y][:, None] - risks[~y]) / 2 + 0.5
        error = np.sqrt(beats.mean(1).var(ddof=1) / y.sum() + beats.mean(0).var(ddof=1) / (~y).sum())
        by_measure["auc"].append((logit(beats.mean()), error / beats.mean() / (1 - beats.mean())))
        by_measure["observed_over_expected"].append((np.log(y.sum() / risks.sum()), np.sqrt((1 - y.mean()) / y.sum())))
        fit = sm.GLM(y.astype(float), np.ones(len(y)), sm.families.Binomial(), offset=logit(risks)).fit()
        by_measure["calibration_intercept"].append((fit.params[0], fit.bse[0]))
    for (measure, figures), scaled in zip(by_measure.items(), (logit, np.log, np.array), strict=True):
        expected = meta_analyse(*zip(*figures, strict=True))
        close = 2e-3 if measure == "calibration_intercept" else 1e-6  # It is from merged scores.
        both = [*expected.interval, *expected.prediction_interval]
        assert scaled(ends(summaries[measure])) == pytest.approx(both, abs=close)
        given = [[site["estimate"], site["std_error"]] for site in summaries[measure]["by_site"]]
        assert np.array(given) == pytest.approx(np.array(figures), abs=close)


def test_too_few_sites_and_sites_without_an_estimate_are_told(sites, run):
    without_events = sites["c"].assign(died=0)
    two = evaluate(run.model, {"a": sites["a"], "b": sites["b"], "c": without_events})
    auc = two.report["validation"]["two_stage"]["auc"]
    assert auc["ci_low"] is not None and auc["prediction_low"] is None
    assert "2 of 3 sites (1 without an estimate)" in str(two) and "There is no prediction interval" in str(two)
    one = evaluate(run.model, {"a": sites["a"], "c": without_events})
    assert one.report["validation"]["two_stage"]["auc"]["estimate"] is None and "too few to pool" in str(one)
    assert "two_stage" not in evaluate(run.model, {"a": sites["a"]}).report["validation"]


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        ({"formula": "falls ~ age", "family": "poisson"}, {"mean_deviance": "log", "observed_over_expected": "log"}),
        ({"formula": "age ~ falls", "family": "gaussian"}, {"rmse": "log", "mean_error": "identity"}),
        ({"formula": "died ~ age", "family": "cox", "time": "days"}, {"concordance": "logit"}),
    ],
)
def test_other_families_pool_their_own_measures(settings, scales):
    run = simulate(Regression(), unlike_sites((90, 120, 150)), cv="sites", **settings)
    summaries = run.report["validation"]["two_stage"]
    assert {measure: summaries[measure]["scale"] for measure in scales} == scales
    assert "random-effects mean of 3 sites" in str(run).splitlines()[0]


def test_a_site_gets_no_summary_that_it_could_solve_for_the_others(run):
    """Five sites gave estimates, and four of them gave measures. Site f gave neither."""
    for site, has_measures in (("a", False), ("f", True)):
        copy = from_json(Report, to_json(Report, shared_with(run._contents, site)))
        report = as_json(copy)
        auc = report["validation"]["two_stage"]["auc"]
        assert (auc["estimate"] is not None) == (auc["tau_squared"] is not None) == has_measures
        assert {figure["site"] for figure in auc["by_site"]} <= {site}
        assert report["heterogeneity"][0]["two_stage"]["estimate"] is not None
        assert ("The coordinator alone has" in run_page(copy, "")) != has_measures

    three = simulate(Regression(by_site=True), unlike_sites((90, 120, 150)), formula=FORMULA)
    sent = to_json(Report, shared_with(three._contents, "a"))
    hidden = [row["estimate"] for row in three.report["by_site"] if row["site"] != "a"]
    hidden += [line["two_stage"]["estimate"] for line in three.report["heterogeneity"]]
    assert not [number for number in hidden if str(number)[:10] in sent]
