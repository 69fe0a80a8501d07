"""What the report of a survival study says of its event: the values, and the numbers of patients and events."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import COMPETING_EVENTS, FollowUp
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.findings import REPEATS, Finding
from dsml_flower.tables.checks.survival_status import are_reasons_for_censoring, named_statuses, values_meaning
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import CENSORED, COMPETING, EVENT, NO_STATUS, events_in, status_of
from dsml_flower.tables.spells import have_no_length
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.recodes import Recode, parse_recodes


class Followed(NamedTuple):
    """The numbers of rows that were followed and of their events. None is withheld."""

    rows: int | None
    events: int | None


def followed_in_a_model(report: Report, min_cell: int) -> Followed:
    """Return the analysed rows and their events, unless fewer than `min_cell` rows had an event or had none."""
    n_events = report.class_counts[report.classes[1]]
    sizes = (report.rows, report.groups or report.rows)  # Patients in episodes are fewer than their rows.
    if n_events is None or not all(NO_SMALL_COUNTS.allows_share(n_events, size, min_cell) for size in sizes):
        return Followed(report.rows, None)
    return Followed(report.rows, n_events)


def follow_up_of(
    report: Report, options: ColumnOptions, summaries: Mapping[str, Summary], followed: Followed
) -> FollowUp:
    """Return what a study with a time says of its event."""
    patients = followed.rows  # None is unknown.
    if options.group is not None:  # The sites counted the patients of all rows, and a curve may lack some of those.
        patients = report.groups if followed.rows == report.rows else None
    elif repeats_an_identifier(finding for summary in summaries.values() for finding in summary.findings):
        patients = None
    meaning = _meaning(report.label, _status_values(summaries, options), options)
    n_competing = report.figures.pop(COMPETING_EVENTS, None)
    if n_competing is not None and followed.events is not None:
        meaning = meaning._replace(competing_events=int(n_competing))
    return meaning._replace(rows=followed.rows, patients=patients, events=followed.events)


def follow_up_in(table: Table, options: ColumnOptions) -> FollowUp | None:
    """Return one file's follow-up, for its owner. It is None without a time, or if the status could not be read."""
    if options.time is None or options.label is None:
        return None
    status = table.column(options.label) if options.describing else table.labels
    if status is None or status.levels is None:
        return None
    statuses = events_in(status, options)
    followed = (statuses != NO_STATUS) & ~table.column(options.time).missing()
    if options.entry is not None:
        entries = table.column(options.entry).values
        followed &= ~np.isnan(entries) & ~have_no_length(entries, table.column(options.time).values)
    values = [table.origin.status_spellings.get(value, value) for value in status.counts()]
    return _meaning(options.label, values, options)._replace(
        rows=int(followed.sum()),
        patients=None if repeats_an_identifier(table.findings) else table.patients(followed),
        events=int((statuses[followed] == EVENT).sum()),
        competing_events=int((statuses[followed] == COMPETING).sum()) if options.competing else None,
    )


def _meaning(status: str, values: list[str], options: ColumnOptions) -> FollowUp:
    """Return which values are the event and which are censored, without any counts."""
    event = [value.strip() for value in options.positive] or values_meaning(EVENT, values, options) or ["1"]
    censored = [value.strip() for value in options.negative] or values_meaning(CENSORED, values, options)
    recodes = [recode for recode in parse_recodes(options.recode) if column_key(recode.column) == column_key(status)]
    has_several_reasons = len(censored) > 1 and bool(options.positive) and not are_reasons_for_censoring(options)
    return FollowUp(
        status=status,
        event=event,
        censored=censored or ([] if options.positive else ["0"]),
        recoded=list(map(_in_words, recodes)),
        may_censor_other_events=has_several_reasons or _merges_into_censored(recodes, options),
        time=options.time or "",
        rows=None,
        patients=None,
        events=None,
        entry=options.entry,
        competing=[value.strip() for value in options.competing],
        is_cause_specific=options.has_cause_specific_hazards,
        strata=_strata(options),
    )


def _strata(options: ColumnOptions) -> list[str]:
    formulas = options.formulas()
    return [*formulas.strata_columns(), *filter(None, [formulas.matched_sets])] if options.has_terms else []


def repeats_an_identifier(findings: Iterable[Finding]) -> bool:
    """Return whether an identifier repeats, so that there may be fewer patients than rows."""
    return any(finding.kind in REPEATS for finding in findings)


def _status_values(summaries: Mapping[str, Summary], options: ColumnOptions) -> list[str]:
    """Return the values of the status column that the sites have named, with repeats."""
    return [value for summary in summaries.values() for value in named_statuses(summary, options)[0]]


def _in_words(recode: Recode) -> str:
    place = "" if recode.site is None else f" at {recode.site}"
    return f"{recode.old or 'empty cells'} as {recode.new or 'missing'}{place}"


def _merges_into_censored(recodes: list[Recode], options: ColumnOptions) -> bool:
    """Return whether the recodes make a further value censored. `2=0` does, and `1=0,2=1` only renames the two."""
    everywhere = [
        recode for recode in recodes if recode.site is None and recode.old not in USUAL_MISSING and recode.new
    ]
    censored = [recode for recode in everywhere if status_of(recode.new, options) == CENSORED]
    renames_the_event = any(status_of(recode.new, options) == EVENT for recode in everywhere)
    return len({folded_key(recode.old) for recode in censored}) > (1 if renames_the_event else 0)


def follow_up_warnings(
    follow_up: FollowUp, options: ColumnOptions, summaries: Mapping[str, Summary], unlisted_rows: int
) -> list[Notice]:
    """Return a warning if rows were left out for a status that is neither the event nor censored."""
    unlisted = values_meaning(NO_STATUS, _status_values(summaries, options), options)
    if not unlisted and not unlisted_rows:
        return []
    which = f"The rows with {listed(unlisted)}" if unlisted else f"{counted(unlisted_rows, 'row')} with a value"
    return [
        Notice.general(
            f"{which} in {quoted(follow_up.status)}, which neither ⟦positive⟧ nor ⟦negative⟧ lists, were left out. "
            "Those patients were at risk too, so the results are biased unless their status is simply unknown. List "
            "the value in one of the two, or in ⟦competing⟧."
        )
    ]
