"""The checks of a table with entry times: gaps that stand for 0, rows of no length, and a patient's episodes.

Under a policy the sheet has all rows of the file, so that no result here depends on which of them a study chose.
"""

import numpy as np

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, printable, quoted
from dsml_flower.tables.checks.findings import REPEATS, Finding
from dsml_flower.tables.checks.study_settings import changes_cells
from dsml_flower.tables.checks.survival_episodes import (
    FEWEST_LINKS,
    Followed,
    Patients,
    episode_links,
    look_like_episodes,
    repeated_patients,
    several_rows,
)
from dsml_flower.tables.checks.survival_status import in_a_condition
from dsml_flower.tables.names import column_key
from dsml_flower.tables.outcome import CENSORED, EVENT, NO_STATUS
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.spells import have_no_length

_SHARE_OF_GAPS = 0.1  # of the rows, from which empty entries are taken to stand for something
_LINKS_FOR_AN_OVERLAP = 2  # Two eyes, each in episodes, overlap at least as often as they link up.
_HARDLY_ANY = 0.05
_FEWEST_MATCHES = 12  # of an entry with another row's exit, where no column names the patients
_TIMES_CHANCE = 5
_DECIMALS = 8


def require_entries(sheet: Sheet, entries: np.ndarray) -> None:
    """Refuse an entry that may be empty wherever it is 0, as it is after R's `lag`."""
    name = sheet.options.entry or ""
    n_gaps = int(np.isnan(entries).sum())
    if n_gaps >= max(FEWEST_LINKS, _SHARE_OF_GAPS * len(entries)) and np.count_nonzero(entries == 0) < FEWEST_LINKS:
        raise InputError(
            f"column {quoted(name)}, the entry, is often empty and hardly ever 0, and those rows would be left out. If "
            f"they were followed from time 0, use ⟦recode={printable(name)}:=0⟧. If their entry is unknown, add "
            f"!is.na({in_a_condition(name)}) to ⟦where⟧.",
            f"That is {counted(n_gaps, 'row')}.",
        )


def check_spells(sheet: Sheet, entries: np.ndarray, exits: np.ndarray, statuses: np.ndarray) -> list[Finding]:
    """Refuse episodes that would count wrongly, and return the findings on those that can be analysed."""
    findings = []
    is_instant = have_no_length(entries, exits)
    if _may_be_told(sheet, is_instant):
        findings.append(Finding(sheet.options.entry or "", "instant", _rows_in_words(sheet, is_instant)))
    rows = np.flatnonzero((statuses != NO_STATUS) & (entries < exits) & ~is_instant)
    if not len(rows):
        return findings
    followed = Followed(rows, exits[rows], statuses[rows] == EVENT)
    repeated = list(repeated_patients(sheet, followed))
    if repeated:
        finest = min(repeated, key=lambda patients: len(patients.by_time[0]))  # Any other may name families.
        _refuse_overlaps(sheet, followed, finest, entries[rows])
        if family_named(sheet.options.family).keeps_competing_at_risk:
            _refuse_episodes_after_an_event(sheet, followed, finest, entries[rows], statuses[rows])
    if sheet.options.group is None and _has_episodes(followed, repeated, entries[rows]):
        if sheet.choice is not None and sheet.choice.patients is None:
            raise InputError(
                "patients have several episodes, and its policy counts patients. Name the patient's column with "
                "⟦group⟧; if the file has none, its owner must add it."
            )
        findings.append(Finding(sheet.options.entry or "", "episodes"))
    return findings


def with_findings_on_entries(
    findings: tuple[Finding, ...], of_entries: list[Finding], entry: str | None
) -> tuple[Finding, ...]:
    """Add the findings of `check_spells` to the audit's. That of episodes is spare if patients are said to repeat."""
    is_said = any(finding.kind in REPEATS for finding in findings)
    # Many entries are 0, and the others lie before their exits, so no such value is odd.
    kept = [
        finding
        for finding in findings
        if finding.kind not in ("zero", "wild") or column_key(finding.column) != column_key(entry or "")
    ]
    return *kept, *(finding for finding in of_entries if not (is_said and finding.kind in REPEATS))


