"""The messages of the landmark SVM."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

from dsml_flower.methods.svm.landmark.hinge import STEP_FRACTIONS
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.schema import Schema
from dsml_flower.trainers.kernel import Kernel


class Means(Reply, name="landmark.Means"):
    means: Annotated[np.ndarray, Discloses("means", "cluster means")]
    labels: Annotated[np.ndarray, Discloses("names", "the class of each cluster")]
    counts: Annotated[np.ndarray, Discloses("counts", "the rows of each cluster")]
    levels_shares: Annotated[bool, Discloses("names", "whether its policy changes the loss")] = False


class Cluster(Request[Means], name="landmark.Cluster"):
    doing = "finding cluster means"

    wanted: PositiveInt

    def check(self, reply: Means, schema: Schema) -> None:
        means = checked(vars(reply), "means", (None, schema.design.width))
        labels = checked(vars(reply), "labels", (len(means),), "i")
        counts = checked(vars(reply), "counts", (len(means),), "i")
        schema.outcome.require_known(labels)
        if (counts < 1).any():
            raise ValueError("a cluster has no rows")


class HingeSums(Sums):
    loss: Annotated[np.ndarray, Discloses("gradients", "each pair of classes' loss at five points")]
    gradient: Annotated[np.ndarray, Discloses("gradients", "its gradient at the last")]


class HingeGradient(SumsRequest[HingeSums], name="landmark.HingeGradient"):
    doing = "summing losses and gradients"

    kernel: Kernel
    landmarks: np.ndarray
    sizes: tuple[NonNegativeInt, ...]  # of the landmarks' groups, as `Pairs` takes them
    coef: np.ndarray  # (2, all pairs' coefficients): where a step starts, and where it ends
    knee: PositiveFloat  # the slack at which the loss turns from square to straight
    # For each pair, the derivative of one patient's loss that the total would hide. A site need not cap below it.
    hidden_pulls: tuple[Annotated[FiniteFloat, Field(ge=0)], ...] = ()

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"loss": (len(STEP_FRACTIONS), math.comb(schema.outcome.count, 2)), "gradient": self.coef.shape[1:]}
