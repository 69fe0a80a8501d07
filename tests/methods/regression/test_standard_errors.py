"""The default standard errors suit the data: counts, sampling weights and tied times."""

import numpy as np
import pytest
from kit.policies import ON_TOTALS
from kit.regression import OUTCOMES, assert_same, cohort, fit, pooled, table_of

from dsml_flower import InputError, RunError

# The estimates of age and sex=M, and then their standard errors. answers.R prints these, with R 4.2.
R = {
    "binomial": (0.037925387, 0.70109612, 0.011098108, 0.22696981),
    "binomial clustered": (0.037925387, 0.70109612, 0.010817166, 0.24005771),
    "binomial within sites": (0.039429408, 0.70447308, 0.010973585, 0.23018102),
    "gaussian": (12.888353, 136.44398, 2.2588082, 46.107059),
    "gaussian clustered": (12.888353, 136.44398, 2.3007715, 46.342807),
    "gaussian within sites": (13.071872, 133.88097, 2.2597125, 45.966979),
    "poisson": (0.037010728, 0.24875239, 0.006294829, 0.10943561),
    "poisson clustered": (0.037010728, 0.24875239, 0.0064538063, 0.10166743),
    "poisson within sites": (0.039597186, 0.26687038, 0.0060424124, 0.10316716),
    "cox": (0.029413603, 0.29806719, 0.0064839075, 0.1376129),
    "cox clustered": (0.029413603, 0.29806719, 0.0064986557, 0.14599166),
    "cox within sites": (0.029413603, 0.29806719, 0.0064839075, 0.1376129),
    "cox, yearly": (0.031220267, 0.24345785, 0.0055897813, 0.11219042),
}
each_family = pytest.mark.parametrize("family", OUTCOMES)


def surveyed():
    """One site's weights are all whole numbers."""
    frame = cohort()
    frame["w"] = np.random.default_rng(1).lognormal(0, 0.7, len(frame)).round(3)
    frame.loc[frame.site == "leeds", "w"] = frame.copies
    return frame


def assert_as_in_r(report, name, part=None):
    ours = table_of(report, part).loc[["age", "sex=M"], ["estimate", "std_error"]].astype(float)
    np.testing.assert_allclose(ours.T.to_numpy().ravel(), R[name], rtol=1e-4 if part else 1e-6)


@each_family
@pytest.mark.parametrize(("scale", "policy"), [(1, None), (1e-14, ON_TOTALS), (123_456.7, ON_TOTALS)])
def test_sampling_weights_give_rs_sandwich_on_any_scale(family, scale, policy):
    frame = surveyed().assign(w=lambda rows: rows.w * scale)
    report = fit(frame, "age + sex", family, weights="w", policy=policy).report
    assert_as_in_r(report, family)
    assert_as_in_r(report, f"{family} within sites", "within_sites")
    assert (report["errors"], report["aic"]) == ("robust", None)
    assert any("taken for sampling weights" in note for note in report["notes"])


@each_family
def test_sampling_weights_of_a_patients_rows_give_rs_clustered_errors(family):
    assert_as_in_r(fit(surveyed(), "age + sex", family, weights="w", group="patient").report, f"{family} clustered")


def test_no_further_model_depends_on_the_scale_of_sampling_weights():
    further = {"weights": "w", "against": "~ age", "unadjusted": True, "by_site": True, "site_intercepts": True}
    one, other = (fit(surveyed().assign(w=lambda r, s=s: r.w * s), "age + sex", **further).report for s in (1, 1e-4))
    assert one["likelihood_ratio"]["statistic"] == pytest.approx(other["likelihood_ratio"]["statistic"], rel=1e-6)
    for part in ("coefficients", "by_site"):
        assert [row["std_error"] for row in one[part]] == pytest.approx([row["std_error"] for row in other[part]])


def test_firth_is_refused_with_sampling_weights():
    with pytest.raises(InputError, match="robust errors of sampling weights"):
        fit(surveyed(), "age", weights="w", firth=True)


