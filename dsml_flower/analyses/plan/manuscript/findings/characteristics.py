"""Table 1."""

from collections.abc import Iterator
from itertools import groupby

from dsml_flower.analyses.describe.report import weighting_words
from dsml_flower.analyses.describe.report.contents import Statistic, Weighting
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.numbers import DASH, WITHHELD, WITHHELD_NOTE
from dsml_flower.analyses.plan.manuscript.subject import YES, Subject
from dsml_flower.analyses.plan.manuscript.units import with_unit
from dsml_flower.report.formats import joined

_OF_CURVES = ("followed", "events")
_SIZES = {"patients": "Patients", "weight": "Sum of weights", "effective": "Effective number"}
_MAX_IN_SENTENCE = 2  # characteristics
_MAX_GROUPS = 4  # in a sentence
_ONE_DECIMAL_BELOW = 100  # an SD

Lines = dict[tuple[str | None, str], Statistic]  # one column's, by level and statistic


def characteristics(subject: Subject, section: TableOne) -> list[str]:
    """Add the table, and return the sentences on it."""
    by_column = _by_column(subject, section)
    sizes = by_column.pop("")
    header = ["Characteristic"]
    for index, group in enumerate(section.groups):
        header.append(f"{opening(group_name(subject, section, group))} (n={_count(sizes[None, 'rows'], index)})")
    rows = [Row([name, *_counts(sizes[None, key])]) for key, name in _SIZES.items() if (None, key) in sizes]
    for column, lines in by_column.items():
        first, *others = _rows_of(subject, column, lines, len(section.groups))
        smd = next((numbers.fixed(line.smd, 2) for line in lines.values() if line.smd is not None), "")
        rows += [first._replace(cells=[*first.cells, smd]), *others]

    caption = subject.characteristics
    if section.by is not None:
        caption += f", by {subject.names.bare(section.by)}"
    table = Table(subject.part.title or opening(caption), [*header, "SMD"], rows, list(_notes(subject, section)))
    reference = subject.exhibits.add(table.without_empty_columns())
    sentences = [*_sentences(subject, by_column), *_outcome(subject, section, by_column.get(subject.report.label, {}))]
    return [f"{opening(reference)} describes the {subject.whom}.", *sentences]


def group_name(subject: Subject, section: TableOne, group: str) -> str:
    if section.by is None or group == section.groups[0]:
        return "all patients" if subject.unit == "patient" else "overall"
    return subject.names.group(section.by, group.removeprefix(f"{section.by}="))


def named_weighting(subject: Subject, section: TableOne) -> Weighting | None:
    weighting = section.weighting
    if weighting is None or weighting.column is None:
        return weighting
    return weighting._replace(column=subject.names.bare(weighting.column))


def _by_column(subject: Subject, section: TableOne) -> dict[str, Lines]:
    """Return each column's lines. The outcome and its time are no baseline characteristics, so they come last."""
    shown = [line for line in section.table1 if line.statistic not in _OF_CURVES]
    shown.sort(key=lambda line: bool(line.column) and line.column in (subject.report.label, subject.time_column))
    return {
        column: {(line.level, line.statistic): line for line in lines}
        for column, lines in groupby(shown, lambda line: line.column)
    }


def _rows_of(subject: Subject, column: str, lines: Lines, n_groups: int) -> Iterator[Row]:
    names = subject.names
    name = opening(names.column(column))
    levels = [level for level, statistic in lines if statistic == "count" and level is not None]
    if (None, "mean") in lines:
        yield Row([name, *[""] * n_groups])
        yield Row(["Mean (SD)", *_means(lines)], is_indented=True)
        yield Row(["Median (IQR)", *_medians(lines)], is_indented=True)
    elif column == subject.report.label and len(levels) == 2 and len({*subject.event_values} & {*levels}) == 1:
        (event,) = {*subject.event_values} & {*levels}
        yield Row([opening(subject.outcome), *_shares(subject, lines, event)])
    elif len(levels) == 1:
        level = names.level(column, levels[0])
        if level.casefold() != "yes":
            name += f": {level}" if names.has_level(column, levels[0]) else f" = {level}"
        yield Row([name, *_shares(subject, lines, levels[0])])
    else:
        yield Row([name, *[""] * n_groups])
        for level in levels:
            yield Row([opening(names.level(column, level)), *_shares(subject, lines, level)], is_indented=True)
    missing = lines[None, "missing"]
    if any(missing.values) or missing.withheld[0]:
        yield Row(["Missing", *_counts(missing)], is_indented=True)


