"""The ways to name a strategy in Python, and a run's data frames."""

import numpy as np
import pandas as pd
import pytest
from kit.pages import code_blocks
from kit.paths import ROOT

from dsml_flower import InputError, compare, evaluate, run_plan, run_study, simulate
from dsml_flower.strategies import Regression

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RANDOM.normal(size=120), "arm": RANDOM.choice(["a", "b"], 120)})
ROWS["y"] = np.where(ROWS["x"] + RANDOM.logistic(size=120) > 0, "yes", "no")
STUDY = {"label": "y", "sites": 2}


def test_a_name_with_settings_is_the_object_with_them():
    expected = simulate(Regression(C=0.1), ROWS, **STUDY)
    for run in (
        simulate("newton", ROWS, C=0.1, **STUDY),
        simulate(ROWS, "newton", C=0.1, **STUDY),
        simulate(ROWS, strategy="newton", C=0.1, **STUDY),
        simulate("newton", data=ROWS, C=0.1, **STUDY),
        simulate(data=ROWS, strategy=Regression(C=0.1), **STUDY),
        simulate(None, ROWS, family="binomial", formula="y ~ arm + x", C=0.1, **STUDY),
    ):
        assert run.report["strategy"] == "newton" and run.result is not None
        pd.testing.assert_frame_equal(run.coefficients, expected.coefficients)


@pytest.mark.parametrize("strategy", ["newton", Regression()], ids=["name", "object"])
def test_a_measurement_is_fitted_as_the_command_fits_it(strategy):
    run = simulate(strategy, ROWS, label="x", sites=2)
    assert run.report["settings"]["family"] == "gaussian" and "taken for a measurement" in run.report["warnings"][0]


def test_labels_that_spell_a_strategy_are_labels():
    labels = ["newton", "dsvm"] * 60
    assert simulate("newton", (ROWS[["x"]].to_numpy().tolist(), labels), sites=2).report["classes"] == [
        "dsvm",
        "newton",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate("newtn", ROWS, **STUDY), "Did you mean 'newton'"),
        (lambda: simulate("newton", **STUDY), "needs the sites' data"),
        (lambda: compare(["newton", Regression()], **STUDY), "needs the sites' data"),
        (lambda: simulate(ROWS[["x"]], ROWS["y"]), "as one pair"),
        (lambda: simulate("a.csv", "b.csv", label="y"), "one list or mapping"),
        (lambda: simulate("newton", ROWS, strategy="dsvm"), "once each"),
        (lambda: simulate("newton", ROWS, gamma=1, **STUDY), "newton has no such setting"),
        (lambda: simulate(["newton", "dsvm"], ROWS, **STUDY), "use compare"),
        (lambda: run_study("newton", label="y"), "grid first"),
        (lambda: compare(Regression(family="poisson"), ROWS, family="gaussian", **STUDY), "one `family`"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_frames_hold_the_reports_figures():
    run = simulate("newton", ROWS[:100], cv="sites", test=ROWS[100:], unadjusted=True, **STUDY)
    stored = run.report["coefficients"][1]
    line = run.coefficients.loc[stored["term"]]
    assert (line["odds_ratio"], line["unadjusted_estimate"]) == (stored["odds_ratio"], stored["unadjusted"]["estimate"])
    assert run.coefficients.loc["arm=b", "reference"] == "a"
    scores = run.validation
    assert list(scores.index) == ["site-1", "site-2", "all sites", "test file"]
    assert scores.loc["test file", "auc"] == run.report["test"]["auc"]
    assert scores["auc_mean"].dropna().to_dict() == {
        "all sites": run.report["validation"]["two_stage"]["auc"]["estimate"]
    }
    evaluated = evaluate(run.model, ROWS[100:])
    assert evaluated.validation.loc["all sites", "auc"] == pytest.approx(scores.loc["test file", "auc"])


def test_a_run_without_a_table_says_how_to_get_one():
    run = simulate("one-shot-sgd", ROWS, **STUDY)
    assert not hasattr(run, "coefficients")
    with pytest.raises(InputError, match="cv=5"):
        _ = run.validation


@pytest.mark.slow
def test_a_plans_frames_are_by_analysis(tmp_path):
    ROWS.to_csv(tmp_path / "all.csv", index=False)
    (tmp_path / "plan.toml").write_text(
        'sites = 2\n[fit.odds]\nformula = "y ~ x"\ncv = 3\nclass-weight = { yes = 2 }\n[fit.means]\n'
        'formula = "x ~ arm"\nfamily = "gaussian"\n'
    )
    results = run_plan(tmp_path / "plan.toml", tmp_path / "all.csv", out=tmp_path / "out")
    assert (
        results.coefficients.loc[("means", "arm=b"), "estimate"]
        == results.reports["means"]["coefficients"][1]["estimate"]
    )
    assert results.validation.index.unique("analysis").tolist() == ["odds"]
    assert "fixed weights: 2 for yes" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_the_examples_of_the_python_page_run(capsys):
    for block in code_blocks((ROOT / "docs" / "python.md").read_text(), "python"):
        exec(block, {})
    assert "{'strategy__C': 1}" in capsys.readouterr().out
