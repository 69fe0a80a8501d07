"""Refusing a survival table whose rows would be left out because of their status.

An export often has a time, a cause or even a status only for the dead. Without the living, every estimate is wrong.

A row is lost if it would be left out, and a gap is a missing value.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, printable, quoted
from dsml_flower.tables.checks.survival_status import in_a_condition
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import CENSORED, COMPETING, EVENT, NO_STATUS, status_of

_FEWEST_LOST = 5  # fewer could be chance, and a refusal would tell of single patients
_NEARLY_ALL = 0.9
_SHARE_THAT_MATTERS = 0.05  # of one status' rows, without a time
_TIMES_AS_OFTEN = 5  # as the rows of the other status lack theirs
_CHANCE = 0.001  # a study has many sites, and each is judged
_CHANCE_IF_NEARLY_ALL = 0.01
_ROWS = {CENSORED: "censored rows", EVENT: "rows with the event", COMPETING: "rows with a competing event"}


class Statuses(NamedTuple):
    """The status of each of some rows of a file, and the rows of each site if the file holds several."""

    by_row: np.ndarray  # EVENT, COMPETING, CENSORED or NO_STATUS
    sites: Mapping[str, np.ndarray]

    def parts(self) -> Iterator[tuple[str, np.ndarray | slice]]:
        """Yield the rows of the whole file and then of each site, with the words that say which."""
        yield "", slice(None)
        for site, rows in self.sites.items():
            yield f" at site {quoted(site)}", rows


class _Loss(NamedTuple):
    """The rows of one status that would be left out, and those of the other status."""

    status: int
    other_status: int
    place: str
    n_lost: int
    n_rows: int
    n_others_lost: int
    n_others: int

    @property
    def takes_nearly_all(self) -> bool:
        """Whether nearly all rows of this status are lost, and most of the others are not."""
        most_others_stay = self.n_others_lost <= self.n_others / 2
        return self.n_lost >= _NEARLY_ALL * self.n_rows and most_others_stay and self._chance() < _CHANCE_IF_NEARLY_ALL

    @property
    def is_lopsided(self) -> bool:
        """Whether this status loses a share of its rows that matters, and a far larger one than the other."""
        share = self.n_lost / self.n_rows
        share_of_others = self.n_others_lost / self.n_others
        return share >= max(_SHARE_THAT_MATTERS, _TIMES_AS_OFTEN * share_of_others) and self._chance() < _CHANCE

    def _chance(self) -> float:
        """Return the one-sided p-value of Fisher's exact test."""
        from scipy.stats import hypergeom  # SciPy is slow to import

        return float(
            hypergeom.sf(self.n_lost - 1, self.n_rows + self.n_others, self.n_rows, self.n_lost + self.n_others_lost)
        )

    def in_figures(self) -> str:
        """Give the counts in a sentence, which only the file's owner sees."""
        return (
            f"That is {self.n_lost:,} of the {self.n_rows:,} {_ROWS[self.status]}, against "
            f"{self.n_others_lost:,} of the {self.n_others:,} {_ROWS[self.other_status]}."
        )


def _losses(statuses: Statuses, lost: np.ndarray) -> Iterator[_Loss]:
    """Yield each status that would lose more than a few rows, in the whole file and at each site."""
    if np.count_nonzero(lost) < _FEWEST_LOST:
        return
    for place, rows in statuses.parts():
        in_part = statuses.by_row[rows]
        is_lost = lost[rows]
        for status, other_status in ((CENSORED, EVENT), (EVENT, CENSORED), (COMPETING, CENSORED)):
            of_status = is_lost[in_part == status]
            of_other = is_lost[in_part == other_status]
            if of_status.sum() >= _FEWEST_LOST and len(of_other):
                yield _Loss(
                    status,
                    other_status,
                    place,
                    int(of_status.sum()),
                    len(of_status),
                    int(of_other.sum()),
                    len(of_other),
                )


def require_times(statuses: Statuses, name: str, times: np.ndarray, gaps_are_meant: bool) -> None:
    """Refuse times that are missing by status. If `gaps_are_meant`, the user asked to leave such rows out."""
    for loss in _losses(statuses, np.isnan(times) | (times == 0)):
        if loss.takes_nearly_all and loss.status == CENSORED:
            raise InputError(
                f"column {quoted(name)}, the time, is empty or 0 in nearly all censored rows{loss.place}, so only the "
                "events would count. Give each censored row the time of last contact.",
                loss.in_figures(),
            )
    for loss in _losses(statuses, np.isnan(times)):
        if loss.takes_nearly_all:
            raise InputError(
                f"column {quoted(name)}, the time, is empty in nearly all {_ROWS[loss.status]}{loss.place}. Give each "
                "the time of its event.",
                loss.in_figures(),
            )
        if not gaps_are_meant and loss.is_lopsided:
            raise InputError(
                f"column {quoted(name)}, the time, is empty far more often in the {_ROWS[loss.status]}{loss.place} "
                "than in the others, so leaving those rows out would bias the results. Fill in the time of the event "
                "or of last contact. Only if those patients were never followed up, add "
                f"!is.na({in_a_condition(name)}) to ⟦where⟧.",
                loss.in_figures(),
            )


def require_both_statuses(
    statuses: Statuses, lost: np.ndarray, cause: str, remedy: str, columns: Sequence[str] = ()
) -> None:
    """Refuse to lose nearly all rows of one status. `cause` says what the `lost` rows have in common."""
    for loss in _losses(statuses, lost):
        if loss.takes_nearly_all:
            raise InputError(
                f"{cause} in nearly all {_ROWS[loss.status]}{loss.place}, which would be left out. {remedy}",
                loss.in_figures(),
                columns=columns,
            )


def require_censored_rows(statuses: Statuses, name: str, is_empty: np.ndarray, options: ColumnOptions) -> None:
    """Refuse a site with events and no censored row, whose rows without a usable status may be those."""
    is_unlisted = ~is_empty & (statuses.by_row == NO_STATUS)
    censored = next((value for value in (*options.negative, "0", "1") if status_of(value, options) == CENSORED), "none")
    recode = printable(f"{name}:={censored}")
    remedies = (
        (
            is_empty,
            f"is empty in the others. If an empty cell means no event, use ⟦recode={recode}⟧; in "
            "full it is SITE:COL:OLD=NEW, for one site or for a spelling such as NA. If the status is unknown, add "
            f"!is.na({in_a_condition(name)}) to ⟦where⟧.",
        ),
        (is_unlisted, "has a value in the others that ⟦negative⟧ does not list. List it there, or use ⟦recode⟧."),
    )
    for place, rows in statuses.parts():
        in_part = statuses.by_row[rows]
        if np.any(in_part == CENSORED) or np.count_nonzero(in_part == EVENT) < _FEWEST_LOST:
            continue
        for lost, remedy in remedies:
            count = int(lost[rows].sum())
            if count >= _FEWEST_LOST:
                raise InputError(
                    f"no censored row is left{place}: column {quoted(name)} has the event in some rows, and {remedy}",
                    f"That is {counted(count, 'row')}.",
                )
