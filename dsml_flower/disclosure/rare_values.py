"""No line of a gradient or a Hessian is a sum over only a few patients, for it would be their rows.

A line belongs to a level, a class, the rows off a number's commonest value, a cell of an interaction or a stretch of
a spline. Two folds' sums differ by the rows that one holds back, so each such part is counted too.
Where parts have too few, they can be joined into fewer folds.

So a *line* here is a group of rows that a model's sums single out. It is *rare* if only a few of all the study's
patients stand behind it, and *thin* if only a few do in some held-back part. An *unlisted* line holds a category's
values that have no column in the model, because no site could name them or `levels` lacks them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import LimitOnRows, Refusal, StudyRows
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.disclosure.within_sets import behind_lines_within_sets
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.compared_sets import has_compared_sets
from dsml_flower.tables.formula.lines import (
    COMPETING_EVENT,
    Line,
    column_lines,
    patients_apart,
    patients_behind_columns,
    patients_by_slot,
)
from dsml_flower.tables.formula.strata import advice_on_matched_sets
from dsml_flower.tables.formula.support import patients_behind_terms, term_lines
from dsml_flower.tables.rows.splitting import Folds
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

_MAX_LEVELS_NAMED = 12  # in one refusal
ON_THE_TOTAL = "With min-sites-in-total = 3 at three sites or more, only the total over the sites would count."
_WITHIN_SITES = (
    "As this model compares patients within each site, a patient counts only beside another at the same site who "
    "has a different value."
)
_WITHIN_RISK_SETS = (
    "As this model compares the patients who are at risk together, a patient counts only beside another with a "
    "different value, at the same site and in the same stratum."
)


class Support(NamedTuple):
    """The patients behind each line, at one site or over all of them."""

    schema: Schema
    lines: list[Line]
    patients: np.ndarray  # by line: in all the study's rows, then in each part whose sums follow from the folds'
    is_total: bool = False
    within_sites: bool = False  # each site has an intercept or a baseline hazard of its own

    def only(self, wanted: Callable[[Line], bool]) -> "Support":
        """Return the support of just the wanted lines."""
        kept = [index for index, line in enumerate(self.lines) if wanted(line)]
        return self._replace(lines=[self.lines[index] for index in kept], patients=self.patients[:, kept])

    def where(self, flags: np.ndarray) -> list[Line]:
        """Return the distinct lines that are flagged."""
        return list(dict.fromkeys(self.lines[index] for index in np.flatnonzero(flags)))


class NoRareValues(LimitOnRows[Support]):
    setting = "min-group-rows"
    promise = "Every level, class and column of a model rests on at least this many patients, in each fold too."

    def measure(self, rows: StudyRows) -> Support:
        """Count the patients behind each line of one job, in the site's own rows."""
        return self.measure_in(rows.table, rows.schema, rows.min_cell, rows.parts_laid_bare)

    def measure_in(self, table: Table, schema: Schema, min_cell: int, parts: Sequence[np.ndarray] = ()) -> Support:
        """Count the patients behind each line, up to `min_cell`: in all rows, and in each mask of `parts`."""
        if not schema.exact:  # A model that is no regression takes a column with too few values for missing.
            table = without_thin_columns(table, min_cell)
        chosen = [np.ones(table.n_rows, bool), *parts]
        counts = [
            self.measure_columns(schema, table, chosen, min_cell),
            self.measure_terms(schema, table, chosen, min_cell),
        ]
        return Support(schema, [*column_lines(schema), *term_lines(schema.design)], np.hstack(counts))

    def measure_columns(
        self, schema: Schema, table: Table, chosen: Sequence[np.ndarray], enough: int, within_sites: bool = False
    ) -> np.ndarray:
        """Count the patients behind each column's lines, up to `enough`, for each mask of `chosen` rows.

        A fit `within_sites` sums only what differs among a site's own rows.
        """
        in_the_sums = _in_the_sums(schema, table)
        summed = [mask & in_the_sums for mask in chosen]
        counts = patients_behind_columns(schema, table, summed, enough)
        lines = column_lines(schema)
        if has_compared_sets(schema):
            counts = behind_lines_within_sets(schema, table, chosen, counts, enough)
        elif within_sites:
            counts = _differing_within_the_site(schema, lines, counts, list(map(table.patients, summed)))
        is_unlisted = np.array([line.kind == "unlisted" for line in lines], bool)
        if is_unlisted.any():  # An unlisted value counts even in a row that adds to no sum.
            everyone = patients_behind_columns(schema, table, [np.ones(table.n_rows, bool)], enough)[0]
            counts[0, is_unlisted] = everyone[is_unlisted]
        return np.minimum(counts, enough)

    def measure_terms(self, schema: Schema, table: Table, chosen: Sequence[np.ndarray], enough: int) -> np.ndarray:
        """Count likewise for the cells of interactions and the stretches of splines."""
        in_the_sums = _in_the_sums(schema, table)
        counts = patients_behind_terms(schema.design, table, [mask & in_the_sums for mask in chosen])
        return np.minimum(counts, enough)

    def is_enough(self, patients: float, policy: Policy) -> bool:
        return patients >= policy.min_group_rows

    def rare(self, evidence: Support, policy: Policy) -> list[Line]:
        """Return the lines that too few of all the study's patients stand behind."""
        return evidence.where(is_few(evidence.patients[0], policy.min_group_rows))

    def thin(self, evidence: Support, policy: Policy) -> list[Line]:
        """Return the lines that too few patients stand behind in some part."""
        return evidence.where(is_few(evidence.patients[1:], policy.min_group_rows).sum(axis=0) > 0)

    def in_folds(self, by_part: np.ndarray, folds: Folds) -> np.ndarray:
        """Add up the counts of each fold's parts. No patient is in two parts, so no count comes out too high."""
        return np.add.reduceat(by_part, [fold[0] for fold in folds])

    def thin_when_joined(self, evidence: Support, folds: Folds, policy: Policy) -> list[Line]:
        """Return the thin lines that some fold still has too few of, and those that one fold holds back entirely.

        `folds` lists the parts that each joined fold holds back.
        """
        min_cell = policy.min_group_rows
        n_parts = sum(map(len, folds))
        by_part = evidence.patients[-n_parts:]
        by_fold = self.in_folds(by_part, folds)
        was_thin = is_few(evidence.patients[1:], min_cell).any(axis=0)
        is_in_one_fold = np.count_nonzero(by_fold, axis=0) == 1
        return evidence.where((was_thin & (by_fold < min_cell).any(axis=0)) | is_in_one_fold)

    def judge(self, evidence: Support, policy: Policy) -> Refusal | None:
        """Refuse rare lines, or else thin ones. The refusal names a column, and never a rare value, count or site."""
        if policy.min_group_rows == 1:
            return None
        faulty = self.rare(evidence, policy)
        faulty += [line for line in evidence.where(evidence.patients[0] > 0) if line.kind == "unlisted"]
        if evidence.is_total and evidence.schema.outcome.count == 2:  # no event at all must look like a few
            faulty += [line for line in evidence.where(evidence.patients[0] == 0) if line.kind == "class"]
        if faulty:
            sentences = list(_on_rare_lines(evidence, faulty, policy.min_group_rows))
        else:
            sentences = list(_on_thin_lines(self.thin(evidence, policy)))
        if not sentences:
            return None
        if has_compared_sets(evidence.schema) and any(line.kind != "class" for line in faulty):
            sentences.append(_WITHIN_RISK_SETS)
        if not evidence.is_total:
            return self.refusal(policy, " ".join(["it counts the site's own patients.", *sentences, ON_THE_TOTAL]))
        explanation = ["it counts the patients of all sites together.", *sentences]
        is_by_site = evidence.within_sites and not has_compared_sets(evidence.schema)
        if is_by_site and any(line.kind != "class" for line in faulty):
            explanation.append(_WITHIN_SITES)
        return self.refusal(policy, " ".join(explanation))

    def is_thin_in_a_part(self, column: Column, table: Table, parts: Sequence[np.ndarray], min_cell: int) -> bool:
        """Return whether a level, or the rows off a number's commonest value, are few in some part.

        It needs no schema, so it can be asked before the columns are agreed.
        """
        if column.levels is None:
            indices = map(np.flatnonzero, parts)
            counts = np.array(
                [patients_apart(column.values, table.patient_numbers, rows, min_cell) for rows in indices]
            )
        else:
            counts = patients_by_slot(table, column.values + 1, len(column.levels) + 1, parts)  # the gaps are a level
        return bool(is_few(counts, min_cell).any())


