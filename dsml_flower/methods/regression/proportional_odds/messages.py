"""The message of the score test of proportional odds."""

from typing import Annotated

import numpy as np

from dsml_flower.methods.regression.messages import Weighted
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.schema import Schema


class ThresholdSums(Sums):
    """The sums of the model in which each threshold has its own slopes and intercept, threshold by threshold."""

    score: Annotated[np.ndarray, Discloses("gradients", "to test proportional odds, a gradient for each threshold")]
    information: Annotated[
        np.ndarray, Discloses("hessians", "to test proportional odds, sums of products of columns for each threshold")
    ]
    declined: Annotated[np.ndarray, Discloses("moments", "how many sites have too few patients for that test")]


class SumByThreshold(Weighted, SumsRequest[ThresholdSums], name="newton.SumByThreshold"):
    doing = "testing proportional odds"

    coef: np.ndarray  # Without an intercept, the site fits its own and eliminates it.
    columns: tuple[int, ...]  # of the design: those that were fitted

    def size(self, schema: Schema) -> int:
        return (schema.outcome.count - 1) * (len(self.columns) + 1)

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        size = self.size(schema)
        return {"score": (size,), "information": (size, size), "declined": (1,)}
