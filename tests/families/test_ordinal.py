"""Ordered classes: their order, the test of proportional odds, predictions and measures."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from kit.families import GRADES, clinic
from kit.paths import KIT_POLICY
from kit.regression import sites_of, table_of
from kit.running import command
from scipy.special import expit

from dsml_flower import InputError, RunError, evaluate, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.families import family_named
from dsml_flower.strategies import Regression

ROWS = clinic().drop(columns="ward")
TERMS = "age + sex + arm"


def fit(sites, formula=f"score ~ {TERMS}", site_intercepts=False, **settings):
    sites = sites_of(sites) if isinstance(sites, pd.DataFrame) else sites
    return simulate(Regression(family="ordinal", site_intercepts=site_intercepts), sites, formula=formula, **settings)


@cache
def usual(site_intercepts=False):
    return fit(ROWS, site_intercepts=site_intercepts, masked=True)


def assert_usual(report, classes):
    assert report["classes"] == classes
    np.testing.assert_allclose(table_of(report).estimate, table_of(usual().report).estimate, rtol=1e-6)


def graded(order_by_site):
    sites = sites_of(ROWS)
    return {
        site: rows.assign(grade=pd.Categorical(rows.grade, order_by_site.get(site, GRADES), ordered=True))
        for site, rows in sites.items()
    }


def test_the_order_is_that_of_levels_or_of_an_ordered_category_or_of_the_numbers():
    assert_usual(fit(ROWS, f"grade ~ {TERMS}", levels={"grade": GRADES}).report, GRADES)
    assert_usual(fit(graded({}), f"grade ~ {TERMS}").report, GRADES)
    numbers = ROWS.assign(score=np.array([-10, -2, 0.25, 0.5, 10])[ROWS.score])
    assert_usual(fit(numbers).report, ["-10", "-2", "0.25", "0.5", "10"])


def test_the_codes_of_a_labelled_file_settle_what_no_site_holds_side_by_side(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    files = []
    for site, lacking in (("bern", 1), ("leeds", 2)):
        rows = ROWS.loc[(ROWS.site == site) & (ROWS.score != lacking), ["score", "age"]]
        files.append(tmp_path / f"{site}.sav")
        pyreadstat.write_sav(rows, files[-1], variable_value_labels={"score": dict(enumerate(GRADES))})
    assert fit(files, "score ~ age").report["classes"] == GRADES


def test_an_order_that_is_unknown_or_in_dispute_is_refused():
    with pytest.raises((InputError, RunError), match=r"'grade' has no order: it holds 'fatal', .*levels"):
        fit(ROWS, "grade ~ age")
    with pytest.raises((InputError, RunError), match="order the classes of 'grade' differently"):
        fit(graded({"leeds": GRADES[::-1]}), "grade ~ age")
    sites = graded({})
    apart = {"bern": sites["bern"].query("score != 1"), "leeds": sites["leeds"].query("score != 2")}
    with pytest.raises((InputError, RunError), match="no site's file says whether 'mild' is below or above 'moderate'"):
        fit(apart, "grade ~ age")


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("score ~ age - 1", {}, "cannot do without one"),
        ("score ~ age", {"positive": 4}, "makes two classes"),
        ("score ~ age", {"reference": {"score": "2"}}, "Ordered classes have no"),
    ],
)
def test_what_ordered_classes_cannot_take_is_refused(formula, settings, message):
    method = Regression(family="ordinal", reference=settings.pop("reference", None))
    with pytest.raises(InputError, match=message):
        simulate(method, sites_of(ROWS), formula=formula, **settings)


def score_test(report, tested, with_sites):
    """Rao's statistic on the pooled rows, with each row's probabilities differentiated numerically."""
    estimates = table_of(report).estimate
    X = pd.DataFrame(
        {"age": ROWS.age - 60, "sex=M": ROWS.sex == "M", "arm=B": ROWS.arm == "B", "arm=C": ROWS.arm == "C"}
    )
    X = X.astype(float)
    linear = X.to_numpy() @ estimates[X.columns].to_numpy() + 60 * estimates["age"]
    thresholds = estimates.filter(like="|").to_numpy()
    common = X.to_numpy()
    if with_sites:
        thresholds = np.append(0, thresholds)
        linear += estimates["(intercept) site=" + ROWS.site].to_numpy()
        common = np.column_stack([common, pd.get_dummies(ROWS.site, drop_first=True)])
    at_cut = np.eye(len(thresholds))
    moves = [np.outer(column, at_cut.sum(axis=0)) for column in common.T]
    moves += [np.outer(np.ones(len(X)), cut) for cut in at_cut]
    moves += [np.outer(X[name], cut) for name in tested for cut in at_cut[1:]]

    def probabilities(move):
        return np.diff(expit(thresholds - linear[:, None] + move), prepend=0, append=1)

    slopes = np.array([(probabilities(1e-6 * move) - probabilities(-1e-6 * move)) / 2e-6 for move in moves])
    relative = slopes / probabilities(0)
    score = relative[:, np.arange(len(X)), ROWS.score].sum(axis=1)
    return score @ np.linalg.solve(np.einsum("irk,jrk->ij", relative, slopes), score)


@pytest.mark.parametrize("site_intercepts", [False, True])
def test_the_score_tests_are_those_of_the_pooled_rows(site_intercepts):
    report = usual(site_intercepts).report
    tested = {"age": ["age"], "sex": ["sex=M"], "arm": ["arm=B", "arm=C"], "global": ["age", "sex=M", "arm=B", "arm=C"]}
    assert [test["term"] for test in report["proportional_odds"]] == list(tested)
    for test in report["proportional_odds"]:
        assert test["df"] == 3 * len(tested[test["term"]])
        assert test["statistic"] == pytest.approx(score_test(report, tested[test["term"]], site_intercepts), rel=1e-5)


def test_odds_that_are_not_proportional_are_warned_of():
    spread = ROWS.score.where(ROWS.sex == "F", ROWS.score.map({0: 0, 1: 0, 2: 2, 3: 4, 4: 4}))
    warnings = " ".join(fit(ROWS.assign(score=spread)).report["warnings"])
    assert "The odds do not seem proportional (p < 0.05), above all for 'sex'" in warnings


@pytest.mark.parametrize("masked", [False, True])
def test_a_test_that_is_too_wide_for_a_policy_does_not_stop_the_fit(masked):
    policy = Policy(max_hessian_columns_per_row=0.1)
    report = fit(ROWS[ROWS.site.isin(["bern", "leeds"])], policy=policy, masked=masked).report
    assert "proportional_odds" not in report
    assert any("not tested: the test's 20 parameters are too many" in note for note in report["notes"])


@pytest.mark.parametrize("site", [None, "leeds"])
def test_predictions_follow_from_the_table_in_the_file_and_in_onnx(site, tmp_path):
    run = usual(site_intercepts=site is not None)
    estimates = table_of(run.report).estimate
    linear = estimates["age"] * ROWS.age + estimates["sex=M"] * (ROWS.sex == "M")
    linear += estimates["arm=B"] * (ROWS.arm == "B") + estimates["arm=C"] * (ROWS.arm == "C")
    thresholds = estimates.filter(like="|").to_numpy()
    if site:
        thresholds = np.append(0, thresholds) - estimates[f"(intercept) site={site}"]
    expected = np.diff(expit(thresholds - linear.to_numpy()[:, None]), prepend=0, append=1)

    run.model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(load_model(tmp_path / "model.npz").predict_proba(ROWS, site=site), expected)
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    flags = ("--site", site) if site else ()
    command("predict", tmp_path / "model.npz", tmp_path / "rows.csv", *flags, "--out", tmp_path / "p.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")[[f"p_{grade}" for grade in range(5)]], expected)

    onnxruntime = pytest.importorskip("onnxruntime")
    run.model.to_onnx(tmp_path / "model.onnx", site=site)
    feed = {name: ROWS[[name]].to_numpy(float if name == "age" else object) for name in ("age", "sex", "arm")}
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(probabilities, expected)


def test_the_concordance_is_over_a_sites_pairs_of_different_classes():
    rows = ROWS[ROWS.site != "pisa"]
    model = usual().model
    risks = np.round(model.predict_proba(rows)[:, -1], 12)
    is_pair = (rows.score.to_numpy()[:, None] > rows.score.to_numpy()) & (
        rows.site.to_numpy()[:, None] == rows.site.to_numpy()
    )
    expected = (np.sign(risks[:, None] - risks)[is_pair].mean() + 1) / 2
    scored = evaluate(model, sites_of(rows), policy=KIT_POLICY)
    assert scored.report["validation"]["overall"]["concordance"] == pytest.approx(expected)
    assert str(scored).startswith("Concordance")


def test_two_classes_give_the_logistic_fit():
    rows = ROWS.assign(score=1 * (ROWS.score > 1))
    ours = table_of(fit(rows).report)
    logistic = table_of(simulate(Regression(), sites_of(rows), formula=f"score ~ {TERMS}").report)
    np.testing.assert_allclose(ours.estimate, logistic.estimate * [-1, 1, 1, 1, 1], rtol=1e-6)
    np.testing.assert_allclose(ours.std_error, logistic.std_error, rtol=1e-6)


def test_sites_at_either_end_of_the_scale_have_no_intercept_and_change_no_slope():
    ends = ROWS.head(20).assign(site=["first", "last"] * 10, score=[0, 4] * 10)
    report = fit(pd.concat([ROWS, ends]), site_intercepts=True).report
    expected = table_of(usual(site_intercepts=True).report)
    np.testing.assert_allclose(table_of(report).estimate[expected.index], expected.estimate, rtol=1e-6)
    warnings = " ".join(report["warnings"])
    assert "'first' has no row above '0'" in warnings and "'last' has no row below '4'" in warnings


def test_the_probabilities_derivatives_are_their_slopes():
    linear = np.array([-2.0, 0.3, 4.0])
    gaps = np.array([0.4, 1.5])
    mean_terms = family_named("ordinal").mean_terms
    probabilities, by_linear, by_gap = mean_terms(linear, gaps)
    np.testing.assert_allclose(by_linear, (mean_terms(linear + 1e-7, gaps)[0] - probabilities) / 1e-7, atol=1e-6)
    for index, move in enumerate(1e-7 * np.eye(2)):
        numeric = (mean_terms(linear, gaps + move)[0] - probabilities) / 1e-7
        np.testing.assert_allclose(by_gap[:, :, index], numeric, atol=1e-6)
