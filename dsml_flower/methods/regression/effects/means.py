"""The coordinator's part in standardising a risk, a rate or a mean: one trip after the solution."""

import numpy as np

from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT
from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.methods.regression.effects.contents import Output, Quantity
from dsml_flower.methods.regression.effects.intervals import ANY_NUMBER, POSITIVE, RISKS, Range, Result
from dsml_flower.methods.regression.effects.messages import Standardise
from dsml_flower.methods.regression.effects.variance import standardised
from dsml_flower.methods.regression.levels.columns import holds_zero_and_one
from dsml_flower.methods.regression.levels.counting import min_cell_of
from dsml_flower.methods.regression.propensity.stacking.server import total_for
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.terms import Terms, outcome_scaling
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.schema import Schema

_FAR_OUT = 30.0  # A link's inverse is near its bounds at such a linear predictor.


def standardise_means(sites: Federation, solved: Solved) -> list[Result]:
    """Return the result of each output."""
    solution = solved.solution
    schema = sites.schema
    outputs = _outputs(solution.terms)
    unit = _typical_mean(schema)
    request = Standardise(
        coef=solution.coef,
        outputs=tuple(outputs),
        sandwich=solution.has_sandwich,
        unit=unit,
        variances=_variances_to_integrate(solution),
        references=solution.terms.bases,
        weight_unit=solved.settings.weight_unit,
    )
    sums = total_for(solved.settings, sites, request)
    centre, scale = outcome_scaling(schema)
    results = []
    for position, output in enumerate(outputs.values()):
        by_level = standardised(sums, position, solution).scaled(scale * unit, centre)
        values = _range_of(schema, by_level.means)
        rests_on_one = np.zeros(len(by_level.means), bool)
        if values == POSITIVE and ROUNDED_LEVELS.applies(min_cell_of(sites)):  # One patient's rate has no bound.
            pairs = zip(sums.totals[position, 1:], sums.products[position].diagonal()[1:], strict=True)
            rests_on_one = np.array([NO_DOMINANT_PATIENT.rests_on_one(total, squares) for total, squares in pairs])
        results.append(Result(output, by_level, values, rests_on_one))
    return results


def _variances_to_integrate(solution: Solution) -> np.ndarray:
    """Return the random effects' variances and covariances. They do not move a linear model's mean."""
    if solution.random is None or solution.terms.schema.family.link.keeps_unit:
        return np.empty(0)
    return solution.random.parameters


def _outputs(terms: Terms) -> dict[int, Output]:
    """Return what is standardised, by the index of its class. Of two classes it is the one that the odds are of."""
    classes = terms.schema.outcome.names
    if not classes:
        return {0: Output()}
    if len(classes) == 2:
        event = 1 - terms.base_class
        return {event: Output(classes[event])}
    return {index: Output(name) for index, name in enumerate(classes)}


def _typical_mean(schema: Schema) -> float:
    """Return the rough size of a prediction. That of least squares is standardised already."""
    if schema.family.predicts_classes or schema.family.is_least_squares:
        return 1.0
    outcome = schema.design.feature(schema.outcome.column)
    exposure = schema.options.exposure
    return (abs(outcome.mean) + outcome.scale) / (1.0 if exposure is None else schema.design.feature(exposure).mean)


def quantity_of(schema: Schema) -> Quantity:
    """Return what the standardised figure is called. The mean of a 0/1 outcome is a risk, in whatever family."""
    if schema.outcome.count:
        return "risk"
    if schema.options.exposure is not None:
        return "rate"
    return "risk" if holds_zero_and_one(schema.design.feature(schema.outcome.column)) else "mean"


def _range_of(schema: Schema, means: np.ndarray) -> Range:
    """Return the values that the mean can have. A link that lets a risk leave its range then decides."""
    if schema.family.predicts_classes:
        return RISKS
    if quantity_of(schema) == "risk" and np.all((means >= 0) & (means < 1)):
        return RISKS
    with np.errstate(all="ignore"):
        bounds = schema.family.link.inverse(np.array([-_FAR_OUT, _FAR_OUT]))
    if not np.all(bounds >= 0):
        return ANY_NUMBER
    return RISKS if np.all(bounds <= 1) else POSITIVE
