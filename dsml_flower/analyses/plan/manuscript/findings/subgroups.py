"""The effect of the term under study at each level of a category that it interacts with."""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Row, Table
from dsml_flower.analyses.plan.manuscript.findings.model_lines import Line, Term, effect
from dsml_flower.analyses.plan.manuscript.findings.model_table import measure_in_unit
from dsml_flower.analyses.plan.manuscript.numbers import NOT_ESTIMABLE
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report.coefficient_tables import has_ratios
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates, Figures

_LARGEST_LOG = 700  # whose exponential is a float


def effects_in_subgroups(subject: Subject, estimates: Estimates, term: Term, terms: Sequence[Term]) -> list[str]:
    """Add the table, if the term has one interaction and that is with a category. Return the sentence on it."""
    interactions = [other for other in terms if len(other.factors) > 1 and term.factors[0] in other.factors]
    if len(interactions) != 1 or len(interactions[0].factors) != 2 or interactions[0].is_spline:
        return []
    (interaction,) = interactions
    of_the_other = [factor for factor in interaction.factors if factor not in term.factors]
    modifier = next((other for other in terms if other.factors == of_the_other), None)
    if modifier is None or modifier.lines[0].coefficient is not None:
        return []
    if estimates.covariance is None or estimates.intervals != "wald":
        return []

    names = subject.names
    by_factors = {frozenset(names.factors(row.term)): row for row in estimates.coefficients}
    rows = []
    for line in term.lines:
        if line.coefficient is None:
            continue
        rows.append(Row([opening(_comparison(subject, term, line))], is_bold=True))
        for subgroup in modifier.lines:
            summands: list[Coefficient | None] = [line.coefficient]
            if subgroup.coefficient is not None:
                factors = names.factors(line.coefficient.term) + names.factors(subgroup.coefficient.term)
                summands.append(by_factors.get(frozenset(factors)))
            rows.append(Row([opening(subgroup.name), _cell(estimates, summands)], is_indented=True))

    by_what = names.bare(modifier.factors[0].variable)
    of_what = names.bare(term.factors[0].variable)
    header = [opening(by_what), opening(f"{measure_in_unit(subject, estimates)} (95% CI)")]
    notes = ["Each is the sum of the model's coefficients for the term and for its interaction at that level."]
    if _has_own_df(subject, estimates):
        notes.append("Its interval has the smaller of their degrees of freedom.")
    caption = subject.captioned(f"Association of {of_what} with {subject.outcome}, by {by_what}")
    table = subject.exhibits.add(Table(caption, header, rows, [*notes, "CI, confidence interval."]))
    return [f"{opening(table)} gives the estimates for {of_what} at each level of {by_what}."]


def _has_own_df(subject: Subject, estimates: Estimates) -> bool:
    """Imputation and Satterthwaite's rule give each coefficient its own degrees of freedom. A report has no sum's."""
    is_satterthwaite = subject.report.section(RandomEffectsSection) is not None and not has_ratios(estimates.family)
    return bool(estimates.imputations) or is_satterthwaite


def _comparison(subject: Subject, term: Term, line: Line) -> str:
    reference = term.lines[0]
    if line.level is None or reference.level is None:
        return line.name
    return subject.names.contrast(term.factors[0].variable, line.level, reference.level)


def _cell(estimates: Estimates, summands: Sequence[Coefficient | None]) -> str:
    """The first summand is the term's own coefficient."""
    assert estimates.covariance is not None
    known = [row for row in summands if row is not None and row.estimate is not None and row.std_error]
    if len(known) < len(summands):
        return NOT_ESTIMABLE
    first = known[0]
    quantile = max(filter(None, (_quantile(row, has_ratios(estimates.family)) for row in known)), default=None)
    places = [estimates.covariance.terms.index(row.term) for row in known]
    matrix = estimates.covariance.matrix
    variance = float(np.array([matrix[row][column] for row in places for column in places], float).sum())
    if quantile is None or not variance > 0:
        return NOT_ESTIMABLE
    estimate = sum(row.estimate or 0 for row in known)
    error = math.sqrt(variance)
    values = [estimate, estimate - quantile * error, estimate + quantile * error]
    if has_ratios(estimates.family):
        values = [math.exp(min(value, _LARGEST_LOG)) for value in values]
    return effect(Figures(estimate, error, *values), first.units, estimates.family)


def _quantile(row: Coefficient, is_ratio: bool) -> float | None:
    """Return the standard errors that lie between a coefficient and the end of its interval."""
    if not row.ci_high or row.estimate is None or not row.std_error:
        return None
    high = math.log(row.ci_high) if is_ratio else row.ci_high
    return (high - row.estimate) / row.std_error
