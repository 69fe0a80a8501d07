"""A mixed model's totals cannot be solved for a small group by its size, and the fit hardly pays for that."""

import numpy as np
import pandas as pd
import pytest
from kit.clustered import clustered
from kit.dropouts import trial
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.group_sizes import SIZE_BINS, Band
from dsml_flower.methods.regression import solving
from dsml_flower.methods.regression.mixed.messages import SumMarginalProducts
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression

NO_POLICY = {"masked": True}
OWN_RULES = {"policy": Policy()}
OVER_TIME = "y ~ arm + age + week + (1 | patient_id)"
SLOPES = "y ~ arm + week + (1 + week | patient_id)"
SHIFT = 0.01  # of the lone patient's outcomes


def fit(rows, formula, rules=MASKED_ON_TOTALS, family="gaussian", unadjusted=False, **settings):
    strategy = Regression(unadjusted=unadjusted)
    return simulate(strategy, rows, formula=formula, site_column="centre", family=family, **rules, **settings).report


def with_visits(*patients):
    """Return a trial with so many patients of 1 visit, of 2, and so on."""
    return trial(np.repeat(np.arange(1, len(patients) + 1), patients))


def at_actual_times(rows):
    return rows.assign(week=rows.week + np.random.default_rng(0).normal(0, 0.2, len(rows)))


def sds(report):
    return [line["sd"] for line in report["random_effects"]]


def largest_move(report, exact):
    """Return how far the estimates moved, in standard errors."""
    ours, theirs = pd.DataFrame(report["coefficients"]), pd.DataFrame(exact["coefficients"])
    return ((ours.estimate - theirs.estimate) / theirs.std_error).abs().max()


def solved_mean(rows, formula, rules, size, other_sizes, monkeypatch):
    """Solve the totals that the coordinator received for the mean outcome of the one group of this size.

    With w = n / (1 + n v), the product of the intercept and the outcome is the sum of w times each group's mean. The
    plain sum, which is that at v = 0, is 0 for a standardised outcome.
    """
    sizes = np.array([size, *other_sizes], float)
    equations, totals, outcomes = [sizes], [0.0], []
    total = Federation.total

    def recorded(sites, request, weighted=False):
        sums = total(sites, request, weighted)
        if isinstance(request, SumMarginalProducts):
            weights = sizes / (1 + sizes * request.roots.item() ** 2)
            rate = request.bases.item() ** 2
            equations.extend([weights, -rate * weights**2, 2 * rate**2 * weights**3])
            totals.extend(products[-1, -2] for products in (sums.products, sums.first[0], sums.second[0]))
            outcomes.append(sites.design.feature("y"))
        return sums

    with monkeypatch.context() as patched:
        patched.setattr(Federation, "total", recorded)
        fit(rows, formula, rules)
    standardised = np.linalg.lstsq(np.array(equations), np.array(totals), rcond=1e-10)[0][0]
    return outcomes[0].mean + outcomes[0].scale * standardised


def test_a_patient_with_a_rare_number_of_visits_is_solved_for_only_without_a_policy(monkeypatch):
    rows = trial([1] * 12 + [3] * 30 + [2], n_sites=3)
    is_lone = rows.patient_id == "P0"
    formula = "y ~ arm + (1 | patient_id)"
    assert solved_mean(rows, formula, NO_POLICY, 2, (1, 3), monkeypatch) == pytest.approx(rows.y[is_lone].mean(), 1e-6)
    # Under the policy, the totals stay the same if the patient trades outcomes with one of the band.
    is_other = rows.patient_id == "P1"
    rows.loc[is_lone, "arm"] = rows.arm[is_other].iloc[0]
    traded = rows.assign(y=rows.y + SHIFT * (is_lone - is_other * 2 / 3))
    first, second = (solved_mean(table, formula, MASKED_ON_TOTALS, 2, (1, 3), monkeypatch) for table in (rows, traded))
    assert abs(first - rows.y[is_lone].mean()) > 0.3
    assert abs(second - first) < SHIFT / 20


@pytest.mark.slow
def test_a_site_of_one_patient_takes_part_and_is_solved_for_only_without_a_policy(monkeypatch):
    rows = clustered((1, *[12, 15, 20, 24] * 5))
    formula = "y ~ arm + (1 | site)"
    assert solved_mean(rows, formula, NO_POLICY, 1, (12, 15, 20, 24), monkeypatch) == pytest.approx(rows.y[0], 1e-4)
    assert abs(solved_mean(rows, formula, MASKED_ON_TOTALS, 1, (12, 15, 20, 24), monkeypatch) - rows.y[0]) > 1


@pytest.mark.slow
def test_a_site_with_a_few_patients_and_one_with_none_both_bring_a_band():
    rows = clustered((2, *range(12, 31)))
    formula = "y ~ arm + age + (1 | site)"
    report = fit(rows, formula)
    assert largest_move(report, fit(rows, formula, {})) < 0.1
    assert report["mixed_model"]["sizes_banded"]
    assert fit(rows.assign(age=rows.age.mask(rows.centre == "c00")), formula)["mixed_model"]["sizes_banded"]