def _has_episodes(followed: Followed, repeated: list[Patients], entries: np.ndarray) -> bool:
    """Return whether patients have rows that follow each other, by an identifier or by the times alone."""
    if episode_links(followed, repeated, entries) is not None:
        return True
    entries = entries.round(_DECIMALS)
    exits = followed.times.round(_DECIMALS)
    # Rows may start where the row above them ends. The row above that shows how often it happens by chance.
    if _is_beyond_chance(entries[1:] == exits[:-1], entries[2:] == exits[:-2]):
        return True
    # In any order, a start may equal an exit that no other row shares. Starts moved by one step show the chance of it.
    times, n_rows = np.unique(exits, return_counts=True)
    starts = np.unique(entries)
    moved = np.round(starts + np.diff(times).min(initial=times[-1]), _DECIMALS)
    return _is_beyond_chance(np.isin(starts, times[n_rows == 1]), np.isin(moved, times))


def _is_beyond_chance(matches: np.ndarray, by_chance: np.ndarray) -> bool:
    return bool(matches.sum() >= max(_FEWEST_MATCHES, _TIMES_CHANCE * by_chance.sum()))


def _may_be_told(sheet: Sheet, is_faulty: np.ndarray) -> bool:
    """Return whether any row is flagged. A few are not told to a study that could have made them so, to find a time."""
    options = sheet.options
    if any(changes_cells(options, name or "") for name in (options.time, options.entry)):
        return not sheet.are_few(is_faulty)
    return bool(is_faulty.any())


def _rows_in_words(sheet: Sheet, is_flagged: np.ndarray) -> str:
    """Say where the flagged rows are, for the file's owner."""
    return sheet.find(sheet.options.entry or "", "⟦entry⟧").where(is_flagged)


def _flagged(sheet: Sheet, followed: Followed, among_followed: np.ndarray) -> np.ndarray:
    flags = np.zeros(len(sheet.positions), bool)
    flags[followed.rows[among_followed]] = True
    return flags


def _refuse_overlaps(sheet: Sheet, followed: Followed, patients: Patients, entries: np.ndarray) -> None:
    """Refuse episodes that put a patient twice in one risk set. Rows that are side by side, as two eyes are, pass."""
    earlier, later = patients.by_time
    links = have_no_length(entries[later], followed.times[earlier])
    overlaps = (entries[later] < followed.times[earlier]) & ~links
    is_overlapping = _flagged(sheet, followed, later[overlaps])
    if not _may_be_told(sheet, is_overlapping):
        return
    mostly_link_up = links.sum() >= max(FEWEST_LINKS, _LINKS_FOR_AN_OVERLAP * overlaps.sum())
    never_link_up = overlaps.mean() > 1 - _HARDLY_ANY
    if mostly_link_up or (never_link_up and look_like_episodes(followed, patients)):
        raise InputError(
            f"{several_rows(sheet, patients)}, and some of these episodes overlap, so a patient would be at risk twice "
            f"at one time. In {quoted(sheet.options.entry or '')}, start none before the last one has ended.",
            f"See {_rows_in_words(sheet, is_overlapping)}.",
        )


def _refuse_episodes_after_an_event(
    sheet: Sheet, followed: Followed, patients: Patients, entries: np.ndarray, statuses: np.ndarray
) -> None:
    """Refuse a follow-up that goes on after an event, since a cumulative incidence is that of the first one."""
    earlier, later = patients.by_time
    links = have_no_length(entries[later], followed.times[earlier])
    goes_on = _flagged(sheet, followed, later[links & (statuses[earlier] != CENSORED)])
    if links.mean() > 1 / 2 and links.sum() >= FEWEST_LINKS and _may_be_told(sheet, goes_on):
        raise InputError(
            f"{several_rows(sheet, patients)}, and some go on after an event. ⟦family={sheet.options.family}⟧ is for "
            "the first event of any kind, so end each follow-up there.",
            f"See {_rows_in_words(sheet, goes_on)}.",
        )
