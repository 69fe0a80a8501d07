"""The messages of one-shot SGD."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from dsml_flower.methods.regression.messages import Quadratic, quadratic_shapes
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import TRAIN, Sums, SumsRequest, Total
from dsml_flower.tables.schema import Schema


@dataclass(frozen=True, kw_only=True)
class SGDSettings:
    method: Literal["sgd"] = "sgd"
    learning_rate: float
    epochs: int
    l2: float
    seed: int


class Coefficients(Sums):
    coef: Annotated[np.ndarray, Discloses("gradients", "the site's coefficients, to be averaged")]


class WeightedCoefficients(Sums):
    coef: Annotated[
        np.ndarray, Discloses("gradients", "the site's coefficients, to be averaged")
    ]  # times `mean_weight`
    mean_weight: Annotated[np.ndarray, Discloses("moments", "the mean of the weights")]


class SGDRequest(SumsRequest[Total]):
    doing = "running SGD at each site"

    coef: np.ndarray
    settings: SGDSettings
    round: int


class RunSGD(SGDRequest[Coefficients], name="sgd.RunSGD"):
    """The reply has the same one array as the request, which is what Flower's clipping and noise expect."""

    message_type = TRAIN

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"coef": self.coef.shape}


class RunWeightedSGD(SGDRequest[WeightedCoefficients], name="sgd.RunWeightedSGD"):
    """For an average in which a site counts by the weights of its rows."""

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"coef": self.coef.shape, "mean_weight": (1,)}


class RunSGDWithCurvature(SGDRequest[Quadratic], name="sgd.RunSGDWithCurvature"):
    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return quadratic_shapes(schema)
