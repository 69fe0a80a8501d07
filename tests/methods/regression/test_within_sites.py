"""Every regression is also adjusted for site."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from kit.masking import recorded
from kit.policies import ON_TOTALS
from kit.regression import assert_same, cohort, fit, pooled, sites_of, table_of

from dsml_flower import RunError
from dsml_flower.disclosure.within_sites import Thin
from dsml_flower.methods.regression import adjustment_rules, fitting, problem, solving
from dsml_flower.methods.regression.conclusions import differs
from dsml_flower.methods.regression.inference import figures
from dsml_flower.methods.regression.messages import FitLocally
from dsml_flower.protocol import ring, wire
from dsml_flower.strategies import Regression

WITH_INTERCEPTS = ["binomial", "gaussian", "poisson"]


def confounded(strength, sizes=(260, 90, 150)):
    """Within a site, x lowers each outcome. Sites with a higher x have higher outcomes."""
    frame, random = cohort(sizes), np.random.default_rng(3)
    level = strength * frame.site.map({"bern": -1, "leeds": 0, "oslo": 1, "pisa": 0})
    frame["x"] = level + random.normal(size=len(frame))
    risk = 1.5 * level - 0.7 * frame.x + 0.4 * (frame.arm == "B")
    return frame.assign(
        died=1 * (risk > random.logistic(size=len(frame))),
        weight=risk + random.normal(size=len(frame)),
        falls=random.poisson(frame.years * np.exp(risk)),
    )


def assert_within(report, reference, terms, rtol=1e-3):
    ours = table_of(report, "within_sites").loc[terms].astype(float)
    assert np.abs((ours.estimate - reference.params[terms]) / reference.bse[terms]).max(skipna=False) < rtol
    np.testing.assert_allclose(ours.std_error, reference.bse[terms], rtol=rtol)


def unnamed(frame):
    return sites_of(frame.drop(columns="patient"))


def unknown_within(report):
    return [row["term"] for row in report["coefficients"] if (row["within_sites"] or {}).get("estimate", 0) is None]


@pytest.mark.parametrize("family", WITH_INTERCEPTS)
@pytest.mark.parametrize(
    ("strength", "errors", "how"),
    [
        (0, "model", {"se": "model"}),
        (2, "clustered", {"group": "patient"}),
        (4, "robust", {"se": "robust", "policy": ON_TOTALS}),
    ],
)
def test_the_estimates_are_those_with_an_intercept_for_each_site(family, strength, errors, how, monkeypatch):
    frame = confounded(strength)
    report = fit(frame, "x + arm", family, **how).report
    assert_within(report, pooled(frame, "x + arm + site", family, errors), ["x", "arm=B", "arm=C"])
    assert table_of(report).differs_within_sites["x"] == (strength > 0)
    assert "the site's own intercept" not in report["learnt"]["about_each_site"]

    pooled_fits = []

    def pooled_only(sites, rows_of, settings):
        pooled_fits.append(settings)
        return fitting.solve(rows_of(sites), sites.schema, settings), None

    monkeypatch.setattr(solving, "fit_both", pooled_only)
    alone = fit(frame, "x + arm", family, **how).report
    assert pooled_fits
    assert report["trips"] <= alone["trips"] + 1
    assert table_of(report).estimate.equals(table_of(alone).estimate)


@pytest.mark.parametrize("family", WITH_INTERCEPTS)
@pytest.mark.parametrize("strength", [0, 2])
def test_a_costly_fit_is_close_whether_or_not_one_step_from_the_pooled_fit_serves(family, strength, monkeypatch):
    monkeypatch.setattr(problem, "_WORTH_SPARING", 0)
    monkeypatch.setattr(problem, "_ROWS_FOR_A_PARAMETER", 0)
    frame = confounded(strength, (2_000, 900, 1_500))
    report = fit(frame, "x + arm", family).report
    assert_within(report, pooled(frame, "x + arm + site", family), ["x", "arm=B", "arm=C"], rtol=0.02)


@pytest.mark.parametrize("se", ["model", "robust"])
def test_a_measurement_is_adjusted_in_the_pooled_fits_trips_under_rules_for_the_total(se):
    frame = confounded(2)
    report = fit(frame, "x + arm", "gaussian", se=se, policy=ON_TOTALS).report
    assert_within(report, pooled(frame, "x + arm + site", "gaussian", se), ["x", "arm=B", "arm=C"], rtol=1e-8)
    assert report["trips"] == fit(frame, "x + arm", "gaussian", se=se).report["trips"] + 2  # the census and the columns


def test_each_of_several_classes_is_adjusted():
    frame = confounded(1).assign(died=lambda rows: rows.died + (rows.weight > 0))
    ours = [row["within_sites"]["estimate"] for row in fit(frame, "x").report["coefficients"] if row["term"] == "x"]
    assert ours == pytest.approx(sm.MNLogit.from_formula("died ~ x + site", frame).fit(disp=0).params.loc["x"].tolist())


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_small_site_a_site_with_one_outcome_and_a_sites_own_term_stop_nothing(family):
    frame = confounded(1, (260, 90, 150, 10))
    frame["beds"] = frame.site.map({"bern": 300.5, "leeds": 120.5, "oslo": 80.5, "pisa": 50.5})
    frame.loc[frame.site == "pisa", ["died", "falls"]] = 0
    report = fit(frame, "x + arm + beds", family, policy=ON_TOTALS).report
    assert_within(report, pooled(frame[frame.site != "pisa"], "x + arm + site", family), ["x", "arm=B"])
    assert unknown_within(report) == ["beds"]
    assert any(note.startswith("Not estimable within sites: 'beds'") for note in report["notes"])


@pytest.mark.parametrize("how", [{}, {"C": 1}])
def test_levels_whose_reference_is_a_site_of_its_own_have_no_estimate(how):
    frame = cohort()
    frame["arm"] = np.where(frame.site == "leeds", "A", frame.arm.replace("A", "B"))
    assert unknown_within(fit(frame, "age + arm", **how).report) == ["arm=B", "arm=C"]


def test_a_term_that_separates_only_within_sites_has_no_estimate():
    frame = cohort().assign(flag=0)
    frame.loc[frame.site == "leeds", "flag"] = 1
    frame.loc[frame[(frame.site == "bern") & (frame.died == 1)].index[:20], "flag"] = 1
    report = fit(frame, "age + flag").report
    assert unknown_within(report) == ["flag"] and not report["not_estimable"]
    rest = frame[(frame.site != "bern") | (frame.flag == 0)]
    assert_within(report, pooled(rest, "age + site"), ["age"], rtol=0.05)


def test_a_line_that_one_patient_would_carry_within_sites_is_not_sent(tmp_path):
    frame = cohort()
    frame["urban"] = np.where((frame.site == "leeds") | (frame.index == 0), "yes", "no")
    run, trips = recorded(unnamed(frame), Regression(), tmp_path, label="died", formula="~ age + urban")
    assert len(unknown_within(run.report)) == 1 and any("too few patients differ" in n for n in run.report["notes"])
    assert_within(run.report, pooled(frame, "age + site"), ["age"])
    width, lines_sent = 3, []  # age and the two levels
    for pairs in trips.values():
        request = next(iter(pairs.values()))[0]
        if wire.type_of(request) in ("newton.FitLocally", "newton.Differentiate"):
            limbs = sum(reply["arrays"]["hessian"].numpy().astype(np.int64) for _, reply in pairs.values())
            if len(total := ring.values_of(limbs[:-2])) == width**2:
                lines_sent.append(np.count_nonzero(total))
    assert len(lines_sent) > 1 and set(lines_sent) == {1}


def assert_never_asked(run, trips, cause):
    assert [row["within_sites"] for row in run.report["coefficients"]] == [None, None]
    assert any("not adjusted for site" in told and cause in told for told in run.report["warnings"])
    requests = [next(iter(pairs.values()))[0] for pairs in trips.values()]
    starts = [request for request in requests if wire.type_of(request) == "newton.FitLocally"]
    assert len(starts) == 1 and not wire.decode(FitLocally, starts[0]).profiled


@pytest.mark.parametrize("rows", [1, 9])
def test_a_tiny_site_among_few_is_not_adjusted_for_since_its_means_would_follow(rows, tmp_path):
    frame = cohort((150, 200, rows))
    run, trips = recorded(unnamed(frame), Regression(family="gaussian"), tmp_path, label="weight", formula="~ age")
    assert_never_asked(run, trips, "min-rows")
    assert_same(run.report, pooled(frame, "age", "gaussian"))


def test_that_site_refuses_a_coordinator_that_asks_all_the_same(monkeypatch):
    monkeypatch.setattr(adjustment_rules, "_thin", lambda sites, settings, totals: Thin())
    with pytest.raises(RunError, match=r"'oslo'.*min-rows.*reveal their means"):
        fit(cohort((150, 200, 1)), "age", "gaussian", policy=ON_TOTALS)


def test_a_tiny_site_hides_among_many():
    frame = cohort().assign(site=lambda rows: np.append(np.arange(len(rows) - 1) % 19, 19).astype(str))
    assert_within(
        fit(frame, "age", "gaussian", policy=ON_TOTALS).report, pooled(frame, "age + site", "gaussian"), ["age"]
    )


def test_no_total_is_asked_for_to_which_only_two_sites_would_add(tmp_path):
    frame = cohort().assign(died=lambda rows: rows.died * (rows.site != "leeds"))
    assert_never_asked(*recorded(unnamed(frame), Regression(), tmp_path, label="died", formula="~ age"), "3 sites")


def test_matched_pairs_get_no_inflated_odds_ratio():
    pairs = cohort((20, 20)).assign(site=np.repeat(np.arange(20), 2).astype(str))
    differences = pairs.groupby("site")[["age", "died"]].diff().dropna().query("died != 0")
    conditional = sm.Logit(differences.died > 0, differences[["age"]]).fit(disp=0)
    assert_within(fit(pairs, "age").report, conditional, ["age"])
    weighted = fit(pairs, "age", class_weight="balanced").report
    assert weighted["coefficients"][1]["within_sites"] is None
    assert any("conditional likelihood" in told for told in weighted["warnings"])


def test_a_term_that_varies_far_more_between_sites_than_within_them_is_still_adjusted():
    frame, random = cohort((400, 400, 400)), np.random.default_rng(0)
    site, within = np.arange(len(frame)) % 6, random.normal(size=len(frame))
    frame = frame.assign(site=site.astype(str), x=within - 8 * site)
    frame["died"] = 1 * (5 * within + site - 2.5 > random.logistic(size=len(frame)))
    assert_within(fit(frame, "x").report, pooled(frame, "x + site"), ["x"], rtol=0.2)


def test_the_levels_that_stand_for_an_intercept_are_not_adjusted():
    report = fit(cohort(), "0 + sex + age").report
    assert [row["within_sites"] is None for row in report["coefficients"]] == [True, True, False]


@pytest.mark.parametrize(("family", "how"), [("cox", {}), ("binomial", {"site_intercepts": True})])
def test_a_model_that_is_within_sites_already_repeats_its_own_figures(family, how):
    line = table_of(fit(cohort(), "age", family, **how).report).loc["age"]
    assert (line.within_sites["estimate"], line.within_sites["std_error"]) == (line.estimate, line.std_error)
    assert not line.differs_within_sites


def test_a_reversal_by_site_is_in_the_headline():
    counts = {("a", 1): (80, 20), ("a", 0): (18, 2), ("b", 1): (4, 26), ("b", 0): (30, 90)}
    rows = [
        (site, x, y)
        for (site, x), both in counts.items()
        for y, count in zip((1, 0), both, strict=True)
        for _ in range(count)
    ]
    run = fit(pd.DataFrame(rows, columns=["site", "x", "died"]), "x")
    line = table_of(run.report).loc["x"]
    assert line.within_sites["estimate"] < 0 < line.estimate and "within sites" in str(run)


@pytest.mark.parametrize(
    ("pooled_line", "within_line", "sites_per_row", "expected"),
    [
        ((0.6, 0.1), (-0.1, 0.12), 0, True),  # it vanishes
        ((0.0, 0.1), (0.4, 0.11), 0, True),  # it appears
        ((1.0, 0.05), (0.5, 0.06), 0, True),  # it is halved
        ((0.2, 0.1), (0.19, 0.1), 0, False),  # only p crosses 0.05
        ((1.0, 0.001), (0.95, 0.001), 0, False),  # sure, and small
        ((0.6, 0.1), (0.0, 0.5), 0, False),  # the sites' own rows say little
        ((1.0, 0.05), (1.4, 0.06), 1 / 4, False),  # as the intercepts of small sites would make it
    ],
)
def test_what_changes_a_conclusion(pooled_line, within_line, sites_per_row, expected):
    assert (
        differs(figures(*pooled_line, has_ratios=True), figures(*within_line, has_ratios=True), 1, sites_per_row, True)
        == expected
    )
