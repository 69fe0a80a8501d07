"""From a fitted predictor to the lines of its equation. `eta` is a linear predictor."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.ordinal import cuts_of
from dsml_flower.methods.regression.equation.linear_predictor import (
    at_zeros,
    indicator,
    is_level,
    number,
    signed,
    summands,
    variable,
)
from dsml_flower.methods.regression.equation.section import EquationSection
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.models.linear import Linear
from dsml_flower.models.proportional_odds import ProportionalOdds
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import sites_named
from dsml_flower.tables.formula.random_design import random_columns
from dsml_flower.tables.formula.strata import stratum_names
from dsml_flower.tables.schema import Schema

_INDENT = "    "


class _Function(NamedTuple):
    """One linear predictor of the equation."""

    suffix: str  # of its name, if there are several
    outcome: str | None  # the class that it sets against the reference
    contrast: np.ndarray  # over the predictor's functions


def equation_of(predictor: Linear, schema: Schema, solved: Solved) -> EquationSection:
    """Return the equation of a predictor of the columns as `schema` scales them."""
    terms = Terms(schema, profiled=False, references=solved.settings.reference)
    functions = _functions(predictor, terms)
    lines: list[str] = []
    for function in functions:
        lines += _linear_predictor(function, predictor, terms, solved)
    lines += _random_effects(solved)
    predictions = list(_predictions(functions, predictor, terms))
    return EquationSection(lines, predictions, list(_notes(predictor, schema, solved)))


def _functions(predictor: Linear, terms: Terms) -> list[_Function]:
    """Return a function for each class but the reference. Two classes share one, which is for the second."""
    classes = terms.schema.outcome.names
    if not terms.schema.family.compares_classes:
        return [_Function("", None, np.ones(1))]
    base = terms.base_class
    if len(classes) == 2:
        return [_Function("", classes[1 - base], np.array([-1.0 if base else 1.0]))]
    of_class = np.eye(len(predictor.coef))
    others = [index for index in range(len(classes)) if index != base]
    return [
        _Function(str(position), classes[index], of_class[index] - of_class[base])
        for position, index in enumerate(others, start=1)
    ]


def _linear_predictor(function: _Function, predictor: Linear, terms: Terms, solved: Solved) -> Iterator[str]:
    """Yield one function, after any sites' own intercepts."""
    slopes = function.contrast @ predictor.slopes
    shift = at_zeros(terms, slopes)
    constant = function.contrast @ predictor.intercepts + shift
    first = number(constant)
    if solved.intercepts is not None:
        first = f"a{function.suffix}"
        for site in solved.intercepts.shown:
            own = function.contrast @ predictor.site_intercepts[site] + shift
            yield f"{first} = {number(own)} at site {json.dumps(site, ensure_ascii=False)}"
        yield f"{first} = {number(constant)} at any other site"
    elif isinstance(predictor, ProportionalOdds):  # As in the table, its thresholds take in the intercept.
        first = "0"
    yield f"eta{function.suffix} = {first}"
    yield from (_INDENT + line for line in (*summands(terms, slopes), *_random_terms(terms)))


def _random_terms(terms: Terms) -> Iterator[str]:
    design = terms.schema.design
    columns = [column for term in design.random for column in random_columns(term, design, terms.bases)]
    for position, column in enumerate(columns, start=1):
        if column.feature is None:
            yield f"+ u{position}"
        elif column.slot is None:
            yield f"+ u{position} * {variable(design.feature(column.feature))}"
        else:
            yield f"+ u{position} * {indicator(design.feature(column.feature), column.slot)}"


def _random_effects(solved: Solved) -> Iterator[str]:
    """Yield the distribution of each random effect, numbered as in `_random_terms`."""
    random = solved.solution.random
    first = 1
    for component in random.components if random else ():
        for position, sd in enumerate(component.sds, start=first):
            yield f"u{position} ~ normal(mean 0, SD {number(sd)}), one for each {component.group}"
        for below, above in zip(*np.tril_indices(len(component.names), -1), strict=True):
            correlation = component.correlations[below, above]
            if not np.isnan(correlation):
                yield f"correlation(u{first + above}, u{first + below}) = {number(correlation)}"
        first += len(component.names)


def _predictions(functions: list[_Function], predictor: Linear, terms: Terms) -> Iterator[str]:
    schema = terms.schema
    if isinstance(predictor, ProportionalOdds):
        yield from _cumulative_probabilities(predictor, terms)
    elif schema.family.predicts_classes:
        yield from _probabilities(functions, terms)
    elif schema.family.needs_time:
        yield f"{schema.family.modelled} ratio = exp(eta)"
        yield from _risks(predictor, schema)
    else:
        yield _mean(schema)


