"""A regression's table, its forest plot, its splines, and the sentences on its main estimates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Figure
from dsml_flower.analyses.plan.manuscript.drawing.ratio_scale import FURTHEST_RATIO, ratio_axis
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Forest, ForestRow
from dsml_flower.analyses.plan.manuscript.findings.by_site import estimates_by_site
from dsml_flower.analyses.plan.manuscript.findings.exact_counts import with_exact_counts
from dsml_flower.analyses.plan.manuscript.findings.figures import in_forests, in_panels
from dsml_flower.analyses.plan.manuscript.findings.model_lines import NOT_SELECTED, Line, Term, effect, terms_by_class
from dsml_flower.analyses.plan.manuscript.findings.model_table import (
    IN_AN_INTERACTION,
    adjustment,
    class_heading,
    further_tables,
    measure_of,
    model_table,
    unit_of_estimates,
)
from dsml_flower.analyses.plan.manuscript.findings.subgroups import effects_in_subgroups
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.analyses.plan.manuscript.units import per
from dsml_flower.families import family_named
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.report import charts
from dsml_flower.methods.regression.report.coefficient_tables import differing, has_ratios
from dsml_flower.methods.regression.report.contents import Coefficient, Curve, Estimates
from dsml_flower.methods.regression.report.ratios import for_units
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report.charts import Plot
from dsml_flower.report.formats import joined

_MAX_IN_SENTENCE = 4  # lines of estimates
_MIN_IN_FOREST = 3


def model(subject: Subject, section: EstimatesSection) -> list[str]:
    """Add the tables and figures, and return the sentences on them."""
    estimates = with_exact_counts(subject, section.estimates)
    by_class = terms_by_class(estimates, subject.names)
    table = subject.exhibits.add(model_table(subject, estimates, by_class))
    shown = joined([table, *map(subject.exhibits.add, _forests(subject, estimates, by_class))])
    sentences = [f"{opening(subject.label)} included {subject.whom}{events(subject)} ({shown})."]
    if len(by_class) == 1:
        (terms,) = by_class.values()
        if not subject.report.scored:  # A risk score's text is of its performance.
            sentences += _main_estimates(subject, estimates, terms)
            sentences += effects_in_subgroups(subject, estimates, _under_study(subject, terms), terms)
        sentences += _interactions(terms)
    sentences += _within_sites(subject, estimates)
    sentences += _comparison(estimates)
    sentences += _splines(subject, estimates)
    for further in further_tables(subject, estimates, has_tests=len(by_class) > 1):
        sentences.append(f"{opening(subject.exhibits.supplement(further.table))} gives {further.contents}.")
    return sentences + estimates_by_site(subject, estimates)


def events(subject: Subject) -> str:
    """Return the clause that follows the number of patients, unless the events are withheld."""
    report = subject.report
    if report.follow_up is not None:
        if report.follow_up.events is None:
            return ""
        competing = report.follow_up.competing_events
        others = "" if competing is None else f" and {competing:,} competing events"
        return f", with {report.follow_up.events:,} events{others}"
    is_counted = sum(count or 0 for count in report.class_counts.values()) == report.rows
    if report.event is None or not is_counted:
        return ""
    n_events = report.class_counts[report.event] or 0
    return f", {n_events:,} ({numbers.percent(n_events / report.rows)}) with the outcome"


def _under_study(subject: Subject, terms: Sequence[Term]) -> Term:
    """Return the treatment's term, or that of ⟦effect⟧, or else the first."""
    score = subject.report.section(PropensitySection)
    asked = subject.report.settings.get("effect") if score is None else score.treatment.column
    return next((term for term in terms if [factor.variable for factor in term.factors] == [asked]), terms[0])


def _main_estimates(subject: Subject, estimates: Estimates, terms: Sequence[Term]) -> Iterator[str]:
    term = _under_study(subject, terms)
    is_in_interaction = any(len(other.factors) > 1 and term.factors[0] in other.factors for other in terms)
    lines = [line for line in term.lines if line.coefficient is not None and line.coefficient.estimate is not None]
    if is_in_interaction or term.is_spline or not 0 < len(lines) <= _MAX_IN_SENTENCE:
        if not is_in_interaction and term.test is not None and term.test.p_value is not None:
            p = numbers.p_equals(term.test.p_value)
            yield f"The joint test of {subject.names.bare(term.factors[0].variable)} gave {p}."
        return
    clauses = [_clause(subject, estimates, term, line) for line in lines]
    if all(clauses):
        adjusted = adjustment(subject, is_adjusted=len(terms) > 1)
        yield f"The {adjusted}{_measure_with_outcome(subject, estimates)} was {joined(clauses)}."


def _measure_with_outcome(subject: Subject, estimates: Estimates) -> str:
    measure = measure_of(subject, estimates)
    if family_named(estimates.family).is_ordered:
        return f"{measure} for a higher class of {subject.outcome}"
    return f"{measure} {'for' if has_ratios(estimates.family) else 'in'} {subject.outcome}"


