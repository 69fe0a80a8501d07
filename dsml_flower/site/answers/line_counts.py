"""What a site tells of the patients behind the lines of a model, so that the rule on rare values can be met.

A *line* is a group of rows that one of a model's sums can single out: a level, a class, a cell of an interaction, or
the rows off a number's commonest value. The patients *behind* it are those in that group, and it is *thin* if they are
few.

A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked total
over all sites. Otherwise it has *own rules*, which judge its own rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.rare_values import NO_RARE_VALUES
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS, is_few
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.thin_parts import NO_THIN_PARTS
from dsml_flower.protocol.total_messages import CountTerms, NameThinLines, TermTotals, ThinLines
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.formula.lines import column_lines, patients_behind_columns, summed_features


class ColumnCounts(NamedTuple):
    """One site's counts. Each array has a column for each line, and a row for each set of the site's rows."""

    behind: np.ndarray  # the patients behind the line: in all rows, and in each fold's training rows
    varying: np.ndarray  # those in whom its column differs within the site: likewise, and then in the held-back rows
    is_sparse: np.ndarray  # as `varying`: whether it is a number that only a few patients have here, all alike


def _held_back(rows: Rows) -> list[np.ndarray]:
    """Return a mask of each fold's held-back rows."""
    return [rows.parts == fold for fold in rows.split.folds]


def _sets_of_rows(rows: Rows) -> list[np.ndarray]:
    """Masks of all rows, of each fold's training rows, and of each fold's held-back rows."""
    held_back = _held_back(rows)
    return [np.ones(rows.table.n_rows, bool), *(~part for part in held_back), *held_back]


