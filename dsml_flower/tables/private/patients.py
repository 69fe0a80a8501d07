"""Which rows are one patient's, in a private study. The column is chosen by the settings and the header alone."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import folded_key
from dsml_flower.tables.options import ColumnOptions, split_scope
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.private.cells import GAP, Cells
from dsml_flower.tables.typing.recodes import parse_recodes
from dsml_flower.tables.typing.screening import CODE_NAME, IDENTIFIER_NAME

_PATIENT = "patient|patienten|participant|u?subj|subject|proband"
_PERSON = f"{_PATIENT}|pat|pt|person|child|individual|respondent|member|customer|animal|donor|nhs"
_NUMBER = "id|no|nr|nbr|num|number|nummer|key|ref|uid|uuid|identifier"
# From the plainest on. A name such as hospital_id or study_id is none of these, since patients may share its value.
_IDENTIFIER_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:{_PERSON})[\W_]?(?:{_NUMBER})\.?|(?:{_PATIENT})[\W_]?(?:code|name)|mrn|ssn|pseudonym",
        rf".*[\W_](?:(?:{_PERSON})[\W_]?(?:id|uid|uuid|identifier)|mrn|ssn|pseudonym)",
        rf"{_PATIENT}|pid|seqn",
        r"id|uid|uuid|identifier|(?:record|case|user)[\W_]?(?:id|no|nr|number)",
    )
]
_NAMES_A_PERSON = re.compile(rf"(?:.*[\W_])?(?:{_PERSON})(?:[\W_]?(?:{_NUMBER}|code|name))?|(?:full)?name", re.I)
# Values of these are shared by many patients.
_NAMES_A_PLACE = re.compile(r"(?:hospital|clinic|ward|unit|practice|provider|doctor|trial)[\W_]?(?:id)?$", re.I)


def may_name_patients(name: str) -> bool:
    """Return whether a column's name leaves it likely that it is a patient's identifier."""
    if CODE_NAME.search(name) or _NAMES_A_PLACE.search(name):
        return False
    return bool(IDENTIFIER_NAME.search(name) or _NAMES_A_PERSON.fullmatch(name) or marked_as_identifier([name]))


def marked_as_identifier(names: Sequence[str]) -> str | None:
    """Return the column whose name most plainly says that it names the patient, if there is one."""
    return next((name for pattern in _IDENTIFIER_NAMES for name in names if pattern.fullmatch(name)), None)


def patient_column(names: Sequence[str], options: ColumnOptions, settings: PatientSettings) -> str | None:
    """Return the column that names the patient. The owner's word comes first, then the study's, and then a name."""
    if settings.name is not None:
        return settings.name
    if options.group is not None:
        return options.group
    return None if settings.column is False else marked_as_identifier(names)


def require_whole_patients(names: Sequence[str], options: ColumnOptions, settings: PatientSettings) -> None:
    """Refuse another's study that could divide a patient's rows. In k parts, they would cost k^2 times the charge."""
    if options.group is None:
        return
    own = patient_column(names, ColumnOptions(), settings)
    if settings.name is None and own is not None and not options.is_group(own):
        raise InputError(
            "another column than that of ⟦group⟧ seems to name its patients, and the guarantee goes by that one. Leave "
            "out ⟦group⟧, or ask its operator to set patient in site.toml.",
            f"That column is {quoted(own)}.",
        )
    changed = [recode.column for recode in parse_recodes(options.recode)]
    changed += [split_scope(entry)[0] for entry in (*options.missing, *options.not_missing)]
    if any(map(options.is_group, changed)):
        raise InputError(
            "under ⟦epsilon⟧ a study cannot use ⟦recode⟧, ⟦missing⟧ or ⟦not_missing⟧ on the column of ⟦group⟧, since "
            "that could divide a patient. Its operator can set recode or missing in site.toml."
        )


def number_patients(cells: Cells) -> np.ndarray:
    """Return a number for each row's patient. A row without an identifier is a patient alone."""
    names, places = cells.names()
    number_of_name, _ = pd.factorize(np.array([folded_key(name).encode(errors="replace") for name in names], object))
    is_named = places != GAP
    numbers = len(names) + np.arange(len(places))
    numbers[is_named] = number_of_name[places[is_named]]
    return pd.factorize(numbers)[0]
