"""A regression's table of estimates, and the lesser tables that go with it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.findings.exact_counts import counts_of
from dsml_flower.analyses.plan.manuscript.findings.model_lines import Line, Term, effect
from dsml_flower.analyses.plan.manuscript.numbers import NOT_ESTIMABLE, WITHHELD, WITHHELD_NOTE
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.families import family_named
from dsml_flower.methods.regression.levels.contents import LevelCount
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.report import level_tables
from dsml_flower.methods.regression.report.coefficient_tables import (
    differing,
    has_ratios,
    is_intercept,
    is_site_intercept,
)
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates
from dsml_flower.methods.regression.terms import INTERCEPT
from dsml_flower.report.formats import joined

IN_AN_INTERACTION = (
    "A variable that is part of an interaction has its own estimate where the others are 0 or the reference."
)
_JOINT = "*"  # marks the p-value of a whole term


class Further(NamedTuple):
    table: Table
    contents: str  # for the sentence that points to it


def measure_of(subject: Subject, estimates: Estimates) -> str:
    name = family_named(estimates.family).ratio_name or "mean difference"
    follow_up = subject.report.follow_up
    return f"cause-specific {name}" if follow_up is not None and follow_up.is_cause_specific else name


def unit_of_estimates(subject: Subject, estimates: Estimates) -> str:
    """Return the outcome's unit, if the estimates are differences. That of two percentages is in points."""
    if has_ratios(estimates.family):
        return ""
    return "percentage points" if subject.outcome_unit == "%" else subject.outcome_unit


def measure_in_unit(subject: Subject, estimates: Estimates) -> str:
    return ", ".join(filter(None, [measure_of(subject, estimates), unit_of_estimates(subject, estimates)]))


def adjustment(subject: Subject, is_adjusted: bool) -> str:
    """Return the word, with its space, that goes before the name of the model's measure."""
    if subject.report.section(PropensitySection) is not None:
        return "weighted "
    return "adjusted " if is_adjusted else ""


def for_the_score(subject: Subject) -> str:
    """Return the clause that tells stacked errors from the plain sandwich, which takes the weights as known."""
    score = subject.report.section(PropensitySection)
    return ", allowing for the estimated score" if score is not None and score.errors == "stacked" else ""


def class_heading(subject: Subject, estimates: Estimates, outcome: str | None) -> str:
    label = subject.report.label
    classes = [subject.names.group(label, name or "") for name in (outcome, estimates.reference_class)]
    return opening(" versus ".join(classes))


def model_table(subject: Subject, estimates: Estimates, by_class: dict[str | None, list[Term]]) -> Table:
    measure = measure_in_unit(subject, estimates)
    interval = "" if estimates.intervals == "none" else " (95% CI)"
    has_unadjusted = any(row.unadjusted is not None for row in estimates.coefficients)
    header = [
        "Characteristic",
        "Events/patients" if _has_events(estimates) else "Patients",
        f"Unadjusted {measure} (95% CI)",
        "P value",
        opening(f"{adjustment(subject, has_unadjusted)}{measure}{interval}"),
        "P value",
        "FMI",
        opening(f"{measure} within sites (95% CI)"),
    ]
    rows = []
    for outcome, terms in by_class.items():
        if len(by_class) > 1:
            rows.append(Row([class_heading(subject, estimates, outcome)], is_bold=True))
        for term in terms:
            rows += _rows_of(estimates, term, outcome, has_test=len(by_class) == 1)
    rows += _intercept_row(estimates)
    caption = subject.part.title or subject.captioned(subject.model_title)
    notes = list(_notes(subject, estimates, [term for terms in by_class.values() for term in terms], rows))
    return Table(caption, header, rows, notes).without_empty_columns()


def _has_events(estimates: Estimates) -> bool:
    """Return whether the counts have events. Ordered classes have no one event."""
    if family_named(estimates.family).predicts_classes:
        return estimates.coefficients[0].outcome is not None
    levels = estimates.level_counts.levels if estimates.level_counts else []
    return any(count.events is not None or count.withheld for count in levels)


def _rows_of(estimates: Estimates, term: Term, outcome: str | None, has_test: bool) -> Iterator[Row]:
    if term.has_heading:
        p = ""
        if has_test and term.test is not None and term.test.df > 1 and term.test.p_value is not None:
            p = numbers.p_value(term.test.p_value) + _JOINT
        yield Row([opening(term.name), "", "", "", "", p])
    for line in term.lines:
        cells = [opening(line.name), _count(estimates, line.patients, outcome), *_figures(estimates, line)]
        yield Row(cells, is_indented=term.has_heading)


