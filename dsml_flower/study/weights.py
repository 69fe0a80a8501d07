"""What weights change in a study's schema: those of classes, and those of rows."""

from dataclasses import replace

import numpy as np

from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import SumWeightedMoments
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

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


def scaling_needs_weights(needs: Needs, options: ColumnOptions) -> bool:
    """An unpenalised fit of complete rows is the same on any scale, and saves the trip."""
    invariant = needs.is_scale_free and options.complete_cases
    return options.weights is not None and not options.describing and not invariant


def with_weighted_moments(sites: Federation) -> Schema:
    """The means and scales that repeating each row by its weight would give."""
    design, features = sites.design, []
    moments = iter(sites.total(SumWeightedMoments()).moments.tolist())
    for one in design.features:
        every, present, total, squares = next(moments) if one.levels is None else (0, 0, 0, 0)
        if present > 0 and not one.constant and (spread := (squares - total**2 / present) / every) > 1e-12:
            one = replace(one, mean=one.mean + one.scale * total / present, scale=one.scale * spread**0.5)
        features.append(one)
    return replace(sites.schema, design=replace(design, features=tuple(features)))
