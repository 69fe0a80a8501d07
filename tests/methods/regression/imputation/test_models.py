"""Imputed studies as a statistician meets them: further models against R, and columns with nothing to impute."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.chained import visits, with_gaps
from kit.chained_models import CASES
from kit.gaps import hospitals
from kit.policies import MASKED_ON_TOTALS
from kit.running import command

from dsml_flower import InputError, simulate
from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.strategies import Regression

ANSWERS = json.loads(Path(__file__).with_name("models_answers.json").read_text())
ANSWERS |= json.loads(Path(__file__).with_name("smcfcs_answers.json").read_text())
FIGURES = ("estimate", "std_error", "monte_carlo_error")


@pytest.fixture
def short_chains(monkeypatch):
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_masked_estimates_and_errors_are_those_of_r(name):
    rows, settings = CASES[name]
    run = simulate(Regression(), rows(), site_column="site", impute=8, **settings, **MASKED_ON_TOTALS)
    lines = [line for line in run.report["coefficients"] if line["std_error"] and line["term"] != "(intercept)"]
    estimates, errors, chance = (np.array([line[key] for line in lines]) for key in FIGURES)
    expected = ANSWERS[name]
    # So few imputations are quick, and leave a Monte Carlo error beyond the tolerances of 0.3 and 10%.
    assert np.all(np.abs(estimates - expected["estimates"]) < 0.3 * errors + 2 * chance)
    assert errors == pytest.approx(np.atleast_1d(expected["errors"]), rel=0.25)


def test_with_nothing_missing_it_is_the_plain_fit(tmp_path):
    imputed, plain = (simulate(Regression(), hospitals(), formula="died ~ age", impute=count) for count in (5, None))
    assert imputed.report["coefficients"] == plain.report["coefficients"]
    assert imputed.report["aic"] == plain.report["aic"]
    assert "nothing was imputed" in str(imputed)
    imputed.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "No value of a predictor was missing." in page
    assert "Rubin" not in page and "complete cases" not in page


def test_with_nothing_missing_a_weighted_description_is_the_plain_one(tmp_path):
    table = pd.concat(hospitals(with_gaps=False), names=["site"])[["age", "bmi", "smoker"]].droplevel(1)
    table.to_csv(tmp_path / "all.csv")
    flags = ["--site-column", "site", "--propensity", "smoker ~ age + bmi", "--impute", 5, "--out", tmp_path / "out"]
    result = command("describe", tmp_path / "all.csv", *flags)
    assert "nothing was imputed" in result.out + result.err
    assert "imputations" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(("tick", "blank"), [(1.0, "0"), ("yes", "no")])
def test_a_box_that_is_ticked_or_empty_is_refused_with_its_recode(tick, blank):
    sites = {name: rows.assign(box=rows["smoker"].map({1: tick})) for name, rows in hospitals().items()}
    with pytest.raises(InputError, match=f"'box' has just one value.*box:={blank}"):
        simulate(Regression(), sites, formula="died ~ age + box", impute=2)
    run = simulate(Regression(), sites, formula="died ~ age + box", impute=2, recode=[f"box:={blank}"])
    assert run.report["missing_values"]["columns"] == []


def test_visits_are_not_called_patients(short_chains):
    table = with_gaps(visits(1, n_patients=30), ["sbp"], "score")
    settings = {"formula": "score ~ sbp + (1 | patient)", "family": "gaussian", "site_column": "site", "impute": 2}
    text = str(simulate(Regression(), table, **settings))
    assert "rows without a value" in text
    assert "0 incomplete" not in text and "any of these" not in text
