"""Intervals and tests, from estimates and their covariance."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from dsml_flower.methods.regression.estimates import Estimated
from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.report.contents import Curve, Figures, Heterogeneity, LikelihoodRatio, WaldTest
from dsml_flower.tables.formula.parsing import name_of
from dsml_flower.tables.formula.splines import basis

_CURVE_POINTS = 41


def figures(estimate: float | None, error: float | None, has_ratios: bool, freedom: float | None = None) -> Figures:
    """A Wald test and a 95% interval, which is the ratio's where there is one. A ratio past any float is None."""
    if estimate is None or not error:
        return Figures()
    estimate, error = float(estimate), float(error)
    z = abs(estimate) / error
    reach = float(special.ndtri(0.975) if freedom is None else special.stdtrit(freedom, 0.975)) * error
    p_value = math.erfc(z / math.sqrt(2)) if freedom is None else 2 * float(special.stdtr(freedom, -z))
    values = [estimate, estimate - reach, estimate + reach]
    ratio, low, high = [math.exp(v) if v < 709 else None for v in values] if has_ratios else [None, *values[1:]]
    return Figures(estimate, error, ratio, low, high, p_value)


def wald_tests(solution: Solution, found: Estimated) -> Iterator[WaldTest]:
    """That all of a term's coefficients are 0: for each category, spline and interaction."""
    design, classes = solution.terms.schema.design, len(solution.terms.contrasts)
    places = {term: at for at, term in enumerate(design.model_terms)}
    owners = np.tile([places.get(line.term, -1) for line in found.lines], classes)
    for term, at in places.items():
        own = owners == at
        if not own.any() or (len(term) == classes == 1 and design.numbers_in(term)):
            continue
        contrasts, df = (
            found.contrasts[own] / np.where(found.errors[own], found.errors[own], 1)[:, None],
            int(own.sum()),
        )
        used = np.flatnonzero(contrasts.any(axis=0))
        spreads, axes = np.linalg.eigh(
            contrasts[:, used] @ solution.minimum.covariance[np.ix_(used, used)] @ contrasts[:, used].T
        )
        if not found.errors[own].all() or spreads.min() < 1e-12:  # as with fewer patients than coefficients
            yield WaldTest(name_of(term), None, df, None)
            continue
        statistic = float(np.sum(np.square(axes.T @ contrasts @ solution.minimum.point) / spreads))
        freedom = solution.freedom
        p_value = special.chdtrc(df, statistic) if freedom is None else special.fdtrc(df, freedom, statistic / df)
        yield WaldTest(name_of(term), statistic, df, float(p_value))


def aic(solution: Solution) -> float:
    return 2 * (solution.parameters - solution.log_likelihood)


def likelihood_ratio(ours: Solution, other: Solution, formula: str, design_effect: float) -> LikelihoodRatio:
    """Either may be the larger."""
    statistic = 2 * abs(ours.log_likelihood - other.log_likelihood) / design_effect
    df = abs(ours.parameters - other.parameters)
    p_value = float(special.chdtrc(df, statistic)) if df else None
    return LikelihoodRatio(formula, statistic, df, p_value, other.log_likelihood, aic(other))


def curves(solution: Solution, outcomes: list[str | None]) -> Iterator[Curve]:
    """Each spline between its outer knots, against its middle one, with the other variables at means and references."""
    terms, minimum = solution.terms, solution.minimum
    design, scale = terms.schema.design, outcome_scaling(terms.schema)[1]
    for factor in dict.fromkeys(factor for term in design.model_terms for factor in term if factor.df):
        knots = design.knots[factor.name]
        middle, values = knots[len(knots) // 2], np.linspace(knots[0], knots[-1], _CURVE_POINTS)
        # The curve is a spline too, so its rows at the knots give it everywhere.
        at_knots = np.array([terms.row_of({factor.feature: knot}) for knot in knots])[:, solution.columns]
        values = np.unique(np.append(values[np.abs(values - middle) > 1e-6 * np.ptp(values)], middle))
        rows = (basis(values, knots) - basis(np.array([middle]), knots)) @ (at_knots[1:] - at_knots[0])
        rows[values == middle] = 0
        for contrast, outcome in zip(terms.contrasts, outcomes, strict=True):
            contrasts = scale * np.kron(contrast, rows)
            if not minimum.estimable(contrasts).all():
                continue
            errors = np.sqrt(np.maximum(np.einsum("ij,ij->i", contrasts @ minimum.covariance, contrasts), 0))
            reach = errors * (figures(0, 1, False, solution.freedom).ci_high or 0)
            band = [(contrasts @ minimum.point + side * reach).tolist() for side in (0, -1, 1)]
            yield Curve(factor.name, factor.feature, outcome, list(knots), middle, values.tolist(), *band)


def heterogeneity(term: str, outcome: str | None, sites: Mapping[str, Figures]) -> Heterogeneity:
    """Cochran's Q, Higgins and Thompson's I², and DerSimonian and Laird's τ², over the sites with an estimate."""
    known = np.array([one[:2] for one in sites.values() if one.estimate is not None], float).reshape(-1, 2)
    if len(known) < 2:
        return Heterogeneity(term, outcome, len(known))
    weights, df = known[:, 1] ** -2, len(known) - 1
    q = float(weights @ np.square(known[:, 0] - np.average(known[:, 0], weights=weights)))
    excess = max(q - df, 0.0)
    tau_squared = excess / float(weights.sum() - weights @ weights / weights.sum())
    return Heterogeneity(term, outcome, len(known), q, float(special.chdtrc(df, q)), excess / (q or 1), tau_squared)
