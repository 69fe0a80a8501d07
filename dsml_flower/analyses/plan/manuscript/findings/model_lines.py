"""A model's estimates, arranged as a journal lists them: by term, each category under a heading with its reference."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.names import Factor, Names
from dsml_flower.analyses.plan.manuscript.numbers import MINUS, NOT_ESTIMABLE, TIMES
from dsml_flower.analyses.plan.manuscript.units import per
from dsml_flower.methods.regression.levels.contents import LevelCount
from dsml_flower.methods.regression.report.coefficient_tables import has_ratios, is_intercept
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates, Figures, WaldTest
from dsml_flower.methods.regression.report.level_tables import compared_in
from dsml_flower.methods.regression.report.ratios import for_units
from dsml_flower.methods.regression.terms import INTERCEPT
from dsml_flower.report.formats import joined

NOT_SELECTED = "not selected"  # by the lasso


class Line(NamedTuple):
    name: str
    coefficient: Coefficient | None  # None for a reference level
    patients: LevelCount | None = None
    level: str | None = None  # as the report spells it


class Term(NamedTuple):
    name: str
    factors: list[Factor]  # without levels
    lines: list[Line]
    has_heading: bool  # Otherwise its one line names it.
    test: WaldTest | None  # of all its lines

    @property
    def is_spline(self) -> bool:
        return any(factor.is_spline for factor in self.factors)


def terms_by_class(estimates: Estimates, names: Names) -> dict[str | None, list[Term]]:
    """Return the terms of each class that has a function of its own. The intercepts are left out."""
    tests = {_without_levels(names, test.term): test for test in estimates.wald_tests}
    slopes = [coefficient for coefficient in estimates.coefficients if not is_intercept(coefficient)]
    by_class: dict[str | None, list[Term]] = {}
    for (outcome, factors), grouped in groupby(slopes, lambda row: (row.outcome, _without_levels(names, row.term))):
        term = _term(estimates, names, list(factors), list(grouped))
        by_class.setdefault(outcome, []).append(term._replace(test=tests.get(factors)))
    return by_class


def _without_levels(names: Names, term: str) -> tuple[Factor, ...]:
    return tuple(factor._replace(level=None) for factor in names.factors(term))


def _term(estimates: Estimates, names: Names, factors: list[Factor], coefficients: Sequence[Coefficient]) -> Term:
    if len(factors) > 1:
        name = f" {TIMES} ".join(names.bare(factor.variable) for factor in factors)
        lines = [Line(_cell_name(names, coefficient), coefficient) for coefficient in coefficients]
        return Term(name, factors, lines, has_heading=lines[0].name != name, test=None)
    first = coefficients[0]
    variable = factors[0].variable
    if names.factors(first.term)[0].level is None and first.term not in compared_in(estimates):
        lines = [Line(with_units(names, first.term, first.units), first)]
        return Term(names.bare(variable), factors, lines, has_heading=False, test=None)
    lines = list(_levels(estimates, names, factors[0], coefficients))
    return Term(names.column(variable), factors, lines, has_heading=True, test=None)


def _levels(estimates: Estimates, names: Names, factor: Factor, coefficients: Sequence[Coefficient]) -> Iterator[Line]:
    """Yield the reference and then the other levels of a category or of an indicator, or the knots of a spline."""

    def line(level: str, coefficient: Coefficient | None, count: LevelCount | None) -> Line:
        name = level.replace("-", MINUS) if factor.is_spline else names.level(factor.variable, level)
        return Line(name, coefficient, count, level)

    compared = compared_in(estimates)
    _, of_reference = compared.get(coefficients[0].term, (None, None))
    reference = coefficients[0].reference if of_reference is None else of_reference.level
    if reference is not None:
        yield line(reference, None, of_reference)
    for coefficient in coefficients:
        count, _ = compared.get(coefficient.term, (None, None))
        level = names.factors(coefficient.term)[0].level if count is None else count.level
        yield line(level or "", coefficient, count)


def _cell_name(names: Names, coefficient: Coefficient) -> str:
    """Return a line of an interaction, as in `surgery x age, per 10 years`."""
    parts = []
    factors = names.factors(coefficient.term)
    for factor in factors:
        if factor.is_spline:
            parts.append(f"{names.bare(factor.variable)} {(factor.level or '').replace('-', MINUS)}")
        elif factor.level is not None and names.level(factor.variable, factor.level) == "yes":
            parts.append(names.bare(factor.variable))
        elif factor.level is not None:
            parts.append(names.group(factor.variable, factor.level))
        elif names.has_level(factor.variable, "1"):
            parts.append(names.group(factor.variable, "1"))
        else:
            parts.append(names.bare(factor.variable))
    return f" {TIMES} ".join(parts) + _per(names, factors, coefficient.units)


def with_units(names: Names, term: str, units: int) -> str:
    """Return a line where it stands alone, as in `age, per 10 years`."""
    factors = names.factors(term)
    step = _per(names, factors, units)
    if step and len(factors) == 1:
        return names.bare(term) + step
    return names.line(term) + step


def _per(names: Names, factors: Sequence[Factor], units: int) -> str:
    measurements = [factor.variable for factor in factors if factor.level is None]
    known = [names.unit(variable) for variable in measurements if not names.has_level(variable, "1")]
    unit = known[0] if len(known) == 1 else ""
    return f", {per(units, unit)}" if unit or units > 1 else ""


def terms_in_words(names: Names, lines: Sequence[str]) -> str:
    """Return the terms of these lines for a sentence, as in `age, sex and the interaction of age and sex`."""
    terms: dict[str, None] = {}
    for line in lines:
        variables = [names.bare(factor.variable) for factor in names.factors(line)]
        if not line.startswith(INTERCEPT):
            terms[variables[0] if len(variables) == 1 else f"the interaction of {joined(variables)}"] = None
    return joined(list(terms))


def effect(figures: Figures | None, units: int, family: str) -> str:
    """Return a ratio or a difference with its interval, for so many units."""
    if figures is None:
        return ""
    if figures.estimate is None:
        return NOT_ESTIMABLE
    if figures.estimate == 0 and figures.std_error is None:
        return NOT_SELECTED
    scaled = for_units(figures, units)
    if has_ratios(family):
        return numbers.ratio(scaled.ratio, scaled.ci_low, scaled.ci_high)
    return numbers.difference(figures.estimate * units, figures.ci_low, figures.ci_high)
