"""A predictor's lookups, as an export needs them."""

import numpy as np

from dsml_flower.models.export.forms import Lookup
from dsml_flower.models.export.portable import Portable
from dsml_flower.support.errors import InputError
from dsml_flower.tables.read.precision import as_decimals, forms_in_32_bits


def lookups_of(model: Portable) -> list[Lookup] | None:
    """Return the lookups that make the predictor's `X` of raw values, or None if that is the design matrix."""
    plain = model.predictor.plain
    if not plain.overrides("matrix_of"):
        return None
    lookups = plain.lookups()
    if not lookups:
        raise InputError(f"No export can read the columns as {plain.in_words} does. Save it as .npz.")
    return [_with_32_bit_forms(lookup) if len(lookup.edges) else lookup for lookup in lookups]


def _with_32_bit_forms(lookup: Lookup) -> Lookup:
    """Give an interval of its own to each decimal that 32-bit storage moves across an edge.

    6.3 is stored as 6.3000002, which is above an edge at 6.3. `predict` reads it as 6.3.
    """
    below, forms, above = forms_in_32_bits(lookup.edges)
    decimals = as_decimals(forms)
    is_moved = np.searchsorted(lookup.edges, forms) > np.searchsorted(lookup.edges, decimals)
    edges = np.unique(np.concatenate([lookup.edges, below[is_moved], above[is_moved]]))
    # An interval takes the entry of its upper end, as `predict` reads that.
    upper_ends = np.append(edges, np.inf)
    for low, high, decimal in zip(below[is_moved], above[is_moved], decimals[is_moved], strict=True):
        upper_ends[:-1][(edges > low) & (edges <= high)] = decimal
    return lookup._replace(edges=edges, entries=lookup.entries[np.searchsorted(lookup.edges, upper_ends)])
