"""Small sites take part in a model with an intercept for each, without bias and without showing theirs."""

import numpy as np
import pandas as pd
import pytest
from kit.masking import recorded
from kit.policies import ON_TOTALS
from kit.regression import cohort, fit, pooled, table_of
from kit.running import command

from dsml_flower import load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol import wire
from dsml_flower.strategies import Regression


def centres(sizes=(1, 2, 3, 4, 6, 8, 12, 20, 30, 40, 45, 50), seed=0):
    random, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x, arm = random.normal(size=len(site)).round(2), random.choice(["a", "b", "c"], len(site))
    risk = random.normal(0, 0.5, len(sizes))[site] + 0.8 * x - 0.6 * (arm == "b")
    died = 1 * (risk > random.logistic(size=len(site)))
    return pd.DataFrame({"site": [f"c{at:02}" for at in site], "x": x, "arm": arm, "died": died})


def slopes_of(report, part=None):
    return table_of(report, part).loc[["x", "arm=b", "arm=c"], ["estimate", "std_error"]].to_numpy(float)


def withheld_in(report):
    return [row["term"].partition("=")[2] for row in report["coefficients"] if row.get("withheld")]


# m <- clogit(died ~ x + arm + strata(site), centres, method = "exact"), in R 4.2 with survival
CLOGIT = [[0.9943616917, 0.1937841196], [-0.6910384955, 0.3817722337], [-0.2375979901, 0.3751292507]]
CLOGIT_LOG_LIKELIHOOD, CLOGIT_AGAINST_X = -107.0524616587, 3.4505718561


@pytest.mark.parametrize("how", [{}, {"policy": ON_TOTALS}])
def test_the_estimates_are_those_of_the_exact_conditional_likelihood(how):
    run = fit(centres(), "x + arm", site_intercepts=True, against="~ x", **how)
    np.testing.assert_allclose(slopes_of(run.report), CLOGIT, rtol=1e-6)
    assert run.report["log_likelihood"] == pytest.approx(CLOGIT_LOG_LIKELIHOOD)
    assert run.report["likelihood_ratio"]["statistic"] == pytest.approx(CLOGIT_AGAINST_X)
    assert run.report["parameters"] == 3


def test_the_adjustment_for_site_is_conditional_too():
    np.testing.assert_allclose(slopes_of(fit(centres(), "x + arm").report, "within_sites"), CLOGIT, rtol=1e-3)


def test_matched_pairs_get_the_ratio_of_the_discordant_ones():
    exposed = {(1, 0): 12, (0, 1): 4, (1, 1): 3}  # of the case and of the control
    pairs = [both for both, count in exposed.items() for _ in range(count)]
    rows = [(f"p{at}", x, died) for at, both in enumerate(pairs) for x, died in zip(both, (1, 0), strict=True)]
    line = table_of(
        fit(pd.DataFrame(rows, columns=["site", "x", "died"]), "x", site_intercepts=True, se="robust").report
    ).loc["x"]
    assert (line.estimate, line.std_error) == pytest.approx((np.log(12 / 4), np.sqrt(1 / 12 + 1 / 4)))


@pytest.mark.parametrize("se", ["model", "robust"])
def test_frequencies_are_repeated_rows(se):
    frame = centres((6, 12, 20, 30))
    frame["copies"] = 1 + np.arange(len(frame)) % 3
    weighted = fit(frame, "x + arm", site_intercepts=True, weights="copies", se=se).report
    repeated = fit(frame.loc[frame.index.repeat(frame.copies)], "x + arm", site_intercepts=True, se=se).report
    np.testing.assert_allclose(slopes_of(weighted), slopes_of(repeated), rtol=1e-6)


def test_more_classes_have_free_intercepts_and_a_note():
    frame = centres((30, 30, 30)).assign(died=np.arange(90) % 3)
    notes = fit(frame, "x", site_intercepts=True).report["notes"]
    assert any("inflate each log odds ratio by about 3%" in note for note in notes)


@pytest.mark.filterwarnings("ignore:.*baseline")
def test_a_small_sites_intercept_is_never_asked_for_and_stays_in_its_own_model(tmp_path):
    frame = centres((3, 8, 9, 40, 45, 50))
    sites = {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}
    run, trips = recorded(sites, Regression(site_intercepts=True), tmp_path, label="died")
    fewest_of_a_class = frame.groupby("site").died.agg(lambda died: min(died.sum(), (1 - died).sum()))
    small = fewest_of_a_class.index[fewest_of_a_class < 5].tolist()
    assert withheld_in(run.report) == small and not run.report["not_estimable"]
    asked = {
        site for pairs in trips.values() for site in pairs if wire.type_of(pairs[site][0]) == "newton.FitIntercept"
    }
    assert asked == set(sites) - set(small)

    unguarded = simulate(Regression(site_intercepts=True), sites, label="died").model
    at_the_site = load_model(tmp_path / "c01" / "model.npz")
    np.testing.assert_allclose(at_the_site.scores(sites["c01"]), unguarded.scores(sites["c01"], site="c01"), atol=1e-6)
    np.testing.assert_array_equal(run.model.scores(frame, site="c01"), run.model.scores(frame))
    assert run.model.scores(frame)[:, 1].mean() == pytest.approx(frame.died.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("family", "withheld"), [("gaussian", ["leeds", "oslo", "pisa"]), ("poisson", ["leeds", "pisa"])]
)
def test_a_tiny_site_among_few_takes_part_and_hides_among_other_withheld_ones(family, withheld):
    frame = cohort((260, 90, 150, 1))
    run = fit(frame, "age + arm", family, site_intercepts=True, se="model", policy=ON_TOTALS)
    assert withheld_in(run.report) == withheld
    expected = pooled(frame, "age + arm + site", family, "model")
    assert table_of(run.report).estimate["age"] == pytest.approx(expected.params["age"])


def test_a_mean_that_one_patient_makes_is_withheld_and_the_model_still_predicts():
    frame = cohort()
    frame.loc[[0, 499], "weight"] = 50_000  # neither is most of all sites' variation
    run = fit(frame, "age", "gaussian", site_intercepts=True, policy=Policy())
    assert withheld_in(run.report) == ["bern", "leeds", "oslo"]
    with pytest.warns(UserWarning, match="baseline"):
        assert run.model.predict(frame).mean() == pytest.approx(frame.weight.mean())


def test_the_command_line_says_withheld_and_predicts_as_for_a_new_site(tmp_path):
    centres((3, 30, 40, 45, 50)).to_csv(file := tmp_path / "centres.csv", index=False)
    (policy := tmp_path / "site.toml").write_text("[policy]\nmin-sites-in-total = 3\n")
    flags = "--site-column", "site", "--formula", "died ~ x", "--site-intercepts", "--policy", policy
    assert command("fit", file, *flags, "--out", tmp_path / "out").status == 0
    page = (tmp_path / "out" / "report.html").read_text()
    assert ">withheld<" in page and "exact conditional likelihood at 5 sites" in page
    shown = command("predict", tmp_path / "out", file, "--site", "c00", "--out", tmp_path / "risks.csv")
    assert shown.status == 0 and "withheld its baseline" in shown.out + shown.err
