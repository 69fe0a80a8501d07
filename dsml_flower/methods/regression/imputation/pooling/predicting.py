"""What the pooled model predicts for a row that lacks a category.

Such a row is in no level, so it gets only the intercept, which would make it one of the reference level. The mean of
the levels' effects is therefore moved into the intercept. No complete row's prediction changes, and a gap in a category
counts as the average, as one in a number does.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

import numpy as np

from dsml_flower.models.linear import Linear
from dsml_flower.models.site_effects import MixedLinear
from dsml_flower.tables.design import Design

_PARTS = 20  # The shares are rounded to twentieths, so that the model file holds no exact count.
_LEAST_PARTS = 1e-6  # If every level is rare, all count alike.


def with_average_gaps(predictor: Linear, design: Design, level_shares: Mapping[str, np.ndarray]) -> Linear:
    """Return the same function of complete rows. `level_shares` are by column, among its observed values."""
    starts = accumulate(design.widths, initial=0)
    for term, start, width in zip(design.model_terms, starts, design.widths, strict=False):
        name = term[0].feature
        if len(term) == 1 and design.feature(name).levels is not None and len(level_shares.get(name, ())) == width:
            parts = np.maximum(np.rint(_PARTS * level_shares[name]), _LEAST_PARTS)
            predictor = _centred(predictor, slice(start, start + width), parts / parts.sum())
    return predictor


def _centred(predictor: Linear, levels: slice, shares: np.ndarray) -> Linear:
    mean_effects = predictor.coef[:, levels] @ shares  # of each linear function
    shift = np.zeros(predictor.coef.shape)
    shift[:, levels] = -mean_effects[:, None]
    shift[:, -1] = mean_effects
    site_intercepts = {site: own + mean_effects for site, own in predictor.site_intercepts.items()}
    centred = replace(predictor, coef=predictor.coef + shift, site_intercepts=site_intercepts)
    if isinstance(centred, MixedLinear):
        return replace(centred, site_slopes={site: own + shift[:, :-1] for site, own in centred.site_slopes.items()})
    return centred
