"""The rules count patients, not rows: twelve visits of one person are one person."""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.table import Table


class Repeats(NamedTuple):
    """Whether a column of the whole file seems to name patients who have several rows, and nothing counts by it."""

    has_repeats: bool
    column: str | None = None  # its name, which only the file's owner is told

    @classmethod
    def of(cls, table: Table, *, for_owner: bool) -> "Repeats":
        return cls(table.repeating_identifier is not None, table.repeating_identifier if for_owner else None)


class PatientIsKnown(Limit[Repeats]):
    setting = "patient"
    promise = (
        "A site whose patients seem to have several rows answers nothing until it is told which column names them."
    )

    def judge(self, evidence: Repeats, policy: Policy) -> Refusal | None:
        counts_nothing = policy.min_rows == 1 and policy.min_group_rows == 1
        if not evidence.has_repeats or counts_nothing:
            return None
        subject = "one of its columns" if evidence.column is None else f"column {quoted(evidence.column)}"
        column = printable(evidence.column or "COL")
        return Refusal(
            self.setting,
            f"{subject} looks like an identifier that repeats, so one patient's rows could pass for several patients. "
            f'If it names the patient, the operator writes patient = "{column}" in site.toml, beside the table\'s '
            f"file; or, unless the site drops it, the study has ⟦group={column}⟧. If no column does, the operator "
            "writes patient = false.",
        )


class ClassesOfEnoughPatients(Rule):
    setting = "min-group-rows"
    promise = "A site gives no count of a class that it has in fewer patients than this, however many rows they have."

    def hidden(self, table: Table, classes: np.ndarray, count: int, min_group_rows: int) -> list[int]:
        """Return the classes whose counts are hidden. `classes` has each row's class, of `count` classes, or -1.

        The next smallest class is hidden too, if the total would give a few away.
        """
        patients = table.patients_by(classes, count)
        return sorted(hidden_counts(dict(enumerate(patients.tolist())), min_group_rows))

    def told(self, class_rows: np.ndarray, table: Table, classes: np.ndarray, min_group_rows: int) -> np.ndarray:
        """Return the counts of rows by class that may leave, with 0 for the others.

        `class_rows` has a line for all rows, and then one for each fold. The folds' lines are never told, since their
        differences could be a few patients.
        """
        if min_group_rows == 1:
            return class_rows
        counts = np.zeros_like(class_rows)
        counts[0] = class_rows[0]
        counts[0, self.hidden(table, classes, class_rows.shape[1], min_group_rows)] = 0
        return counts


class MeansOfPatients(Rule):
    setting = "min-group-rows"
    promise = "A cluster mean stands for at least this many patients, and each has the same weight in it."

    def patients_to_weigh_alike(self, table: Table, policy: Policy) -> np.ndarray | None:
        """Return each row's patient, whose rows are averaged before they are clustered, or None to cluster rows."""
        return table.patient_numbers if policy.min_group_rows > 1 else None


PATIENT_IS_KNOWN = PatientIsKnown()
CLASSES_OF_ENOUGH_PATIENTS = ClassesOfEnoughPatients()
MEANS_OF_PATIENTS = MeansOfPatients()
