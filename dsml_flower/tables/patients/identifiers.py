"""Finding the column that names the patient, in a whole file and whatever a study makes of it."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.patients.cell_hashes import MISSING, CellHashes, combined, count_distinct
from dsml_flower.tables.typing.columns import spelling
from dsml_flower.tables.typing.numbers import is_number
from dsml_flower.tables.typing.screening import CODE_NAME, IDENTIFIER_NAME

_PATIENT = "patient|patienten|participant|u?subj|subject|proband"
_PERSON = f"{_PATIENT}|pat|person|child|individual|respondent|member|customer|animal|donor"
_NUMBER = "id|no|nr|nbr|num|number|nummer|code|key|name|ref"
_NUMBERS_A_PERSON = re.compile(rf"(?:.*[\W_])?(?:(?:{_PERSON}|pt|nhs)[\W_]?(?:{_NUMBER})\.?|mrn|ssn|pseudonym)", re.I)
_NAMES_A_PATIENT = re.compile(_PATIENT, re.I)
_NAMES_A_PERSON = re.compile(f"{_PERSON}|pt|pid|seqn", re.I)
_SHARED_BY_PATIENTS = re.compile(
    r"(?:hospital|clinic|ward|unit|department|facility|practice|provider|doctor|physician|surgeon|nurse|gp|rater|reader"
    r"|location|district|county|state|village|school|class|cluster|block|stratum|group|batch|plate|lab|device|drug"
    r"|diagnosis|procedure|treatment|category|source|payer|protocol|trial|org|organi[sz]ation"
    r"|site|cent(?:er|re)|inst|institution|city|country|region)[\W_]?(?:id)?$",
    re.I,
)
_NAMES_ANYTHING = re.compile(r"id|uid|uuid|identifier|(?:record|case|study|user)[\W_]?(?:id|no|nr|number)?", re.I)
_NAMES_A_ROW = re.compile(r"|index|idx|rows?|row[\W_]?(?:id|no|nr|num|number|names?)|#|unnamed: .*|__index.*", re.I)
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]*[1-9][0-9]*")
_MIN_PATIENTS = 8
_MAX_VISITS_PER_PATIENT = 100
_QUICK_CHECK_ROWS = 20
_ROW_NUMBER_SLACK = 1.25  # Row numbers may reach this multiple of the number of rows, if some rows were taken out.
_MIN_ROWS_OF_VISITS = 40
_MIN_RUNS_OF_VISITS = 18
_MAX_RUN_OVER_MEDIAN = 4
_SAMPLED_ROWS = 2_000


class Identifier(NamedTuple):
    """A column that may name the patient."""

    key: str
    n_values: int  # Distinct values. Where one file holds several sites, a value counts once at each.
    n_rows: int  # Rows that have a value.

    @property
    def repeats(self) -> bool:
        return self.n_values < self.n_rows


def find_identifier(cells: CellHashes, site_key: str | None) -> Identifier | None:
    """Return the column that most plainly names the patient. Of equally plain ones, take that with fewest values."""
    keys = [key for key in cells if key != site_key and not _names_a_shared_code(cells.names[key])]

    patient_keys = [key for key in keys if _surely_names_patients(cells, key)]
    identifier = _with_fewest_values(_count_values(cells, patient_keys, site_key))
    if identifier is None:
        person_keys = [key for key in keys if _may_name_persons(cells, key)]
        identifier = _best_plausible(cells, person_keys, site_key)
    if identifier is not None:
        return None if is_row_number(cells, identifier.key) else identifier

    generic_keys = [key for key in keys if _NAMES_ANYTHING.fullmatch(cells.names[key])]
    other_keys = [key for key in keys if IDENTIFIER_NAME.search(cells.names[key]) or _numbers_visits(cells.series[key])]
    for candidates in (generic_keys, other_keys):
        lasting_keys = [key for key in candidates if not is_row_number(cells, key)]
        identifier = _best_plausible(cells, lasting_keys, site_key)
        if identifier is not None:
            return identifier
    return None


def may_name_the_patient(cells: CellHashes, key: str, found: Identifier | None, site_key: str | None) -> bool:
    """Return whether a column that is known to name groups of rows may name patients. `found` is the best guess."""
    if found is not None and found.key == key:
        return True
    if found is not None and _surely_names_patients(cells, found.key):
        return False
    return not _names_a_shared_code(cells.names[key]) and _best_plausible(cells, [key], site_key) is not None


def _best_plausible(cells: CellHashes, keys: list[str], site_key: str | None) -> Identifier | None:
    """Return the best of some columns whose names leave a doubt, so that their values have to fit too."""
    candidates = _count_values(cells, keys, site_key)
    return _with_fewest_values([candidate for candidate in candidates if _is_plausible(candidate, cells, site_key)])


def _with_fewest_values(candidates: list[Identifier]) -> Identifier | None:
    return min(candidates, key=lambda candidate: candidate.n_values, default=None)


def _count_values(cells: CellHashes, keys: list[str], site_key: str | None) -> list[Identifier]:
    """Return the counts of each of these columns, leaving out those that are empty."""
    candidates = []
    for key in keys:
        is_present = cells[key] != MISSING
        if is_present.any():
            n_values = count_distinct(within_sites(cells[key], cells, site_key)[is_present])
            candidates.append(Identifier(key, n_values, int(is_present.sum())))
    return candidates


def _names_a_shared_code(name: str) -> bool:
    """Return whether a column's name is that of something which patients share, such as a ward or a diagnosis."""
    return bool(CODE_NAME.search(name) or _SHARED_BY_PATIENTS.search(name))


