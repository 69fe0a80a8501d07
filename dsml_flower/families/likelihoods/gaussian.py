"""Least squares."""

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood
from dsml_flower.families.likelihoods.matrix import RowTerms
from dsml_flower.families.links import IdentityLink


class GaussianLikelihood(Likelihood):
    """`y` is standardised, so that masked sums keep their digits in any unit."""

    is_quadratic = True

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        residuals = linear_predictor - self.y[rows]
        weights = self.weights[rows]
        return weights @ np.square(residuals[0]) / 2, weights * residuals, weights

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        residuals = self.y - self.X.times(slopes)[0]
        return np.array([np.average(residuals, weights=self.weights)])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        return IdentityLink().intercept_sums(self.y, self.X.times(slopes), self.weights)