def _count(line: Statistic, group: int) -> str:
    ends = line.ranges[group] if line.ranges else None
    if ends is not None:
        return f"{ends.low:,} to {ends.high:,}"
    value = line.values[group]
    return _absent(line, group) if value is None else numbers.fixed(value, 0)


def _counts(line: Statistic) -> list[str]:
    return [_count(line, group) for group in range(len(line.values))]


def _absent(line: Statistic, group: int) -> str:
    return WITHHELD if line.withheld[group] else DASH


def _shares(subject: Subject, lines: Lines, level: str) -> list[str]:
    """Return each group's count and percentage. A sum of weights is no number of patients, and is left out."""
    counts = lines[level, "count"]
    percentages = lines[level, "percent"]
    cells = []
    for group, percentage in enumerate(percentages.values):
        if subject.is_weighted_table:
            cells.append(_absent(percentages, group) if percentage is None else numbers.percent(percentage / 100))
        elif percentage is None or counts.values[group] is None:
            cells.append(_count(counts, group))
        else:
            cells.append(f"{_count(counts, group)} ({numbers.percent(percentage / 100)})")
    return cells


def _decimals(lines: Lines) -> int:
    """Return the decimals that show two digits of the SD, or three if it is in the tens."""
    quartiles = zip(lines[None, "q1"].values, lines[None, "q3"].values, strict=True)
    ranges = [q3 - q1 for q1, q3 in quartiles if q1 is not None and q3 is not None]
    spread = next(filter(None, [*lines[None, "sd"].values, *ranges]), 1)
    return max(numbers.decimals_for(spread), 1) if spread < _ONE_DECIMAL_BELOW else 0


def _without_idle(decimals: int, values: list[float]) -> int:
    """Return the fewest decimals that show these values as so many would."""
    needed = decimals
    while needed and all(round(value, needed - 1) == round(value, decimals) for value in values):
        needed -= 1
    return needed


def _means(lines: Lines) -> Iterator[str]:
    means = lines[None, "mean"]
    for group, (mean, sd) in enumerate(zip(means.values, lines[None, "sd"].values, strict=True)):
        if mean is None:
            yield _absent(means, group)
            continue
        decimals = _decimals(lines)
        if lines[None, "missing"].withheld[group]:  # The figures were rounded, and further zeros would not hold.
            decimals = _without_idle(decimals, [mean, sd or 0])
        spread = "" if sd is None else f" ({numbers.rounded(sd, decimals)})"
        yield numbers.rounded(mean, decimals) + spread


def _medians(lines: Lines) -> Iterator[str]:
    quartiles = [lines[None, name] for name in ("median", "q1", "q3")]
    known = [value for line in quartiles for value in line.values if value is not None]
    decimals = _without_idle(_decimals(lines), known)
    for group, (median, q1, q3) in enumerate(zip(*(line.values for line in quartiles), strict=True)):
        if median is None:
            yield _absent(quartiles[0], group)
        else:
            yield numbers.interval(median, q1, q3, lambda value: numbers.rounded(value, decimals))