def _surely_names_patients(cells: CellHashes, key: str) -> bool:
    """Return whether a column names patients however few its values are: a tiny site may have only two patients."""
    if _NUMBERS_A_PERSON.fullmatch(cells.names[key]):
        return True
    if not _NAMES_A_PATIENT.fullmatch(cells.names[key]):
        return False
    values = _sample_of(cells.series[key])
    is_a_flag = set(values) in ({"0", "1"}, {"1", "2"}, {"0"}, {"1"})  # It tells a patient from a control.
    all_have_digits = all(any(map(str.isdigit, value)) for value in values)
    return all_have_digits and not is_a_flag


def _may_name_persons(cells: CellHashes, key: str) -> bool:
    name = cells.names[key]
    if name.casefold() == "pt":  # With numbers, it is mostly the prothrombin time.
        return not any(map(is_number, _sample_of(cells.series[key])))
    return bool(_NAMES_A_PERSON.fullmatch(name))


def _sample_of(series: pd.Series) -> list[str]:
    """Return a column's first cells as text, without the missing ones."""
    spellings = map(spelling, series.iloc[:_SAMPLED_ROWS].dropna().astype(object))
    return [cell for cell in spellings if cell not in USUAL_MISSING]


def _is_plausible(identifier: Identifier, cells: CellHashes, site_key: str | None) -> bool:
    """Return whether a column's values could name patients.

    A study's or a ward's code is shared by a site's patients, and so has few values in all or at each site.
    """
    n_sites = 1 if site_key is None else count_distinct(cells[site_key])
    if count_distinct(cells[identifier.key]) < _MIN_PATIENTS or identifier.n_values < 2 * n_sites:
        return False
    if identifier.n_rows > _MAX_VISITS_PER_PATIENT * identifier.n_values:
        return False
    # Fractions show a measurement, as in a column "child" that holds a child's height.
    return not any(_FRACTION.fullmatch(cell) for cell in _sample_of(cells.series[identifier.key]))


def within_sites(hashes: np.ndarray, cells: CellHashes, site_key: str | None) -> np.ndarray:
    """Combine hashes with each row's site, since sites that share a file may each number their patients from 1."""
    return hashes if site_key is None else combined(hashes, cells[site_key])


def is_row_number(cells: CellHashes, key: str) -> bool:
    """Return whether a column only numbers the rows, which a new export would number anew.

    The rows may have been sorted, and a few taken out.
    """
    if _NAMES_A_ROW.fullmatch(cells.names[key]):
        return True
    series = cells.series[key]
    largest = _ROW_NUMBER_SLACK * cells.n_rows
    first_values = _to_numbers(series.iloc[:_QUICK_CHECK_ROWS]).to_numpy(float)
    is_whole = first_values == np.rint(first_values)
    if not np.all(is_whole & (first_values >= 0) & (first_values <= largest)):
        return False
    if count_distinct(cells[key]) < cells.n_rows:
        return False
    return bool(_to_numbers(series).max() <= largest)


def _numbers_visits(series: pd.Series) -> bool:
    """Return whether a column counts up in runs of like length, as in 1, 1, 1, 2, 2, 3, whatever it is called."""
    if len(series) < _MIN_ROWS_OF_VISITS or str(series.iloc[0]) not in ("1", "1.0"):
        return False
    steps = np.diff(_to_numbers(series.iloc[:_SAMPLED_ROWS]).to_numpy(float))
    run_lengths = np.diff(np.flatnonzero(steps))
    if len(run_lengths) < _MIN_RUNS_OF_VISITS or not np.isin(steps, (0, 1)).all():
        return False
    return bool(run_lengths.max() <= _MAX_RUN_OVER_MEDIAN * np.median(run_lengths))


def _to_numbers(series: pd.Series) -> pd.Series:
    return pd.to_numeric(series.astype(object), errors="coerce")
