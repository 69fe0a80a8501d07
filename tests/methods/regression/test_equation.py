"""The page's equation, evaluated as a reader would, gives what the model predicts."""

import html
import json
import re

import numpy as np
import pytest
from kit.effects import trial_without_ids
from kit.regression import fit

_STRING = r'"(?:[^"\\]|\\.)*"'


def equation_in(run, folder):
    run.save(folder)
    text = re.search(r'<pre id="equation">(.*?)</pre>', (folder / "report.html").read_text(), re.DOTALL)[1]
    return html.unescape(text).replace("\n    ", " ").splitlines()


def evaluated(lines, rows):
    """Return each line's value in each row, by what stands before its last equals sign."""
    names = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "max": np.maximum, "rows": rows, **rows}
    names |= {f"u{position}": 0 for position in range(1, 4)}
    for line in lines:
        if not line or " ~ " in line or line.startswith("risk by t"):
            continue
        line = re.sub(rf"\[`?([^=`]+?)`? = ({_STRING})\]", lambda m: f"(rows[{m[1]!r}].astype(str)=={m[2]})", line)
        line = re.sub("`([^`]*)`", r'rows["\1"]', line).replace("^", "**")
        line, _, stratum = line.partition(" where ")
        line, _, site = line.partition(" at ")
        name, _, arithmetic = line.rpartition(" = ")
        value = eval(arithmetic, names) + np.zeros(len(rows))
        if site.startswith("site "):
            value = np.where(rows.site == json.loads(site.removeprefix("site ")), value, np.nan)
        if stratum:
            column, level = stratum.split("=")
            value = np.where(rows[column] == level, value, np.nan)
        earlier = names.get(name, value) if site or stratum else value
        names[name] = np.where(np.isnan(earlier), value, earlier)
    return names


def new_rows():
    """Some lie far beyond the outer knots."""
    return trial_without_ids().assign(bmi=lambda rows: 27 + 2 * (rows.bmi - 27))


@pytest.mark.parametrize(
    ("terms", "settings", "name"),
    [
        ("spline(bmi, 4) * sex + log(crp) + I(age / years) + age:arm + age + C(grade)", {}, 'P(died = "1")'),
        ("age + arm", {"C": 0.05, "scaling": "none", "reference": {"arm": "B"}}, 'P(died = "1")'),
        ("0 + arm + sex + age", {"l1": 0.02}, 'P(died = "1")'),
        ("age + arm:sex", {"reference": {"died": "1"}}, 'P(died = "0")'),
        ("age + arm", {"class_weight": "balanced", "probability": True}, "recalibrated"),
    ],
)
def test_a_logistic_equation(terms, settings, name, tmp_path):
    run = fit(trial_without_ids(), terms, **settings)
    expected = run.model.predict_proba(new_rows())[:, 0 if '"0"' in name else 1]
    np.testing.assert_allclose(evaluated(equation_in(run, tmp_path), new_rows())[name], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("terms", "family", "name"),
    [
        ("log(weight) ~ spline(age, 3):spline(bmi, 2) + arm", "gaussian", "mean of log(weight)"),
        ("age * sex", "poisson", "mean of falls"),
        ("falls ~ age + sex", "negative-binomial", "mean of falls"),
        ("age + sex + (1 + age | ward)", "gaussian", "mean of weight"),
        ("spline(age, 3) + sex", "cox", "hazard ratio"),
    ],
)
@pytest.mark.slow
def test_the_equation_of_a_mean_or_a_hazard(terms, family, name, tmp_path):
    run = fit(trial_without_ids(), terms, family)
    lines = equation_in(run, tmp_path)
    np.testing.assert_allclose(evaluated(lines, new_rows())[name], run.model.predict(new_rows()), rtol=1e-6)
    assert any(line.startswith("u2 ~ normal") for line in lines) == ("|" in terms)


@pytest.mark.filterwarnings("ignore:The sites. median baseline", "ignore:The random effects were set to 0")
@pytest.mark.parametrize("site_intercepts", [False, True])
@pytest.mark.parametrize("family", ["binomial", "ordinal"])
@pytest.mark.slow
def test_the_equations_of_several_classes(family, site_intercepts, tmp_path):
    settings = {"levels": {"grade": [1, 2, 3]}} if family == "ordinal" else {"reference": {"grade": "2"}}
    run = fit(trial_without_ids(), "grade ~ age + sex", family, site_intercepts=site_intercepts, **settings)
    lines = equation_in(run, tmp_path)
    for site in ("leeds", None):
        rows = new_rows().assign(site=site)
        values = evaluated(lines, rows)
        expected = run.model.predict_proba(rows.drop(columns="site"), site=site if site_intercepts else None)
        if family == "ordinal":
            ours = [values[f'P(grade = "{grade}" or lower)'] for grade in (1, 2)]
            expected = expected.cumsum(axis=1)[:, :2]
        else:
            ours = [values[f'P(grade = "{grade}")'] for grade in (1, 2, 3)]
        np.testing.assert_allclose(np.transpose(ours), expected, atol=1e-7)


@pytest.mark.slow
def test_the_recalibration_of_several_classes(tmp_path):
    settings = {"reference": {"grade": "2"}, "class_weight": "balanced", "probability": True}
    run = fit(trial_without_ids(), "grade ~ age + sex", **settings)
    rows = new_rows().head(1)
    values = evaluated(equation_in(run, tmp_path), rows)
    residuals = np.zeros((3, 3))  # by pair and class
    for pair, (a, b) in enumerate([(0, 1), (0, 2), (1, 2)]):
        (r,) = values[f'r("{b + 1}", "{a + 1}")']
        residuals[pair, [a, b]] = r, r - 1
    least = np.linalg.solve(residuals.T @ residuals + 1, np.ones(3))
    np.testing.assert_allclose(least / least.sum(), run.model.predict_proba(rows)[0], atol=1e-7)


def test_a_survival_equation_has_each_stratums_baseline(tmp_path):
    run = fit(trial_without_ids(), "age + arm + strata(sex)", "cox", times=[30, 60])
    lines = equation_in(run, tmp_path)
    values = evaluated(lines, new_rows())
    assert lines[-1] == "risk by t = 1 - S0(t)^exp(eta)"
    risks = [1 - values[f"S0({time})"] ** np.exp(values["eta"]) for time in (30, 60)]
    np.testing.assert_allclose(np.transpose(risks), run.model.predict(new_rows(), times=[30, 60]), atol=1e-7)


def test_names_stay_text(tmp_path):
    rows = trial_without_ids().rename(columns={"age": "<b>age (y)"}).replace({"arm": {"B": '<script>"B"'}})
    run = fit(rows, "`<b>age (y)` + arm")
    values = evaluated(equation_in(run, tmp_path), rows)
    np.testing.assert_allclose(values['P(died = "1")'], run.model.predict_proba(rows)[:, 1], atol=1e-7)
    assert not re.search("<script|<b>age", (tmp_path / "report.html").read_text())
