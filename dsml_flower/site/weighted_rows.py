"""A site's rows under a recipe of propensity weights. No score or weight of a patient leaves the site."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.binomial import BinomialLikelihood
from dsml_flower.models.matrix import Matrix
from dsml_flower.models.probabilities import expit
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.weighting import WEIGHTS, Weighting

# Bounds on a patient's probability of their own treatment, and of the other. They keep each weight above 0, and its
# square within a masked number. No study that has overlap comes near them.
_LEAST_OWN = 1e-6
_LEAST_OTHER = 1e-12


class Propensities(NamedTuple):
    """Each row's treatment and score."""

    is_treated: np.ndarray
    log_odds: np.ndarray  # of treatment
    base_weights: np.ndarray  # those of ⟦weights⟧, or ones
    estimand: str

    @property
    def scores(self) -> np.ndarray:
        return expit(self.log_odds)

    @property
    def weights(self) -> np.ndarray:
        """For the treated and the controls: 1/p and 1/(1-p) for ate, 1 and p/(1-p) for att, 1-p and p for ato."""
        own, other = self._probabilities()
        if self.estimand == "ato":
            return self.base_weights * other
        if self.estimand == "att":
            return self.base_weights * np.where(self.is_treated, 1.0, other / own)
        return self.base_weights / own

    @property
    def log_weight_slopes(self) -> np.ndarray:
        """The derivative of each weight's logarithm in the row's log odds."""
        own, other = self._probabilities()
        if self.estimand == "att":
            return np.where(self.is_treated, 0.0, 1.0)
        return -self._signs() * (own if self.estimand == "ato" else other)

    def _signs(self) -> np.ndarray:
        return np.where(self.is_treated, 1.0, -1.0)

    def _probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's probability of its own treatment, and of the other."""
        margins = self._signs() * self.log_odds
        return np.maximum(expit(margins), _LEAST_OWN), np.maximum(expit(-margins), _LEAST_OTHER)


def as_agreed(rows: Rows) -> Rows:
    """Return the rows under the study's own schema, which a header with a recipe of weights does not have."""
    recipe = rows.header.weighting
    if recipe is None:
        return rows
    if recipe.study.options != rows.header.options:
        raise RunError("it was sent the weights of another study.")
    return replace(rows, header=replace(rows.header, schema=recipe.study, weighting=None))


def with_weighting(rows: Rows) -> Rows:
    """Return the rows as the header's schema has them: with the treatment for their outcome, or with their weights."""
    recipe = rows.header.weighting
    if recipe is None:
        return rows
    schema = rows.schema
    score_schema = recipe.score_schema()
    rows = replace(rows, without_weighting=as_agreed(rows))
    if (schema.options, schema.outcome) == (score_schema.options, score_schema.outcome):
        treatments = Column(_is_treated(rows.table, recipe).astype(np.int32), schema.outcome.names)
        return replace(rows, table=replace(rows.table, labels=treatments))
    if (schema.options, schema.outcome) != (recipe.weighted_options(), recipe.study.outcome):
        raise RunError("it was sent weights that do not belong to the study's model.")
    columns = rows.table.columns | {WEIGHTS: Column(propensities_of(rows).weights)}
    return replace(rows, table=replace(rows.table, columns=columns))


def recipe_of(rows: Rows) -> Weighting:
    """Return the header's recipe, which must have a fitted score."""
    recipe = rows.header.weighting
    if recipe is None or not recipe.coef:
        raise RunError("it was asked about propensity weights, and sent no score.")
    return recipe


def score_matrix(rows: Rows) -> Matrix:
    """Return the score's columns, for all rows of the table."""
    return Matrix.of(recipe_of(rows).score_schema().design, _unweighted_table(rows))


def propensities_of(rows: Rows) -> Propensities:
    """Return the scores of all rows of the table. A site that has an intercept of its own fits it again."""
    recipe = recipe_of(rows)
    table = _unweighted_table(rows)
    is_treated = _is_treated(table, recipe)
    own_weights = recipe.study.options.weights
    base_weights = np.ones(table.n_rows) if own_weights is None else table.column(own_weights).values

    def log_odds() -> np.ndarray:
        if not table.n_rows:
            return np.empty(0)
        X = score_matrix(rows)
        coef = np.array([recipe.coef])
        if coef.size != (X.width if recipe.score.has_site else X.width + 1):
            raise RunError("it was sent a score that does not fit the study's columns.")
        if recipe.score.has_site:
            likelihood = BinomialLikelihood(X, is_treated.astype(np.int64), base_weights / base_weights.mean(), 1)
            coef = likelihood.with_intercepts(coef)
        return X.times(coef)[0]

    return Propensities(is_treated, rows.keep("log odds of treatment", log_odds), base_weights, recipe.estimand)


def _unweighted_table(rows: Rows) -> Table:
    return (rows.without_weighting or rows).table


def _is_treated(table: Table, recipe: Weighting) -> np.ndarray:
    design = recipe.study.design
    ((feature, column),) = design.paired_with(table, [design.feature(recipe.score.treatment)])
    cells = design.cells_of(feature, column)
    return cells == (1 if feature.levels is None else feature.slots.index(recipe.treatment.treated))
