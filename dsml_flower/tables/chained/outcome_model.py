"""The chains' model of the outcome at one site. Its coefficients are common to all sites.

Its *baseline* is the site's own, and no sum of it leaves: a hazard in a survival model, and otherwise an intercept.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.base import ALL_ROWS
from dsml_flower.families.likelihoods.risk_sets import RiskSets, risk_sets
from dsml_flower.families.likelihoods.spells import EVENT, NO_STATUS
from dsml_flower.tables.chained.likelihoods import Count, Events, Measurement, RowLikelihood, TwoClasses
from dsml_flower.tables.chained.outcome import groups_of, log_exposure, standardised
from dsml_flower.tables.chained.plan import Plan
from dsml_flower.tables.spells import spells_in_agreed_strata
from dsml_flower.tables.table import Table

# The prior SD of a site's intercept. It is not estimated, which would take the intercepts' sums and squares.
_SITE_SD = {"measurement": 0.2, "classes": 0.4, "count": 0.4}
_NO_PRECISION = 1e-9  # of the level of a baseline hazard. A site without an event has no other.
_MAX_NEWTON_STEPS = 20
_MAX_STEP = 2.0
_LAST_STEP = 0.03  # What remains after so small a step is about its square.
_MAX_LOG_RISK_RANGE = 100.0
_NO_HAZARD = 1e-300


class Fitted(NamedTuple):
    """The model with a drawn baseline. Each array has a row for each linear function."""

    likelihood: RowLikelihood
    y: np.ndarray
    coefficients: np.ndarray  # of every line of the matrix
    linear_predictor: np.ndarray  # with the baseline. A sweep keeps it up to date.
    levels: np.ndarray  # what the baseline adds to every row, as far as it has a prior. So does this.
    level_precision: float


class OutcomeSums(NamedTuple):
    """What a Newton step needs, with the baseline allowed for. All but the scores have the rows' secret weights."""

    scores: np.ndarray  # by function and line
    information: np.ndarray  # by function, line and line
    dispersion: np.ndarray  # a numerator and a denominator


class Hazards:
    """A Cox model for each cause, in the site's strata. Censoring is one, since it too may depend on the column."""

    def __init__(self, table: Table, plan: Plan) -> None:
        spells = spells_in_agreed_strata(table, plan.schema)
        self._sets = []
        for cause in plan.causes:
            of_cause = spells._replace(status=np.where(spells.status == cause, EVENT, NO_STATUS))
            self._sets.append(risk_sets(of_cause, np.ones(table.n_rows), True, keeps_competing=False))
        self._y = np.array([sets.is_event for sets in self._sets], float)

    def fitted(self, matrix: np.ndarray, coefficients: np.ndarray, sd: float, random: np.random.Generator) -> Fitted:
        """Draw the hazards. Exponential steps integrate to the partial likelihood, so a tiny site is right too."""
        hazards = [
            _cumulative_hazards(sets, risks, random.standard_exponential(len(sets.term_time)))
            for sets, risks in zip(self._sets, _relative_risks(coefficients @ matrix), strict=True)
        ]
        log_hazards = np.log(np.maximum(hazards, _NO_HAZARD))
        return Fitted(Events(), self._y, coefficients, log_hazards, np.zeros(len(self._y)), _NO_PRECISION)

    def sums(
        self, matrix: np.ndarray, coefficients: np.ndarray, sd: float, weights: np.ndarray, is_hidden: bool
    ) -> OutcomeSums:
        """Return the partial likelihood's sums, which are over all times, and have no site's means in them."""
        scores = []
        information = []
        for sets, risks in zip(self._sets, _relative_risks(coefficients @ matrix), strict=True):
            scores.append(matrix @ (sets.is_event - _cumulative_hazards(sets, risks, sets.term_weight)))
            information.append(_partial_information(sets, matrix, risks, weights))
        return OutcomeSums(np.array(scores), np.array(information), np.zeros(2))


def _relative_risks(log_risks: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(log_risks - log_risks.max(axis=1, keepdims=True), -_MAX_LOG_RISK_RANGE))


def _cumulative_hazards(sets: RiskSets, risks: np.ndarray, n_events: np.ndarray) -> np.ndarray:
    """Return each row's, if each term of Efron's rule for ties counts as so many events."""
    n_times = len(sets.times)
    of_events = np.bincount(sets.spans.end, sets.is_event * risks, n_times + 1)[1:]
    steps = n_events / (sets.total(risks)[sets.term_time] - sets.term_share * of_events[sets.term_time])
    hazards = sets.while_at_risk(np.bincount(sets.term_time, steps, n_times))(ALL_ROWS)
    spared = np.bincount(sets.term_time + 1, steps * sets.term_share, n_times + 1)
    return risks * (hazards - sets.is_event * spared[sets.spans.end])


