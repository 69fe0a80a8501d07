"""The patients and events at each level, as a journal prints them beside the estimates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dsml_flower.families import family_named
from dsml_flower.methods.regression.levels.contents import LevelCount
from dsml_flower.methods.regression.report import coefficient_tables, ratios
from dsml_flower.methods.regression.report.coefficient_tables import Line
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid

_WITHHELD = "withheld"
_REFERENCE = "reference"


class Compared(NamedTuple):
    """The level of a line of the table of estimates, and the one that it is set against."""

    level: LevelCount
    reference: LevelCount | None


class Counted(NamedTuple):
    """A table of estimates, with a line for each reference level and a column of counts."""

    lines: list[Line]
    grid: Grid


def _levels(estimates: Estimates) -> list[LevelCount]:
    return estimates.level_counts.levels if estimates.level_counts else []


def compared_in(estimates: Estimates) -> dict[str, Compared]:
    """Return the levels of each line that has one, by its term."""
    by_name = {count.name: count for count in _levels(estimates)}
    compared = {}
    for term in estimates.coefficients:
        ones = by_name.get(f"{term.term}=1")
        if ones is not None and ones.is_number:
            compared[term.term] = Compared(ones, by_name[f"{term.term}=0"])
        elif term.term in by_name:
            level = by_name[term.term]
            reference = None if term.reference is None else by_name.get(f"{level.column}={term.reference}")
            compared[term.term] = Compared(level, reference)
    return compared


def as_keys(estimates: Estimates) -> dict[str, Any]:
    """Return the keys of report.json."""
    levels = []
    for count in _levels(estimates):
        keys: dict[str, Any] = {"column": count.column, "level": count.level, "patients": count.patients}
        if count.classes is not None:
            keys["classes"] = count.classes
        elif count.events is not None or count.withheld:
            keys["events"] = count.events
        if count.withheld:
            keys["withheld"] = True
        levels.append(keys)
    are_rounded = estimates.level_counts is not None and estimates.level_counts.are_rounded
    return {"level_counts": levels, "level_counts_rounded": are_rounded}


def csv_columns(estimates: Estimates) -> dict[str, list[int | None]]:
    """Return the last columns of coefficients.csv, without those that would be empty."""
    compared = compared_in(estimates)
    columns: dict[str, list[int | None]] = {}
    for term in estimates.coefficients:
        pair = compared.get(term.term, (None, None))
        for side, count in zip(Compared._fields, pair, strict=True):
            columns.setdefault(f"{side}_patients", []).append(count.patients if count else None)
            columns.setdefault(f"{side}_events", []).append(count.events_of(term.outcome) if count else None)
    return {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}


def _has_events(estimates: Estimates) -> bool:
    """Return whether a table's counts have events. Classes that share one table have no one event."""
    family = family_named(estimates.family)
    if family.predicts_classes:
        return estimates.coefficients[0].outcome is not None
    return any(count.events is not None or count.withheld for count in _levels(estimates))


def _heading(has_events: bool) -> str:
    return "events/patients" if has_events else "patients"


def _cell(count: LevelCount, outcome: str | None, has_events: bool) -> str:
    if not has_events:
        return f"{count.patients:,}"
    events = count.events_of(outcome)
    shown = _WITHHELD if events is None else f"{events:,}"
    return f"{shown}/{count.patients:,}"


def table_for_the_page(
    estimates: Estimates, terms: Sequence[Coefficient], fits: Sequence[str], show: ratios.Format
) -> Counted:
    """Return the table of one class's terms. A reference level has a line of its own, before the others."""
    compared = compared_in(estimates)
    lines: list[Line] = []
    counts: list[LevelCount | None] = []
    references: list[LevelCount] = []
    for term in terms:
        level, reference = compared.get(term.term, (None, None))
        if reference is not None and reference not in references:
            references.append(reference)
            lines.append(Line(reference.name, 1, {}, is_intercept=False))
            counts.append(reference)
        for line in coefficient_tables.effects_only(coefficient_tables.lines_of([term]), estimates.family):
            lines.append(line)
            counts.append(level)
    # Beside other fits there is no room for the standard errors, which are in coefficients.csv.
    grid = coefficient_tables.table(lines, estimates.family, fits, show, errors=len(fits) == 1, all_p=len(fits) < 3)
    if not any(counts):
        return Counted(lines, grid)

    has_events = _has_events(estimates)
    effect_column = 1
    if coefficient_tables.has_ratios(estimates.family):  # The log ratio may come first.
        effect_column += len({"estimate", "std error"}.intersection(grid.header))
    for row, line, count in zip(grid.rows, lines, counts, strict=True):
        if not line.fits:
            row[effect_column] = _REFERENCE
        row.insert(1, "" if count is None else _cell(count, terms[0].outcome, has_events))
    grid.header.insert(1, _heading(has_events))
    return Counted(lines, grid)


def counts_table(estimates: Estimates) -> Grid:
    """Return a line for each level. With more than two classes it has a column for each."""
    levels = _levels(estimates)
    classes = next((list(count.classes) for count in levels if count.classes), None)
    if classes is None:
        has_events = _has_events(estimates)
        rows = [[count.name, _cell(count, None, has_events)] for count in levels]
        return Grid(["level", _heading(has_events)], rows)
    rows = []
    for count in levels:
        by_class = [_WITHHELD if count.classes is None else f"{count.classes[name]:,}" for name in classes]
        rows.append([count.name, f"{count.patients:,}", *by_class])
    return Grid(["level", "patients", *classes], rows)


def are_all_beside_estimates(estimates: Estimates) -> bool:
    """Return whether the tables of estimates have every count. They lack a column that is only in an interaction."""
    beside = {count.name for pair in compared_in(estimates).values() for count in pair if count is not None}
    has_unshown_classes = not _has_events(estimates) and any(count.classes for count in _levels(estimates))
    return not has_unshown_classes and all(count.name in beside for count in _levels(estimates) if count.patients)


def rounding(estimates: Estimates) -> str:
    """Return how a policy rounded the counts, as in `to the nearest 5`, or nothing."""
    counts = estimates.level_counts
    if counts is None or not counts.are_rounded:
        return ""
    return "at each site" if counts.rounded_by_sites else f"to the nearest {counts.rounded_to}"


def footnote(report: Report, estimates: Estimates) -> list[str]:
    """Return the sentences on how to read the counts."""
    counts = estimates.level_counts
    if counts is None:
        return []
    sentences = []
    if counts.are_rounded:
        sentences.append(f"Under the sites' policy, the counts are rounded {rounding(estimates)}.")
    if any(count.withheld for count in counts.levels):
        sentences.append("Events are withheld where they would show a few patients, or cover for that.")
    if estimates.imputations:
        sentences.append("The counts are of observed values: a patient whose value was imputed is at no level.")
    if counts.ignores_weights:
        sentences.append("The counts are unweighted.")
    if report.groups and family_named(estimates.family).outcome_kind != "count" and _has_events(estimates):
        sentences.append("A patient counts once at each of their levels, and as one event if any row there has it.")
    elif report.groups:
        sentences.append("A patient counts once at each of their levels.")
    return sentences
