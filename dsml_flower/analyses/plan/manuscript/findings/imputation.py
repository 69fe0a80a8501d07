"""The missing values, and the chains that imputed them."""

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.findings.figures import in_panels
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.imputation.chains.section import ChainsSection, ImputedColumn
from dsml_flower.methods.regression.imputation.gaps.section import MissingValuesSection
from dsml_flower.report.charts import COLOURS, Plot, Series, axis
from dsml_flower.report.formats import joined


def missing_values(subject: Subject, section: MissingValuesSection) -> list[str]:
    if not section.columns:
        return []
    rows = [
        Row([opening(subject.names.bare(column.column)), _count(section, column.patients, column.is_exact)])
        for column in section.columns
    ]
    in_all = _count(section, section.incomplete, not section.is_rounded)
    if len(rows) > 1:
        rows.append(Row(["Any of these", in_all]))
    notes = []
    if section.is_rounded or not all(column.is_exact for column in section.columns):
        notes.append(Protection("A number is only a bound where the exact one could disclose a few patients."))
    header = ["Variable", f"{opening(section.units)} with a missing value (n={section.patients:,})"]
    table = Table(subject.captioned("Missing values, which were imputed"), header, rows, notes)
    reference = subject.exhibits.find(table) or subject.exhibits.supplement(table)
    return [f"We imputed one value or more for {in_all} of the {section.units} ({reference})."]


def _count(section: MissingValuesSection, patients: int, is_exact: bool) -> str:
    figures = f"{patients:,} ({numbers.percent(patients / section.patients)})"
    if is_exact:
        return figures
    return f"at least {figures}" if patients else "a few"


def chains(subject: Subject, section: ChainsSection) -> list[str]:
    rows = []
    for column in section.columns:
        site_sd = "" if column.site_sd is None else numbers.significant(column.site_sd, 2)
        r_hat = "" if column.r_hat is None else numbers.fixed(column.r_hat, 2)
        rows.append(Row([opening(_name(subject, column)), opening(column.model_in_words), site_sd, r_hat]))
    has_categories = any(column.model != "linear" for column in section.columns)
    notes = [
        f"There were {section.n_chains} chains of {section.n_sweeps} sweeps. R-hat is near 1 if they have mixed.",
        f"SD, standard deviation{', which for a category is in log odds' if has_categories else ''}.",
    ]
    header = ["Variable", "Regression", "SD between sites", "R-hat"]
    table = Table(subject.captioned("Imputation models"), header, rows, notes).without_empty_columns()
    earlier = subject.exhibits.find(table)
    if earlier:
        return [f"The imputation models are those of {earlier}."]

    plots = []
    for column in section.columns:
        if column.means:
            plots += [_trace(subject, column, "mean", column.means), _trace(subject, column, "SD", column.sds)]
    of_classes = " The classes of a category are counted from 0." if has_categories else ""
    note = f"Each line is one chain.{of_classes} SD, standard deviation."
    figures = in_panels(subject.captioned("Mean and SD of the imputed values at each sweep"), plots, [note])
    references = [subject.exhibits.supplement(table), *map(subject.exhibits.supplement, figures)]
    return [f"The imputation models and their chains are in {joined(references)}."]


def _name(subject: Subject, column: ImputedColumn) -> str:
    return column._replace(column=subject.names.bare(column.column)).name


def _trace(subject: Subject, column: ImputedColumn, statistic: str, by_chain: list[list[float]]) -> Plot:
    lines = [Series("", list(enumerate(chain)), COLOURS[index % len(COLOURS)]) for index, chain in enumerate(by_chain)]
    sweeps = axis("sweep", [0, len(by_chain[0]) - 1], whole=True)
    heights = axis(statistic, [value for chain in by_chain for value in chain])
    return Plot(_name(subject, column), sweeps, heights, lines)