def _partial_information(sets: RiskSets, matrix: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum, over the events, of the covariance of the lines in the risk set. Each row has its weight."""
    weighted_risks = weights * risks
    weighted_lines = matrix * weighted_risks
    at_risk = sets.total(weighted_risks)
    events = np.bincount(sets.spans.end, sets.is_event * weights, len(at_risk) + 1)[1:]
    means = np.array([sets.total(line) for line in weighted_lines]) / at_risk
    hazards = sets.while_at_risk(events / at_risk)(ALL_ROWS)
    return (weighted_lines * hazards) @ matrix.T - (means * events) @ means.T


class Regression:
    """A linear, logistic or negative binomial model, with a random intercept for the site."""

    def __init__(self, table: Table, plan: Plan) -> None:
        schema = plan.schema
        column = schema.outcome.column
        self._kind = schema.outcome.kind
        self._level_precision = _SITE_SD[self._kind] ** -2
        self._offset = np.zeros(table.n_rows)
        if self._kind == "measurement":
            y = standardised(table, schema, column)
        elif self._kind == "count":
            y = table.column(column).values
            self._offset += log_exposure(table, schema) + math.log(max(schema.design.feature(column).mean, _NO_HAZARD))
        else:
            y = groups_of(table, schema)
        self._y = np.array([y], float)

    def fitted(self, matrix: np.ndarray, coefficients: np.ndarray, sd: float, random: np.random.Generator) -> Fitted:
        """Draw the site's intercept, by Laplace's approximation."""
        likelihood = self._likelihood(sd)
        fixed = coefficients @ matrix + self._offset
        mode, precision = self._level(likelihood, fixed)
        level = mode + random.standard_normal(1) / math.sqrt(precision)
        return Fitted(likelihood, self._y, coefficients, fixed + level, level, self._level_precision)

    def sums(
        self, matrix: np.ndarray, coefficients: np.ndarray, sd: float, weights: np.ndarray, is_hidden: bool
    ) -> OutcomeSums:
        """Allowing for its intercept puts a site's means in the sums, so it does that only if others hide them."""
        likelihood = self._likelihood(sd)
        fixed = coefficients @ matrix + self._offset
        level = self._level(likelihood, fixed)[0] if is_hidden else 0.0
        linear_predictor = fixed + level
        (scores,), (curvatures,) = likelihood.derivatives(self._y, linear_predictor)
        weighted_lines = matrix * (weights * curvatures)
        information = weighted_lines @ matrix.T
        if is_hidden:
            with_level = weighted_lines.sum(axis=1)
            information -= np.outer(with_level, with_level) / (weights @ curvatures + self._level_precision)
            # The search for the mode stops a little short, and the many rows of a large site would magnify that.
            left = scores.sum() - self._level_precision * level
            scores = scores - curvatures * left / (curvatures.sum() + self._level_precision)
        dispersion = np.zeros(2)
        if isinstance(likelihood, Measurement | Count):
            dispersion = likelihood.dispersion_terms(self._y, linear_predictor) @ weights
        return OutcomeSums((matrix @ scores)[None], information[None], dispersion)

    def _likelihood(self, sd: float) -> RowLikelihood:
        if self._kind == "measurement":
            return Measurement(sd)
        return Count(sd) if self._kind == "count" else TwoClasses()

    def _level(self, likelihood: RowLikelihood, fixed: np.ndarray) -> tuple[float, float]:
        """Return the mode of the site's intercept, and its precision."""
        level = 0.0
        for _ in range(_MAX_NEWTON_STEPS):
            scores, curvatures = likelihood.derivatives(self._y, fixed + level)
            precision = curvatures.sum() + self._level_precision
            step = (scores.sum() - self._level_precision * level) / precision
            level += min(max(step, -_MAX_STEP), _MAX_STEP)
            if abs(step) < _LAST_STEP:
                break
        return level, precision


OutcomeModel = Hazards | Regression


def outcome_model_of(table: Table, plan: Plan) -> OutcomeModel | None:
    if not plan.models_outcome:
        return None
    return Hazards(table, plan) if plan.schema.outcome.kind == "survival" else Regression(table, plan)