def _as_added(counts: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the counts as the site adds them to a total. Own rules with a limit make each `min_cell` or 0."""
    return NO_SMALL_COUNTS.enough_or_none(counts, rows.min_cell)


def holders_of(patients: np.ndarray, rows: Rows) -> np.ndarray:
    """Return 1 for each line that the site holds, and otherwise 0.

    A small site is not counted as a holder, or the count would tell that it has a patient.
    """
    is_counted = not FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy)
    return ((patients > 0) & is_counted).astype(int)


def count_columns(rows: Rows, enough: int, within_sites: bool) -> ColumnCounts:
    """Count the patients behind each line of the columns, in all rows and in each fold.

    Counting may stop at `enough`, the most that any site's policy asks. `within_sites` says that the model has an
    intercept for each site.
    """
    schema = rows.schema
    masks = _sets_of_rows(rows)
    training_masks = masks[: 1 + len(rows.split.folds)]
    enough = max(enough, rows.min_cell)
    is_number = np.array([line.kind == "number" for line in column_lines(schema)], bool)

    exact = patients_behind_columns(schema, rows.table, training_masks, enough)
    # Of a fold it is asked only whether it has a level. Of all rows, also which level is the commonest.
    behind = np.minimum(exact, rows.min_cell)
    behind[0] = np.where(is_number, 0, exact[0])
    varying = NO_RARE_VALUES.measure_columns(schema, rows.table, masks, enough, within_sites)

    is_sparse = np.zeros(varying.shape, bool)
    if rows.on_totals:
        numbers = [feature for feature in summed_features(schema) if feature.levels is None]
        columns = [column for _, column in schema.design.paired_with(rows.table, numbers)]
        for index, column in zip(np.flatnonzero(is_number), columns, strict=True):
            if varying[0, index] == 0:
                with_a_value = np.array([rows.table.patients(mask & ~column.missing()) for mask in masks])
                is_sparse[:, index] = is_few(with_a_value, rows.site.policy.min_group_rows)
    return ColumnCounts(_as_added(behind, rows), _as_added(varying, rows), is_sparse)


@handles(CountTerms)
def count_terms(request: CountTerms, rows: Rows) -> TermTotals:
    """Count the patients in each cell of an interaction, and in each stretch between a spline's knots."""
    enough = max(request.enough, rows.min_cell)
    behind = _as_added(NO_RARE_VALUES.measure_terms(rows.schema, rows.table, _sets_of_rows(rows), enough), rows)
    return TermTotals(rows=rows.table.n_rows, behind=behind, holders=holders_of(behind[0], rows))


@handles(NameThinLines)
def name_thin_lines(request: NameThinLines, rows: Rows) -> ThinLines:
    """Name the lines that are thin under each way of joining the parts into folds, and the commonest levels."""
    schema = rows.schema
    min_cell = rows.min_cell
    masks = _sets_of_rows(rows)
    support = NO_RARE_VALUES.measure_in(rows.table, schema, min_cell, _held_back(rows))
    lines = support.lines
    in_all_rows = support.patients[0]
    by_part = support.patients[1:]
    if rows.split.holdout and not rows.split.inner:  # The rows that are trained on are no fold's held-back part.
        training_mask = masks[1]
        trained_on = NO_RARE_VALUES.measure_in(rows.table, schema, min_cell, [training_mask]).patients[1]
        by_part = np.minimum(by_part, trained_on)

    # All cells of an interaction, and all stretches of a spline, are equal as `Line`s. The first is named for any of
    # them: which is thin need not be told, since the folds go without the whole term.
    first_index = {line: index for index, line in reversed(list(enumerate(lines)))}
    # A column with a role, such as the outcome, is needed by every fit.
    can_be_dropped = ~np.array([schema.has_role(line.name) for line in lines], bool)
    thin = []
    for folds in rows.split.joinings():
        is_thin = can_be_dropped & NO_THIN_PARTS.thin_lines(in_all_rows, by_part, folds, min_cell)
        indices = {first_index[lines[index]] for index in np.flatnonzero(is_thin)}
        thin.append(tuple(sorted(indices)))

    sizes = patients_behind_columns(schema, rows.table, masks[:1], min_cell)[0]
    return ThinLines(thin=tuple(thin), commonest=tuple(NO_THIN_PARTS.commonest_levels(lines, sizes, min_cell)))


def has_thin_parts(rows: Rows) -> bool:
    """Return whether a part may have a thin line, so that a trip to ask which is worth making.

    An interaction or a spline always may, since its cells are not known until the columns are agreed.
    """
    min_cell = rows.site.held_back_policy.min_group_rows
    held_back = _held_back(rows)
    if min_cell == 1 or not held_back or rows.header.options.describing:
        return False
    terms = rows.header.options.formulas().terms()
    if any(len(term) > 1 or term[0].df for term in terms):  # A term is a tuple of factors, and a spline has `df`.
        return True
    sets = [*held_back, *(~part for part in held_back)]
    columns = rows.table.columns.values()
    return any(NO_RARE_VALUES.is_thin_in_a_part(column, rows.table, sets, min_cell) for column in columns)


def numbers_filled_in_every_part(rows: Rows) -> tuple[int, ...]:
    """The positions of the numeric columns that enough patients stand behind in every part of the split."""
    table = rows.table
    min_cell = rows.site.policy.min_group_rows
    if not rows.split.folds:
        return ()
    parts = [np.flatnonzero(rows.parts == part) for part in range(rows.split.part_count)]
    return tuple(
        index
        for index, column in enumerate(table.columns.values())
        if column.levels is None and NO_THIN_PARTS.varies_in_every_part(column, table, parts, min_cell)
    )


def with_moments_of_all_rows(folds: Sequence[Summary], whole: Summary, rows: Rows) -> tuple[Summary, ...]:
    """Return the folds' summaries, in which a thin number has the moments of all rows.

    Where a few patients of a held-back part stand apart in a number, a fold's mean would give their values.
    """
    min_cell = rows.site.held_back_policy.min_group_rows
    held_back = _held_back(rows)
    if min_cell == 1 or not folds:
        return tuple(folds)
    thin = {
        summary.name: summary
        for summary, column in zip(whole.columns, rows.table.columns.values(), strict=True)
        if summary.kind == "number" and NO_RARE_VALUES.is_thin_in_a_part(column, rows.table, held_back, min_cell)
    }

    def as_in_all_rows(column: ColumnSummary) -> ColumnSummary:
        if column.name not in thin or column.kind != "number":
            return column
        of_all = thin[column.name]
        return replace(column, mean=of_all.mean, squares=of_all.squares * column.present / of_all.present)

    return tuple(replace(fold, columns=tuple(map(as_in_all_rows, fold.columns))) for fold in folds)