def _count(estimates: Estimates, count: LevelCount | None, outcome: str | None) -> str:
    if count is None:
        return ""
    if not _has_events(estimates):
        return f"{count.patients:,}"
    events = count.events_of(outcome)
    return f"{WITHHELD if events is None else format(events, ',')}/{count.patients:,}"


def _figures(estimates: Estimates, line: Line) -> list[str]:
    """Return the cells of the unadjusted fit, of the model, and of its adjustment for site."""
    shows_within_sites = bool(differing(estimates))
    row = line.coefficient
    if row is None:
        reference = "1 (reference)" if has_ratios(estimates.family) else "0 (reference)"
        has_unadjusted = any(other.unadjusted is not None for other in estimates.coefficients)
        unadjusted = reference if has_unadjusted else ""
        within_sites = reference if shows_within_sites else ""
        return [unadjusted, "", reference, "", "", within_sites]
    return [
        effect(row.unadjusted, row.units, estimates.family),
        numbers.p_value(row.unadjusted.p_value) if row.unadjusted else "",
        effect(row.figures, row.units, estimates.family),
        numbers.p_value(row.p_value),
        "" if row.fmi is None else numbers.fixed(row.fmi, 2),
        effect(row.within_sites, row.units, estimates.family) if shows_within_sites else "",
    ]


def _intercept_row(estimates: Estimates) -> Iterator[Row]:
    """Yield the intercept of a model of means. Among ratios it would be none, so there it has its own table."""
    for row in estimates.coefficients:
        if row.term == INTERCEPT and not has_ratios(estimates.family):
            yield Row(["Intercept", "", "", "", effect(row.figures, 1, estimates.family)])


def _notes(subject: Subject, estimates: Estimates, terms: Sequence[Term], rows: Sequence[Row]) -> Iterator[Note]:
    which = f" ({subject.label})" if subject.part.title and subject.ordinal else ""
    yield f"{opening(subject.model_title)}{which} in {subject.whom}."
    has_unadjusted = any(row.unadjusted is not None for row in estimates.coefficients)
    if subject.report.section(PropensitySection) is not None:
        crude = ", but for the unadjusted ones" if has_unadjusted else ""
        yield f"The estimates are weighted by the propensity score{crude}."
    if len({term.name for term in terms}) > 1:
        yield f"Each {adjustment(subject, has_unadjusted)}estimate allows for all other terms in the table."
    if any(map(is_site_intercept, estimates.coefficients)):
        yield "Each site has its own intercept."
    yield from _notes_on_terms(terms)
    if estimates.imputations:
        yield f"The estimates are pooled over {estimates.imputations} imputations."
    if subject.report.settings.get("l1"):
        yield "The estimates are shrunk by a lasso penalty."
    if estimates.errors != "model" and estimates.intervals != "none":
        yield f"Standard errors are {estimates.errors}{for_the_score(subject)}."
    yield from _notes_on_counts(subject, estimates)
    if any(WITHHELD in cell for row in rows for cell in row.cells[1:]):
        yield WITHHELD_NOTE
    if estimates.intervals != "none":
        yield f"CI, confidence interval{'; FMI, fraction of missing information' if estimates.imputations else ''}."
    if any(cell.endswith(_JOINT) for row in rows for cell in row.cells[1:]):
        yield f"{_JOINT}Joint Wald test of all the term's coefficients."


def _notes_on_terms(terms: Sequence[Term]) -> Iterator[str]:
    if any(not term.has_heading for term in terms):
        yield "The estimate for a measurement is per unit, unless stated otherwise."
    if any(term.is_spline for term in terms):
        yield "For a spline, each knot is compared with the first."
    if any(len(term.factors) > 1 for term in terms):
        yield IN_AN_INTERACTION


def _notes_on_counts(subject: Subject, estimates: Estimates) -> Iterator[Note]:
    counts = estimates.level_counts
    if counts is None or not counts.levels:
        return
    rounded = _rounded_counts(subject, estimates)
    if rounded:
        yield Protection(f"To protect patients, {rounded} are rounded {level_tables.rounding(estimates)}.")
    qualities = []
    if counts.ignores_weights or subject.report.section(PropensitySection):
        qualities.append("unweighted")
    if estimates.imputations:
        qualities.append("of observed values")
    if qualities:
        yield f"The counts are {joined(qualities)}."
    if subject.report.groups:
        yield "A patient counts once at each of their levels."


