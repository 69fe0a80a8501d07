"""A site's random effects as a change to the fixed ones, so that the model for that site is a plain regression."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from dsml_flower.methods.regression.terms import Terms
from dsml_flower.tables.formula.random_design import random_columns
from dsml_flower.tables.schema import Schema


def shift_of(effects: np.ndarray, schema: Schema, reference: Mapping[str, str]) -> np.ndarray:
    """Return what a site's effects, in their own units, add to each coefficient. The intercept is last."""
    design = schema.design
    starts = dict(zip(design.model_terms, accumulate(design.widths, initial=0), strict=False))
    main_effects = {term[0].feature: term for term in design.model_terms if len(term) == 1}
    columns = random_columns(design.random[0], design, Terms(schema, False, reference).bases)
    shift = np.zeros(design.width + 1)
    for column, effect in zip(columns, effects, strict=True):
        if column.feature is None:
            shift[-1] += effect
            continue
        term = main_effects[column.feature]
        start = starts[term]
        if column.slot is not None:
            shift[start + column.slot] += effect
        elif term[0].df:  # A spline's coefficients are its heights at the knots, above that at the first.
            first, *others = design.knots[term[0].name]
            shift[start : start + len(others)] += effect * (np.array(others) - first)
            shift[-1] += effect * first
        else:
            centre, scale = design.scaling_of(term)
            shift[start] += effect * scale
            shift[-1] += effect * centre
    return shift
