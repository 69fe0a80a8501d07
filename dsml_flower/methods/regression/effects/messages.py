"""The sums behind standardised risks and means.

An *output* is one thing that is predicted of each patient: the mean, the risk of one class, or the risk by one time.
A *unit* is what was sampled independently: a patient, with all their rows. Its *part* is a vector of its weight and
then, for each level, what it adds to the sum of the predictions.
"""

from typing import Annotated

import numpy as np

from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set
from dsml_flower.methods.regression.messages import Weighted
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.feature import Positive
from dsml_flower.tables.schema import Schema

_PREDICTIONS = "the sums of the predictions if every patient had one level"
_UNCERTAINTY = "the sums that give their standard errors"


class StandardisedSums(Sums):
    # The sum of the parts.
    totals: Annotated[np.ndarray, Discloses("moments", _PREDICTIONS)]
    # The sum of each part's outer product, which gives the variance that comes of sampling the covariates.
    products: Annotated[np.ndarray, Discloses("moments", _UNCERTAINTY)]
    # Of each level's total in the shared parameters, with the site's own intercept or baseline following them.
    gradients: Annotated[np.ndarray, Discloses("hessians", _UNCERTAINTY)]
    # By the model, the covariance of the levels' totals that comes of that intercept or baseline.
    own_covariance: Annotated[np.ndarray, Discloses("moments", _UNCERTAINTY)]
    # For a sandwich, the sum of each part times its unit's score. A part then has its own share of that covariance.
    with_scores: Annotated[np.ndarray, Discloses("hessians", _UNCERTAINTY)]


def shapes_of_sums(schema: Schema, n_outputs: int, n_parameters: int) -> dict[str, tuple[int, ...]]:
    n_levels = len(levels_to_set(effect_feature(schema)))
    return {
        "totals": (n_outputs, 1 + n_levels),
        "products": (n_outputs, 1 + n_levels, 1 + n_levels),
        "gradients": (n_outputs, n_levels, n_parameters),
        "own_covariance": (n_outputs, n_levels, n_levels),
        "with_scores": (n_outputs, 1 + n_levels, n_parameters),
    }


class Standardising(Weighted):
    """The model whose predictions are to be summed."""

    coef: np.ndarray  # without an intercept if each site has its own
    outputs: tuple[int, ...]  # the classes whose risks are wanted; 0 stands for a mean
    sandwich: bool
    unit: Positive  # A mean is sent in multiples of it, since a masked sum has a fixed number of decimals.
    # A mixed model's, if its means depend on them. They follow the coefficients among the parameters.
    variances: np.ndarray
    references: dict[str, int]  # the position of each category's reference level, which its random slopes leave out


class Standardise(Standardising, SumsRequest[StandardisedSums], name="effects.Standardise"):
    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return shapes_of_sums(schema, len(self.outputs), self.coef.size + self.variances.size)
