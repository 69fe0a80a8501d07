"""Two folds' figures differ by the rows that one holds back, so a few patients in such a part would show.

`min_cell` is the min-group-rows that binds the site's own part of a sum. It is 1 where only the total is judged.

A *line* is a group of rows that a model's sums single out, such as a level. It is *thin* if a held-back part has only a
few of its patients.
"""

from collections.abc import Sequence

import numpy as np

from dsml_flower.disclosure.rare_values import NO_RARE_VALUES
from dsml_flower.disclosure.rule import Rule
from dsml_flower.tables.formula.lines import Line, patients_apart
from dsml_flower.tables.rows.splitting import Folds
from dsml_flower.tables.table import Column, Table


class NoThinParts(Rule):
    setting = "min-group-rows"
    promise = "A site gives no figure of a fold that differs from that of all its rows by fewer patients than this."

    def differs_by_few(self, patients_in_all: int, patients_in_fold: int, min_cell: int) -> bool:
        """Whether a fold holds back only a few of the patients who have a value in some column."""
        return 0 < patients_in_all - patients_in_fold < min_cell

    def allows_moments_by_fold(
        self, column: Column, table: Table, held_back: Sequence[np.ndarray], patients: Sequence[int], min_cell: int
    ) -> bool:
        """Whether the column's mean and variance may be told for each fold.

        `patients` counts those who have a value: in all rows, and then in each fold's training rows.
        """
        if min_cell == 1:
            return True
        if any(self.differs_by_few(patients[0], in_fold, min_cell) for in_fold in patients[1:]):
            return False
        return not NO_RARE_VALUES.is_thin_in_a_part(column, table, held_back, min_cell)

    def varies_in_every_part(self, column: Column, table: Table, parts: Sequence[np.ndarray], min_cell: int) -> bool:
        """Whether enough patients stand off a number's commonest value in every part, each given by its positions."""
        return all(patients_apart(column.values, table.patient_numbers, part, min_cell) >= min_cell for part in parts)

    def thin_lines(self, in_all: np.ndarray, by_part: np.ndarray, folds: Folds, min_cell: int) -> np.ndarray:
        """Flag the lines that a site may name as too thin for these folds, from the patients behind each.

        A fold without any such patient counts like one with a few. A line that is rare in all rows is never named.
        """
        by_fold = NO_RARE_VALUES.in_folds(by_part, folds)
        return (in_all >= min_cell) & (by_fold < min_cell).any(axis=0)

    def commonest_levels(self, lines: Sequence[Line], patients: np.ndarray, min_cell: int) -> list[int]:
        """Return the position of each category's commonest level, which stands in for its thin ones.

        It too must have enough patients.
        """
        commonest: dict[str, int] = {}
        for index in np.argsort(patients, kind="stable"):
            if lines[index].kind == "level" and patients[index] >= min_cell:
                commonest[lines[index].name] = int(index)
        return sorted(commonest.values())


NO_THIN_PARTS = NoThinParts()