def _rounded_counts(subject: Subject, estimates: Estimates) -> str:
    """Return which counts no other analysis gives exactly, as in `the numbers of events for sex`."""
    counts = counts_of(subject, estimates)
    n_columns = len({count.column for count in counts.levels})
    by_class = any(count.classes for count in counts.levels)
    phrases = []
    for what, columns in (
        ("the counts", counts.with_rounded_patients),
        ("the numbers in each class" if by_class else "the numbers of events", counts.with_rounded_events),
    ):
        if len(columns) == n_columns:
            return what
        if columns:
            phrases.append(f"{what} for {joined(list(map(subject.names.bare, columns)))}")
    return ", and ".join(phrases)


def further_tables(subject: Subject, estimates: Estimates, has_tests: bool) -> Iterator[Further]:
    """Yield the tables of what has no place beside the estimates."""
    if has_tests and estimates.wald_tests:
        tests = [
            (subject.names.term(test.term), test.statistic, test.df, test.p_value) for test in estimates.wald_tests
        ]
        caption = subject.captioned("Joint Wald tests of each term over all classes")
        yield Further(table_of_tests(caption, tests), "the joint test of each term")
    if not level_tables.are_all_beside_estimates(estimates):
        yield Further(_counts(subject, estimates), "the number of patients at each level")
    intercepts = [row for row in estimates.coefficients if is_intercept(row) and row.term != INTERCEPT]
    if intercepts:
        yield Further(_intercepts(subject, estimates, intercepts), "the intercepts")


def table_of_tests(
    caption: str, tests: Sequence[tuple[str, float | None, int, float | None]], notes: Sequence[Note] = ()
) -> Table:
    rows = []
    for name, statistic, df, p in tests:
        size = NOT_ESTIMABLE if statistic is None else numbers.fixed(statistic, 2)
        rows.append(Row([opening(name), size, str(df), numbers.p_value(p)]))
    return Table(caption, ["Term", "χ²", "df", "P value"], rows, [*notes, "df, degrees of freedom."])


def _counts(subject: Subject, estimates: Estimates) -> Table:
    assert estimates.level_counts is not None
    grid = level_tables.counts_table(estimates)
    classes = [opening(subject.names.group(subject.report.label, name)) for name in grid.header[2:]]
    rows = [Row([opening(subject.names.term(name)), *cells]) for name, *cells in grid.rows]
    notes: list[Note] = list(_notes_on_counts(subject, estimates))
    if any(count.withheld for count in estimates.level_counts.levels):
        notes.append(WITHHELD_NOTE)
    header = ["Level", grid.header[1].capitalize(), *classes]
    return Table(subject.captioned("Patients at each level"), header, rows, notes)


def _intercepts(subject: Subject, estimates: Estimates, intercepts: Sequence[Coefficient]) -> Table:
    family = family_named(estimates.family)
    rows = []
    for row in intercepts:
        cells = [WITHHELD if row.withheld else NOT_ESTIMABLE]
        if row.estimate is not None:
            decimals = numbers.decimals_for(row.std_error or row.estimate)
            cells = [numbers.rounded(value, decimals) for value in (row.estimate, row.std_error) if value is not None]
        rows.append(Row([_intercept_name(subject, row), *cells]))
    scale = f"log {family.modelled}" if family.has_ratios else family.modelled
    at_zero = "with every measurement at 0 and at the reference levels"
    notes: list[Note] = [f"Each is on the scale of the {scale}, {at_zero}."]
    if family.is_ordered:
        notes = [f"A threshold is the log odds of the lower class or below, {at_zero}."]
        notes.append("The other estimates are subtracted from it.")
    if any(row.withheld for row in intercepts):
        notes.append(WITHHELD_NOTE)
    table = Table(subject.captioned("Intercepts"), ["Intercept", "Estimate", "Standard error"], rows, notes)
    return table.without_empty_columns()


def _intercept_name(subject: Subject, row: Coefficient) -> str:
    names = subject.names
    label = subject.report.label
    name = row.term.removeprefix(f"{INTERCEPT} ")
    if not is_site_intercept(row):
        below, _, above = name.partition("|")
        return f"Threshold between {names.level(label, below)} and {names.level(label, above)}"
    site = names.site(name.removeprefix("site="))
    if len(subject.report.classes) > 2 and row.outcome is not None:
        return f"{site}, for {names.group(label, row.outcome)}"
    return site
