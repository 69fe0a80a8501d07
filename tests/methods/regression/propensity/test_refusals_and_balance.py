"""What a weighted study refuses, what it warns of, and the balance that it reports."""

import numpy as np
import pytest
from kit.confounded import SCORE, confounded, line_of, weighted_fit

from dsml_flower import InputError, RunError, simulate
from dsml_flower.strategies import OneShotSGD, Regression

UNMASKED = {"policy": None, "masked": None}
TABLE = confounded()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"propensity": "~ age"}, "treatment's column on the left"),
        ({"propensity": "treated ~ ."}, "takes no dot"),
        ({"propensity": "treated ~ site"}, "names no confounder"),
        ({"propensity": "treated ~ age * site"}, "add the site by itself"),
        ({"propensity": "treated ~ age + (1 | site)"}, r"add \+ site"),
        ({"propensity": "treated ~ age + died"}, "'died' is part of the outcome"),
        ({"propensity": "treated ~ age + I(treated * age)"}, "is the treatment"),
        ({"propensity": "treated ~ days", "family": "cox", "time": "days"}, "'days' is part of the outcome"),
        ({"formula": "died ~ age"}, "must have that as a term"),
        ({"formula": "died ~ treated + C(age)"}, r"Write C\(age\)"),
        ({"formula": "died ~ treated + (1 | site)"}, "a random term"),
        ({"firth": True}, "firth"),
        ({"l1": 0.1}, "l1"),
        ({"se": "model"}, "errors are wrong"),
        ({"cv": 5}, "cannot be combined with `cv`"),
        ({"C": [1, 2]}, "a list of values"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(settings, words):
    with pytest.raises(InputError, match=words):
        weighted_fit(TABLE, **{"formula": "died ~ treated"} | settings)


def test_only_a_regression_is_weighted():
    with pytest.raises(InputError, match="`propensity` cannot be combined with one-shot-sgd"):
        simulate(OneShotSGD(), TABLE, formula="died ~ treated", propensity=SCORE, site_column="site")


def test_a_score_makes_a_regression_the_default_and_asks_for_its_formula():
    with pytest.raises(InputError, match='as in "died ~ treated"'):
        simulate(TABLE, label="died", propensity=SCORE, site_column="site")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("treatments", "words"),
    [
        (TABLE["treated"].map({0: "stent", 1: "bypass"}), "Which of .* are the treated"),
        (TABLE["treated"] + 1, "other numbers than 0 and 1"),
        (TABLE["grade"].map({1: "none", 2: "low", 3: "high"}), "compares two groups"),
    ],
)
def test_the_treated_must_be_evident(treatments, words):
    with pytest.raises(InputError, match=words):
        weighted_fit(TABLE.assign(treated=treatments), "died ~ treated", **UNMASKED)


@pytest.mark.slow
def test_declared_levels_say_who_is_treated():
    named = TABLE.assign(treated=TABLE["treated"].map({0: "stent", 1: "bypass"}))
    settings = {"estimand": "att", **UNMASKED}

    run = weighted_fit(named, "died ~ treated", levels={"treated": ["stent", "bypass"]}, **settings)

    expected = line_of(weighted_fit(TABLE, "died ~ treated", **settings))["estimate"]
    assert line_of(run, "treated=bypass")["estimate"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_study_without_overlap_stops_unless_its_estimand_needs_none():
    never_treated = TABLE.assign(treated=TABLE["treated"] * (TABLE["site"] != "c"))
    settings = {"propensity": f"{SCORE} + site"}

    with pytest.raises(RunError, match=r"(?s)do not overlap: over 5%.*ato.*where"):
        weighted_fit(never_treated, "died ~ treated", **settings)
    with pytest.raises(RunError, match="tell them apart"):
        weighted_fit(TABLE.assign(treated=(TABLE["age"] > 60).astype(int)), "died ~ treated", **UNMASKED)

    overlap = weighted_fit(never_treated, "died ~ treated", estimand="ato", **settings)
    without_it = weighted_fit(TABLE[TABLE["site"] != "c"], "died ~ treated", estimand="ato", **settings)
    assert line_of(overlap)["estimate"] == pytest.approx(line_of(without_it)["estimate"], abs=1e-7)
    assert line_of(overlap)["std_error"] == pytest.approx(line_of(without_it)["std_error"], abs=1e-6)
    assert "Add + site" in str(weighted_fit(never_treated, "died ~ treated", **UNMASKED))


@pytest.mark.parametrize("estimand", ["ate", *(pytest.param(name, marks=pytest.mark.slow) for name in ("att", "ato"))])
def test_balance_and_effective_patients_follow_from_the_pooled_rows(estimand):
    reported = weighted_fit(TABLE, "died ~ treated", estimand=estimand, **UNMASKED).report["propensity"]

    X = np.column_stack([TABLE["age"], TABLE["sex"] == "m", TABLE["stage"] == "II", TABLE["stage"] == "III"])
    X = np.column_stack([np.ones(len(X)), X, np.log(TABLE["crp"])])
    scores = 1 / (1 + np.exp(-X @ [line["estimate"] for line in reported["coefficients"]]))
    is_treated = TABLE["treated"].to_numpy() == 1
    tilt = {"ate": 1, "att": scores, "ato": scores * (1 - scores)}[estimand]
    weights = tilt / np.where(is_treated, scores, 1 - scores)
    lines = {line["term"]: line for line in reported["balance"]}
    for name, values, ddof in (("age", X[:, 1], 1), ("sex=m", X[:, 2], 0)):
        variances = [values[group].var(ddof=ddof) for group in (~is_treated, is_treated)]
        of_all = np.cov(values, aweights=weights, ddof=ddof)
        variance = {"ate": np.mean(variances), "att": variances[1], "ato": of_all}[estimand]
        for when, by in (("before", np.ones(len(X))), ("after", weights)):
            control, treated = (np.average(values[group], weights=by[group]) for group in (~is_treated, is_treated))
            expected = {"control": control, "treated": treated, "difference": (treated - control) / np.sqrt(variance)}
            assert lines[name][when] == pytest.approx(expected, abs=1e-7)
    of_controls = weights[~is_treated]
    assert reported["groups"][0]["effective_patients"] == pytest.approx(of_controls.sum() ** 2 / (of_controls**2).sum())
    assert reported["overlap"]["treated"] == np.histogram(scores[is_treated], 20, (0, 1))[0].tolist()


@pytest.mark.slow
def test_each_imputation_has_its_own_score():
    table = TABLE.assign(crp=TABLE["crp"].mask(TABLE.index % 6 == 0))
    settings = {"formula": "sbp ~ treated", "family": "gaussian", "site_column": "site", "effect": "treated"}

    run = simulate(Regression(unadjusted=True), table, propensity=SCORE, impute=2, **settings)

    complete = line_of(simulate(TABLE, propensity=SCORE, **settings))
    assert run.report["propensity"]["imputations"] == 2
    assert sum(group["patients"] for group in run.report["propensity"]["groups"]) == len(TABLE)
    assert line_of(run)["estimate"] == pytest.approx(complete["estimate"], abs=0.3 * complete["std_error"])
    assert line_of(run)["std_error"] == pytest.approx(complete["std_error"], rel=0.1)
