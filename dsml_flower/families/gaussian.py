"""Linear regression of a measurement."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dsml_flower.families.base import Family, FitTotals

if TYPE_CHECKING:
    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows


class Gaussian(Family):
    name = "gaussian"
    is_least_squares = True
    takes_random_effects = True
    estimates_dispersion = True
    sklearn_regressor = "LinearRegression"
    short_name = "linear"
    fitted_by = "least squares"

    def likelihood(self, rows: SiteRows) -> Likelihood:
        from dsml_flower.families.likelihoods.gaussian import GaussianLikelihood

        return GaussianLikelihood(rows.X, rows.y, rows.weights, 1)

    def deviance(self, fit: FitTotals) -> float:
        """Return the residual sum of squares, in the outcome's own unit."""
        return 2 * fit.loss * fit.outcome_scale**2

    def log_likelihood(self, fit: FitTotals) -> float:
        return -fit.n_rows / 2 * (math.log(2 * math.pi * self.deviance(fit) / fit.n_rows) + 1)

    def dispersion(self, fit: FitTotals) -> float:
        return self.deviance(fit) / fit.residual_df
