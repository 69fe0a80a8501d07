"""The messages that fit an additive model. Their numbers are in the `Units` of the study."""

from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt

from dsml_flower.disclosure.dominance import MAGNITUDES
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.schema import Schema


class Shares(Sums):
    magnitudes: Annotated[np.ndarray, Discloses("counts", "the patients whose outcomes stand out by each power of two")]


class CountShares(SumsRequest[Shares], name="cell_sums.CountShares"):
    doing = "looking for patients who stand out"

    start: np.ndarray  # The intercepts of the model without any term.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"magnitudes": (MAGNITUDES,)}


class CellSums(Sums):
    # The curvature is one sum for each cell, as the gradient is. It holds no product of two columns, as a Hessian does.
    gradient: Annotated[
        np.ndarray, Discloses("gradients", "the errors in each cell, which give its events or total outcome")
    ]
    curvature: Annotated[np.ndarray, Discloses("gradients", "the outcome's variance in each cell, by the model")]
    candidate_gradient: Annotated[np.ndarray, Discloses("gradients", "the errors in each cell of a pair of columns")]
    loss: Annotated[np.ndarray, Discloses("gradients", "the model's loss")]
    squared_gradient: Annotated[np.ndarray, Discloses("gradients", "the sum of squared errors")]
    weight: Annotated[np.ndarray, Discloses("moments", "the sum of the weights")]


class SumCells(SumsRequest[CellSums], name="cell_sums.SumCells"):
    doing = "summing errors by cell"

    arrays: dict[str, np.ndarray]  # The grid, whose last pairs are the candidates.
    n_candidates: NonNegativeInt
    n_candidate_cells: NonNegativeInt
    values: np.ndarray  # (cells, functions), without the candidates
    intercepts: np.ndarray
    start: np.ndarray  # As in `CountShares`.
    # The largest share that the total hides. Without it, each site hides its largest shares among its own patients'.
    max_share: Annotated[FiniteFloat, Field(ge=0)] | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_functions = len(self.intercepts)
        return {
            "gradient": self.values.shape,
            "curvature": self.values.shape,
            "candidate_gradient": (self.n_candidate_cells, n_functions),
            "loss": (1,),
            "squared_gradient": (n_functions,),
            "weight": (1,),
        }
