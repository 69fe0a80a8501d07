"""What a table's owner says of its patients, and what its rows are known by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError

PatientColumn = str | bool | None  # its name; False if no column is; None if the owner has not said


class Identities(NamedTuple):
    """What each row and its patient are known by, in any study and in any export of the file.

    They are unsalted hashes of cells, so they never leave the site and are never stored as they are in its memory.
    """

    rows: np.ndarray  # uint64, and no two of a site are equal
    patients: np.ndarray  # uint64; those of the rows, where no column is known to name the patient

    def take(self, rows: np.ndarray) -> "Identities":
        return Identities(self.rows[rows], self.patients[rows])


SiteColumn = tuple[Sequence[str], np.ndarray]  # its spellings, and each row's place among them
Recall = Callable[[str, Identities, SiteColumn | None], np.ndarray]  # whether the cohort of that ID has each row


@dataclass(frozen=True, kw_only=True)
class PatientSettings:
    """No study has a say in these."""

    column: PatientColumn = None
    protected: bool = False  # a policy counts its patients
    memory: Path | None = None  # where it remembers its patients. Without such a folder, rows get no identities
    table: str = ""  # its name in that folder
    recall: Recall | None = None  # from that memory
    read_only: bool = False  # an operator is only looking, perhaps from another account

    def __post_init__(self) -> None:
        require_patient_column(self.column)

    @property
    def name(self) -> str | None:
        return self.column if isinstance(self.column, str) else None


def require_patient_column(value: object) -> None:
    is_name = isinstance(value, str) and bool(value.strip())
    if not (is_name or value is None or value is False):
        raise InputError("patient takes the name of the column that names the patient, or false if none does.")
