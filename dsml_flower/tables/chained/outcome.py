"""The outcome as predictors of the incomplete columns.

For survival they are the event and the cumulative hazard, after White and Royston (2009), "Imputing missing covariate
values for the Cox model". Where the chains model the outcome, only what precedes it is left: an exposure, or the hazard
that a row had survived when it entered.
"""

import math

import numpy as np

from dsml_flower.families.likelihoods.spells import CENSORED, NO_STATUS, Spells
from dsml_flower.tables.chained.plan import Plan
from dsml_flower.tables.outcome import N_STATUSES
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.spells import spells_in_agreed_strata
from dsml_flower.tables.table import Table

_HALF_A_COUNT = 0.5  # It gives a count of 0 a logarithm.


def kind_of_outcome(schema: Schema) -> str:
    """Return the outcome's kind. A description has none, unless it has survival curves."""
    options = schema.options
    return "survival" if options.shows_survival_curves and options.time else schema.outcome.kind


def count_groups(schema: Schema) -> int:
    """Return the number of the outcome's classes or statuses."""
    return N_STATUSES if kind_of_outcome(schema) == "survival" else schema.outcome.count


def groups_of(table: Table, schema: Schema) -> np.ndarray:
    """Return each row's class or status. It is -1 where the outcome is a number."""
    if kind_of_outcome(schema) == "survival":
        return spells_in_agreed_strata(table, schema).status
    return schema.outcome.classes_of(schema.encode_outcome(table))


def count_outcome_lines(plan: Plan) -> int:
    """Return the number of lines that `outcome_lines` gives."""
    options = plan.schema.options
    if plan.models_outcome:
        return len(_causes_of_events(plan)) if options.entry else int(options.exposure is not None)
    n_numbers = {
        "survival": len(plan.causes) * (2 if options.entry else 1),
        "measurement": 1,
        "count": 3 if options.exposure else 2,
    }
    return len(plan.outcome_groups) + n_numbers.get(kind_of_outcome(plan.schema), 0)


def outcome_lines(table: Table, plan: Plan) -> np.ndarray:
    """Return the outcome's predictors, with a column for each of the table's rows."""
    schema = plan.schema
    groups = groups_of(table, schema)
    lines = [groups == group for group in plan.outcome_groups]
    if plan.models_outcome:
        lines += _preceding_lines(table, plan)
    elif kind_of_outcome(schema) == "survival":
        lines += _hazard_lines(spells_in_agreed_strata(table, schema), plan)
    elif schema.outcome.kind == "measurement":
        lines.append(standardised(table, schema, schema.outcome.column))
    elif schema.outcome.kind == "count":
        lines += _count_lines(table, schema)
    return np.array(lines, float).reshape(len(lines), table.n_rows)


def standardised(table: Table, schema: Schema, name: str) -> np.ndarray:
    feature = schema.design.feature(name)
    return (table.column(name).values - feature.mean) / feature.scale


def log_exposure(table: Table, schema: Schema) -> np.ndarray:
    """Return the logarithm of each row's exposure, relative to the mean one."""
    name = schema.options.exposure
    if name is None:
        return np.zeros(table.n_rows)
    return np.log(table.column(name).values / schema.design.feature(name).mean)


def _causes_of_events(plan: Plan) -> list[int]:
    return [cause for cause in plan.causes if cause != CENSORED]


def _preceding_lines(table: Table, plan: Plan) -> list[np.ndarray]:
    schema = plan.schema
    if schema.options.entry:
        spells = spells_in_agreed_strata(table, schema)
        return [_nelson_aalen(spells, cause)[0] for cause in _causes_of_events(plan)]
    exposure = schema.options.exposure
    return [] if exposure is None else [standardised(table, schema, exposure)]


def _count_lines(table: Table, schema: Schema) -> list[np.ndarray]:
    """Return the count and its exposure, which suit small counts, and the log rate, which suits large ones."""
    column = schema.outcome.column
    exposure = schema.options.exposure
    lines = [standardised(table, schema, column)]
    mean_count = schema.design.feature(column).mean
    log_rate = np.log(table.column(column).values + _HALF_A_COUNT) - math.log(mean_count + _HALF_A_COUNT)
    if exposure is not None:
        lines.append(standardised(table, schema, exposure))
    return [*lines, log_rate - log_exposure(table, schema)]


def _hazard_lines(spells: Spells, plan: Plan) -> list[np.ndarray]:
    """Return each cause's hazard while a row was at risk and, with late entry, the hazard that it had survived."""
    lines = []
    for cause in plan.causes:
        at_entry, at_exit = _nelson_aalen(spells, cause)
        lines.append(at_exit - at_entry)
        if plan.schema.options.entry:
            lines.append(at_entry)
    return lines


def _nelson_aalen(spells: Spells, cause: int) -> np.ndarray:
    """Return the cumulative hazard of each row's stratum, at its entry and at its exit."""
    hazards = np.zeros((2, len(spells.exit)))
    for stratum in np.unique(spells.stratum):
        members = np.flatnonzero((spells.stratum == stratum) & (spells.status != NO_STATUS))
        entries, exits, statuses, _ = spells.take(members)
        times, n_events = np.unique(exits[statuses == cause], return_counts=True)
        n_at_risk = np.searchsorted(np.sort(entries), times) - np.searchsorted(np.sort(exits), times)
        cumulative = np.append(0, np.cumsum(n_events / n_at_risk))
        hazards[:, members] = cumulative[np.searchsorted(times, [entries, exits], "right")]
    return hazards
