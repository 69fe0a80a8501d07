"""Mixed models of tables that are hard to fit give a result in few trips, or stop with the cause."""

import numpy as np
import pytest
from kit.regression import table_of
from kit.wards import fit_mixed, wards

from dsml_flower import RunError

MAX_FITTING_TRIPS = 16  # without a policy, which adds three, and without --effect, which adds one


def figures(run, terms=("year", "trt")):
    table = table_of(run.report).loc[list(terms), ["estimate", "std_error"]]
    return np.append(table.to_numpy(float), [effect["sd"] for effect in run.report["random_effects"]])


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["sbp", "died"])
def test_a_collinear_column_changes_nothing(outcome):
    frame = wards().assign(control=lambda rows: 1 - rows["trt"])
    run = fit_mixed(frame, f"{outcome} ~ year + trt + control + (1 + trt | site)")
    assert run.report["collinear"] == ["control"]
    plain = fit_mixed(frame, f"{outcome} ~ year + trt + (1 + trt | site)")
    np.testing.assert_allclose(figures(run), figures(plain), rtol=1e-3)


@pytest.mark.parametrize(
    "formula", ["died ~ year + trt + arm + (1 | site)", "falls ~ year + trt + arm + (1 + trt | site)"]
)
def test_a_level_without_an_event_is_not_estimable_and_the_rest_is_fitted(formula):
    frame = wards()
    frame.loc[frame["arm"] == "C", ["died", "falls"]] = 0
    run = fit_mixed(frame, formula)
    assert run.report["not_estimable"] == ["arm=C"]
    assert run.report["trips"] <= MAX_FITTING_TRIPS
    np.testing.assert_allclose(figures(run), figures(fit_mixed(frame[frame["arm"] != "C"], formula)), rtol=1e-3)


def test_complete_separation_is_named():
    frame = wards().assign(died=lambda rows: 1 * (rows["year"] > 2005))
    with pytest.raises(RunError, match="separate the classes completely"):
        fit_mixed(frame, "died ~ year + (1 | site)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("sbp ~ year + (1 | ward)", "hardly varies within the groups|fit the outcome exactly"),
        ("died ~ year + (1 | ward)", "hardly varies"),
    ],
)
def test_an_outcome_that_is_constant_within_groups_is_named(formula, cause):
    frame = wards()
    frame[["sbp", "died"]] = frame.groupby("ward")[["sbp", "died"]].transform("first")
    with pytest.raises(RunError, match=cause):
        fit_mixed(frame, formula)


@pytest.mark.parametrize("formula", ["sbp ~ year + centre + (1 | site)", "died ~ year + (1 | site) + (1 | ward)"])
def test_variances_that_cannot_be_told_apart_are_named(formula):
    frame = wards().assign(centre=lambda rows: "c" + rows["site"], ward=lambda rows: "w" + rows["site"])
    with pytest.raises(RunError, match="cannot tell the variances"):
        fit_mixed(frame, formula)


@pytest.mark.slow
def test_a_random_slope_of_a_level_without_an_event_is_named():
    frame = wards()
    frame.loc[frame["arm"] == "C", "died"] = 0
    with pytest.raises(RunError, match="levels has only one outcome"):
        fit_mixed(frame, "died ~ year + arm + (1 + arm | site)")


@pytest.mark.slow
@pytest.mark.parametrize(("terms", "warns"), [("(1 | site) + (1 | person)", True), ("(1 | person)", False)])
def test_laplaces_approximation_of_a_few_binary_rows_gets_a_warning(terms, warns):
    warnings = fit_mixed(wards(), f"relapse ~ year + {terms}").report["warnings"]
    assert any("Laplace" in warning for warning in warnings) == warns


@pytest.mark.slow
def test_a_huge_sd_by_quadrature_gets_a_warning():
    frame = wards()
    random = np.random.default_rng(0)
    frailties = random.normal(0, 10, len(frame))[frame["person"].str[1:].astype(int)]
    frame["relapse"] = 1 * (frailties + random.logistic(size=len(frame)) > 0)
    warnings = fit_mixed(frame, "relapse ~ year + (1 | person)").report["warnings"]
    assert any("25 nodes are too few" in warning for warning in warnings)


def test_too_few_rounds_are_named():
    with pytest.raises(RunError, match="did not converge in 2 trips"):
        fit_mixed(wards(), "died ~ year + (1 | site)", rounds=2)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["level", "falls"])
def test_huge_sites_keep_their_digits_under_masks(outcome):
    """Unscaled, the derivatives at a variance of 0 would be the cube of a site's size, and at a large one next to 0."""
    frame = wards().assign(copies=lambda rows: 1_000_000 * rows["copies"])
    formula = f"{outcome} ~ year + trt + (1 | site)"
    masked, clear = (fit_mixed(frame, formula, weights="copies", masked=masked) for masked in (True, False))
    np.testing.assert_allclose(figures(masked), figures(clear), rtol=1e-6)
    assert clear.report["trips"] <= MAX_FITTING_TRIPS


@pytest.mark.slow
def test_sites_that_differ_by_ten_thousand_residual_sds():
    frame = wards()
    shifts = 1e4 * np.random.default_rng(0).normal(size=frame["site"].nunique())
    frame["level"] += shifts[frame["site"].str[1:].astype(int)]
    run = fit_mixed(frame, "level ~ year + trt + (1 | site)", masked=True)
    assert run.report["random_effects"][0]["sd"] == pytest.approx(shifts.std(ddof=1), rel=1e-3)
    assert run.report["trips"] <= MAX_FITTING_TRIPS


@pytest.mark.slow
@pytest.mark.parametrize("term", ["(1 | site)", "(1 + trt | site)", "(1 | site) + (1 | ward)"])
@pytest.mark.parametrize("outcome", ["level", "died", "falls"])
def test_few_trips_at_few_sites_with_one_of_a_single_row_and_one_without_an_event(outcome, term):
    for seed in (1, 2):
        frame = wards(sizes=(400, 1, 30, 12, 90), seed=seed)
        frame.loc[frame["site"] == "s2", ["died", "falls"]] = 0
        run = fit_mixed(frame, f"{outcome} ~ year + trt + {term}")
        assert run.report["trips"] <= MAX_FITTING_TRIPS, seed
        assert np.isfinite(figures(run)).all()
