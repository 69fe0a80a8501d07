"""A linear mixed model's likelihood from the total of `products`, as a function of the covariances alone.

The covariances are relative to the residual variance σ². With s = log σ², twice the loss is L + df s + r / σ² and a
constant. Here r is the residuals' sum of squares through P. For REML, L is log det(I + VW) + log det X'PX and df is the
rows less the fixed effects. For maximum likelihood, L lacks its second term and df is the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.mixed.products import Products


class Profile(NamedTuple):
    """The best fixed effects and residual variance at some covariances."""

    point: np.ndarray
    inverse: np.ndarray  # of X'PX: the fixed effects' covariance over σ²
    inverse_gradient: np.ndarray  # (entries, fixed, fixed)
    df: float
    determinants: Derivatives  # L
    squares: Derivatives  # r

    @property
    def residual_variance(self) -> float:
        return self.squares.loss / self.df

    @property
    def loss(self) -> float:
        return (self.determinants.loss + self.df * (math.log(2 * math.pi * self.residual_variance) + 1)) / 2

    @property
    def gradient(self) -> np.ndarray:
        return (self.determinants.gradient + self.squares.gradient / self.residual_variance) / 2

    def observed_information(self) -> np.ndarray:
        """Return the Hessian of the loss in the packed covariances and then s."""
        of_covariances = (self.determinants.hessian + self.squares.hessian / self.residual_variance) / 2
        return self._bordered(of_covariances, -self.squares.gradient / (2 * self.residual_variance))

    def expected_information(self) -> np.ndarray:
        return self._bordered(-self.determinants.hessian / 2, self.determinants.gradient / 2)

    def _bordered(self, of_covariances: np.ndarray, mixed: np.ndarray) -> np.ndarray:
        return np.block([[of_covariances, mixed[:, None]], [mixed[None], np.array([[self.df / 2]])]])

    @property
    def residual_gradient(self) -> np.ndarray:
        """How s follows the covariances in a step of the precisions. At an inner minimum it is the true gradient."""
        return -self.determinants.gradient / self.df

    def in_covariances(self, information: np.ndarray) -> np.ndarray:
        """Return either information in the covariances alone, with s following them by `residual_gradient`."""
        return information[:-1, :-1] - self.df / 2 * np.outer(self.residual_gradient, self.residual_gradient)


def profile(total: Products, n_rows: float, reml: bool) -> Profile:
    second = _second_derivatives(total)
    inverse = np.linalg.inv(total.products[:-1, :-1])
    point = inverse @ total.products[:-1, -1]
    to_residuals = np.append(-point, 1)
    scores = (total.first @ to_residuals)[:, :-1]
    squares = Derivatives(
        float(to_residuals @ total.products @ to_residuals),
        total.first @ to_residuals @ to_residuals,
        second @ to_residuals @ to_residuals - 2 * scores @ inverse @ scores.T,
    )
    relative = inverse @ total.first[:, :-1, :-1]
    determinants = Derivatives(total.log_determinant, total.determinant_gradient, total.determinant_hessian)
    if reml:
        of_second = np.einsum("ab,klab->kl", inverse, second[:, :, :-1, :-1])
        determinants = Derivatives(
            determinants.loss + float(np.linalg.slogdet(total.products[:-1, :-1])[1]),
            determinants.gradient + np.einsum("kaa->k", relative),
            determinants.hessian + of_second - np.einsum("kab,lba->kl", relative, relative),
        )
    df = n_rows - len(point) if reml else n_rows
    return Profile(point, inverse, -relative @ inverse, df, determinants, squares)


def moved(total: Products, change: np.ndarray) -> Products:
    """Return the total after a short step in the covariances, by its Taylor series, which spares a trip."""
    bend = np.einsum("l,klab->kab", change, _second_derivatives(total))
    determinant_bend = total.determinant_hessian @ change
    return total._replace(
        log_determinant=total.log_determinant + float(change @ (total.determinant_gradient + determinant_bend / 2)),
        determinant_gradient=total.determinant_gradient + determinant_bend,
        products=total.products + np.einsum("k,kab->ab", change, total.first + bend / 2),
        first=total.first + bend,
    )


def _second_derivatives(total: Products) -> np.ndarray:
    """Return them for every ordered pair of entries."""
    n_entries = len(total.first)
    rows, columns = np.tril_indices(n_entries)
    second = np.empty((n_entries, *total.first.shape))
    second[rows, columns] = second[columns, rows] = total.second
    return second
