"""A spline of a column in which many rows share a value."""

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
from kit.policies import ON_TOTALS
from kit.regression import cohort, fit

from dsml_flower import InputError

SHARES = [0.05, 0.35, 0.65, 0.95]


def knots_in(run):
    (knots,) = run.model._schema.design.knots.values()
    return np.array(knots)


@pytest.mark.parametrize("how", [{}, {"masked": True, "policy": ON_TOTALS, "cv": 3}])
@pytest.mark.parametrize("tied", [[0], [100], [20], [0, 100]])
def test_a_value_on_which_two_knots_fall_counts_once(tied, how):
    frame, random = cohort(), np.random.default_rng(1)
    differing = random.uniform(1, 60, 100).round(1)
    frame["packs"] = random.permutation([*differing, *np.resize(tied, 400)])
    run = fit(frame, "spline(packs, 3)", "gaussian", **how)
    knots = knots_in(run)
    np.testing.assert_allclose(knots, np.quantile([*differing, *tied], SHARES), atol=0.11)
    reference = sm.OLS(
        frame.weight, patsy.cr(frame.packs, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
    )
    assert run.report["log_likelihood"] == pytest.approx(reference.fit().llf)


@pytest.mark.parametrize("df", [2, 3, 5])
@pytest.mark.parametrize("how", [{}, {"masked": True}])
def test_skewed_counts_get_every_degree_of_freedom(df, how):
    frame = cohort().assign(admissions=np.random.default_rng(1).geometric(0.6, 500) - 1)
    report = fit(frame, f"spline(admissions, {df})", "gaussian", **how).report
    assert (len(report["coefficients"]), report["collinear"]) == (df + 1, [])


def test_too_few_different_values_are_refused_with_advice_that_works():
    with pytest.raises(InputError, match=r"needs 4 different knots.*Use it without a spline"):
        fit(cohort(), "spline(copies, 3)")
    for terms, lines in (("copies", 2), ("spline(copies, 2)", 3)):
        assert len(fit(cohort(), terms).report["coefficients"]) == lines