NO_RARE_VALUES = NoRareValues()


def disclosive_terms(table: Table, min_cell: int, schema: Schema) -> list[str]:
    """Return the columns and terms that have a line of fewer than `min_cell` of the table's patients."""
    if min_cell == 1:
        return []
    support = NO_RARE_VALUES.measure_in(table, schema, min_cell)
    return list(dict.fromkeys(line.name for line in support.where(is_few(support.patients[0], min_cell))))


def _in_the_sums(schema: Schema, table: Table) -> np.ndarray:
    """Return a mask of the rows that add to the model's sums."""
    return schema.contributing(table) & schema.outcome.usable(schema.encode_outcome(table))


def _differing_within_the_site(
    schema: Schema, lines: list[Line], counts: np.ndarray, patients: list[int]
) -> np.ndarray:
    """Return the counts as they stand in a model with an intercept for each site.

    Against the site's intercept, a level stands for its patients or for all the others, whichever are fewer.
    """
    counts = counts.copy()
    is_class = np.array([line.kind == "class" for line in lines], bool)
    if schema.outcome.kind == "classes" and np.count_nonzero(counts[0, is_class]) < 2:
        counts[:, ~is_class] = 0  # With one class at the site, its intercept fits every row, and none adds to a slope.
        return counts
    for index, line in enumerate(lines):
        if line.kind not in ("level", "other", "gaps"):
            continue
        others = np.array(patients) - counts[:, index]
        if others[0] == 0:
            counts[:, index] = 0
        else:
            counts[:, index] = np.where(others > 0, np.minimum(counts[:, index], others), counts[:, index])
    return counts