def _clause(subject: Subject, estimates: Estimates, term: Term, line: Line) -> str:
    coefficient = line.coefficient
    assert coefficient is not None
    cell = effect(coefficient.figures, coefficient.units, estimates.family)
    if cell == NOT_SELECTED:
        return ""
    names = subject.names
    figures = numbers.in_sentence(cell, coefficient.p_value, unit_of_estimates(subject, estimates))
    variable = term.factors[0].variable
    if line.level is None:
        return f"{figures} {per(coefficient.units, names.unit(variable))} of {term.name}"
    first = term.lines[0]
    if first.coefficient is None and first.level is not None:
        return f"{figures} for {names.contrast(variable, line.level, first.level)}"
    return f"{figures} for {names.group(variable, line.level)}"


def _interactions(terms: Sequence[Term]) -> Iterator[str]:
    for term in terms:
        if len(term.factors) > 1 and term.test is not None and term.test.p_value is not None:
            yield f"The test of the interaction {term.name} gave {numbers.p_equals(term.test.p_value)}."


def _within_sites(subject: Subject, estimates: Estimates) -> Iterator[str]:
    changed = list(dict.fromkeys(subject.names.line(row.term) for row in differing(estimates)))
    if changed:
        yield f"Adjustment for site changed the conclusion for {joined(changed)}, so the table gives both estimates."


def _comparison(estimates: Estimates) -> Iterator[str]:
    test = estimates.likelihood_ratio
    if test is not None and test.statistic is not None and test.p_value is not None:
        figures = "" if estimates.imputations else f" (χ²={numbers.fixed(test.statistic, 2)}, df={test.df})"
        yield f"The test against the nested model gave {numbers.p_equals(test.p_value)}{figures}."


def _forests(subject: Subject, estimates: Estimates, by_class: dict[str | None, list[Term]]) -> list[Figure]:
    """Differences get none, since each has its own unit."""
    rows = []
    for outcome, terms in by_class.items():
        if len(by_class) > 1:
            rows.append(ForestRow(class_heading(subject, estimates, outcome)))
        for term in terms:
            if not term.is_spline:
                rows += _forest_rows(estimates, term)
    if not has_ratios(estimates.family) or sum(row.low is not None for row in rows) < _MIN_IN_FOREST:
        return []
    measure = measure_of(subject, estimates)
    notes = ["Squares are estimates and lines are 95% confidence intervals, on a logarithmic scale."]
    if estimates.splines:
        notes.append("The model's splines are not shown.")
    if any(len(term.factors) > 1 for terms in by_class.values() for term in terms):
        notes.append(IN_AN_INTERACTION)
    caption = subject.captioned(f"{measure}s for {subject.outcome}")
    return in_forests(caption, Forest(measure, rows, is_logarithmic=True, mark=1), notes)


def _forest_rows(estimates: Estimates, term: Term) -> Iterator[ForestRow]:
    if term.has_heading:
        yield ForestRow(opening(term.name))
    for line in term.lines:
        row = ForestRow(opening(line.name), "1 (reference)", 1, is_indented=term.has_heading)
        yield row if line.coefficient is None else _with_estimate(row, line.coefficient, estimates.family)


def _with_estimate(row: ForestRow, coefficient: Coefficient, family: str) -> ForestRow:
    figures = for_units(coefficient.figures, coefficient.units)
    text = effect(coefficient.figures, coefficient.units, family)
    return row._replace(text=text, value=figures.ratio, low=figures.ci_low, high=figures.ci_high)


def _splines(subject: Subject, estimates: Estimates) -> list[str]:
    if not estimates.splines:
        return []
    names = subject.names
    plots = [_spline(subject, estimates, curve) for curve in estimates.splines]
    by_column = {curve.column: curve for curve in estimates.splines}
    columns = joined([names.bare(column) for column in by_column])
    references = [
        f"{names.amount(column, numbers.plain(curve.reference))} for {names.bare(column)}"
        for column, curve in by_column.items()
    ]
    notes = [f"The reference here is {joined(references)}; in the table it is the first knot."]
    if estimates.intervals != "none":
        notes.append("Shaded bands are pointwise 95% confidence intervals.")
    if any(len(names.factors(row.term)) > 1 for row in estimates.coefficients):
        notes.append("In an interaction, the other variables are at their means and reference levels.")
    figures = in_panels(subject.captioned(f"{_measure_with_outcome(subject, estimates)}, by {columns}"), plots, notes)
    return [f"The association with {columns} is shown in {joined(list(map(subject.exhibits.add, figures)))}."]


def _spline(subject: Subject, estimates: Estimates, curve: Curve) -> Plot:
    plot = charts.spline(curve, estimates.family, subject.report)
    title = subject.names.bare(curve.column)
    if len(subject.report.classes) > 2 and curve.outcome is not None:
        title += f", for {subject.names.group(subject.report.label, curve.outcome)}"
    y_axis = replace(plot.y, title=measure_of(subject, estimates))
    if has_ratios(estimates.family):
        heights = [min(height, math.log(FURTHEST_RATIO)) for height in (*curve.low, *curve.high)]
        y_axis = ratio_axis(y_axis.title, list(map(math.exp, heights)))
    level, line = plot.series
    plot = replace(plot, series=[level, line._replace(name=title)])
    return replace(plot, title=title, x=replace(plot.x, title=subject.names.column(curve.column)), y=y_axis)
