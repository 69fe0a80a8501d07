"""The messages of a private additive model. Every total has noise, and a patient moves each by at most 1."""

from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums, Sensitivity
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema

Positive = Annotated[FiniteFloat, Field(gt=0)]
WIDE = 3.0  # times the radius: the residuals are clipped there for their sizes, and for the last intercept


class NoisyHistograms(NoisySums):
    patients: Annotated[np.ndarray, Discloses("counts", "a noisy number of patients"), Sensitivity(1.0)]
    columns: Annotated[
        np.ndarray, Discloses("counts", "noisy numbers of patients in the cells of each column"), Sensitivity(1.0)
    ]
    outcome: Annotated[np.ndarray, Discloses("counts", "noisy numbers of patients by their outcome"), Sensitivity(1.0)]


class CountNoisily(NoisyRequest[NoisyHistograms], name="private_curves.CountNoisily"):
    doing = "counting patients by cell, with noise"

    step: NonNegativeInt
    edges: list[list[FiniteFloat]]  # of each of the design's features. A category has none, and is counted by slot.

    def sizes(self, features: list[Feature], schema: Schema) -> list[int]:
        """Return each feature's number of cells. A number's last one is for its gaps."""
        edges = self.edges_by_name(schema)
        return [feature.width if feature.levels else len(edges[feature.name]) + 2 for feature in features]

    def edges_by_name(self, schema: Schema) -> dict[str, list[float]]:
        return {feature.name: edges for feature, edges in zip(schema.design.features, self.edges, strict=True)}

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        of_outcome = self.sizes(outcome_features(schema), schema) or [schema.outcome.count]
        of_columns = self.sizes(list(schema.design.predictors), schema)
        return {"patients": (1,), "columns": (sum(of_columns),), "outcome": (sum(of_outcome),)}


def outcome_features(schema: Schema) -> list[Feature]:
    """Return the outcome if it is a number, and then any exposure."""
    if schema.family.predicts_classes:
        return []
    names = [schema.outcome.column, schema.options.roles().get("exposure")]
    return [schema.design.feature(name) for name in names if name is not None]


class NoisyBandSums(NoisySums):
    gradient: Annotated[
        np.ndarray, Discloses("gradients", "noisy sums of the errors in each band of a column"), Sensitivity(1.0)
    ]
    curvature: Annotated[
        np.ndarray, Discloses("gradients", "the outcome's variance in each band, with noise"), Sensitivity(1.0)
    ]
    overlap: Annotated[
        np.ndarray, Discloses("hessians", "noisy sums of the products of the columns' curves"), Sensitivity(1.0)
    ]
    sizes: Annotated[np.ndarray, Discloses("gradients", "noisy sums of the errors' sizes"), Sensitivity(1.0)]
    excess: Annotated[np.ndarray, Discloses("gradients", "a noisy sum of the errors"), Sensitivity(1.0)]


class SumBands(NoisyRequest[NoisyBandSums], name="private_curves.SumBands"):
    """The terms of a sum by band are the grid's columns, and then one whose only band has every row."""

    doing = "summing errors by band, with noise"

    step: NonNegativeInt
    arrays: dict[str, np.ndarray]  # The grid.
    values: np.ndarray  # (cells, functions)
    intercepts: np.ndarray
    band_of_cell: np.ndarray  # Its band within its column, or -1 if it is in none.
    n_bands: NonNegativeInt  # of all terms
    term_weights: np.ndarray
    directions: np.ndarray  # By cell: the curves whose products are summed.
    radius: Positive  # A residual is clipped to this, and divided by it.
    max_curvature: Positive  # Likewise.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        by_band = (self.n_bands, schema.outcome.n_linear_predictors)
        n_terms = len(self.term_weights)
        return {"gradient": by_band, "curvature": by_band, "overlap": (n_terms, n_terms), "sizes": (2,), "excess": (1,)}


REPLIES = (NoisyHistograms, NoisyBandSums)
