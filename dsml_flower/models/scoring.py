"""A model's answers on labelled rows, in terms of a study's classes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.models.predictors import Predictor
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class Scored(NamedTuple):
    y: np.ndarray  # -1 for a class that the study does not know
    predicted: np.ndarray
    scores: np.ndarray


def places_in(classes: tuple[str, ...], schema: Schema) -> np.ndarray:
    """Of a fold's classes among the study's. It lacks any whose rows were all held back."""
    if schema.options.positive:
        return np.arange(2)
    key = schema.options.level_key(schema.outcome.column)
    known = [key(name) for name in classes]
    return np.array([known.index(key(name)) for name in schema.outcome.names])


def score(predictor: Predictor, schema: Schema, table: Table, classes: tuple[str, ...]) -> Scored:
    assert isinstance(schema.outcome, Classes)
    places, (own, predicted) = places_in(classes, schema), predictor.answers(schema.design.encode(table)[0])
    scores = np.full((table.rows, len(classes)), 0.0 if predictor.gives_probabilities else own.min(initial=0) - 1)
    scores[:, places] = own
    return Scored(replace(schema.outcome, names=classes).encode(table, schema.options), places[predicted], scores)
