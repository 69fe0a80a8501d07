"""Balanced class weights, as scikit-learn has them: the rows, over the classes times a class's own rows."""

from dataclasses import replace

import numpy as np

from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import listed

PARTLY_COUNTED = (
    "Some sites withheld their counts of a class (min-group-rows), so the class weights come from the other rows."
)


def balanced(schema: Schema, counts: dict[str, float]) -> Schema:
    """`counts` are by the class's name. A class without rows takes no part."""
    assert isinstance(schema.outcome, Classes)
    own = np.array([counts.get(name, 0) for name in schema.outcome.names], float)
    if np.count_nonzero(own) < 2:
        raise InputError(
            f"⟦class_weight⟧ needs the rows of each class, and the sites withheld those of "
            f"{listed(name for name in schema.outcome.names if not counts.get(name))} (min-group-rows). Sites whose "
            "min-sites-in-total is 3 or more can give them as a masked total."
        )
    weights = np.divide(own.sum() / np.count_nonzero(own), own, out=np.ones(len(own)), where=own > 0)
    return replace(schema, outcome=replace(schema.outcome, weights=tuple(weights.tolist())))
