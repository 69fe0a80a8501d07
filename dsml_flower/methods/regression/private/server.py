"""A regression from noisy totals, in nine trips: two histograms of each column, and seven Newton steps.

In messages, ⟦name⟧ marks a setting, which is later spelled as the user would give it.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from dsml_flower.methods.base import Fit
from dsml_flower.methods.regression import filled_gaps
from dsml_flower.methods.regression.equation.writing import equation_of
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.private import notices
from dsml_flower.methods.regression.private.descent import Descent
from dsml_flower.methods.regression.private.marginals import find_marginals
from dsml_flower.methods.regression.private.solution import solution_of
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.solving import Solved, standardised_predictor
from dsml_flower.methods.regression.table import Table
from dsml_flower.methods.regression.terms import Terms, functions_of
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.tables.schema import Schema

MAX_COEFFICIENTS = 300  # Each entry of each Hessian needs its own noise.
_FEWEST_UNITS_IN_THE_BOUNDS = 6.5  # So an age of 20 to 90 is shown per 10, and a BMI of 10 to 70 per 1.


class _Fitted(NamedTuple):
    table: Table
    noisy_patients: float
    largest_residual: float | None


def train_privately(sites: PrivateSites, reference: Mapping[str, str] | None = None) -> Fit:
    """Return the fit. The model has the table's own estimates."""
    table, noisy_patients, largest_residual = _fit(sites, reference)
    estimates = _estimates(table)
    predictor = standardised_predictor(table.solution, intercepts=None)
    equation = equation_of(predictor, sites.schema, _as_solved(table.solution, table.settings))
    equation.notes.extend(notices.on_the_equation(estimates, sites.schema))
    return Fit(
        predictor,
        sections=[EstimatesSection(estimates), equation],
        figures={"patients": noisy_patients},
        reference_class=estimates.reference_class,
        notes=list(notices.notes(table, estimates, largest_residual)),
        warnings=list(notices.warnings(estimates)),
    )


def private_estimates(sites: PrivateSites, reference: Mapping[str, str] | None = None) -> Estimates:
    """Return the table alone. On rehearsed sites, it tells how wide a study's intervals are likely to be."""
    return _estimates(_fit(sites, reference).table)


@single_threaded_blas()
def _fit(sites: PrivateSites, reference: Mapping[str, str] | None) -> _Fitted:
    schema = sites.schema
    references = {name: str(level) for name, level in (reference or {}).items()}
    _require_two_classes(schema)
    terms = Terms(schema, profiled=False, references=references)
    columns = sorted(terms.order)
    _require_few_coefficients(len(columns))

    marginals = find_marginals(sites)
    descended = Descent(sites, columns, marginals).run()
    solution = solution_of(descended, terms, columns, marginals)
    settings = FitSettings(C=None, site_intercepts=False, reference=references, robust=True, firth=False, rounds=0)
    return _Fitted(Table(solution, settings), marginals.noisy_patients, descended.largest_residual)


def _require_two_classes(schema: Schema) -> None:
    if functions_of(schema) > 1:
        raise InputError(
            f"Under ⟦epsilon⟧ a logistic regression is for two classes, and ⟦levels⟧ gives the label "
            f"{schema.outcome.count}. Name the cases with ⟦positive⟧."
        )


def _require_few_coefficients(n_coefficients: int) -> None:
    if n_coefficients > MAX_COEFFICIENTS:
        raise InputError(
            f"Under ⟦epsilon⟧ a regression has at most {MAX_COEFFICIENTS} coefficients, and this one has "
            f"{n_coefficients:,}. Use fewer columns or levels, or ⟦strategy=additive⟧."
        )


def _estimates(table: Table) -> Estimates:
    estimates = table.estimates(intercepts=None, crude={})._replace(deviance=None)
    if table.family.has_ratios:
        estimates = _with_units(estimates, table.terms)
    return filled_gaps.without_errors(estimates) if table.schema.fills_gaps else estimates


def _with_units(estimates: Estimates, terms: Terms) -> Estimates:
    """Show a number's ratio for a power of ten that follows from its bounds, so that noise cannot change it."""
    rows = []
    for row, line in zip(estimates.coefficients, terms.lines, strict=True):
        spans = [2 * number.scale for number in terms.schema.design.numbers_in(line.term)]
        powers = [max(math.floor(math.log10(span / _FEWEST_UNITS_IN_THE_BOUNDS)), 0) for span in spans]
        rows.append(row._replace(units=10 ** sum(powers)))
    return estimates._replace(coefficients=rows)


def _as_solved(solution: Solution, settings: FitSettings) -> Solved:
    """Return the solution with none of the further models of an exact study."""
    return Solved(
        settings=settings,
        n_clusters=0,
        solution=solution,
        adjusted=None,
        intercepts=None,
        nested=None,
        against=None,
        tested=solution,
        joined=None,
        unadjusted={},
        by_site=None,
        timeline=None,
        periods=None,
        plain=None,
    )
