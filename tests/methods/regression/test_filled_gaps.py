"""No interval or test comes from rows in which a mean or a level stands in for a missing value."""

import numpy as np
import pytest
from kit.gaps import hospitals
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import InputError, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression

INFERRED = ("std_error", "ci_low", "ci_high", "p_value", "theta_std_error", "aic", "covariance", "within_sites")
STAGES = {"stage": ["I", "II", "III"]}
slow = pytest.mark.slow


def inferred(value, key=""):
    """Return the keys of every standard error, interval and test in a report's JSON."""
    if key in INFERRED and value is not None:
        return {key}
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in inferred(item, name)}
    return {found for item in value for found in inferred(item)} if isinstance(value, list) else set()


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (Regression(), {"label": "died", "drop": ["days"]}),
        pytest.param(Regression(unadjusted=True), {"formula": "died ~ spline(age, 3) + bmi"}, marks=slow),
        pytest.param(Regression(firth=True), {"formula": "died ~ stage", **MASKED_ON_TOTALS}, marks=slow),
        pytest.param(Regression(), {"formula": "died ~ bmi", "family": "cox", "time": "days"}, marks=slow),
        pytest.param(Regression(), {"formula": "days ~ bmi", "family": "negative-binomial"}, marks=slow),
        pytest.param(Regression(), {"formula": "stage ~ bmi", "family": "ordinal", "levels": STAGES}, marks=slow),
        pytest.param(Regression(), {"formula": "sbp ~ bmi + (1 | site)", "family": "gaussian"}, marks=slow),
    ],
)
def test_filled_rows_give_estimates_alone(method, settings, tmp_path):
    run = simulate(method, hospitals(), complete_cases=False, **settings)
    assert inferred(run.report) == set()
    assert all(row["estimate"] is not None for row in run.report["coefficients"])
    assert run.report["wald_tests"] == []
    assert "no intervals or p-values" in str(run)
    run.save(tmp_path)
    assert "95%" not in str(run) + (tmp_path / "report.html").read_text()


def test_nothing_changes_if_no_gap_of_the_model_was_filled():
    kept, complete = (
        simulate(Regression(), hospitals(), formula="died ~ age", complete_cases=choice) for choice in (False, True)
    )
    assert kept.report["coefficients"] == complete.report["coefficients"]


def under_own_rules(n_gaps, **settings):
    """Fit rows of which the first few lack `bmi`, at sites that tell a few gaps as none."""
    sites = hospitals(with_gaps=False)
    sites["a"].loc[: n_gaps - 1, "bmi"] = np.nan
    sites["a"].loc[: n_gaps - 1, "age"] = 10
    return simulate(Regression(), sites, formula="died ~ bmi", complete_cases=False, policy=Policy(), **settings)


def test_a_few_gaps_that_a_site_does_not_count_leave_no_intervals():
    assert inferred(under_own_rules(0).report)
    assert inferred(under_own_rules(2).report) == set()


@pytest.mark.parametrize(
    ("n_gaps", "settings"),
    [(2, {"where": "age > 20"}), (0, {"missing": ["bmi=99"]})],
    ids=["the gaps are in other rows", "the code is in no cell"],
)
def test_intervals_do_not_tell_whether_chosen_patients_have_a_gap(n_gaps, settings):
    assert inferred(under_own_rules(n_gaps, **settings).report) == set()


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (Regression(), {"effect": "smoker"}),
        (Regression(), {"against": "died ~ smoker"}),
        (Regression(by_site=True), {}),
    ],
)
def test_what_needs_errors_is_refused(method, settings):
    with pytest.raises(InputError, match=r"needs standard errors.*impute=20.*complete_cases=True"):
        simulate(method, hospitals(), formula="died ~ smoker + bmi", complete_cases=False, **settings)
