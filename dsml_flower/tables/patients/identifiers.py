"""Finding the column that names the patient, in a whole file and whatever a study makes of it."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.tables.options import USUAL_MISSING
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
_FEWEST_PATIENTS = 8
_MOST_VISITS = 100
_SAMPLED_ROWS = 2_000


class Identifier(NamedTuple):
    key: str
    values: int  # where one file holds several sites, a value counts once at each
    rows: int  # those that have a value

    @property
    def repeats(self) -> bool:
        return self.values < self.rows


def find_identifier(cells: CellHashes, site_key: str | None) -> Identifier | None:
    """The column that most plainly names the patient. Of equally plain ones, that with the fewest values."""
    keys = [key for key in cells if key != site_key and not _names_a_shared_code(cells.names[key])]

    def fewest_values(candidates: list[str], *, in_doubt: bool = True) -> Identifier | None:
        counted = [_counted(cells, key, site_key) for key in candidates]
        kept = [found for found in counted if found.rows and (not in_doubt or _is_plausible(found, cells, site_key))]
        return min(kept, key=lambda found: found.values, default=None)

    of_patients = fewest_values([key for key in keys if _surely_names_patients(cells, key)], in_doubt=False)
    of_persons = of_patients or fewest_values([key for key in keys if _may_name_persons(cells, key)])
    if of_persons is not None:
        return None if is_row_number(cells, of_persons.key) else of_persons
    of_anything = [key for key in keys if _NAMES_ANYTHING.fullmatch(cells.names[key])]
    of_others = [key for key in keys if IDENTIFIER_NAME.search(cells.names[key]) or _numbers_visits(cells.series[key])]
    for candidates in (of_anything, of_others):
        found = fewest_values([key for key in candidates if not is_row_number(cells, key)])
        if found is not None:
            return found
    return None


def _names_a_shared_code(name: str) -> bool:
    return bool(CODE_NAME.search(name) or _SHARED_BY_PATIENTS.search(name))


def _surely_names_patients(cells: CellHashes, key: str) -> bool:
    """However few its values are: a tiny site may hold the visits of two patients."""
    if _NUMBERS_A_PERSON.fullmatch(cells.names[key]):
        return True
    if not _NAMES_A_PATIENT.fullmatch(cells.names[key]):
        return False
    values = _sample_of(cells.series[key])
    is_a_flag = set(values) in ({"0", "1"}, {"1", "2"}, {"0"}, {"1"})  # a patient, or a control
    return not is_a_flag and all(any(map(str.isdigit, value)) for value in values)


def _may_name_persons(cells: CellHashes, key: str) -> bool:
    name = cells.names[key]
    if name.casefold() == "pt":  # as numbers, it is mostly the prothrombin time
        return not any(map(is_number, _sample_of(cells.series[key])))
    return bool(_NAMES_A_PERSON.fullmatch(name))


def _sample_of(series: pd.Series) -> list[str]:
    spellings = map(spelling, series.iloc[:_SAMPLED_ROWS].dropna().astype(object))
    return [cell for cell in spellings if cell not in USUAL_MISSING]


def _counted(cells: CellHashes, key: str, site_key: str | None) -> Identifier:
    present = cells[key] != MISSING
    return Identifier(key, count_distinct(within_sites(cells[key], cells, site_key)[present]), int(present.sum()))


def _is_plausible(identifier: Identifier, cells: CellHashes, site_key: str | None) -> bool:
    """A study's or a ward's code is shared by a site's patients, and so has few values in all or at each site."""
    sites = 1 if site_key is None else count_distinct(cells[site_key])
    varied = count_distinct(cells[identifier.key]) >= _FEWEST_PATIENTS and identifier.values >= 2 * sites
    if not varied or identifier.rows > _MOST_VISITS * identifier.values:
        return False
    return not any(_FRACTION.fullmatch(cell) for cell in _sample_of(cells.series[identifier.key]))  # a child's height


def within_sites(hashes: np.ndarray, cells: CellHashes, site_key: str | None) -> np.ndarray:
    """Sites that share a file may each number their patients from 1."""
    return hashes if site_key is None else combined(hashes, cells[site_key])


def is_row_number(cells: CellHashes, key: str) -> bool:
    """Whether a new export would number the rows anew. The rows may have been sorted, and a few taken out."""
    if _NAMES_A_ROW.fullmatch(cells.names[key]):
        return True
    first = pd.to_numeric(cells.series[key].iloc[:20].astype(object), errors="coerce").to_numpy(float)
    largest = 1.25 * cells.rows
    if not np.all((first == np.rint(first)) & (first >= 0) & (first <= largest)):
        return False
    if count_distinct(cells[key]) < cells.rows:
        return False
    return bool(pd.to_numeric(cells.series[key].astype(object), errors="coerce").max() <= largest)


def _numbers_visits(series: pd.Series) -> bool:
    """As in 1, 1, 1, 2, 2, 3, whatever the column is called."""
    if len(series) < 40 or str(series.iloc[0]) not in ("1", "1.0"):
        return False
    values = pd.to_numeric(series.iloc[:_SAMPLED_ROWS].astype(object), errors="coerce").to_numpy(float)
    steps = np.diff(values)
    runs = np.diff(np.flatnonzero(steps))
    return bool(len(runs) >= 18 and np.isin(steps, (0, 1)).all() and runs.max() <= 4 * np.median(runs))
