import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from kit.logistic import assert_equal_fits, assert_limit_fit, design, logit, separated_rows
from kit.methods import encoded, frame_of, run
from kit.regression import table_of
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_wine, make_classification
from sklearn.linear_model import LogisticRegression

from dsml_flower.methods.regression.report import coefficient_tables
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.support.errors import InputError, RunError


def patients(seed, rows=400):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.normal(60, 12, rows),
            "dose": random.lognormal(0, 1, rows),
            "ward": random.choice(list("abcd"), rows, p=[0.4, 0.3, 0.2, 0.1]),
        }
    )
    odds = (table["age"] - 60) / 12 * random.normal() + 0.4 * table["dose"] + (table["ward"] == "b") - 1
    return table.assign(label=(random.random(rows) < expit(odds)).astype(int))


def test_the_whole_table_equals_statsmodels():
    table = patients(0)
    report = run(NewtonLogistic(reference={"ward": "c"}), table, skew=0.5).report
    ours, fit = table_of(report), logit(design(table, {"ward": "c"}), table["label"])
    assert list(ours.index) == list(fit.params.index)
    assert_equal_fits(ours, fit.params, fit.bse)
    np.testing.assert_allclose(ours["p_value"], fit.pvalues, rtol=1e-5)
    np.testing.assert_allclose(ours["odds_ratio"], np.exp(fit.params), rtol=1e-6)
    np.testing.assert_allclose(ours[["ci_low", "ci_high"]], np.exp(fit.conf_int()), rtol=1e-6)
    assert ours.loc["ward=a", "reference"] == "c"
    assert report["trips"] <= 10


@pytest.mark.parametrize("base", [0, 2])
def test_multinomial_equals_statsmodels(base):
    X, y = make_classification(900, 5, n_informative=4, n_redundant=0, n_classes=4, flip_y=0.1, random_state=0)
    table, order = frame_of(10 * X + 3, y), [base, *(k for k in range(4) if k != base)]
    report = run(NewtonLogistic(reference={"label": str(base)}), table, skew=0.1).report
    fit = sm.MNLogit(np.argsort(order)[y], design(table).to_numpy()).fit(disp=False, tol=1e-12)
    assert_equal_fits(table_of(report), fit.params.T.ravel(), fit.bse.T.ravel())
    assert report["trips"] <= 12


@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_a_penalty_means_what_it_does_in_scikit_learn(load, C):
    table = frame_of(*load(return_X_y=True))
    X = encoded(table)[0]
    peer = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-13, max_iter=200).fit(X, table["label"])
    model = run(NewtonLogistic(C=C), table, skew=0.1).model
    np.testing.assert_allclose(model.predict_proba(table), peer.predict_proba(X), atol=1e-6)


def awkward_sites(seed):
    """Rare levels of one outcome, a site of 3 rows, a site of one class, and constant and duplicate columns."""
    random = np.random.default_rng(seed)
    table = patients(seed, int(random.integers(60, 600)))
    for level in random.choice(["a0", "e", "f"], random.integers(0, 4), replace=False):
        chosen = random.choice(len(table), random.integers(1, 12), replace=False)
        table.loc[chosen, "ward"], table.loc[chosen, "label"] = level, random.integers(2)
    if seed % 3 == 0:  # a measurement that is positive in cases only
        table["marker"] = table["label"] * random.exponential(size=len(table)) * (random.random(len(table)) < 0.2)
    if seed % 5 == 0:  # the reference level itself has one outcome
        table.loc[table["ward"] == "a", "label"] = 0
    table = table.assign(constant=7.0, months=12 * table["age"] + 1)
    sites = random.choice(["big", "small"], len(table), p=[0.8, 0.2]).astype("U9")
    sites[np.flatnonzero(table["label"] == 1)[:6]] = "cases"
    sites[-3:] = "three"
    return table, sites


@pytest.mark.parametrize("seed", range(16))
def test_awkward_tables_reach_the_limit_of_the_likelihood(seed):
    table, sites = awkward_sites(seed)
    own = seed % 2 == 1
    report = run(NewtonLogistic(site_intercepts=own), dict(list(table.groupby(sites)))).report
    X = design(table, sites=sites if own else None)
    assert_limit_fit(report, X, table["label"], separated_rows(X, table["label"]))
    assert report["trips"] <= (25 if "marker" in table else 15)


@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1), (0, 1e9), (0, 1e-9)])
def test_units_do_not_matter(shift, factor):
    table = patients(1).round({"age": 0})
    fit = logit(design(table), table["label"])
    ours = table_of(run(NewtonLogistic(), table.assign(age=table["age"] * factor + shift), numeric="age").report)
    ours.loc["age", ["estimate", "std_error"]] *= factor
    assert_equal_fits(ours[1:], fit.params[1:], fit.bse[1:])


