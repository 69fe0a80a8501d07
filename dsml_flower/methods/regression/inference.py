"""Intervals and tests, from estimates and their covariance."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from dsml_flower.methods.regression.estimates import Estimated
from dsml_flower.methods.regression.report.contents import Curve, Figures, LikelihoodRatio, WaldTest
from dsml_flower.methods.regression.solution import Profile, Solution
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.formula.structure import Factor, name_of

_CURVE_POINTS = 41
_MAX_EXPONENT = 709  # Beyond this, exp overflows.


def _critical_value(df: float | None) -> float:
    """Return the standard errors in half a 95% interval: by Student's t, or by the normal law without `df`."""
    return float(special.ndtri(0.975) if df is None else special.stdtrit(df, 0.975))


def _ratio(log_ratio: float) -> float | None:
    return math.exp(log_ratio) if log_ratio < _MAX_EXPONENT else None


def figures(estimate: float | None, standard_error: float | None, has_ratios: bool, df: float | None = None) -> Figures:
    """Return a Wald test and a 95% interval, which is the ratio's if there is one. A ratio past any float is None."""
    if estimate is None or not standard_error:
        return Figures()
    estimate = float(estimate)
    standard_error = float(standard_error)
    z = abs(estimate) / standard_error
    p_value = math.erfc(z / math.sqrt(2)) if df is None else 2 * float(special.stdtr(df, -z))
    margin = _critical_value(df) * standard_error
    low = estimate - margin
    high = estimate + margin
    if has_ratios:
        return Figures(estimate, standard_error, _ratio(estimate), _ratio(low), _ratio(high), p_value)
    return Figures(estimate, standard_error, None, low, high, p_value)


def with_profile(wald: Figures, profile: Profile) -> Figures:
    """Return a ratio's figures with its profile interval and test. Wald's stay where a search did not settle."""
    figures = wald
    if profile.low is not None and profile.high is not None:
        figures = figures._replace(ci_low=_ratio(profile.low), ci_high=_ratio(profile.high))
    if profile.p_value is not None:
        figures = figures._replace(p_value=profile.p_value)
    return figures


def without_interval(estimate: float, has_ratios: bool) -> Figures:
    estimate = float(estimate) + 0.0  # This turns -0.0 into 0.0.
    return Figures(estimate, ratio=_ratio(estimate) if has_ratios else None)


def wald_tests(solution: Solution, estimates: Estimated) -> Iterator[WaldTest]:
    """Test that all of a term's coefficients are 0, for each category, spline and interaction."""
    design = solution.terms.schema.design
    n_functions = len(solution.terms.contrasts)
    positions = {term: position for position, term in enumerate(design.model_terms)}
    term_of_line = np.tile([positions.get(line.term, -1) for line in estimates.lines], n_functions)
    for term, position in positions.items():
        in_term = term_of_line == position
        is_plain_number = len(term) == 1 and n_functions == 1 and design.numbers_in(term)
        if in_term.any() and not is_plain_number:
            yield wald_test(name_of(term), solution, estimates.contrasts[in_term], estimates.errors[in_term])


def wald_test(name: str, solution: Solution, contrasts: np.ndarray, standard_errors: np.ndarray) -> WaldTest:
    """Test that all these contrasts are 0, by chi-squared, or by F where the solution has df."""
    df = len(contrasts)
    if not standard_errors.all():
        return WaldTest(name, None, df, None)
    standardised = contrasts / standard_errors[:, None]
    variances, axes = np.linalg.eigh(solution.covariance_in_a_test(standardised))
    if variances.min() < 1e-12:  # As with fewer patients than coefficients.
        return WaldTest(name, None, df, None)
    statistic = float(np.sum(np.square(axes.T @ standardised @ solution.minimum.point) / variances))
    denominator_df = solution.df_of(contrasts)
    if denominator_df is None:
        return WaldTest(name, statistic, df, float(special.chdtrc(df, statistic)))
    return WaldTest(name, statistic, df, float(special.fdtrc(df, denominator_df, statistic / df)))


def log_likelihood(solution: Solution) -> float | None:
    """Return the log-likelihood, or None if the family does not supply it."""
    if solution.terms.schema.family.gives_log_likelihood and math.isfinite(solution.log_likelihood):
        return solution.log_likelihood
    return None


def aic(solution: Solution) -> float | None:
    if log_likelihood(solution) is None:
        return None
    return 2 * (solution.parameters - solution.log_likelihood)


def _twice_the_log_ratio(model: Solution, other: Solution) -> float:
    """Any constant that the two log-likelihoods lack cancels. If they are not numbers, the scaled deviances serve."""
    difference = 2 * abs(model.log_likelihood - other.log_likelihood)
    if math.isfinite(difference):
        return difference
    larger = model if model.parameters >= other.parameters else other
    dispersion = larger.dispersion if larger.terms.schema.family.estimates_dispersion else None
    return abs(model.deviance - other.deviance) / (dispersion or 1.0)


def likelihood_ratio(model: Solution, other: Solution, formula: str, design_effect: float) -> LikelihoodRatio:
    """Test the model against the `other`, whose `formula` it is. Either may be the larger."""
    statistic = _twice_the_log_ratio(model, other) / design_effect
    df = abs(model.parameters - other.parameters)
    p_value = float(special.chdtrc(df, statistic)) if df else None
    return LikelihoodRatio(formula, statistic, df, p_value, log_likelihood(other), aic(other))


def curves(solution: Solution, outcomes: list[str | None]) -> Iterator[Curve]:
    """Yield each spline between its outer knots, against its middle one, with the rest at means and references."""
    terms = solution.terms.schema.design.model_terms
    splines = dict.fromkeys(factor for term in terms for factor in term if factor.df)
    for spline in splines:
        yield from _curves_of(spline, solution, outcomes)


def _curves_of(spline: Factor, solution: Solution, outcomes: list[str | None]) -> Iterator[Curve]:
    """Yield one spline's curve with its 95% band, for each class in which it is estimable."""
    terms = solution.terms
    minimum = solution.minimum
    knots = terms.schema.design.knots[spline.name]
    middle = knots[len(knots) // 2]
    grid = np.linspace(knots[0], knots[-1], _CURVE_POINTS)
    is_apart_from_middle = np.abs(grid - middle) > 1e-6 * np.ptp(grid)
    grid = np.unique(np.append(grid[is_apart_from_middle], middle))
    # The curve is a spline too, so its rows at the knots give it everywhere.
    at_knots = np.array([terms.row_of({spline.feature: knot}) for knot in knots])[:, solution.columns]
    rows = (basis(grid, knots) - basis(np.array([middle]), knots)) @ (at_knots[1:] - at_knots[0])
    rows[grid == middle] = 0
    scale = outcome_scaling(terms.schema)[1]
    for class_contrast, outcome in zip(terms.contrasts, outcomes, strict=True):
        contrasts = scale * np.kron(class_contrast, rows)
        if not minimum.estimable(contrasts).all():
            continue
        variances = np.einsum("ij,ij->i", contrasts @ minimum.covariance, contrasts)
        margins = np.sqrt(np.maximum(variances, 0)) * [_critical_value(solution.df_of(row)) for row in contrasts]
        heights = contrasts @ minimum.point
        band = heights.tolist(), (heights - margins).tolist(), (heights + margins).tolist()
        yield Curve(spline.name, spline.feature, outcome, list(knots), middle, grid.tolist(), *band)
