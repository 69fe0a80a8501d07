"""The requests of a private regression.

A row x of the design, with a 1 for the intercept, is whitened to z = x @ whitening. Its leverage is variance * |z|^2,
and its score is weight * (y - mean) * z. The weight depends on the predictors alone, so a score still has the mean 0
at the true coefficients (Mallows). Every total is in units of the bound that a row is clipped to.
"""

from typing import Annotated

import numpy as np

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums, Sensitivity
from dsml_flower.tables.feature import Feature, Positive
from dsml_flower.tables.schema import Schema

N_BINS = 20  # of a number. Two more cells are for the values below and above them.
SIZE_EDGES = 2.0 ** np.arange(-6, 6.5, 0.5)  # of the scores' norms, in units of the radius
SHORT_SQUARE = 1 / 3  # of the squared radius. Scores are clipped to it for their products, which then have less noise.


def counted_features(schema: Schema) -> list[Feature]:
    """Return the predictors, any exposure, and last the outcome."""
    design = schema.design
    outcome = schema.outcome
    features = design.predictors
    if schema.options.exposure is not None:
        features.append(design.feature(schema.options.exposure))
    if schema.family.predicts_classes:
        return [*features, Feature(name=outcome.column, levels=outcome.names)]
    return [*features, design.feature(outcome.column)]


def n_cells_of(feature: Feature) -> int:
    return N_BINS + 2 if feature.levels is None else feature.width


class Histograms(NoisySums):
    patients: Annotated[np.ndarray, Discloses("counts", "a noisy number of patients"), Sensitivity(1.0)]
    # Each of the `counted_features` in turn. A patient adds 1 / sqrt(features) to a cell of each.
    cells: Annotated[np.ndarray, Discloses("counts", "a noisy histogram of each column"), Sensitivity(1.0)]


class CountCells(NoisyRequest[Histograms], name="private_regression.CountCells"):
    doing = "finding where each column's values lie"

    step: int
    edges: np.ndarray  # (counted features, N_BINS + 1). A category's are not used.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"patients": (1,), "cells": (sum(map(n_cells_of, counted_features(schema))),)}


_OF_SCORES = Discloses("gradients", "noisy sums of the scores, their products and their sizes")


class Scores(NoisySums):
    gradient: Annotated[np.ndarray, _OF_SCORES, Sensitivity(1.0)]
    hessian: Annotated[np.ndarray, Discloses("hessians", "a noisy Hessian"), Sensitivity(1.0)]
    sizes: Annotated[np.ndarray, _OF_SCORES, Sensitivity(1.0)]  # the patients between the SIZE_EDGES, and beyond them
    beyond: Annotated[np.ndarray, _OF_SCORES, Sensitivity(1.0)]  # the patients whose scores are well past the radius
    products: Annotated[np.ndarray, _OF_SCORES, Sensitivity(1.0)]  # of the scores, clipped to SHORT_SQUARE
    excess: Annotated[np.ndarray, _OF_SCORES, Sensitivity(1.0)]  # what that clipping takes from their squared norms


class SumScores(NoisyRequest[Scores], name="private_regression.SumScores"):
    doing = "taking a noisy Newton step"

    step: int
    coef: np.ndarray  # (width + 1,), in the outcome's own units
    whitening: np.ndarray  # (width + 1, parameters)
    max_leverage: Positive  # A row's weight keeps its leverage below this,
    max_influence: Positive  # and |z| times the reach of its residual below this.
    radius: Positive  # A score that is still longer than this is clipped.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_parameters = self.whitening.shape[1]
        square = (n_parameters, n_parameters)
        return {
            "gradient": (n_parameters,),
            "hessian": square,
            "sizes": (len(SIZE_EDGES) + 1,),
            "beyond": (1,),
            "products": square,
            "excess": (1,),
        }