def test_robust_cox_errors_of_yearly_times_are_rs():
    frame = cohort().assign(days=lambda rows: np.ceil(rows.days / 30))
    assert_as_in_r(fit(frame, "age + sex", "cox", se="robust").report, "cox, yearly")


@pytest.mark.parametrize("unit", [1e-9, 0.1, 1e7 / 3])
def test_times_that_differ_by_rounding_are_tied(unit):
    frame = cohort()
    entered = np.random.default_rng(0).uniform(0, 2_000, len(frame)) * unit
    by_subtraction = frame.assign(days=(entered + frame.days * unit) - entered)
    assert by_subtraction.days.nunique() > frame.days.nunique()
    assert_same(fit(by_subtraction, "age + sex", "cox").report, pooled(frame, "age + sex", "cox"))


@pytest.mark.parametrize("outcome", ["falls", "died"])
def test_poisson_has_sandwich_errors_in_every_estimate(outcome):
    frame = cohort().assign(falls=lambda rows: rows[outcome])
    report = fit(frame, "age + sex", "poisson", unadjusted=True, by_site=True).report
    assert_same(report, pooled(frame, "age + sex", "poisson", "robust"))
    crude, alone = pooled(frame, "age", "poisson", "robust"), pooled(frame[:260], "age + sex", "poisson", "robust")
    assert table_of(report, "unadjusted").std_error["age"] == pytest.approx(crude.bse["age"])
    assert report["by_site"][0]["std_error"] == pytest.approx(alone.bse["age"])


def test_a_small_table_of_counts_keeps_the_models_errors_since_its_sandwich_would_vanish():
    frame = cohort((4, 4))
    report = fit(frame, "age + sex", "poisson").report
    assert_same(report, pooled(frame, "age + sex", "poisson", "model"))
    assert report["errors"] == "model" and any("too few for robust" in told for told in report["warnings"])


@pytest.mark.parametrize(
    ("family", "how"),
    [("poisson", {}), ("poisson", {"group": "patient"}), ("gaussian", {"weights": "w"}), ("cox", {"weights": "w"})],
)
@pytest.mark.parametrize("rare", ["arm=D", "flag"])
def test_a_level_of_one_patient_has_no_less_than_the_models_error(family, how, rare):
    frame = surveyed().assign(flag=0)
    frame.loc[0, ["arm" if rare == "arm=D" else "flag", "falls", "event", "days"]] = (
        "D" if rare == "arm=D" else 1,
        3,
        1,
        9,
    )
    terms = "age + arm" if rare == "arm=D" else "age + flag"
    report, plain = (
        fit(frame, terms, family, **how).report,
        table_of(fit(frame, terms, family, se="robust", **how).report),
    )
    ours, by_model = table_of(report), pooled(frame, terms, family, "model")
    line = ours.loc[rare]
    assert (
        line.std_error
        > 0.85 * np.asarray(by_model.bse)[by_model.model.exog_names.index(rare)]
        > 2 * plain.std_error[rare]
    )
    assert line.within_sites["std_error"] >= line.std_error and not line.differs_within_sites
    np.testing.assert_allclose(ours.std_error.drop(rare), plain.std_error.drop(rare), rtol=1e-9)
    assert any(note.startswith(f"Too few patients stand behind '{rare}'") for note in report["notes"])


def test_whole_weights_of_a_survey_get_a_warning_and_a_way_out():
    frame = surveyed().assign(w=lambda rows: (1_000 * rows.w).round())
    assert any('se="sampling"' in told for told in fit(frame, "age + sex", weights="w").report["warnings"])
    assert_as_in_r(fit(frame, "age + sex", weights="w", se="sampling").report, "binomial")
    cells = frame.groupby(["site", "sex", "died"], as_index=False).size()
    assert not any("sampling" in told for told in fit(cells, "sex", weights="size").report["warnings"])
    with pytest.raises(InputError, match="there are none"):
        fit(frame, "age", se="sampling")


