"""Standardised means with their covariance, by the delta method.

A mean is the average of the patients' predictions. It varies with the fitted parameters, by the fit's own covariance,
and with the patients who were sampled. If the model is right the two are uncorrelated. A sandwich does not assume
that, and so counts their covariance too.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.effects.messages import StandardisedSums
from dsml_flower.methods.regression.estimates import shares_of
from dsml_flower.methods.regression.imputation.pooling.rules import PooledVector
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import outcome_scaling

_UNEXPLAINED = 1e-6  # A smaller share of a gradient is rounding noise.


class Standardised(NamedTuple):
    """One output under each level."""

    means: np.ndarray
    covariance: np.ndarray
    gradients: np.ndarray  # (levels, coef.size), with the columns that were not fitted
    pooled: PooledVector | None = None  # The means over imputations, which give the df.

    def scaled(self, scale: float, centre: float = 0.0) -> "Standardised":
        return Standardised(centre + scale * self.means, scale**2 * self.covariance, scale * self.gradients)


def standardised(sums: StandardisedSums, output: int, solution: Solution) -> Standardised:
    """Return one output's means, in the unit of the sums."""
    total_weight = sums.totals[output, 0]
    means = sums.totals[output, 1:] / total_weight
    centring = np.column_stack([-means, np.eye(len(means))])  # It takes a unit's part to its deviation from the means.
    gradients = sums.gradients[output][:, solution.free]

    by_parameters = gradients @ solution.minimum.covariance @ gradients.T
    of_coefficients, of_variances = np.hsplit(sums.gradients[output], [solution.coef.size])
    if solution.random is not None and of_variances.size:
        between = gradients @ solution.random.cross_covariance @ of_variances.T
        by_parameters += between + between.T + of_variances @ solution.random.parameter_covariance @ of_variances.T
    by_patients = centring @ sums.products[output] @ centring.T
    if solution.has_sandwich:
        # A unit moves the parameters by minus the inverse Hessian times its score.
        shared = -centring @ sums.with_scores[output][:, solution.free] @ solution.by_model @ gradients.T
        by_patients = solution.correction * (by_patients + shared + shared.T)
    covariance = by_parameters + by_patients + _dispersion(solution) * sums.own_covariance[output]
    return Standardised(means, covariance / total_weight**2, of_coefficients / total_weight)


def _dispersion(solution: Solution) -> float:
    """Return what an inverse Hessian is multiplied by, to be a covariance."""
    schema = solution.terms.schema
    if not schema.family.estimates_dispersion:
        return 1.0
    return (solution.dispersion or 0) / outcome_scaling(schema)[1] ** 2


def is_estimable(gradient: np.ndarray, solution: Solution) -> bool:
    """Return whether the data decide a figure with this gradient.

    They do not if it depends on a direction that separation leaves unbounded. Nor do they if it would change with the
    choice among collinear columns, as when some patients could never have had the level.
    """
    if not solution.minimum.estimable(gradient[None, solution.free])[0]:
        return False
    dropped = sorted(set(solution.terms.order) - set(solution.columns))
    by_function = gradient.reshape(solution.coef.shape)
    explained = by_function[:, solution.columns] @ shares_of(solution.gram, solution.columns, dropped)
    return bool(np.linalg.norm(by_function[:, dropped] - explained) <= _UNEXPLAINED * np.linalg.norm(gradient))
