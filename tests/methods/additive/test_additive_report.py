"""What the report and a manuscript say of fitted additive models."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from kit.manuscripts import text_of, written

from dsml_flower import evaluate, simulate
from dsml_flower.report.page import run_page
from dsml_flower.report.sharing import shared_with

pytestmark = pytest.mark.slow

UNDER_POLICY = {"site_column": "site", "policy": "clients/site.toml", "masked": True}


@cache
def patients():
    random = np.random.default_rng(0)
    n_rows = 1200
    rows = pd.DataFrame(
        {
            "site": random.choice(list("abc"), n_rows, p=[0.6, 0.3, 0.1]),
            "age": random.uniform(20, 90, n_rows).round(3),
            "marker": random.lognormal(size=n_rows).round(3),
            "treated": random.integers(2, size=n_rows),
        }
    )
    score = ((rows.age - 55) / 25) ** 2 - 1 + (2 * rows.treated - 1) * np.log(rows.marker)
    rows["died"] = 1 * (random.logistic(size=n_rows) < score)
    rows.loc[::6, "age"] = np.nan
    return rows


@cache
def fitted():
    return simulate("additive", patients(), label="died", **UNDER_POLICY)


def test_the_stored_terms_give_the_models_scores_and_their_importance():
    rows = patients().drop(columns=["site", "died"])
    report = fitted().report

    def position(column, cells):
        edges = [cell["up_to"] for cell in cells if cell.get("up_to") is not None]
        return np.where(rows[column].isna(), len(cells) - 1, np.searchsorted(edges, rows[column]))

    shares = {}
    for curve in report["curves"]:
        values = np.array([cell["share"] for cell in curve["cells"]])
        shares[curve["column"],] = values[position(curve["column"], curve["cells"])]
    for pair in report["pairs"]:
        values = np.array([cell["share"] for cell in pair["cells"]])[pair["cell_of_crossing"]]
        shares[tuple(pair["columns"])] = values[tuple(map(position, pair["columns"], pair["bands"]))]

    assert np.ptp(fitted().model.decision_function(rows) - sum(shares.values())) < 1e-9
    assert report["importance"][0]["columns"] == ["marker", "treated"]
    for term in report["importance"]:
        assert term["importance"] == pytest.approx(np.abs(shares[tuple(term["columns"])]).mean(), rel=0.05)


def test_no_extreme_and_no_exact_count_is_stored_and_a_site_sees_the_page(tmp_path):
    run = fitted()
    run.save(tmp_path)
    terms = [*run.report["curves"], *run.report["pairs"]]
    assert {cell["patients"] % 5 for term in terms for cell in term["cells"]} == {0}
    stored = json.dumps(terms) + (tmp_path / "curves.csv").read_text()
    for column in ("age", "marker"):
        for extreme in patients()[column].agg(["min", "max"]):
            assert f"{extreme}," not in stored
    assert "Pairs of columns" in run_page(shared_with(run._contents, "c"), "")


def test_nothing_says_that_a_gap_was_imputed():
    scored = evaluate(fitted().model, patients(), site_column="site")
    for result in (fitted(), scored):
        page = run_page(result._contents, "")
        assert "Kept " in page
        assert "Missing values were not imputed." in page
        assert "Imputed" not in page


def test_a_manuscript_has_the_method_the_table_and_the_figures(tmp_path):
    manuscript = written(tmp_path, {"risk": fitted()}, names={"age": "Age (years)", "died": "death"})
    assert "The model was an additive logistic regression of death on age, marker and treated." in manuscript.paper
    assert "Odds ratio for death, by predictor" in manuscript.paper
    assert "Pairs of predictors in the model of death" in manuscript.paper
    assert "Age (years) |" in manuscript.paper
    assert "replaced by its mean" not in manuscript.paper


def test_a_manuscript_names_the_model_that_auto_delivered():
    rows = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, size=(600, 3)), columns=list("xyz"))
    rows["label"] = 1 * (rows.prod(axis=1) > 0)  # No sum of pairs can tell these classes apart.
    text = text_of({"model": simulate("auto", rows, label="label", sites=2)}).text
    assert "The model was a support vector machine" in text
    assert "radial basis kernel on the standardised predictors (C=10" in text
    assert "The comparison of models selected the support vector machine (table S1)." in text