def test_the_sandwich_of_pairs_allows_for_their_intercepts():
    frame = cohort((30, 30)).assign(site=np.repeat(np.arange(30), 2).astype(str))
    within = table_of(fit(frame, "age", "gaussian", se="robust").report, "within_sites")
    assert within.std_error["age"] == pytest.approx(
        2**0.5 * pooled(frame, "age + site", "gaussian", "robust").bse["age"]
    )


@pytest.mark.parametrize(
    ("larger", "smaller", "as_added"),
    [("age + arm", "age", "age + arm"), ("age + C(copies)", "age + copies", "age + copies + I(1 * (copies == 3))")],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_a_likelihood_ratio_under_a_sandwich_is_rao_and_scotts(larger, smaller, as_added, swapped):
    frame = cohort()
    frame["falls"] = np.random.default_rng(0).negative_binomial(1, 0.2, len(frame))
    ours, other = (smaller, larger) if swapped else (larger, smaller)
    test = fit(frame, ours, "poisson", against=f"~ {other}").report["likelihood_ratio"]
    small, by_model = pooled(frame, smaller, "poisson"), pooled(frame, as_added, "poisson", "model")
    tested = [name for name in by_model.params.index if name not in small.params.index]
    model, sandwich = (one.cov_params().loc[tested, tested] for one in (by_model, pooled(frame, as_added, "poisson")))
    design_effect = np.linalg.eigvals(np.linalg.solve(model, sandwich)).real.mean()
    assert design_effect > 3 and test["df"] == len(tested)
    assert test["statistic"] == pytest.approx(2 * (by_model.llf - small.llf) / design_effect, rel=1e-5)


@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
@pytest.mark.parametrize("site_intercepts", [False, True])
def test_the_intercept_belongs_with_the_lines_of_an_interaction_alone(family, site_intercepts):
    frame = cohort()
    table = table_of(fit(frame, "sex:arm", family, site_intercepts=site_intercepts).report)
    frame["cell"] = (frame.sex + frame.arm).replace("MC", "0")
    expected = pooled(frame, "cell + site" if site_intercepts else "cell", family)
    ours = table.iloc[0], table.loc["sex=F:arm=A"]
    for row, name in zip(ours, ("(intercept)", "cell=FA"), strict=True):
        assert (row.estimate, row.std_error) == pytest.approx((expected.params[name], expected.bse[name]))
    assert ours[1].reference == "sex=M:arm=C"


@pytest.mark.parametrize("family", ["gaussian", "cox"])
@pytest.mark.parametrize(("arms_of_men", "reference"), [("BC", "C"), ("A", "C"), ("C", "A")])
def test_a_line_names_its_true_reference_after_a_collinear_level_is_dropped(family, arms_of_men, reference):
    frame = cohort().assign(sex=lambda rows: np.where(rows.arm.isin(list(arms_of_men)), "M", "F"))
    line = table_of(fit(frame, "sex + arm", family).report).loc["arm=B"]
    by_arm = pooled(frame, "arm", family)
    effects = dict(zip(by_arm.model.exog_names, np.asarray(by_arm.params), strict=True))
    assert line.reference == reference
    assert line.estimate == pytest.approx(effects["arm=B"] - effects.get(f"arm={reference}", 0))


def test_a_sites_estimate_that_says_nothing_is_not_estimable_and_out_of_q():
    frame = cohort()
    oslo = frame.site == "oslo"
    frame.loc[oslo, "bmi"] = np.random.default_rng(0).normal(27, 0.01, oslo.sum())
    report = fit(frame, "age + bmi", by_site=True).report
    assert [(row["site"], row["term"]) for row in report["by_site"] if row["estimate"] is None] == [("oslo", "bmi")]
    assert [one["sites"] for one in report["heterogeneity"]] == [3, 2]


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_fewer_rows_than_coefficients_are_named_as_the_cause(family):
    frame = cohort((6, 6)).assign(died=[0, 1] * 6)
    frame.loc[frame.index % 6 > 1, "crp"] = np.nan
    with pytest.raises(RunError, match=r"6 coefficients and only 4 rows.*missing value"):
        fit(frame, "age + crp + bmi + years + I(age * bmi)", family)