@pytest.mark.parametrize("seed", range(6))
def test_complete_separation_is_no_result(seed):
    table = patients(seed, 40 * 2**seed)
    table["label"] = (table["age"] + 5 * table["dose"] > 65).astype(int)
    with pytest.raises(RunError, match=r"separate the classes completely.*C=1"):
        run(NewtonLogistic(), table)
    assert np.mean(run(NewtonLogistic(C=1), table).model.predict(table) == table["label"]) > 0.9


def test_a_reference_level_with_one_outcome_is_named():
    table = patients(0)
    table.loc[table["ward"] == "a", "label"] = 0
    assert "reference level 'a' of 'ward'" in " ".join(run(NewtonLogistic(), table).report["notes"])
    report = run(NewtonLogistic(reference={"ward": "b"}), table).report
    assert report["not_estimable"] == ["ward=a"]
    assert "reference level" not in " ".join(report["notes"])


def test_an_odds_ratio_near_one_is_printed_with_its_digits():
    table = patients(0).assign(dose=lambda table: 10_000 * table["dose"])
    fit = logit(design(table), table["label"])
    lines = coefficient_tables.lines_of(run(NewtonLogistic(), table)._contents.sections[0].estimates.coefficients)
    fits = [coefficient_tables.POOLED]
    rows = coefficient_tables.table(
        lines, "binomial", fits, coefficient_tables.format_for(lines, "binomial", fits)
    ).rows
    (line, row), *_ = ((line, row) for line, row in zip(lines, rows, strict=True) if line.name.startswith("dose"))
    assert np.log(float(row[3])) / line.units == pytest.approx(fit.params["dose"], rel=0.05)


def test_a_site_with_no_complete_row_is_named(caplog):
    table = patients(0).assign(hospital=np.resize(["north", "south", "west"], 400))
    table.loc[table["hospital"] == "west", "age"] = np.nan
    report = run(NewtonLogistic(), table, sites=None, site_column="hospital", complete_cases=True).report
    assert [site["name"] for site in report["sites"]] == ["north", "south"]
    assert "No row is left of site 'west'" in caplog.text


def test_an_unfinished_fit_is_no_result():
    with pytest.raises(RunError, match="did not converge in 1 trip"):
        run(NewtonLogistic(rounds=1), patients(0))


@pytest.mark.parametrize("reference", [{"ward": "z"}, {"age": "60"}, {"label": "7"}])
def test_an_unknown_reference_is_refused(reference):
    with pytest.raises(InputError, match="`reference` names"):
        run(NewtonLogistic(reference=reference), patients(0))


def test_the_handler_starts_without_the_heavy_libraries():
    code = "import sys, dsml_flower.methods.regression.site; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"numba", "scipy", "sklearn", "pandas"} & set(loaded)


CODES = ["cp", "restecg", "slope", "thal"]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("codes", [[], CODES])
def test_heart_hospitals(data_dir, codes, complete, own):
    files = {path.stem: path for path in sorted((data_dir / "heart").glob("*.csv"))}
    drop = ["ca", "chol", "slope", "thal"] * complete  # or three hospitals would have next to no rows
    codes = [name for name in codes if name not in drop]
    table = pd.concat({site: pd.read_csv(path, na_values="?") for site, path in files.items()})
    table = table.assign(chol=table["chol"].replace(0, np.nan), label=table["label"] > 0).drop(columns=drop)
    table = table.dropna() if complete else table
    table = table.assign(**{name: table[name].map("{:.0f}".format, na_action="ignore") for name in codes})
    references = {"cp": "4"} if codes and own else {}
    options = {"drop": drop, "complete_cases": complete, "categorical": codes, "missing": [] if complete else "chol=0"}
    report = run(
        NewtonLogistic(site_intercepts=own, reference=references), files, positive=[1, 2, 3, 4], **options
    ).report
    X = design(table, references, table.index.get_level_values(0).to_numpy() if own else None)
    assert_limit_fit(report, X, table["label"], separated_rows(X, table["label"]), has_errors=complete)
    assert report["trips"] <= 10


@pytest.mark.slow
@pytest.mark.parametrize("skew", [None, 0.1])
def test_adult_names_what_cannot_be_estimated(public, skew):
    train = public("adult")[0]
    report = run(NewtonLogistic(), train, skew=skew).report
    assert (len(report["collinear"]), len(report["not_estimable"])) == (2, 5)
    assert report["trips"] <= 12
    table = train.replace("?", np.nan)
    X, y = design(table), (table["label"] == ">50K").to_numpy()
    one_outcome = [name for name in X if "=" in name and len(set(y[X[name] == 1])) == 1]
    assert len(one_outcome) == 5
    assert_limit_fit(report, X, y, X[one_outcome].any(axis=1).to_numpy(), has_errors=False)
