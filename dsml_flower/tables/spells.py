"""A survival table's entry and exit times, statuses and strata, for a model and for a description alike."""

from typing import TYPE_CHECKING

import numpy as np

from dsml_flower.families.likelihoods.spells import NO_STATUS, ROUNDING, Spells, without_rounding
from dsml_flower.tables.formula.strata import NO_STRATUM, count_strata, strata_of
from dsml_flower.tables.outcome import events_in
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.tables.schema import Schema


def spells_of(table: Table, schema: "Schema") -> Spells:
    """Return each row's spell, in the strata of the site's likelihood. Matched sets are among these."""
    spells = spells_in_agreed_strata(table, schema)
    if table.random_groups is None or not schema.options.has_terms:  # A survival model's only groups are matched sets.
        return spells
    crossed = table.random_groups * (count_strata(schema) + 1) + spells.stratum
    return spells._replace(stratum=np.unique(crossed, return_inverse=True)[1])


def spells_in_agreed_strata(table: Table, schema: "Schema") -> Spells:
    """Return each row's spell. A description's row that lacks a time, or is never at risk, has no status."""
    options = schema.options
    labels = table.label_column() if options.has_outcome else table.column(options.label or "")
    exits = table.column(options.time or "").values
    is_followed = ~np.isnan(exits)
    if options.entry is None:
        entries = np.full(table.n_rows, -np.inf)
        exits = without_rounding(exits)
    else:
        entries = table.column(options.entry).values
        is_followed &= ~np.isnan(entries) & ~have_no_length(entries, exits)
        entries, exits = np.split(without_rounding(np.concatenate([entries, exits])), 2)
    statuses = np.where(is_followed, events_in(labels, options), NO_STATUS)
    return Spells(entries, exits, statuses, _strata(table, schema))


def have_no_length(entries: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Flag the rows that leave when they enter, but for rounding."""
    return np.abs(exits - entries) <= ROUNDING * np.abs(exits)


def _strata(table: Table, schema: "Schema") -> np.ndarray:
    """Return each row's stratum. New rows with a level that a saved model does not know make one more."""
    strata = strata_of(table, schema)
    return np.where(strata == NO_STRATUM, count_strata(schema), strata)