def _on_rare_lines(evidence: Support, faulty: list[Line], min_cell: int) -> Iterator[str]:
    """Yield the refusal's sentences on each kind of rare line, with the remedies."""

    def names(*kinds: str) -> list[str]:
        return list(dict.fromkeys(line.name for line in faulty if line.kind in kinds))

    competing = [line for line in faulty if line.kind == "class" and line.value == COMPETING_EVENT]
    if competing:
        faulty = [line for line in faulty if line not in competing]
        yield (
            f"Fewer patients than that, or none, have a competing event in {quoted(competing[0].name)}, and this model "
            "sums them apart. With so few, ⟦family=cox⟧ gives nearly the same ratios."
        )
    for column in names("level", "other", "class", "unlisted"):
        yield _on_rare_value(evidence, column, min_cell) + advice_on_matched_sets(column, evidence.schema.options)
    gaps = names("gaps")
    if gaps:
        yield (
            f"Fewer patients than that lack {listed(gaps)}, so they cannot be a level of their own. Count them with "
            f"another level (⟦recode={printable(gaps[0])}:=LEVEL⟧), which keeps every row; or leave out their rows "
            "(⟦complete_cases=True⟧) or the column (⟦drop⟧)."
        )
    numbers = names("number")
    if numbers:
        is_needed = any(map(evidence.schema.has_role, numbers))
        remedy = "Add rows in which it differs" if is_needed else "Leave it out (⟦drop⟧, ⟦formula⟧)"
        yield (
            f"In {listed(numbers)}, fewer patients than that stand off the commonest value, and the sums would reveal "
            f"their rows. {remedy}."
        )
    for column in names("sets"):
        yield f"Fewer patients than that stand outside their site's largest set of {quoted(column)}. Leave it out."
    terms = names("term")
    if terms:
        yield (
            f"In {listed(terms)}, a cell or a stretch has fewer patients than that, and the sums would reveal their "
            "rows. Merge levels (⟦recode=COL:OLD=NEW⟧), use fewer knots, or leave the term out (⟦formula⟧)."
        )


def _on_rare_value(evidence: Support, name: str, min_cell: int) -> str:
    """Return the refusal's sentences on a column that has a rare value.

    A rare value and one that `levels` lacks get the same words, or a list could ask whether anyone has a value.
    """
    schema = evidence.schema
    column = evidence.only(lambda line: line.name == name)
    ample = column.where(column.patients[0] >= min_cell)
    is_declared = bool(schema.options.levels_of(name))
    if column.is_total and not is_declared and any(line.kind == "unlisted" for line in ample):
        return (
            f"No site has enough patients to name some values of {quoted(name)}, and a regression neither merges "
            f"values nor leaves their rows out. List all its values, as in ⟦levels={printable(name)}=V,V⟧; they then "
            "count over all sites. Merge one that is rare there too with another (⟦recode=COL:OLD=NEW⟧)."
        )
    if name == schema.outcome.column and schema.outcome.kind == "survival":
        return f"Fewer patients than that, or none, have the event in {quoted(name)}. Check ⟦positive⟧, or add rows."
    unlisted = ", or is not in ⟦levels⟧" if is_declared else ""
    common = [line.value for line in ample if line.value is not None]
    enough = f" Enough have {listed(common, _MAX_LEVELS_NAMED)}." if common else ""
    if name == schema.outcome.column:
        return (
            f"A class of {quoted(name)} has fewer patients than that, or none{unlisted}.{enough} Check ⟦positive⟧ and "
            "⟦levels⟧, merge it with another class (⟦positive⟧, ⟦recode=COL:OLD=NEW⟧), or add rows."
        )
    listing = "Complete that list, merge" if is_declared else "Merge"
    return (
        f"A value of {quoted(name)} has fewer patients than that{unlisted}.{enough} {listing} a rare value with "
        "another (⟦recode=COL:OLD=NEW⟧), or leave the column out (⟦drop⟧, ⟦formula⟧)."
    )


def _on_thin_lines(thin: list[Line]) -> Iterator[str]:
    """Yield the refusal's sentences on thin lines, if there are any."""
    if thin:
        yield (
            f"In a part that validation holds back, fewer patients than that stand behind a value of "
            f"{listed(dict.fromkeys(line.name for line in thin))}, and the difference of two fits would reveal their "
            "rows. The model itself can be fitted: go without ⟦cv⟧, ⟦holdout⟧, ⟦probability⟧, lists of settings and a "
            "⟦threshold⟧ that is to be found."
        )
