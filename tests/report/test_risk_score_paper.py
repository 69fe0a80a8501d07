"""What a paper on a risk score copies from a report is true, and no stacked figure passes for one of new sites."""

import html

import numpy as np
import pandas as pd
import pytest
from kit.policies import MASKED_ON_TOTALS
from kit.regression import cohort_without_ids, fit, sites_of

from dsml_flower import evaluate


def page_of(results, folder):
    results.save(folder)
    return html.unescape((folder / "report.html").read_text())


def test_an_evaluation_has_its_methods_and_its_two_stage_summaries(tmp_path):
    rows = cohort_without_ids()
    results = evaluate(fit(rows, "age + arm", threshold=0.4).model, sites_of(rows))
    page = page_of(results, tmp_path)
    for words in (
        "We applied a saved model of died, without fitting it again, to 500 records at 3 sites.",
        f"The event occurred in {rows.died.sum()} records",
        "We analysed complete cases.",
        "calibration intercept of 3 sites by a random-effects",
    ):
        assert words in page
    summary = results.report["validation"]["two_stage"]["auc"]
    stored = pd.read_csv(tmp_path / "validation.csv").iloc[-1]
    assert stored.auc_mean_low == pytest.approx(summary["ci_low"])
    assert stored.auc_new_site_high == pytest.approx(summary["prediction_high"])
    assert "Those of all sites hold for these sites alone." in str(results)
    assert "), for these sites alone." in str(results)


@pytest.mark.slow
def test_the_methods_say_that_some_sites_were_never_left_out(tmp_path):
    run = fit(cohort_without_ids((260, 90, 150, 4)), "age + sex", cv="sites", **MASKED_ON_TOTALS)
    assert "some sites were not scored, so the measures rest on 410 of the 504 records" in page_of(run, tmp_path)


@pytest.mark.slow
def test_a_good_model_is_not_judged_by_its_stacked_auc():
    """Leaving out a site of many events lowers the risks that it is given, which spoils the ranks across sites."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.repeat(["a", "b", "c"], 400), "x": random.normal(size=1200)})
    rows["died"] = 1 * (0.8 * rows.x + np.repeat([-1.5, 0, 1.5], 400) + random.logistic(size=1200) > 0)
    report = fit(rows, "x", cv="sites").report
    assert report["validation"]["overall"]["auc"] < 0.55 < 0.65 < report["validation"]["two_stage"]["auc"]["estimate"]
    assert not [warning for warning in report["warnings"] if "than chance" in warning]


@pytest.mark.slow
def test_the_terminal_has_one_table_of_calibration_with_the_sites_mean():
    run = fit(cohort_without_ids(), "age + arm", "cox", cv="sites", times=[30])
    (stored,) = run.report["calibration_at_times"]
    mean = stored["two_stage"]
    (line,) = [line for line in str(run).splitlines() if line.startswith("30 ")]
    assert f"{mean['estimate']:.2f} ({mean['ci_low']:.2f} to {mean['ci_high']:.2f})" in line


def test_a_ratio_is_for_no_more_units_than_patients_differ_by():
    """The lasso has shrunk this coefficient so far that only 100 years would show it at two decimals."""
    rows = cohort_without_ids()
    largest_penalty = abs(np.mean((rows.age - rows.age.mean()) / rows.age.std(ddof=0) * rows.died))
    assert "age (per 10) " in str(fit(rows, "age", l1=largest_penalty - 0.004))


@pytest.mark.slow
def test_firths_fit_of_a_separating_level_gives_no_advice_that_is_refused(tmp_path):
    rows = cohort_without_ids()
    rows["rare"] = 1 * rows.index.isin(rows.index[rows.died == 0][:3])
    run = fit(rows, "age + rare", firth=True)
    assert not run.report["warnings"]
    assert "The adjusted fit was without Firth's penalty." in page_of(run, tmp_path)
