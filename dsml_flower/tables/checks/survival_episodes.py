"""Refusing a patient's visits and endpoints, and episodes or late entry in a study that names no entry times.

Rows that only share a patient or a family, such as two eyes or a litter of rats, are sound under `group`. The two
kinds differ in how a patient's times and events lie, and each test here asks for a pattern that chance does not give.

An episode is a stretch of one patient's follow-up, from a start to a stop. A sheet is `guarded` if a site reads it for
somebody else's study, whose errors must not tell of the columns that it does not read.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed, printable, quoted
from dsml_flower.tables.checks.survival_status import in_a_condition, words_of
from dsml_flower.tables.design import ROUNDING_NOISE
from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.typing.columns import Cells
from dsml_flower.tables.typing.recodes import parse_recodes
from dsml_flower.tables.typing.screening import IDENTIFIER_NAME

_PATIENT = re.compile(r"(?:pt|pat|patient|person|subj|subject|participant|individual)_?(?:id|no|nr|num|code|key)?")
_ENDPOINT = re.compile(r"paramcd|param|etype|endpoint|end_point")
_START = re.compile(r"t_?start|(?:time_)?(?:start|entry)(?:_?time)?|(?:t|time)_0")
_START_WORD = re.compile(r"start|entry|enter|begin|from")
_STOP_WORD = re.compile(r"stop|exit|end|(?<![a-z])to(?![a-z])")
FEWEST_LINKS = 5  # rows that begin where another one ends
_FEWEST_PATIENTS = 12  # if each has a pattern with a chance of a half, all have it once in 4,000 tables
_NEARLY_ALL = 0.95
_MIN_CENSORED_LAST = 0.75  # of the patients with several rows, for those rows to look like recurrences
_FIRST_ROWS = 200  # most columns show in these that they are no start time
_FROM_TIME_ZERO = "Every row would count as followed from time 0."


class Followed(NamedTuple):
    """The rows that have a time and a status."""

    rows: np.ndarray  # positions in the sheet
    times: np.ndarray
    events: np.ndarray


class Patients:
    """The followed rows of the patients who have several, as pairs of a row and that patient's next one."""

    def __init__(self, cells: Cells, patient_numbers: np.ndarray, times: np.ndarray) -> None:
        self.cells = cells
        self.patient_numbers = patient_numbers  # a number for each followed row's patient, or -1
        self.by_time = self._pairs(np.lexsort((times, patient_numbers)))
        self.in_file = self._pairs(np.argsort(patient_numbers, kind="stable"))

    def _pairs(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the earlier and the later row of each two neighbours in `order` that are one patient's."""
        same = (np.diff(self.patient_numbers[order]) == 0) & (self.patient_numbers[order][1:] >= 0)
        return order[:-1][same], order[1:][same]

    def count_among(self, rows: np.ndarray) -> int:
        """Return the number of patients among these rows."""
        return len(np.unique(self.patient_numbers[rows]))


def refuse_episodes(sheet: Sheet, followed: Followed) -> None:
    """Refuse several visits or endpoints for a patient and, unless the study names them, entry times or episodes."""
    repeated = list(repeated_patients(sheet, followed))
    has_entries = sheet.options.entry is not None
    if not has_entries:
        for cells, starts in _possible_starts(sheet, followed):
            _refuse_start(sheet, followed, repeated, cells, starts)
    for patients in repeated:
        _refuse_endpoints(sheet, followed, patients)
        if _are_visits(followed, patients):
            raise InputError(
                f"{several_rows(sheet, patients)} with the same time and status, so each event would count several "
                "times. Keep each patient's first row, in the file or with ⟦where⟧."
            )
        if not has_entries and look_like_episodes(followed, patients):
            raise InputError(
                f"{several_rows(sheet, patients)} that look like episodes of one follow-up. {_FROM_TIME_ZERO} Give a "
                "column of each episode's start as ⟦entry⟧ and the patient's as ⟦group⟧, or give one row for each "
                "patient."
            )


def look_like_episodes(followed: Followed, patients: Patients) -> bool:
    """Return whether the events and the ends of a patient's rows lie as those of episodes do."""
    return _end_at_the_event(followed, patients) or _are_recurrences(followed, patients)


def _name_of(sheet: Sheet, cells: Cells) -> str:
    """Return the words for a column. A site does not name one that the study does not read."""
    may_leave = not sheet.guarded or sheet.is_read(cells.name) or sheet.options.is_group(cells.name)
    return f"column {quoted(cells.name)}" if may_leave else "a column that the study does not read"


def _as_entry(sheet: Sheet, cells: Cells) -> str:
    """Return the setting that makes a column the entry, with its name if that may leave the site."""
    return f"⟦entry={printable(cells.name)}⟧" if not sheet.guarded or sheet.is_read(cells.name) else "⟦entry⟧"


def several_rows(sheet: Sheet, patients: Patients) -> str:
    return f"by {_name_of(sheet, patients.cells)}, patients have several rows"


def _other_columns(sheet: Sheet) -> Iterator[Cells]:
    """Return the readable columns other than the status, the time and the site."""
    options = sheet.options
    excluded = {column_key(name or "") for name in (options.label, options.time, options.site_column)}
    return (cells for key, cells in sheet.cells.items() if key not in excluded and key not in sheet.faults)


def _codes_of(cells: Cells, followed: Followed) -> np.ndarray:
    """Return a number for the value of each followed row, or -1 for a gap."""
    try:
        return pd.factorize(cells.series)[0][followed.rows]
    except (TypeError, NotImplementedError):  # it holds lists
        return np.full(len(followed.rows), -1)


def repeated_patients(sheet: Sheet, followed: Followed) -> Iterator[Patients]:
    """Yield each identifier that repeats, even if it is dropped. Each site may number its patients from 1."""
    options = sheet.options
    sites = 0 if sheet.site_cells is None else sheet.site_cells.text.values[followed.rows].astype(np.int64) + 1
    for cells in _other_columns(sheet):
        is_named_so = IDENTIFIER_NAME.search(cells.name) or _PATIENT.fullmatch(words_of(cells.name))
        is_no_identifier = options.lists("numeric", cells.name) or options.lists("categorical", cells.name)
        if not (options.is_group(cells.name) or (is_named_so and not is_no_identifier)):
            continue
        codes = _codes_of(cells, followed)
        patient_numbers = np.where(codes < 0, -1, codes + sites * len(cells.series))
        if len(pd.unique(patient_numbers)) < len(patient_numbers):
            yield Patients(cells, patient_numbers, followed.times)


def _possible_starts(sheet: Sheet, followed: Followed) -> Iterator[tuple[Cells, np.ndarray]]:
    """Yield the numeric columns that are hardly ever after the time, and not the same throughout."""
    for cells in _other_columns(sheet):
        if _could_be_probed(sheet, cells):
            continue
        is_named_so = _START_WORD.search(cells.name.casefold()) or _START.fullmatch(words_of(cells.name))
        if cells.stored_as_numbers:
            values = cells.series.to_numpy(np.float64, na_value=np.nan)
        elif is_named_so:
            try:
                values = sheet.as_numbers(cells.name, "⟦time⟧").values
            except InputError:  # dates or text
                continue
        else:
            continue
        if not _lie_before(values[followed.rows[:_FIRST_ROWS]], followed.times[:_FIRST_ROWS]):
            continue
        starts = values[followed.rows]
        if _lie_before(starts, followed.times) and np.nanmin(starts) < np.nanmax(starts):
            yield cells, starts


def _lie_before(starts: np.ndarray, times: np.ndarray) -> bool:
    """Return whether nearly no start is after its time. No one row may decide, or a refusal would tell of it."""
    return bool(np.mean(starts > times) <= 1 - _NEARLY_ALL and np.mean(starts < times) > 0.5)


def _could_be_probed(sheet: Sheet, cells: Cells) -> bool:
    """Return whether a study that rewrites the times could find, by trial, cells that it may not read."""
    time = column_key(sheet.options.time or "")
    rewrites_times = any(column_key(recode.column) == time for recode in parse_recodes(sheet.options.recode))
    return sheet.guarded and rewrites_times and not sheet.is_read(cells.name)


def _refuse_start(sheet: Sheet, followed: Followed, repeated: list[Patients], cells: Cells, starts: np.ndarray) -> None:
    """Refuse a column of `starts` that chains episodes together, or that is named as an entry time."""
    options = sheet.options
    time = quoted(options.time or "")
    links = episode_links(followed, repeated, starts)
    if links is not None:
        with_group = "" if options.group else ", and name the patient's column with ⟦group⟧"
        remedy = f"{_FROM_TIME_ZERO} Give that start as {_as_entry(sheet, cells)}{with_group}."
        first_rows = links[starts[links] == 0]
        if len(first_rows) and followed.events[first_rows].all() and not sheet.guarded:
            remedy += f" For the time to the first event, add {in_a_condition(cells.name)} == 0 to ⟦where⟧."
        raise InputError(
            f"patients have several episodes, each from a start in {_name_of(sheet, cells)} to {time}. {remedy}",
            f"Another episode follows {counted(len(links), 'row')}, by {quoted(cells.name)}.",
        )
    # `evaluate` and a test file could not settle a doubt that only a name raises.
    is_scoring = options.applies_saved_model
    is_settled = options.lists("numeric", cells.name) or sheet.is_dropped_by_site(cells.name)
    if is_scoring or is_settled or np.count_nonzero(starts > 0) < FEWEST_LINKS:
        return
    if _is_start_name(cells.name, options.time or ""):
        is_named = not sheet.guarded or sheet.is_read(cells.name)
        remedy = "name it in ⟦numeric⟧" if is_named else "the site's operator can list it under drop in site.toml"
        raise InputError(
            f"{_name_of(sheet, cells)} looks like the time at which each row entered the follow-up that ends at "
            f"{time}. {_FROM_TIME_ZERO} Give it as {_as_entry(sheet, cells)}. If the column is no entry time, "
            f"{remedy}.",
            f"That is ⟦numeric={printable(cells.name)}⟧.",
        )


def episode_links(followed: Followed, repeated: list[Patients], starts: np.ndarray) -> np.ndarray | None:
    """Return the rows that a later episode follows, if `starts` are where episodes begin."""
    # A start that equals the last time but for rounding must count as following it.
    ends = followed.times * (1 - ROUNDING_NOISE)
    for patients in repeated:
        earlier, later = patients.by_time
        follows = starts[later] >= ends[earlier]  # There may be a pause between two episodes.
        if follows.sum() >= FEWEST_LINKS and follows.mean() >= _NEARLY_ALL:
            return earlier[follows]
    # Without a column of patients, each episode stands under the one before it.
    late = np.flatnonzero(starts[1:] > 0) + 1
    follows = np.isclose(starts[late], followed.times[late - 1], rtol=ROUNDING_NOISE, atol=0)
    if follows.sum() >= _FEWEST_PATIENTS and follows.mean() >= _NEARLY_ALL and np.ptp(starts[late]) > 0:
        return late[follows] - 1
    return None


def _is_start_name(name: str, time: str) -> bool:
    """Return whether a name is like `tstart`, or like `age_at_entry` beside a time `age_at_exit` or `age`."""

    def stem(words: str, word: re.Pattern[str]) -> str:
        """Return the name without the word for a start or a stop, so that `age_at_entry` becomes `age`."""
        return word.sub("", words.replace("_at_", "_")).replace("_", "")

    name = words_of(name)
    time = words_of(time)
    if _START.fullmatch(name):
        return True
    return bool(_START_WORD.search(name)) and stem(name, _START_WORD) == stem(time, _STOP_WORD)


def _refuse_endpoints(sheet: Sheet, followed: Followed, patients: Patients) -> None:
    """Refuse a row for each patient and endpoint, as in CDISC's ADTTE, unless the study tells them apart."""
    options = sheet.options
    columns = [cells for cells in _other_columns(sheet) if _ENDPOINT.fullmatch(words_of(cells.name))]
    told_apart = {column_key(name) for name in (*options.formulas().columns(), options.by or "")}
    if any(column_key(cells.name) in told_apart for cells in columns):
        return
    earlier, later = patients.in_file
    for cells in columns:
        endpoints = _codes_of(cells, followed)
        differ = endpoints[earlier] != endpoints[later]
        if differ.sum() >= FEWEST_LINKS and differ.mean() >= _NEARLY_ALL:
            raise InputError(
                f"{several_rows(sheet, patients)}, one for each endpoint in {_name_of(sheet, cells)}. Choose one "
                "endpoint with ⟦where⟧.",
                f"{quoted(cells.name)} holds {listed(cells.spellings)}.",
            )


def _are_visits(followed: Followed, patients: Patients) -> bool:
    """Return whether a patient's rows are visits.

    Each visit repeats the outcome. Two eyes share a time when both are censored, but seldom when they fail."""
    earlier, later = patients.by_time
    times = followed.times
    events = followed.events
    with_event = events[earlier] | events[later]
    repeats = (times[earlier] == times[later]) & events[earlier] & events[later]
    return patients.count_among(earlier[repeats]) >= FEWEST_LINKS and repeats.sum() >= _NEARLY_ALL * with_event.sum()


def _end_at_the_event(followed: Followed, patients: Patients) -> bool:
    """Return whether an event comes only in a patient's last row.

    Of two eyes, the one that fails tends to have the shorter time."""
    times = followed.times
    events = followed.events
    for earlier, later in (patients.by_time, patients.in_file):
        # In a matched pair, the second row may be the one that fails. Its time is then the shorter.
        as_if_matched = times[later] <= times[earlier]
        last_events = events[later] & ~events[earlier]
        if (
            last_events.sum() >= _FEWEST_PATIENTS
            and last_events.sum() >= _NEARLY_ALL * (events[earlier] | events[later]).sum()
            and as_if_matched[last_events].mean() < _NEARLY_ALL
        ):
            return True
    return False


def _are_recurrences(followed: Followed, patients: Patients) -> bool:
    """Return whether each event has a row, at its time since the start, and a censored row ends the follow-up."""
    earlier, later = patients.by_time
    last_rows = np.setdiff1d(later, earlier)
    if len(last_rows) < _FEWEST_PATIENTS or not followed.events[earlier].all():
        return False
    # Patients without an event have one row. In pairs and litters, they would have several censored ones.
    has_single_rows = len(earlier) + len(last_rows) < len(followed.rows)
    return has_single_rows and np.mean(~followed.events[last_rows]) >= _MIN_CENSORED_LAST