def _event(schema: Schema, name: str) -> str:
    """Return a class by the label's own values. Under ⟦positive⟧ the model calls its classes 0 and 1."""
    options = schema.options
    column = schema.outcome.column
    if not options.positive:
        return is_level(column, name)
    cases = " or ".join(is_level(column, value) for value in options.positive)
    return cases if name == schema.outcome.names[1] else f"not {cases}"


def _probabilities(functions: list[_Function], terms: Terms) -> Iterator[str]:
    schema = terms.schema
    if len(functions) == 1:
        yield f"P({_event(schema, functions[0].outcome or '')}) = 1 / (1 + exp(-eta))"
        return
    yield "total = 1 + " + " + ".join(f"exp(eta{function.suffix})" for function in functions)
    yield f"P({_event(schema, schema.outcome.names[terms.base_class])}) = 1 / total"
    for function in functions:
        yield f"P({_event(schema, function.outcome or '')}) = exp(eta{function.suffix}) / total"


def _cumulative_probabilities(predictor: ProportionalOdds, terms: Terms) -> Iterator[str]:
    outcome = terms.schema.outcome
    thresholds = cuts_of(predictor.gaps)
    if not predictor.site_intercepts:
        thresholds = thresholds - predictor.intercepts[0] - at_zeros(terms, predictor.slopes[0])
    for name, threshold in zip(outcome.names, thresholds, strict=False):
        yield f"P({is_level(outcome.column, name)} or lower) = 1 / (1 + exp(eta {signed(-threshold)}))"


def _risks(predictor: Linear, schema: Schema) -> Iterator[str]:
    """Yield the baseline survival at each of ⟦times⟧ that a stratum reaches, and the risk that follows."""
    times = schema.options.times
    if predictor.hazard is None or not times:
        return
    survival = np.exp(-predictor.hazard.cumulative(np.array([float(time) for time in times])))
    names = stratum_names(schema)
    for time, by_stratum in zip(times, survival.T, strict=True):
        for name, value in zip(names, by_stratum, strict=True):
            if not np.isnan(value):
                where = f" where {name}" if len(names) > 1 else ""
                yield f"S0({time.strip()}) = {number(value)}{where}"
    yield "risk by t = 1 - S0(t)^exp(eta)"


def _mean(schema: Schema) -> str:
    """A link that says how to export its inverse says how to write it too."""
    link = schema.family.link
    mean = "eta" if link.onnx_inverse is not None else f"{type(link).__name__}.inverse(eta)"
    for operator in link.onnx_inverse or ():
        mean = f"{operator.lower()}({mean})"
    if schema.options.exposure is not None:
        mean = f"{variable(schema.design.feature(schema.options.exposure))} * {mean}"
    return f"mean of {variable(schema.design.feature(schema.outcome.column))} = {mean}"


def _notes(predictor: Linear, schema: Schema, solved: Solved) -> Iterator[str]:
    """Yield what a reader must know to compute the predictions."""
    options = schema.options
    units = "Each column is in its own units" + (", after the study's recodes" if options.recode else "")
    yield f"{units}."
    if any(feature.levels is not None for feature in schema.design.predictors):
        yield "A condition in square brackets is 1 if it holds, and otherwise 0."
    numbers = [feature for feature in schema.design.predictors if feature.levels is None]
    if numbers and not options.complete_cases:
        means = ", ".join(f"{variable(feature)} {number(feature.mean)}" for feature in numbers)
        yield f"A missing number counts as its mean: {means}."
    if options.impute is not None and len(numbers) < len(schema.design.predictors):
        yield "For a missing category, predict takes about the mean of its levels' main effects, by their shares."
    if solved.solution.minimum.unbounded.size:
        yield "A term that is not estimable stands where the fit stopped, far enough out to fit its rows perfectly."
    if solved.intercepts is not None and solved.intercepts.withheld:
        yield f"The intercept is withheld at {sites_named(solved.intercepts.withheld)}, which count as other sites."
    if solved.solution.random is not None:
        yield "predict sets each u to 0, unless the model has the predicted effects of the row's site."
    if schema.family.needs_time:
        yield "eta is 0 for a patient at the means and reference levels."
        if predictor.hazard is not None and options.times:
            yield "S0(t) is that patient's chance of not having had the event by time t."
        elif predictor.hazard is not None:
            yield spelled("With ⟦times⟧, the equation has the baseline survival, and so gives risks.")
