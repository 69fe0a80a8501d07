"""A mixed model's random effects over all imputations. Variances are averaged, and an SD is the root of that mean."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dsml_flower.methods.regression.imputation.pooling.rules import pool_estimates, pool_vectors
from dsml_flower.methods.regression.mixed.results import Component, RandomEffects
from dsml_flower.methods.regression.mixed.scatter import Scatter
from dsml_flower.methods.regression.random_effects.messages import SiteEffects


def pool_random_effects(
    copies: Sequence[RandomEffects], points: Sequence[np.ndarray], placings: Sequence[np.ndarray]
) -> RandomEffects | None:
    """Return None for a model without any. `points` and `placings` are of the fixed effects, as in `pool_solutions`.

    Its `df` only tell that the model has Satterthwaite's. The pooled solution takes them from every imputation.
    """
    if not copies:
        return None
    variances = pool_vectors(
        [copy.parameters for copy in copies], [copy.parameter_covariance for copy in copies], lambda _: math.inf
    )
    count = len(copies)
    cross_within = [placing @ copy.cross_covariance for copy, placing in zip(copies, placings, strict=True)]
    deviations = np.array([copy.parameters for copy in copies]) - variances.mean
    cross_between = np.array(points).T @ deviations / (count - 1)
    residual_variances = [copy.residual_sd**2 for copy in copies if copy.residual_sd is not None]
    return copies[0]._replace(
        components=tuple(map(_pool_components, zip(*(copy.components for copy in copies), strict=True))),
        residual_sd=math.sqrt(np.mean(residual_variances)) if residual_variances else None,
        parameters=variances.mean,
        parameter_covariance=variances.covariance,
        cross_covariance=np.mean(cross_within, axis=0) + (1 + 1 / count) * cross_between,
        scatters=tuple(map(_pool_scatters, zip(*(copy.scatters for copy in copies), strict=True))),
        pearson=float(np.mean([copy.pearson for copy in copies])),
        deviance=float(np.mean([copy.deviance for copy in copies])),
    )


def _pool_components(copies: Sequence[Component]) -> Component:
    covariance = np.mean([copy.covariance for copy in copies], axis=0)
    return copies[0]._replace(covariance=covariance, is_singular=all(copy.is_singular for copy in copies))


def _pool_scatters(copies: Sequence[Scatter]) -> Scatter:
    """The logarithm of a scatter has a variance of 2 / df, so Rubin's rules on that scale give the pooled df."""
    df = 0.0
    if all(copy.df > 0 and copy.noise + copy.variance > 0 for copy in copies):
        logarithms = [math.log(max(copy.variance, copy.noise)) for copy in copies]
        pooled = pool_estimates(logarithms, [math.sqrt(2 / copy.df) for copy in copies], math.inf)
        df = 2 / pooled.std_error**2
    variance = float(np.mean([copy.variance for copy in copies]))
    return Scatter(variance, float(np.mean([copy.noise for copy in copies])), df)


def pool_site_effects(copies: Sequence[Mapping[str, SiteEffects]]) -> dict[str, SiteEffects]:
    """Return the predicted effects of the sites that show them in every imputation."""
    shown = {}
    for site in copies[0]:
        if all(site in copy for copy in copies):
            effects = [copy[site].effects for copy in copies]
            pooled = pool_vectors(effects, [np.diag(copy[site].sds ** 2) for copy in copies], lambda _: math.inf)
            shown[site] = SiteEffects(effects=pooled.mean, sds=np.sqrt(pooled.covariance.diagonal()))
    return shown
