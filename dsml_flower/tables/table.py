"""A site's typed columns. Plain NumPy, so that a site needs no pandas once its file has been read."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import counted
from dsml_flower.tables.agreement.condition_columns import ConditionColumn
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.names import column_key
from dsml_flower.tables.patients.settings import Identities

KindInFile = Literal["empty", "zero or one", "codes", "other"]
LEFT_OUT = {
    "outside_rows": "outside ⟦where⟧",
    "unlabelled_rows": "without a label",
    "unlisted_rows": "whose label is in neither ⟦positive⟧ nor ⟦negative⟧",
    "incomplete_rows": "with a missing value",
    "weightless_rows": "with a weight of 0",
}


@dataclass(frozen=True)
class Column:
    """Numbers (NaN is missing) or, where there are `levels`, indices into them (-1 is missing)."""

    values: np.ndarray
    levels: tuple[str, ...] | None = None

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value, without the gaps."""
        if self.complete and len(self.values):
            return self._minimum, float(self.values.max())
        return float(np.fmin.reduce(self.values, initial=np.nan)), float(np.fmax.reduce(self.values, initial=np.nan))

    @cached_property
    def _minimum(self) -> float:
        """The smallest value, which is NaN or -1 if any is missing."""
        return float(self.values.min()) if len(self.values) else 0.0

    @property
    def complete(self) -> bool:
        return not np.isnan(self._minimum) if self.levels is None else self._minimum >= 0

    def missing(self) -> np.ndarray:
        if self.complete:
            return np.zeros(len(self.values), bool)
        return np.isnan(self.values) if self.levels is None else self.values < 0

    def counts(self) -> dict[str, int]:
        """Return the rows behind each level that occurs."""
        levels = self.levels or ()
        counts = np.bincount(self.values + 1, minlength=len(levels) + 1)[1:]
        return {level: int(count) for level, count in zip(levels, counts, strict=True) if count}

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.values[rows], self.levels)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a table was read."""

    form: str = ""
    label: str = "label"
    positional: bool = False  # its columns had no names
    text_labels: bool = False  # its labels were strings in memory, even if they look like numbers
    unlabelled_rows: int = 0
    incomplete_rows: int = 0
    unlisted_rows: int = 0  # their label is in neither --positive nor --negative
    outside_rows: int = 0
    weightless_rows: int = 0
    read: tuple[str, ...] = ()  # the file's columns, where they are not just the table's own
    absent_columns: tuple[str, ...] = ()  # named by an option, and not in the file
    unmatched: tuple[str, ...] = ()  # the study's flags whose value is in no cell
    group: str | None = None  # the column that names the patient
    by_site: bool = False  # new rows that name their sites in the study's --site-column
    of_a_cohort: bool = False  # the file may have further rows, which nothing counts
    dealt: bool = False  # a random part of a file, so it cannot be coded unlike the other parts
    # By column and code, a digest of each value label that the column does not go by.
    codebooks: dict[str, dict[str, str]] = field(default_factory=dict)
    # By column, the levels in the order that the file declares, each with its code if it has one.
    declared_levels: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # For each of the study's recodes that matched by a code, the old and the new value as labels.
    recodes_by_label: dict[str, tuple[str, str]] = field(default_factory=dict)
    status_spellings: dict[str, str] = field(default_factory=dict)  # such as Yes, for a Cox model's "1" and "0"
    condition: tuple[ConditionColumn, ...] = ()
    seldom_matched: tuple[str, ...] = ()  # like `unmatched`, in a few patients' cells. They leave as unmatched
    # Under a policy, each column's type as all rows of the file show it, whichever of them the study chooses.
    kinds_in_file: dict[str, KindInFile] = field(default_factory=dict)
    emptied: str = ""  # why no row is left, at a site without a policy
    has_patients: bool = False  # a patient can have several rows
    patients_left_out: dict[str, int] = field(default_factory=dict)  # by step, if so. It never leaves in the clear
    has_episodes: bool = False  # patients have several rows that follow each other, and ⟦group⟧ does not name them
    withheld_steps: tuple[str, ...] = ()  # those that left out `fewer_than` so many patients, and are counted as 0
    fewer_than: int = 0
    offered: tuple[str, ...] = ()  # in a private study, the file's columns that a study may name

    def patients_at(self, step: str) -> int:
        """Return the number of patients that one step of `LEFT_OUT` left out."""
        return self.patients_left_out.get(step, getattr(self, step))

    def uncounted(self) -> "Origin":
        """Return a copy that counts no rows as left out."""
        nothing: dict[str, Any] = dict.fromkeys(LEFT_OUT, 0)
        return replace(self, patients_left_out={}, withheld_steps=(), **nothing)

    def left_out(self) -> list[str]:
        """Return a clause for each reason for which rows were left out."""
        n_rows_by_reason = {reason: getattr(self, name) for name, reason in LEFT_OUT.items()}
        return [f"left out {counted(count, 'row')} {reason}." for reason, count in n_rows_by_reason.items() if count]


@dataclass(frozen=True)
class Table:
    n_rows: int
    columns: dict[str, Column]
    labels: Column | None  # classes; an outcome that is a number is among the columns
    origin: Origin = field(default_factory=Origin)
    groups: np.ndarray | None = None  # under --group, a number for each row's cluster
    findings: tuple[Finding, ...] = ()  # of the file as a whole
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # by `Origin`'s count, then by --site-column
    # The rest never leaves the site.
    patients_left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # as `left_out`, under a policy
    declared_patients: np.ndarray | None = None  # a number for each row's patient, by the site's own `patient` column
    random_groups: np.ndarray | None = None  # a number for each row's label in the column of (1 | COL), or -1
    identities: Identities | None = None  # only where the site keeps a memory, or rows are dealt by them
    repeating_identifier: str | None = None  # a column that seems to name patients, by which nothing counts them
    cohort_gaps: tuple[str, ...] = ()  # under --cohort, the columns whose gaps have cost it rows
    gaps_in_file: tuple[str, ...] = ()  # under a policy, the columns that some row of the whole file may lack
    positions: np.ndarray | None = None  # in the file, while the rows of a cohort are being chosen again
    imputed_patients: tuple[int, ...] = ()  # in a completed table, those whose value of each column was drawn
    doubts: tuple[str, ...] = ()  # in a private study, what its owner should know of how the file was read

    @property
    def patient_numbers(self) -> np.ndarray | None:
        """A number for each row's patient, by which every rule counts. Without any, each row is a patient."""
        return self.groups if self.declared_patients is None else self.declared_patients

    @property
    def clusters(self) -> np.ndarray | None:
        """A number for each row's cluster, whose rows the intervals of scores do not take as independent."""
        return self.random_groups if self.groups is None else self.groups

    def patients(self, rows: np.ndarray | slice = slice(None)) -> int:
        """Return the number of patients among these rows."""
        if self.patient_numbers is None:
            return len(np.empty(self.n_rows, bool)[rows])  # This counts a mask, indices and a slice alike.
        return int(np.count_nonzero(np.bincount(self.patient_numbers[rows])))

    def patients_by(self, cells: np.ndarray, count: int) -> np.ndarray:
        """Return the number of patients in each of `count` cells. `cells` has each row's cell, or -1."""
        in_a_cell = cells >= 0
        cells = cells[in_a_cell]
        if self.patient_numbers is not None:
            patient_cell_pairs = self.patient_numbers[in_a_cell].astype(np.int64) * count + cells
            cells = np.unique(patient_cell_pairs) % count
        return np.bincount(cells, minlength=count)

    def take(self, rows: np.ndarray) -> "Table":
        """Return the table of the rows at these indices."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(
            n_rows=len(rows),
            columns=columns,
            labels=self.labels and self.labels.take(rows),
            origin=self.origin.uncounted(),
            groups=None if self.groups is None else self.groups[rows],
            declared_patients=None if self.declared_patients is None else self.declared_patients[rows],
            random_groups=None if self.random_groups is None else self.random_groups[rows],
            identities=None if self.identities is None else self.identities.take(rows),
            repeating_identifier=self.repeating_identifier,
            cohort_gaps=self.cohort_gaps,
            gaps_in_file=self.gaps_in_file,
            positions=None if self.positions is None else self.positions[rows],
        )

    def column(self, name: str) -> Column:
        return next(column for spelling, column in self.columns.items() if column_key(spelling) == column_key(name))

    def columns_read(self) -> list[str]:
        """Return the file's columns that were read. A policy and an approval are about these."""
        return list(self.origin.read) or [*self.columns, *filter(None, [self.origin.group]), self.origin.label]

    def label_column(self) -> Column:
        assert self.labels is not None, "this table has no classes"
        return self.labels

    def to_arrays(self) -> Arrays:
        """Return the table as named arrays, with all that is not a row's value as JSON in `about`."""
        columns = list(self.columns.values())
        if self.labels is not None:
            columns.insert(0, self.labels)
        levels = [column.levels for column in columns]
        about = _About(
            self.origin,
            list(self.columns),
            levels,
            self.findings,
            self.repeating_identifier,
            self.cohort_gaps,
            self.gaps_in_file,
            self.doubts,
        )
        text = np.frombuffer(to_json(_About, about).encode(), np.uint8)
        optional = {
            "groups": self.groups,
            "declared_patients": self.declared_patients,
            "random_groups": self.random_groups,
        }
        if self.identities is not None:
            optional |= {"row_identities": self.identities.rows, "patient_identities": self.identities.patients}
        present = {name: array for name, array in optional.items() if array is not None}
        return {"about": text, **present} | {str(index): column.values for index, column in enumerate(columns)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Table":
        """Rebuild a table from the result of `to_arrays`."""
        about: _About = from_json(_About, arrays["about"].tobytes().decode())
        columns = [Column(arrays[str(index)], levels) for index, levels in enumerate(about.levels)]
        labels = columns.pop(0) if len(columns) > len(about.names) else None
        named = dict(zip(about.names, columns, strict=True))
        identities = None
        if "row_identities" in arrays:
            identities = Identities(arrays["row_identities"], arrays["patient_identities"])
        return cls(
            n_rows=len(arrays.get("0", ())),
            columns=named,
            labels=labels,
            origin=about.origin,
            groups=arrays.get("groups"),
            findings=about.findings,
            declared_patients=arrays.get("declared_patients"),
            random_groups=arrays.get("random_groups"),
            identities=identities,
            repeating_identifier=about.repeating_identifier,
            cohort_gaps=about.cohort_gaps,
            gaps_in_file=about.gaps_in_file,
            doubts=about.doubts,
        )

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.to_arrays().values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class _About:
    """What a stored table holds beside its arrays."""

    origin: Origin
    names: list[str]
    levels: list[tuple[str, ...] | None]
    findings: tuple[Finding, ...]
    repeating_identifier: str | None = None
    cohort_gaps: tuple[str, ...] = ()
    gaps_in_file: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
