"""Finding the intervals of numbers in ONNX, which has no operator that searches."""

from collections.abc import Sequence

import numpy as np

from dsml_flower.models.export.forms import Lookup
from dsml_flower.models.export.onnx_graph import Value


def entries_of_numbers(values: Value, lookups: Sequence[Lookup]) -> Value:
    """Return each value's entry, where `values` has a column for each lookup and NaN for a gap.

    It is a binary search of all columns at once, in one table that has each column's intervals in turn.
    """
    upper_ends = values.graph.constant(np.concatenate([np.append(lookup.edges, np.inf) for lookup in lookups]))
    n_intervals = np.array([len(lookup.entries) for lookup in lookups], np.int64)
    last = np.cumsum(n_intervals) - 1
    first = last - n_intervals + 1

    # All of a column's intervals before `lowest` end below the value. No value is above the last one's end.
    lowest = values.graph.op("Expand", first, values.op("Shape"))
    n_halvings = int(n_intervals.max() - 1).bit_length()
    for step in 2 ** np.arange(n_halvings, dtype=np.int64)[::-1]:
        probe = (lowest + (step - 1)).op("Min", last)
        is_above = values > upper_ends.op("Gather", probe)
        lowest = lowest + is_above.as_index() * step

    entries = np.concatenate([lookup.entries for lookup in lookups]).astype(float)
    gap_entries = np.array([lookup.gap_entry for lookup in lookups], float)
    return values.op("IsNaN").choose(gap_entries, lowest.looked_up_in(entries))
