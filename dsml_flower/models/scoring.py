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
    scores: np.ndarray  # (rows, classes)


def class_positions(classes: tuple[str, ...], schema: Schema) -> np.ndarray:
    """Return the position of each of a fold's classes among the study's. A fold lacks any that it held back whole."""
    if schema.options.positive:
        return np.arange(2)
    key_of = schema.options.level_key(schema.outcome.column)
    study_keys = [key_of(name) for name in classes]
    return np.array([study_keys.index(key_of(name)) for name in schema.outcome.names])


def score(predictor: Predictor, schema: Schema, table: Table, classes: tuple[str, ...]) -> Scored:
    """Score a table's rows. A class that the model lacks gets a probability of 0, or a score below all others."""
    assert isinstance(schema.outcome, Classes)
    positions = class_positions(classes, schema)
    model_scores, predicted = predictor.answers(predictor.matrix_of(schema.design, table))
    lowest_score = 0.0 if predictor.gives_probabilities else model_scores.min(initial=0) - 1
    scores = np.full((table.n_rows, len(classes)), lowest_score)
    scores[:, positions] = model_scores
    y = replace(schema.outcome, names=classes).encode(table, schema.options)
    return Scored(y, positions[predicted], scores)
