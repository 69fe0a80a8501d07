"""The sums by which a sandwich allows for the estimated propensity score.

A *unit* is a patient, with all their rows. Its *part* is what it adds to some weighted totals, such as the gradient of
the outcome's loss. Its *score gradient* is what it adds to the gradient of the propensity score's own loss.
"""

from typing import Annotated

import numpy as np

from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set
from dsml_flower.methods.regression.effects.messages import Standardising
from dsml_flower.methods.regression.effects.survival.messages import StandardisingAtSites, StandardisingRisks
from dsml_flower.methods.regression.hazards.messages import UnderHazards
from dsml_flower.methods.regression.messages import Weighted, parameter_count
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Body, Sums, SumsRequest
from dsml_flower.tables.schema import Schema

_STACK = Discloses(
    "hessians", "for errors that allow for the score, products of each patient's gradients", is_stack=True
)


class StackedSums(Sums):
    """The first three have a matrix for each output, as `effects/messages.py` has that word. A model has one."""

    products: Annotated[np.ndarray, _STACK]  # of each part with itself
    with_score: Annotated[np.ndarray, _STACK]  # of each part with its unit's score gradient
    slopes: Annotated[np.ndarray, _STACK]  # of the totals in the score's coefficients
    of_score: Annotated[np.ndarray, _STACK]  # the score's Hessian, and the products of the score gradients


class Stacking(Body):
    n_score_parameters: int

    def shapes_for(self, n_outputs: int, n_totals: int) -> dict[str, tuple[int, ...]]:
        return {
            "products": (n_outputs, n_totals, n_totals),
            "with_score": (n_outputs, n_totals, self.n_score_parameters),
            "slopes": (n_outputs, n_totals, self.n_score_parameters),
            "of_score": (2, self.n_score_parameters, self.n_score_parameters),
        }


def n_means(schema: Schema) -> int:
    """Return the number of totals behind standardised means: the weight, and the predictions under each level."""
    return 1 + len(levels_to_set(effect_feature(schema)))


class StackGradients(Stacking, Weighted, SumsRequest[StackedSums], name="stacking.StackGradients"):
    """The totals are the gradient of the outcome's loss."""

    doing = "summing over patients, for the robust errors"

    coef: np.ndarray
    profiled: bool

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_for(1, parameter_count(schema, self.profiled))


class StackMeans(Stacking, Standardising, SumsRequest[StackedSums], name="stacking.StackMeans"):
    """The totals are those of `Standardise`, and then that gradient."""

    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_for(len(self.outputs), n_means(schema) + self.coef.size)


class StackRisks(Stacking, StandardisingAtSites, SumsRequest[StackedSums], name="stacking.StackRisks"):
    """The totals are those of `StandardiseAtSites`, and then that gradient."""

    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_for(len(self.step_of_times), n_means(schema) + schema.design.width)


class StackResiduals(Stacking, UnderHazards, SumsRequest[StackedSums], name="stacking.StackResiduals"):
    """The totals are the gradient under a shared baseline hazard. The fields are those of `SumResiduals`."""

    doing = "summing over patients, for the robust errors"

    means: np.ndarray
    waves_at_events: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_for(1, schema.design.width)


class StackSharedRisks(Stacking, StandardisingRisks, SumsRequest[StackedSums], name="stacking.StackSharedRisks"):
    """The totals are those of `StandardiseRisks`, and then that gradient."""

    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_for(self.cumulative.shape[1], n_means(schema) + schema.design.width)
