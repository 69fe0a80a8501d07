"""What the report of a survival study says of its event: the values, and the numbers of patients and events."""

from collections.abc import Iterable, Mapping

from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.report.contents import FollowUp, Report, TableOne
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.findings import REPEATS, Finding
from dsml_flower.tables.checks.survival_status import are_reasons_for_censoring, named_statuses, values_meaning
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import USUAL_MISSING, ColumnOptions
from dsml_flower.tables.outcome import CENSORED, EVENT, NO_STATUS, events_in, status_of
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.recodes import Recode, parse_recodes


def follow_up_of(
    report: Report, options: ColumnOptions, summaries: Mapping[str, Summary], min_cell: int
) -> FollowUp | None:
    """`min_cell` is the fewest rows that a count in a masked total may stand for."""
    if options.time is None:
        return None
    all_rows = report.rows
    rows: int | None = all_rows
    if report.table1 is None:
        events = _events_in_model(report, all_rows, min_cell)
    else:
        rows, events = _counts_in_curves(report.table1)
    patients = rows
    if options.group is not None:  # the sites counted the patients of all rows, and a curve may lack some of those
        patients = report.groups if rows == all_rows else None
    elif repeats_an_identifier(finding for summary in summaries.values() for finding in summary.findings):
        patients = None
    meaning = _meaning(report.label, _values(summaries, options), options)
    return meaning._replace(rows=rows, patients=patients, events=events)


def follow_up_in(table: Table, options: ColumnOptions) -> FollowUp | None:
    """Of one file, for its owner. None if the study has no time, or the status could not be read."""
    if options.time is None or options.label is None:
        return None
    status = table.column(options.label) if options.describing else table.labels
    if status is None or status.levels is None:
        return None
    statuses = events_in(status, options)
    followed = (statuses != NO_STATUS) & ~table.column(options.time).missing()
    values = [table.origin.status_spellings.get(value, value) for value in status.counts()]
    return _meaning(options.label, values, options)._replace(
        rows=int(followed.sum()),
        patients=None if repeats_an_identifier(table.findings) else table.patients(followed),
        events=int((statuses[followed] == EVENT).sum()),
    )


def _meaning(status: str, values: list[str], options: ColumnOptions) -> FollowUp:
    """Without the counts."""
    event = [value.strip() for value in options.positive] or values_meaning(EVENT, values, options) or ["1"]
    censored = [value.strip() for value in options.negative] or values_meaning(CENSORED, values, options)
    recodes = [one for one in parse_recodes(options.recode) if column_key(one.column) == column_key(status)]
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
    )


def repeats_an_identifier(findings: Iterable[Finding]) -> bool:
    """Then the rows may not be so many patients."""
    return any(finding.kind in REPEATS for finding in findings)


def _values(summaries: Mapping[str, Summary], options: ColumnOptions) -> list[str]:
    return [value for summary in summaries.values() for value in named_statuses(summary, options)[0]]


def _events_in_model(report: Report, rows: int, min_cell: int) -> int | None:
    events = report.class_counts[report.classes[1]]
    if events is None or not NO_SMALL_COUNTS.allows_share(events, rows, min_cell):
        return None
    return events


def _counts_in_curves(table: TableOne) -> tuple[int | None, int | None]:
    overall = {line.statistic: line.values[0] for line in table.table1 if line.statistic in ("followed", "events")}
    rows, events = overall.get("followed"), overall.get("events")
    return None if rows is None else int(rows), None if events is None else int(events)


def _in_words(recode: Recode) -> str:
    place = "" if recode.site is None else f" at {recode.site}"
    return f"{recode.old or 'empty cells'} as {recode.new or 'missing'}{place}"


def _merges_into_censored(recodes: list[Recode], options: ColumnOptions) -> bool:
    """As `2=0` may, and `1=0,2=1`, which only renames the two values, does not."""
    everywhere = [one for one in recodes if one.site is None and one.old not in USUAL_MISSING and one.new]
    censored = [one for one in everywhere if status_of(one.new, options) == CENSORED]
    renames_the_event = any(status_of(one.new, options) == EVENT for one in everywhere)
    return len({folded_key(one.old) for one in censored}) > (1 if renames_the_event else 0)


def follow_up_warnings(
    follow_up: FollowUp, options: ColumnOptions, summaries: Mapping[str, Summary], unlisted_rows: int
) -> list[str]:
    """Of what the user has chosen for a third status."""
    warnings, status = [], quoted(follow_up.status)
    if options.describing and follow_up.may_censor_other_events:
        warnings.append(
            f"If a value of {status} that counts as censored is another event, such as death, then one minus the "
            "survival overstates the risk. With both events in ⟦positive⟧, the curve is right for whichever "
            "comes first."
        )
    unlisted = values_meaning(NO_STATUS, _values(summaries, options), options)
    if unlisted or unlisted_rows:
        which = f"The rows with {listed(unlisted)}" if unlisted else f"{counted(unlisted_rows, 'row')} with a value"
        warnings.append(
            f"{which} in {status}, which neither ⟦positive⟧ nor ⟦negative⟧ lists, were left out. Those patients were "
            "at risk too, so the results are biased unless their status is simply unknown. List the value in one of "
            "the two."
        )
    return warnings