@pytest.mark.slow
def test_the_fit_is_exact_if_no_size_is_rare_and_otherwise_moves_little_and_says_so():
    common = with_visits(20, 20, 20, 20, 220)
    report = fit(common, OVER_TIME)
    assert largest_move(report, fit(common, OVER_TIME, {})) < 1e-6
    assert not report["mixed_model"]["sizes_banded"]

    rare = with_visits(2, 9, 12, 14, 260)
    report = fit(rare, OVER_TIME)
    exact = fit(rare, OVER_TIME, {})
    assert largest_move(report, exact) < 0.03
    assert sds(report) == pytest.approx(sds(exact), rel=0.01)
    assert "weighed as of their mean size" in str(report)
    assert report["trips"] <= 20


@pytest.mark.slow
def test_all_models_of_a_job_share_its_bands_and_a_fold_has_only_one(monkeypatch):
    bands = {True: set(), False: set()}
    total = Federation.total

    def recorded(sites, request, weighted=False):
        if isinstance(request, SumMarginalProducts):
            bands[sites.delivered].add(tuple((band.start, band.stop) for band in request.bands))
        return total(sites, request, weighted)

    monkeypatch.setattr(Federation, "total", recorded)
    fit(with_visits(2, 19, 20, 60), OVER_TIME, unadjusted=True, against="y ~ week + (1 | patient_id)", cv=2)
    (final,) = bands[True]
    assert len(final) > 1
    assert bands[False] == {((0, SIZE_BINS),)}


@pytest.mark.parametrize(
    "bands",
    [
        (),
        pytest.param((Band(0, 2, 1, 1, 2), Band(2, SIZE_BINS, 30, 30, 90)), marks=pytest.mark.slow),
        pytest.param((Band(0, SIZE_BINS, 5, 5, 15),), marks=pytest.mark.slow),
    ],
)
def test_a_site_refuses_bands_that_are_lacking_thin_or_not_the_totals(bands, monkeypatch):
    monkeypatch.setattr(solving, "find_bands", lambda sites: bands)
    with pytest.raises(RunError, match="do not hide its small groups"):
        fit(trial([2] + [3] * 30, n_sites=3), "y ~ age + (1 | patient_id)")


@pytest.mark.parametrize("rules", [MASKED_ON_TOTALS, pytest.param(OWN_RULES, marks=pytest.mark.slow)])
def test_the_only_patient_to_miss_a_visit_is_refused_if_a_term_would_tell_them_apart(rules):
    with pytest.raises(RunError, match="stands apart from all the others"):
        fit(with_visits(0, 1, 60), "y ~ week + (1 | patient_id)", rules)


@pytest.mark.slow
def test_a_band_with_a_sites_one_row_is_not_taken_for_a_leak_of_that_row():
    assert fit(with_visits(5, 0, 60), "y ~ age + week + (1 | patient_id)")["rows_flow"]["analysed"] == 185


@pytest.mark.slow
def test_under_its_own_rules_a_site_bands_its_own_groups():
    assert fit(with_visits(2, 9, 12, 100), OVER_TIME, OWN_RULES)["mixed_model"]["sizes_banded"]


@pytest.mark.slow
def test_random_slopes_are_refused_for_a_rare_size_or_a_rare_pattern_among_few():
    assert not fit(with_visits(0, 20, 20, 40), SLOPES)["mixed_model"]["sizes_banded"]
    one_came_late = with_visits(0, 0, 60)
    one_came_late.loc[2, "week"] = 3
    for rare in (one_came_late, at_actual_times(with_visits(0, 2, 20, 60))):
        with pytest.raises(RunError, match="each number or pattern of visits"):
            fit(rare, SLOPES)
    assert fit(at_actual_times(one_came_late), SLOPES)["rows_flow"]["analysed"] == len(one_came_late)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"), [("ill ~ arm + (1 | site)", None), ("falls ~ arm + (1 | site)", "poisson")]
)
def test_in_other_families_a_tiny_site_needs_others_about_as_small(formula, family):
    with pytest.raises(RunError, match="too few others are about as small"):
        fit(clustered((4, *range(12, 31))), formula, family=family)


@pytest.mark.slow
@pytest.mark.parametrize("rules", [MASKED_ON_TOTALS, OWN_RULES])
def test_two_classes_are_refused_for_a_rare_size_among_few_kinds_of_patient(rules):
    rows = with_visits(0, 1, 90).assign(ill=lambda rows: (rows.y > rows.y.median()).astype(int))
    formula = "ill ~ arm + week + (1 | patient_id)"
    with pytest.raises(RunError, match="too few others are like it"):
        fit(rows, formula, rules, family=None)
    assert fit(rows[rows.patient_id != "P90"], formula, rules, family=None)["trips"] <= 20
