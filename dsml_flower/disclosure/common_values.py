"""What plain SGD trains on, at a site whose rules are for its own rows.

Its coefficients are a weighted sum of the rows, and the sign of a row's weight is its class. So the coefficient of a
level that one patient has would give that patient's class. It would not help to zero that coefficient, since it is
also the intercept less those of the other levels. The patient must have another value, or be in no sum at all.
A site refuses where that would befall so many patients that its model would be of other data.

Such a site sends its coefficients unmasked, so no other site's patients hide its own. A compound term is an interaction
or a spline, and its *parts* are its cells, or its stretches between knots.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import ON_THE_TOTAL
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.support.text import listed
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.lines import patients_apart
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.formula.support import compound_terms, parts_of_term
from dsml_flower.tables.table import Column, Table

# A site that leaves patients out keeps its whole weight in the average, since a lower count would tell how many.
_MAX_SHARE_LEFT_OUT = 0.25
_MAX_SHARE_RELABELLED = 0.5  # of its patients, in any one category


class CommonRows(NamedTuple):
    """What is left of a table to train on, and what that has cost."""

    table: Table
    positions: np.ndarray  # of its rows in the table that was given
    patients: int  # in the table that was given
    relabelled: dict[str, int]  # by category, the patients whose level was replaced
    terms: list[str]  # whose rare parts had rows left out


class CommonValuesOnly(Limit[CommonRows]):
    setting = "min-group-rows"
    promise = "No coefficient that a site sends rests on a value that fewer of its patients than this have."

    def applied_to(self, table: Table, design: Design, min_cell: int) -> CommonRows:
        """Return the rows to train on, in which no value is that of only a few patients.

        A rare value becomes its column's commonest, and the rows in a rare part of a compound term are left out.
        Leaving rows out can make another value rare, so this is repeated until none is.
        """
        common = table
        positions = np.arange(table.n_rows)
        is_relabelled: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(table.n_rows, bool))
        terms: list[str] = []
        while min_cell > 1:
            if common.patients() < min_cell:
                positions = positions[:0]
                common = common.take(positions)
                break
            common, with_rare_level = _with_common_values(without_thin_columns(common, min_cell), design, min_cell)
            for name, is_rare in with_rare_level.items():
                is_relabelled[name][positions[is_rare]] = True
            in_rare_parts = _in_rare_parts(common, design, min_cell)
            if not in_rare_parts:
                break
            terms += [name for name in in_rare_parts if name not in terms]
            remaining = np.flatnonzero(~np.any(list(in_rare_parts.values()), axis=0))
            common = common.take(remaining)
            positions = positions[remaining]
        relabelled = {name: table.patients(mask) for name, mask in is_relabelled.items()}
        return CommonRows(common, positions, table.patients(), relabelled, terms)

    def judge(self, evidence: CommonRows, policy: Policy) -> Refusal | None:
        """Refuse if so much was changed that the model would not be the site's. A few patients never cause that."""

        def is_too_many(patients: int, share: float) -> bool:
            return patients >= policy.min_group_rows and patients > share * evidence.patients

        sentences = []
        columns = [name for name, count in evidence.relabelled.items() if is_too_many(count, _MAX_SHARE_RELABELLED)]
        if columns:
            sentences.append(
                f"In {listed(columns)}, most of them have a value that fewer patients than that share, and SGD would "
                "train as if they had another. Merge values (⟦recode=COL:OLD=NEW⟧), or leave the column out (⟦drop⟧, "
                "⟦formula⟧)."
            )
        if is_too_many(evidence.patients - evidence.table.patients(), _MAX_SHARE_LEFT_OUT):
            sentences.append(
                f"In {listed(evidence.terms)}, cells or stretches have fewer patients than that, and SGD would have to "
                "go without over a quarter of the site's patients. Merge levels (⟦recode=COL:OLD=NEW⟧), use fewer "
                "knots, or leave the term out (⟦formula⟧)."
            )
        if not sentences:
            return None
        return self.refusal(policy, " ".join(["it counts the site's own patients.", *sentences, ON_THE_TOTAL]))


COMMON_VALUES_ONLY = CommonValuesOnly()


def _with_common_values(table: Table, design: Design, min_cell: int) -> tuple[Table, dict[str, np.ndarray]]:
    """Return the table with rare values replaced, and for each category a mask of the rows that had one."""
    replaced = {}  # by identity, since a table without a header does not have the design's names
    with_rare_level = {}
    for feature, column in design.paired_with(table, design.predictors):
        cells = design.cells_of(feature, column)
        if feature.levels is None:
            replaced[id(column)] = _common_number(column, cells, table, min_cell)
        else:
            replaced[id(column)] = _common_category(column, cells, table, min_cell)
            with_rare_level[feature.name] = replaced[id(column)].values != column.values
    columns = {name: replaced.get(id(column), column) for name, column in table.columns.items()}
    return replace(table, columns=columns), with_rare_level


def _common_category(column: Column, slots: np.ndarray, table: Table, min_cell: int) -> Column:
    """Return the column with its commonest level in place of each rare one, or all missing if all are rare."""
    # A slot is the row's one-hot column in the matrix. The rows with none have -1, and are a group too.
    groups = slots + 1
    patients = table.patients_by(groups, groups.max() + 1)
    is_rare = is_few(patients, min_cell)[groups]
    if not is_rare.any():
        return column
    if is_rare.all():
        return Column(np.full_like(column.values, -1), column.levels)
    commonest = column.values[np.argmax(groups == patients.argmax())]
    return Column(np.where(is_rare, commonest, column.values), column.levels)


def _common_number(column: Column, values: np.ndarray, table: Table, min_cell: int) -> Column:
    """Return the column as it is, unless only a few patients differ from its commonest value.

    Then every value becomes the commonest, and the gaps do too if they would set a few patients apart. If even the
    commonest value is that of a few, the whole column becomes missing.
    """

    def few_stand_apart(cells: np.ndarray) -> bool:
        return 0 < patients_apart(cells, table.patient_numbers, np.arange(table.n_rows), min_cell) < min_cell

    if not few_stand_apart(values):
        return column
    gaps = np.isnan(values)
    distinct, groups = np.unique(values, return_inverse=True)
    patients = table.patients_by(np.where(gaps, -1, groups), len(distinct))
    if patients.max() < min_cell:  # even the commonest value is that of a few
        return Column(np.full(table.n_rows, np.nan))
    commonest = distinct[patients.argmax()]
    with_gaps = np.where(gaps, np.nan, commonest)
    # A gap counts as the mean, which is then the only other value.
    return Column(np.full(table.n_rows, commonest) if few_stand_apart(with_gaps) else with_gaps)


def _in_rare_parts(table: Table, design: Design, min_cell: int) -> dict[str, np.ndarray]:
    """Return, by term, a mask of the rows in an interaction's cell or a spline's stretch that has few patients."""
    by_term = {}
    for term in compound_terms(design):
        is_in_rare_part = np.zeros(table.n_rows, bool)
        for cells in parts_of_term(design, term, table):
            patients = table.patients_by(cells, cells.max() + 1)
            is_in_rare_part |= np.isin(cells, np.flatnonzero(is_few(patients, min_cell)))
        if is_in_rare_part.any():
            by_term[name_of(term)] = is_in_rare_part
    return by_term
