"""A model with an intercept for each site: their lines of its table, and the intercepts that it predicts with."""

from collections.abc import Mapping

import numpy as np

from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.messages import FitIntercept, SiteIntercept
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.wording.text import listed, quoted


def request_for(solution: Solution, weight_unit: float | None) -> FitIntercept:
    among_all, minimum = np.eye(solution.coef.size)[:, solution.free], solution.minimum
    return FitIntercept(
        coef=solution.coef,
        contrasts=solution.terms.contrasts,
        centre=solution.terms.centre,
        covariance=among_all @ solution.by_model @ among_all.T,
        unbounded=among_all @ minimum.unbounded,
        clustered=among_all @ minimum.covariance @ among_all.T if solution.correction else np.empty(0),
        correction=solution.correction,
        weight_unit=weight_unit,
    )


def own_estimates(solution: Solution, reply: SiteIntercept) -> list[tuple[float, float]]:
    """A site's intercepts and their errors, in the order of the contrasts. An error of 0 is not estimable."""
    terms, (centre, scale) = solution.terms, outcome_scaling(solution.terms.schema)
    estimates = centre + scale * terms.contrasts @ (reply.intercepts[1:] - solution.coef @ terms.centre)
    unit = scale**2 if solution.freedom is None else solution.dispersion or 0
    return [
        (one, np.sqrt(unit * max(variance or 0, 0))) for one, variance in zip(estimates, reply.variances, strict=True)
    ]


def typical(own: Mapping[str, SiteIntercept]) -> np.ndarray:
    """A new site takes the median of those that had every class."""
    whole = [one.intercepts for one in own.values() if not one.lacking]
    return np.median(whole or [one.intercepts for one in own.values()], axis=0)


def guess_warnings(own: Mapping[str, SiteIntercept], classes: tuple[str, ...]) -> list[str]:
    def lack(one: SiteIntercept) -> tuple[str, str]:
        return (
            (f"row of {listed(classes[at] for at in one.lacking)}", "a row of that class")
            if classes
            else ("event", "one")
        )

    return [
        f"Site {quoted(site)} has no {lack(one)[0]}, so its intercept is not estimable. The model predicts there as if "
        f"it had half {lack(one)[1]}, which is a guess."
        for site, one in own.items()
        if one.lacking
    ]
