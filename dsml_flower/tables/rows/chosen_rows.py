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
    """A mark that the table is one of a study's several, so that it may be left without a row."""

    are_few: Callable[[int], bool] | None = None  # Whether the policy needs this many patients to look like none.


class RowChoice:
    """Why each row of a file is to be left out, if it is. `positions` are always those of some rows in the file."""

    def __init__(
        self, rows: int, patients: np.ndarray | None, sites: Column | None, are_few: Callable[[int], bool]
    ) -> None:
        """Start with all of the file's `rows` chosen. `patients` and `sites` have a value for each of them."""
        self.patients = patients
        self._sites = sites
        self._are_few = are_few
        self._steps = np.full(rows, _CHOSEN, np.int8)  # For a row that is left out, the step's index in LEFT_OUT.

    def leave_out(self, step: str, positions: np.ndarray) -> None:
        """Mark rows as left out. A row counts at the first step that leaves it out."""
        still_chosen = positions[self.is_chosen(positions)]
        self._steps[still_chosen] = list(LEFT_OUT).index(step)

    def pass_over(self, positions: np.ndarray) -> None:
        """Mark rows as no part of the study, so that they count at no step."""
        self._steps[positions] = _PASSED_OVER

    def is_chosen(self, positions: np.ndarray) -> np.ndarray:
        return self._steps[positions] == _CHOSEN

    def are_few(self, positions: np.ndarray) -> bool:
        """Return whether these are the rows of a few patients, or of none."""
        return self._are_few(self._count_patients(positions))

    def are_few_patients(self, count: int) -> bool:
        return self._are_few(count)

    def tolerates(self, faulty: np.ndarray, chosen: np.ndarray, may_be_meant: bool) -> bool:
        """Return whether faulty cells count as missing. `chosen` holds those `faulty` positions that are chosen.

        If the file has only a few, they stop every study alike, unless its condition `may_be_meant` to leave them out.
        """
        return self.are_few(chosen) and (may_be_meant or not self.are_few(faulty))

    def applied_to(self, table: Table, positions: np.ndarray) -> Table:
        """Return the table of the chosen rows, with the numbers of rows and patients that each step left out."""
        positions_by_step = {step: np.flatnonzero(self._steps == index) for index, step in enumerate(LEFT_OUT)}
        row_counts: dict[str, Any] = {step: len(left_out) for step, left_out in positions_by_step.items()}
        patient_counts = {step: self._count_patients(left_out) for step, left_out in positions_by_step.items()}
        origin = replace(
            table.origin, has_patients=self.patients is not None, patients_left_out=patient_counts, **row_counts
        )
        is_chosen = self.is_chosen(positions)
        chosen = table if is_chosen.all() else table.take(np.flatnonzero(is_chosen))
        chosen = replace(chosen, origin=origin, findings=table.findings)
        if self._sites is None:
            return chosen
        return replace(
            chosen,
            left_out=_rows_by_site(self._sites, positions_by_step),
            patients_left_out=self._patients_by_site(self._sites, positions_by_step),
        )

    def _count_patients(self, positions: np.ndarray) -> int:
        if self.patients is None:
            return len(positions)
        return len(np.unique(self.patients[positions]))

    def _patients_by_site(
        self, sites: Column, positions_by_step: Mapping[str, np.ndarray]
    ) -> dict[str, dict[str, int]]:
        """Count the patients that each step left out at each site."""
        if self.patients is None:
            return {}
        counts = {}
        for step, positions in positions_by_step.items():
            pairs = np.column_stack([sites.values[positions], self.patients[positions]])
            _, first_of_each_pair = np.unique(pairs, axis=0, return_index=True)
            counts[step] = sites.take(positions[first_of_each_pair]).counts()
        return counts


def _rows_by_site(sites: Column, positions_by_step: Mapping[str, np.ndarray]) -> dict[str, dict[str, int]]:
    """Count the rows that each step left out at each site. Zeros are kept, so that every site of the file is known."""
    zeros = dict.fromkeys(sites.levels or (), 0)
    return {step: zeros | sites.take(positions).counts() for step, positions in positions_by_step.items()}
