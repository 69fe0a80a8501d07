"""What a table's owner says of its patients, and what its rows are known by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError

# The name of the column that names the patient, or False if no column does, or None if the owner has not said.
PatientColumn = str | bool | None


class Identities(NamedTuple):
    """What each row and its patient are known by, in any study and in any export of the file.

    They are unsalted hashes of cells, so they never leave the site and are never stored as they are in its memory.
    """

    rows: np.ndarray  # uint64, and no two of a site are equal
    patients: np.ndarray  # uint64; those of the rows, where no column is known to name the patient

    def take(self, rows: np.ndarray) -> "Identities":
        return Identities(self.rows[rows], self.patients[rows])


# The column that names the sites: its distinct spellings, and each row's index into them.
SiteColumn = tuple[Sequence[str], np.ndarray]
# A function that takes a cohort's ID, and flags the rows that the site remembers as being in that cohort.
Recall = Callable[[str, Identities, SiteColumn | None], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class PatientSettings:
    """The owner's settings about a table's patients. No study has a say in them."""

    column: PatientColumn = None
    protected: bool = False  # Whether a policy counts the table's patients.
    memory: Path | None = None  # The folder where the site remembers its patients. Its rows then get identities.
    table: str = ""  # The table's name in that folder.
    recall: Recall | None = None  # It looks up an earlier cohort in that memory.
    dealt_by_identity: bool = False  # Rows get identities even without a memory, to be dealt to simulated sites.
    read_only: bool = False  # An operator is only looking, perhaps from another account.

    def __post_init__(self) -> None:
        require_patient_column(self.column)

    @property
    def name(self) -> str | None:
        return self.column if isinstance(self.column, str) else None


def require_patient_column(value: object) -> None:
    """Refuse a value of the setting `patient` that is not a `PatientColumn`."""
    is_name = isinstance(value, str) and bool(value.strip())
    if not (is_name or value is None or value is False):
        raise InputError("patient takes the name of the column that names the patient, or false if none does.")