def _notes(subject: Subject, section: TableOne) -> Iterator[Note]:
    lines = section.table1
    if subject.subgroup:
        yield f"The table is of {subject.whom}."
    percentages = f"percentages of the {subject.unit}s with a value"
    values = percentages if subject.is_weighted_table else f"numbers ({percentages})"
    yield f"Values are {values} unless stated otherwise."
    weighting = named_weighting(subject, section)
    if weighting is not None:
        yield f"They are {weighting_words.title(weighting)}."
        if weighting.imputations:
            yield f"They are means over {weighting.imputations} imputations."
    if subject.is_weighted_table:
        yield "The sizes of the groups (n) and the numbers missing are unweighted."
    if any(line.statistic == "mean" for line in lines):
        yield "IQR, interquartile range; SD, standard deviation."
    if any(line.smd is not None for line in lines):
        pairs = ", averaged over all pairs of groups" if len(section.groups) > 3 else ""
        yield f"SMD, standardised mean difference{pairs}."
    if any(any(line.withheld) for line in lines if line.statistic not in _OF_CURVES):
        yield WITHHELD_NOTE
    if any(line.ranges for line in lines) and not subject.is_weighted_table:
        yield Protection(
            "A count that could disclose a few patients is given as a range. Where few values are missing, a "
            "percentage is of the whole group."
        )


def _sentences(subject: Subject, by_column: dict[str, Lines]) -> Iterator[str]:
    """Yield a sentence on the first characteristics whose figures are not withheld."""
    clauses = []
    for column, lines in by_column.items():
        if column not in (subject.report.label, subject.time_column):
            clauses.append(_clause(subject, column, lines))
    known = [clause for clause in clauses if clause][:_MAX_IN_SENTENCE]
    if known:
        yield f"{'After weighting' if subject.is_weighted_table else 'Overall'}, {joined(known)}."
    yield from _follow_up(subject, by_column.get(subject.time_column, {}))


def _outcome(subject: Subject, section: TableOne, lines: Lines) -> Iterator[str]:
    """Yield the sentence on how many of each group had an outcome of yes and no. With a time, the curves tell that."""
    label = subject.report.label
    levels = [level for level, statistic in lines if statistic == "count" and level is not None]
    events = [level for level in levels if level in subject.event_values or level.casefold() in YES]
    if subject.time_column or subject.is_weighted_table or len(levels) > 2 or len(events) != 1:
        return
    (event,) = events
    if None in lines[event, "percent"].values or label == section.by or len(section.groups) > _MAX_GROUPS + 1:
        return
    overall, *shares = _shares(subject, lines, event)
    clauses = [
        f"{share} for {group_name(subject, section, group)}"
        for share, group in zip(shares, section.groups[1:], strict=True)
    ]
    yield f"The number with {subject.event_named(events)} was {joined(clauses or [overall])}."


def _follow_up(subject: Subject, lines: Lines) -> Iterator[str]:
    """With late entry, or with several rows to a patient, a row's time is not a patient's follow-up."""
    follow_up = subject.report.follow_up
    if follow_up is None or follow_up.entry or subject.unit != "patient" or subject.is_weighted_table:
        return
    if (None, "median") in lines and all(lines[None, name].values[0] is not None for name in ("median", "q1", "q3")):
        median, _, quartiles = next(_medians(lines)).partition(" (")
        time = with_unit(median, subject.time_unit)
        yield f"The median time to the event or to censoring was {time} (IQR {quartiles}."


def _clause(subject: Subject, column: str, lines: Lines) -> str:
    names = subject.names
    if (None, "mean") in lines:
        if None in (lines[None, "mean"].values[0], lines[None, "sd"].values[0]):
            return ""
        mean, _, sd = next(_means(lines)).partition(" (")
        of = "" if names.has_column(column) else " of"  # A column's own name may be no noun.
        return f"the mean{of} {names.bare(column)} was {names.amount(column, mean)} (SD {sd}"
    percentages = {level: line.values[0] for (level, name), line in lines.items() if name == "percent"}
    known = [level for level, percentage in percentages.items() if level is not None and percentage is not None]
    if not known:
        return ""
    commonest = max(known, key=lambda level: percentages[level] or 0)
    if not names.speaks_for_itself(column, commonest):
        return ""
    return f"{names.bare(column)} was {names.level(column, commonest)} in {_shares(subject, lines, commonest)[0]}"
