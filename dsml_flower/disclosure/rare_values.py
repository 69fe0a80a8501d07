"""The columns in which a few patients stand apart, so that a Hessian has a line that only they add to."""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula import name_of
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.support import compound_terms, patients_behind
from dsml_flower.tables.table import Table
from dsml_flower.wording.text import listed

_FIRST_ROWS = 2_000  # most columns show in these that no value can be nearly universal


class RareValues(NamedTuple):
    columns: list[str]
    has_patients: bool = False  # a patient can have several rows
    in_fold: bool = False


class NoRareValues(Limit[RareValues]):
    setting = "min-group-rows"
    promise = "Every level, class and column of a model rests on at least this many patients."

    def judge(self, evidence: RareValues, policy: Policy) -> Refusal | None:
        if not evidence.columns:
            return None
        unit = "patients" if evidence.has_patients else "rows"
        when = " once a fold is held back" if evidence.in_fold else ""
        return self.refusal(
            policy,
            f"in {listed(evidence.columns)}, fewer {unit} than that have one of the levels or stand off the commonest "
            f"value{when}, and a Hessian would reveal their rows. Merge the rare level or value with another "
            "(⟦recode=COL:OLD=NEW⟧), leave the column out (⟦drop⟧), use ⟦complete_cases=True⟧ if the few are gaps, or "
            "use plain one-shot-sgd.",
        )


NO_RARE_VALUES = NoRareValues()


def telling_in(table: Table, least: int, schema: Schema) -> list[str]:
    """Among a model's predictors, their interactions and splines, and whatever else multiplies a row in its sums."""
    if least <= 1:
        return []
    if not (contributing := schema.contributing(table)).any():
        return []
    table = table if contributing.all() else table.take(np.flatnonzero(contributing))
    design, options, outcome = schema.design, schema.options, schema.outcome
    names = [options.exposure, options.weights, None if options.has_classes else outcome.column]
    found = columns_with_rare_values(table, least, design)
    found += [
        name for name in names if name and _has_few_apart(table.column(name).values, table.patient_numbers, least)
    ]
    if outcome.kind == "survival" and 0 < table.patients(schema.encode_outcome(table) == 1) < least:
        found.append(outcome.column)
    # Against an unweighted Hessian, a weighted one lays a class's own bare.
    if outcome.weights and _has_thin_level(schema.encode_outcome(table), table.patient_numbers, least):
        found.append(outcome.column)
    for term in compound_terms(design):
        behind = patients_behind(design, term, table, [np.ones(table.rows, bool)])
        found += [name_of(term)] * bool(np.any((behind > 0) & (behind < least)))
    return found


def columns_with_rare_values(table: Table, least: int, design: Design | None = None) -> list[str]:
    """Without a design, the site's own rare levels are taken to be merged as one, as its policy would have them."""
    if least <= 1:
        return []
    table = without_thin_columns(table, least)
    if design is None:
        cells = {
            name: (column.values, False) if column.levels is None else (_rare_as_one(column.values, least), True)
            for name, column in table.columns.items()
        }
    else:
        cells = {
            feature.name: (column.values, False) if feature.levels is None else (design.slots_of(feature, column), True)
            for feature, column in design.paired_with(table, design.predictors)
            if feature.levels is not None or column.levels is None
        }
    return [
        name
        for name, (values, levels) in cells.items()
        if (_has_thin_level if levels else _has_few_apart)(values, table.patient_numbers, least)
    ]


def _rare_as_one(levels: np.ndarray, least: int) -> np.ndarray:
    rare = np.bincount(levels + 1)[levels + 1] < least
    return np.where(rare & (levels >= 0), levels.max() + 1, levels)


def _has_thin_level(slots: np.ndarray, groups: np.ndarray | None, least: int) -> bool:
    """A reference level counts too: its line is the intercept's less the other levels'."""
    slots, width = slots + 1, int(slots.max()) + 2
    if groups is not None:
        slots = np.unique(groups.astype(np.int64) * width + slots) % width
    patients = np.bincount(slots)
    return bool(np.any((patients > 0) & (patients < least)))


def _has_few_apart(values: np.ndarray, groups: np.ndarray | None, least: int) -> bool:
    """A column less its commonest value times the intercept's line leaves the other rows alone."""
    present = ~np.isnan(values)
    for rows in (present, np.ones(len(values), bool))[: 2 - bool(present.all())]:  # a gap is imputed as one more value
        cells, owners = np.nan_to_num(values[rows], nan=np.inf), None if groups is None else groups[rows]
        if not len(cells) or _patients_apart(cells[:_FIRST_ROWS], owners) >= least:
            continue
        if 0 < _patients_apart(cells, owners) < least:
            return True
    return False


def _patients_apart(cells: np.ndarray, owners: np.ndarray | None) -> int:
    """The fewest patients who have a row off one value, whichever value that is."""
    if owners is None:
        return len(cells) - int(np.unique(cells, return_counts=True)[1].max())
    _, first, patient = np.unique(owners[: len(cells)], return_index=True, return_inverse=True)
    steady = np.bincount(patient, cells != cells[first][patient]) == 0
    return len(first) - int(np.unique(cells[first][steady], return_counts=True)[1].max(initial=0))
