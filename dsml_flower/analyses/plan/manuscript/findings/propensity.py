"""Propensity weights: the balance of the groups, their overlap, and the score."""

from dataclasses import replace

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Figure, Note, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing import shapes
from dsml_flower.analyses.plan.manuscript.findings.figures import in_love_plots
from dsml_flower.analyses.plan.manuscript.findings.model_lines import with_units
from dsml_flower.analyses.plan.manuscript.numbers import NOT_ESTIMABLE, WITHHELD, WITHHELD_NOTE
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.propensity.charts import mirrored_histogram
from dsml_flower.methods.regression.propensity.contents import MAX_DIFFERENCE, Balance, Comparison
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.report.coefficient_tables import is_intercept
from dsml_flower.methods.regression.report.ratios import for_units

_DIVISORS = {
    "ate": "the pooled standard deviation before weighting",
    "att": "the standard deviation of the treated",
    "ato": "the standard deviation of all patients after weighting",
}


def propensity(subject: Subject, section: PropensitySection) -> list[str]:
    exhibits = subject.exhibits
    table = _balance(subject, section)
    earlier = exhibits.find(table)
    if earlier:  # Another analysis has the same score.
        return [f"The propensity weights and their balance are those of {earlier}."]
    show = exhibits.supplement if _follows_a_weighted_model(subject) else exhibits.add
    references = [show(table), *map(show, _love_plots(subject, section))]
    control, treated = (
        f"{group.effective_patients:,.0f} of {group.patients:,} for {name}"
        for group, name in zip(section.groups, _groups(subject, section), strict=True)
    )
    return [
        _largest_differences(section, "; ".join(references)),
        f"The effective number of patients was {treated}, and {control}.",
        f"{opening(exhibits.supplement(_score(subject, section)))} gives the propensity score's model, and "
        f"{exhibits.supplement(_overlap(subject, section))} shows the overlap of the scores.",
    ]


def _follows_a_weighted_model(subject: Subject) -> bool:
    """Return whether the paper has shown a main model's balance, so that this one's is for the supplement."""
    earlier = subject.plan[: subject.plan.index(subject)]
    return any(other.part.kind == "fit" and other.report.section(PropensitySection) for other in earlier)


def _groups(subject: Subject, section: PropensitySection) -> list[str]:
    """Return the names of the controls and of the treated."""
    column, *levels = section.treatment
    return [subject.names.group(column, level) for level in levels]


def _largest_differences(section: PropensitySection, references: str) -> str:
    shown = [(line.before, line.after) for line in section.balance if line.before and line.after]
    if not shown:
        return f"The balance of the groups was withheld ({references})."
    before, after = (max(abs(part.difference or 0) for part in when) for when in zip(*shown, strict=True))
    among = "" if len(shown) == len(section.balance) else ", among those not withheld,"
    return (
        f"The largest absolute standardised difference{among} was {before:.2f} before weighting and {after:.2f} after "
        f"({references})."
    )


def _balance(subject: Subject, section: PropensitySection) -> Table:
    control, treated = map(opening, _groups(subject, section))
    header = ["Characteristic", *[control, treated, "SMD"] * 2]
    spanners = ["", *["Before weighting"] * 3, *["After weighting"] * 3]
    rows = [
        Row([opening(subject.names.line(line.term)), *_cells(line, line.before), *_cells(line, line.after)])
        for line in section.balance
    ]
    averaged = ", averaged over the imputations" if section.imputations > 1 else ""
    notes: list[Note] = [
        f"Values are means or percentages{averaged}. SMD, standardised mean difference: the difference between the "
        f"second group and the first, divided by {_DIVISORS[section.estimand]}."
    ]
    if any(WITHHELD in row.cells[1:] for row in rows):
        notes.append(WITHHELD_NOTE)
    return Table(
        subject.captioned("Balance before and after propensity weighting"), header, rows, notes, spanners=spanners
    )


def _cells(line: Balance, comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [WITHHELD, WITHHELD, ""]
    means = (comparison.control, comparison.treated)
    decimals = numbers.decimals_for(max(map(abs, means)), digits=3)
    cells = [numbers.percent(mean, 1) if line.is_share else numbers.rounded(mean, decimals) for mean in means]
    return [*cells, numbers.DASH if comparison.difference is None else numbers.fixed(comparison.difference, 2)]


def _love_plots(subject: Subject, section: PropensitySection) -> list[Figure]:
    shown = [(line.term, line.before, line.after) for line in section.balance if line.before and line.after]
    if not shown:
        return []
    balance = shapes.Balance(
        [subject.names.line(term) for term, _, _ in shown],
        [before.difference for _, before, _ in shown],
        [after.difference for _, _, after in shown],
        MAX_DIFFERENCE,
    )
    caption = subject.captioned("Standardised differences before and after propensity weighting")
    return in_love_plots(caption, balance, [f"The dashed line is at {MAX_DIFFERENCE}."])


def _overlap(subject: Subject, section: PropensitySection) -> Figure:
    control, treated = _groups(subject, section)
    plot = mirrored_histogram(section.overlap, section.treatment, section.imputations > 1)
    series = [line._replace(name=name) for line, name in zip(plot.series, (treated, control), strict=True)]
    notes = ["The treated are above the axis, and the controls below it."]
    if section.imputations > 1:
        notes.append("The scores are those of the first imputation.")
    drawing = shapes.Panels([replace(plot, series=series)])
    return Figure(
        subject.captioned(f"Propensity scores, by {subject.names.bare(section.treatment.column)}"), drawing, notes
    )


def _score(subject: Subject, section: PropensitySection) -> Table:
    names = subject.names
    rows = []
    for line in section.coefficients:
        if is_intercept(line):
            continue
        name = with_units(names, line.term, line.units)
        if line.reference is not None:
            name += f" (versus {names.level(names.factors(line.term)[0].variable, line.reference)})"
        figures = for_units(line.figures, line.units)
        ratio = NOT_ESTIMABLE if line.ratio is None else numbers.ratio(figures.ratio, figures.ci_low, figures.ci_high)
        rows.append(Row([opening(name), ratio, numbers.p_value(line.p_value)]))
    control, treated = _groups(subject, section)
    notes = [f"The odds are of {treated} rather than {control}."]
    if section.has_site:
        notes.append("Each site also had its own intercept.")
    caption = subject.captioned(
        f"Propensity score: logistic regression of {subject.names.bare(section.treatment.column)}"
    )
    return Table(
        caption, ["Characteristic", "Odds ratio (95% CI)", "P value"], rows, [*notes, "CI, confidence interval."]
    )
