"""What goes with a regression's estimates: standardised effects, random effects and the tests of its assumptions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.ratio_scale import ratio_axis
from dsml_flower.analyses.plan.manuscript.findings.figures import in_panels
from dsml_flower.analyses.plan.manuscript.findings.model_lines import with_units
from dsml_flower.analyses.plan.manuscript.findings.model_table import table_of_tests
from dsml_flower.analyses.plan.manuscript.numbers import NOT_ESTIMABLE, WITHHELD, WITHHELD_NOTE
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.analyses.plan.manuscript.units import per, with_unit
from dsml_flower.families import family_named
from dsml_flower.methods.regression.effects.contents import Effect, Output
from dsml_flower.methods.regression.effects.section import EffectsSection
from dsml_flower.methods.regression.proportional_hazards.section import HazardsTest, ProportionalHazardsSection
from dsml_flower.methods.regression.proportional_odds.section import OddsTest, ProportionalOddsSection
from dsml_flower.methods.regression.random_effects.contents import Groups, SiteEffect
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report.theta import ThetaSection
from dsml_flower.report.formats import joined
from dsml_flower.tables.formula.random_design import RANDOM_INTERCEPT

_MAX_IN_SENTENCE = 3  # levels beside the reference
_SIGNIFICANT = 0.05

ByLevel = dict[str, dict[str, Effect]]  # and then by measure


def effects(subject: Subject, section: EffectsSection) -> list[str]:
    by_output: dict[Output, ByLevel] = {}
    for effect in sorted(section.effects, key=lambda effect: effect.level != section.reference):
        by_output.setdefault(effect.output, {}).setdefault(effect.level, {})[effect.measure] = effect
    names = subject.names
    quantity = section.quantity
    rows = []
    for output, by_level in by_output.items():
        if len(by_output) > 1:
            rows.append(Row([opening(_output(subject, output))], is_bold=True))
        for level, measures in by_level.items():
            cells = [_effect(section, measures["mean"]), "0 (reference)", "1 (reference)"]
            if level != section.reference:
                cells[1:] = [_effect(section, measures[name]) for name in ("difference", "ratio")]
                cells.append(numbers.p_value(measures["difference"].p_value))
            rows.append(Row([opening(names.level(section.column, level)), *cells], is_indented=len(by_output) > 1))

    in_units = [f", {unit}" if unit else "" for unit in _units(subject, section)]
    header = [
        opening(names.bare(section.column)),
        f"{opening(quantity)}{in_units[0]} (95% CI)",
        f"Difference{in_units[1]} (95% CI)",
    ]
    notes: list[Note] = [
        f"Each {quantity} is the model's mean prediction if every patient had that level, and all else were as "
        "observed. The P value is that of the difference. CI, confidence interval."
    ]
    if any(effect.withheld for effect in section.effects):
        notes.append(WITHHELD_NOTE)
    last = list(by_output)[-1]
    of_what = _output(subject, last) if len(by_output) == 1 else subject.outcome
    caption = subject.captioned(f"Standardised {quantity} of {of_what}, by {names.bare(section.column)}")
    table = subject.exhibits.add(Table(caption, [*header, "Ratio (95% CI)", "P value"], rows, notes))
    return [_effects_in_words(subject, section, last, by_output[last], table)]


def _units(subject: Subject, section: EffectsSection) -> tuple[str, str]:
    """Return the units of a mean and of a difference. A risk is printed with its sign."""
    if section.quantity == "risk":
        return "", "percentage points"
    unit = subject.outcome_unit if section.quantity == "mean" else ""
    return unit, "percentage points" if unit == "%" else unit


def _output(subject: Subject, output: Output) -> str:
    if output.time is not None:
        return f"{subject.outcome} by {subject.at(output.time)}"
    if output.outcome is not None and len(subject.report.classes) > 2:
        return subject.names.group(subject.report.label, output.outcome)
    exposure = subject.report.settings.get("exposure")
    if not exposure:
        return subject.outcome
    return f"{subject.outcome} {per(1, subject.names.unit(exposure))} of {subject.names.bare(exposure)}"


def _effect(section: EffectsSection, effect: Effect) -> str:
    if effect.estimate is None:
        return WITHHELD if effect.withheld else NOT_ESTIMABLE
    figures = (effect.estimate, effect.ci_low, effect.ci_high)
    if effect.measure == "ratio":
        return numbers.ratio(*figures)
    if section.quantity == "risk":
        return numbers.risk(*figures, unit="%" if effect.measure == "mean" else "")
    return numbers.difference(*figures)


def _effects_in_words(subject: Subject, section: EffectsSection, output: Output, by_level: ByLevel, table: str) -> str:
    shown = [effect for measures in by_level.values() for effect in measures.values() if effect.measure != "ratio"]
    is_one_of_many = output.outcome is not None and len(subject.report.classes) > 2
    if is_one_of_many or len(by_level) > _MAX_IN_SENTENCE + 1 or any(effect.estimate is None for effect in shown):
        return f"{opening(table)} gives the standardised {section.quantity}s."
    of_means, of_differences = _units(subject, section)
    clauses = []
    for level, measures in by_level.items():
        mean = with_unit(_effect(section, measures["mean"]).partition(" (")[0], of_means)
        clause = f"{mean} for {subject.names.group(section.column, level)}"
        if level != section.reference:
            difference = _effect(section, measures["difference"])
            size = with_unit(difference.partition(" (")[0], of_differences)
            clause += f" (difference {size}, 95% CI {numbers.ends_of(difference)})"
        clauses.append(clause)
    return f"The standardised {section.quantity} of {_output(subject, output)} was {joined(clauses)} ({table})."


def random_effects(subject: Subject, section: RandomEffectsSection) -> list[str]:
    family = family_named(section.family)
    rows = [row for groups in section.model.groups for row in _rows_of_groups(subject, section, groups)]
    if section.model.residual_sd is not None:
        rows.append(Row(["Residual SD", numbers.significant(section.model.residual_sd)]))
    notes = ["CI, confidence interval; SD, standard deviation."]
    if family.has_ratios:
        notes.insert(0, f"The SDs are of the log {family.modelled}, and the model's ratios are within a group.")
    if any(groups.is_singular for groups in section.model.groups):
        notes.append("An SD of 0, or a correlation of ±1, is an estimate at the edge of its range.")
    table = subject.exhibits.add(
        Table(subject.captioned("Random effects"), ["Parameter", "Estimate (95% CI)"], rows, notes)
    )

    clauses = [
        f"{numbers.significant(groups.icc, 2)} for {_grouping(subject, groups)}"
        for groups in section.model.groups
        if groups.icc is not None
    ]
    sentences = [f"{opening(table)} gives the random effects."]
    if clauses:
        sentences = [f"The intraclass correlation was {joined(clauses)} ({table})."]
    if section.model.site_effects:
        by_site = subject.exhibits.supplement(_site_effects(subject, section.model.site_effects))
        sentences.append(f"{opening(by_site)} gives each site's predicted effects.")
    return sentences


def _grouping(subject: Subject, groups: Groups) -> str:
    return "site" if groups.column is None else subject.names.bare(groups.column)


def _random_term(subject: Subject, term: str) -> str:
    return "intercept" if term == RANDOM_INTERCEPT else f"slope of {subject.names.term(term)}"


def _rows_of_groups(subject: Subject, section: RandomEffectsSection, groups: Groups) -> Iterator[Row]:
    def row(name: str, cell: str) -> Row:
        return Row([name, cell], is_indented=True)

    yield Row([f"{opening(_grouping(subject, groups))} (n={groups.groups:,})"])
    for spread in section.spreads:
        if spread.group == groups.group:
            cell = numbers.difference(spread.sd, spread.ci_low, spread.ci_high)
            yield row(f"SD of the {_random_term(subject, spread.term)}", cell)
    for pair in section.model.correlations:
        if pair.group == groups.group and pair.correlation is not None:
            terms = " and the ".join(_random_term(subject, term) for term in pair.terms)
            yield row(f"Correlation of the {terms}", numbers.fixed(pair.correlation, 2))
    if groups.icc is not None:
        scale = "" if section.model.icc_scale == "outcome" else f", {section.model.icc_scale} scale"
        yield row(f"Intraclass correlation{scale}", numbers.significant(groups.icc, 2))
    show = numbers.ratio if family_named(section.family).has_ratios else numbers.difference
    for interval in section.model.prediction_intervals:
        if interval.group == groups.group:
            ends = numbers.ends_of(show(interval.centre, interval.low, interval.high))
            yield row(f"95% prediction interval for {subject.names.term(interval.term)}", ends)


def _site_effects(subject: Subject, effects: Sequence[SiteEffect]) -> Table:
    by_site: dict[str, list[str]] = {}
    for effect in effects:
        cell = WITHHELD
        if effect.effect is not None and effect.sd is not None:
            decimals = numbers.decimals_for(effect.sd)
            cell = f"{numbers.rounded(effect.effect, decimals)} ({numbers.rounded(effect.sd, decimals)})"
        by_site.setdefault(effect.site, []).append(cell)
    terms = [opening(_random_term(subject, term)) for term in dict.fromkeys(effect.term for effect in effects)]
    rows = [Row([subject.names.site(site), *cells]) for site, cells in by_site.items()]
    notes: list[Note] = [
        "Each is a predicted departure from the fixed effect, with its conditional standard deviation."
    ]
    if any(effect.effect is None for effect in effects):
        notes.append(WITHHELD_NOTE)
    return Table(subject.captioned("Predicted effects of each site"), ["Site", *terms], rows, notes)


def proportional_hazards(subject: Subject, section: ProportionalHazardsSection) -> list[str]:
    notes: list[Note] = [f"A small P value suggests that the {section.ratio_name} changes with time."]
    if section.has_clusters_or_weights:
        notes.append("The test does not allow for clusters or sampling weights, so its P values may be too small.")
    if section.withheld:
        terms = joined(list(map(subject.names.term, section.withheld)))
        notes.append(Protection(f"It leaves out {terms}, for too few events."))
    sentences = [_assumption(subject, "proportional hazards", section.tests, notes)]

    # Only a term that fails the test is drawn. The analysis's own page has them all.
    doubtful = [
        [factor.variable for factor in subject.names.factors(test.term)]
        for test in section.tests[:-1]
        if test.p_value < _SIGNIFICANT
    ]
    plots = []
    for effect, plot in zip(section.effects, section.plots(), strict=False):
        if [factor.variable for factor in subject.names.factors(effect.term)] in doubtful:
            x_axis = replace(plot.x, title=subject.names.column(section.time))
            y_axis = ratio_axis(section.ratio_name, [math.exp(height) for _, height in plot.bands[0].points])
            plots.append(replace(plot, title=with_units(subject.names, effect.term, 1), x=x_axis, y=y_axis))
    if plots:
        caption = subject.captioned(
            f"{section.ratio_name} over time" + (f", for {plots[0].title}" if len(plots) == 1 else "")
        )
        note = "Each step is from a period's scaled Schoenfeld residuals, with its 95% confidence interval."
        figures = [subject.exhibits.supplement(figure) for figure in in_panels(caption, plots, [note])]
        sentences.append(f"The terms with P<{_SIGNIFICANT} are shown over time in {joined(figures)}.")
    return sentences


def proportional_odds(subject: Subject, section: ProportionalOddsSection) -> list[str]:
    notes = ["A small P value suggests that the odds ratio differs between the thresholds."]
    return [_assumption(subject, "proportional odds", section.tests, notes)]


def _assumption(subject: Subject, name: str, tests: Sequence[HazardsTest | OddsTest], notes: Sequence[Note]) -> str:
    names = [*(subject.names.term(test.term) for test in tests[:-1]), "all terms"]
    lines = [(term, test.statistic, test.df, test.p_value) for term, test in zip(names, tests, strict=True)]
    table = subject.exhibits.supplement(table_of_tests(subject.captioned(f"Tests of {name}"), lines, notes))
    return f"The global test of {name} gave {numbers.p_equals(tests[-1].p_value)} ({table})."


def theta(subject: Subject, section: ThetaSection) -> list[str]:
    if section.theta is None:
        return []  # The methods say that the model reduced to Poisson's.
    error = f" (standard error {numbers.significant(section.theta_std_error, 2)})" if section.theta_std_error else ""
    return [f"The dispersion parameter θ was {numbers.significant(section.theta)}{error}."]
