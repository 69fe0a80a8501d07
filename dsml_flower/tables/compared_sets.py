"""The sets of rows that a survival model compares with each other.

A partial likelihood sets an event against its risk set, and so sees only the differences between rows that some chain
of risk sets links. Strata divide a site into such *compared sets*, and so does a time at which nobody is at risk.
"""

from typing import TYPE_CHECKING

import numpy as np

from dsml_flower.families.likelihoods.risk_sets import risk_sets
from dsml_flower.tables.spells import spells_of
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.tables.schema import Schema

NOT_COMPARED = -1


def has_compared_sets(schema: "Schema") -> bool:
    """Return whether it takes more than a site's first event to tell which of its rows a model compares."""
    options = schema.options
    if schema.outcome.kind != "survival" or options.baseline is not None:
        return False
    return bool(options.entry or options.formulas().has_strata or schema.family.keeps_competing_at_risk)


def compared_sets(table: Table, schema: "Schema") -> np.ndarray:
    """Return a number for each row's set, or `NOT_COMPARED` if it shares no risk set with another row."""
    sets = risk_sets(spells_of(table, schema), np.ones(table.n_rows), True, schema.family.keeps_competing_at_risk)
    first = sets.spans.first
    end = sets.spans.end if sets.lingering is None else sets.lingering.spans.end
    is_at_risk = first < end
    # A new set begins at each time that no row at an earlier time reaches.
    furthest_end = np.zeros(len(sets.times) + 1, np.int64)
    np.maximum.at(furthest_end, first[is_at_risk] + 1, end[is_at_risk])
    begins_a_set = np.maximum.accumulate(furthest_end) <= np.arange(len(furthest_end))
    numbers = np.cumsum(begins_a_set)[first]
    sizes = np.bincount(numbers[is_at_risk], minlength=numbers.max(initial=0) + 1)
    return np.where(is_at_risk & (sizes[numbers] > 1), numbers - 1, NOT_COMPARED)
