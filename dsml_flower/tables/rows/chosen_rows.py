"""Reading a file for a study that may not learn whether none or a few of its patients meet a condition.

An error or a finding that depended on the chosen rows would answer a question about them, and a study can choose one
patient. So under a policy the columns are typed and audited on the whole file, and rows are left out only at the end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsml_flower.tables.table import LEFT_OUT, Column, Table

_CHOSEN = -1
_PASSED_OVER = -2


@dataclass(frozen=True)
class ForASite:
    """The table is one of a study's several, so it may be left without a row."""

    are_few: Callable[[int], bool] | None = None  # whether so many patients must look like none, under its policy


class RowChoice:
    """Why each row of a file is to be left out, if it is. `positions` are always those of some rows in the file."""

    def __init__(
        self, rows: int, patients: np.ndarray | None, sites: Column | None, are_few: Callable[[int], bool]
    ) -> None:
        self.patients, self._sites, self._are_few = patients, sites, are_few
        self._steps = np.full(rows, _CHOSEN, np.int8)  # an index into LEFT_OUT

    def leave_out(self, step: str, positions: np.ndarray) -> None:
        """A row counts at the first step that leaves it out."""
        self._steps[positions[self.is_chosen(positions)]] = list(LEFT_OUT).index(step)

    def pass_over(self, positions: np.ndarray) -> None:
        """These rows are no part of the study, and count at no step."""
        self._steps[positions] = _PASSED_OVER

    def is_chosen(self, positions: np.ndarray) -> np.ndarray:
        return self._steps[positions] == _CHOSEN

    def are_few(self, positions: np.ndarray) -> bool:
        """Whether these are the rows of a few patients, or of none."""
        return self._are_few(self._count_patients(positions))

    def are_few_patients(self, count: int) -> bool:
        return self._are_few(count)

    def tolerates(self, faulty: np.ndarray, chosen: np.ndarray, may_be_meant: bool) -> bool:
        """Whether faulty cells count as missing. Their positions are given in the file, and among the chosen rows.

        If the file has only a few, they stop every study alike, unless its condition `may_be_meant` to leave them out.
        """
        return self.are_few(chosen) and (may_be_meant or not self.are_few(faulty))

    def applied_to(self, table: Table, positions: np.ndarray) -> Table:
        """The table of the chosen rows, with the count of each step."""
        by_step = {step: np.flatnonzero(self._steps == at) for at, step in enumerate(LEFT_OUT)}
        rows: dict[str, Any] = {step: len(left_out) for step, left_out in by_step.items()}
        origin = replace(
            table.origin,
            has_patients=self.patients is not None,
            patients_left_out={step: self._count_patients(left_out) for step, left_out in by_step.items()},
            **rows,
        )
        is_chosen = self.is_chosen(positions)
        chosen = table if is_chosen.all() else table.take(np.flatnonzero(is_chosen))
        chosen = replace(chosen, origin=origin, findings=table.findings)
        if self._sites is None:
            return chosen
        no_rows = dict.fromkeys(self._sites.levels or (), 0)  # so that every site of the file is known
        return replace(
            chosen,
            left_out={step: no_rows | self._sites.take(left_out).counts() for step, left_out in by_step.items()},
            patients_left_out=self._patients_by_site(self._sites, by_step),
        )

    def _count_patients(self, positions: np.ndarray) -> int:
        return len(positions) if self.patients is None else len(np.unique(self.patients[positions]))

    def _patients_by_site(self, sites: Column, by_step: Mapping[str, np.ndarray]) -> dict[str, dict[str, int]]:
        if self.patients is None:
            return {}
        counts = {}
        for step, positions in by_step.items():
            pairs = np.column_stack([sites.values[positions], self.patients[positions]])
            first_rows = positions[np.unique(pairs, axis=0, return_index=True)[1]]
            counts[step] = sites.take(first_rows).counts()
        return counts
