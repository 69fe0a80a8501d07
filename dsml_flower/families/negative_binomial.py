"""Negative binomial regression of a count that varies more than Poisson's, as in MASS::glm.nb."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dsml_flower.families.base import Family
from dsml_flower.families.links import LogLink
from dsml_flower.families.poisson import COUNT_BOUNDS, Poisson

if TYPE_CHECKING:
    import numpy as np

    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
    from dsml_flower.families.likelihoods.matrix import Derivatives

_NO_OVERDISPERSION = 1e-8  # What rounding may leave of a step to the bound.
_LEAST_SHARE_OF_CURVATURE = 1e-3


class NegativeBinomial(Family):
    name = "negative-binomial"
    outcome_kind = "count"
    outcome_role = "the count"
    outcome_bounds = COUNT_BOUNDS
    takes_exposure = True

    link = LogLink()
    gives_log_likelihood = True
    has_theta = True
    fixed_dispersion = 1.0

    measures = Poisson.measures
    metrics = Poisson.metrics
    sklearn_regressor = Poisson.sklearn_regressor

    short_name = "negative binomial"
    modelled = "rate"
    ratio_name = "rate ratio"

    def n_extra(self, n_classes: int) -> int:
        """The one is the overdispersion, log(1 + the study's mean count / theta)."""
        return 1

    def likelihood(self, rows: SiteRows) -> Likelihood:
        from dsml_flower.families.likelihoods.negative_binomial import NegativeBinomialLikelihood

        poisson = Poisson().likelihood(rows)
        return NegativeBinomialLikelihood(rows.X, rows.y, rows.weights, 1, poisson, rows.outcome_mean or 1.0)

    def steer(self, derivatives: Derivatives, place: int, extra: float, usual_curvature: float) -> None:
        from dsml_flower.families.likelihoods.negative_binomial import steer

        steer(derivatives, place, extra, _LEAST_SHARE_OF_CURVATURE * usual_curvature)

    def theta(self, extra: float, standard_error: float, outcome_mean: float) -> tuple[float, float] | None:
        if extra < _NO_OVERDISPERSION or not outcome_mean:
            return None
        theta = outcome_mean / math.expm1(extra)
        return theta, theta * standard_error / -math.expm1(-extra)

    def mean_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = self.link.finite_inverse(linear_predictor)[None]
        return means, means, 0 * means[:, :, None]

    def row_deviances(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        """Return Poisson's deviances. They judge the mean alone, so models with different thetas can be compared."""
        return Poisson().row_deviances(y, linear_predictor)
