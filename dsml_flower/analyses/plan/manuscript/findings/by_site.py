"""Each site's own estimates of a model, and their meta-analysis."""

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Note, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Forest, ForestRow
from dsml_flower.analyses.plan.manuscript.findings.figures import in_forests
from dsml_flower.analyses.plan.manuscript.findings.model_lines import effect, with_units
from dsml_flower.analyses.plan.manuscript.findings.model_table import measure_of
from dsml_flower.analyses.plan.manuscript.numbers import WITHHELD, WITHHELD_NOTE
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.report import site_estimates
from dsml_flower.methods.regression.report.coefficient_tables import has_ratios, shared_line
from dsml_flower.methods.regression.report.contents import Estimates, Heterogeneity
from dsml_flower.report import two_stage_words
from dsml_flower.report.formats import joined

ALL_SITES = "All sites"
MEAN = "Random-effects mean"
NEW_SITE = "New site (prediction interval)"


def estimates_by_site(subject: Subject, estimates: Estimates) -> list[str]:
    """Add the table of heterogeneity and the forest plots, and return the sentence that points to them."""
    tests = estimates.heterogeneity
    if not tests:
        return []
    measure = measure_of(subject, estimates)
    summaries = []
    rows = []
    for test in tests:
        name = _name(subject, estimates, test)
        of_term = _forest_rows(subject, estimates, test)
        rows += [ForestRow(name), *of_term]
        texts = [row.text for row in of_term[test.two_stage.all_sites + 1 :]]
        mean, prediction = [*texts, numbers.DASH, numbers.DASH][:2]
        pooled = test.two_stage.pooled
        i_squared = numbers.DASH if pooled is None else numbers.percent(pooled.i_squared)
        summaries.append(Row([name, str(test.sites), mean, prediction, i_squared, numbers.p_value(test.p_value)]))

    header = ["Term", "Sites", f"Mean {measure} (95% CI)", "95% prediction interval", "I²", "P value of Q"]
    notes: list[Note] = ["The mean is from a random-effects meta-analysis. CI, confidence interval; Q, Cochran's test."]
    by_name = {row.cells[0]: test.two_stage for row, test in zip(summaries, tests, strict=True)}
    notes += two_stage_words.cautions(by_name)
    if estimates.splines:
        notes.append("For a spline, each knot is compared with the first.")
    table = Table(subject.captioned("Heterogeneity of the sites' own estimates"), header, summaries, notes)
    is_logarithmic = has_ratios(estimates.family)
    forest = Forest(measure, rows, is_logarithmic, mark=1 if is_logarithmic else 0)
    notes = [f"“{ALL_SITES}” is the model of all patients."]
    if any(row.text == WITHHELD for row in rows):
        notes.append(WITHHELD_NOTE)
    figures = in_forests(subject.captioned(f"{measure}s at each site"), forest, notes)
    references = [subject.exhibits.supplement(table), *map(subject.exhibits.supplement, figures)]
    return [f"The sites' own estimates are in {joined(references)}."]


def _name(subject: Subject, estimates: Estimates, test: Heterogeneity) -> str:
    name = with_units(subject.names, test.term, shared_line(estimates, test).units)
    if len(subject.report.classes) > 2 and test.outcome is not None:
        name += f", for {subject.names.group(subject.report.label, test.outcome)}"
    return opening(name)


def _forest_rows(subject: Subject, estimates: Estimates, test: Heterogeneity) -> list[ForestRow]:
    n_sites = test.two_stage.all_sites
    withheld = {row.site for row in estimates.by_site or () if row.withheld}
    rows = []
    for index, (site, figures, _) in enumerate(site_estimates.forest_rows(estimates, test)):
        is_summary = index >= n_sites
        name = (ALL_SITES, MEAN, NEW_SITE)[index - n_sites] if is_summary else subject.names.site(site)
        value = figures.ratio if has_ratios(estimates.family) else figures.estimate
        text = effect(figures, 1, estimates.family)
        if not is_summary and site in withheld:
            text = WITHHELD
        elif is_summary and name == NEW_SITE:
            value = None
            text = numbers.ends_of(text)
        rows.append(ForestRow(name, text, value, figures.ci_low, figures.ci_high, True, is_summary))
    return rows
