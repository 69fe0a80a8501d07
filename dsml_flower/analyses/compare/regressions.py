"""The baselines for a measurement, a count or a time to an event: a pooled regression, each site's own, and a guess."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsml_flower.analyses.compare.baselines import NO_COSTS, Baseline, BaselineFit, LoneSiteChooser, costs_of_pooling
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.regression.local_descent import minimise_alone
from dsml_flower.methods.regression.messages import require_narrow
from dsml_flower.methods.regression.newton import Penalty
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.models.linear import Linear
from dsml_flower.models.model import Model
from dsml_flower.protocol.sites import Federation
from dsml_flower.site.answers.own_model import on_own_scale
from dsml_flower.site.site import Rows
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

# Without any, there would be no minimum where no row has an event, or where the likelihood has no intercept.
_INTERCEPT_PENALTY = 1e-4
_TOLERANCE = 1e-6


def _ridge(rows_of_sites: Sequence[Rows], C: float) -> Linear:
    """Fit the family's regression to these sites' training rows. In a survival model each site is a stratum."""
    schema = rows_of_sites[0].schema
    require_narrow(schema)
    likelihoods = [likelihood_of(rows) for rows in rows_of_sites if len(rows.y)]

    def derivatives(coef: np.ndarray) -> Derivatives:
        by_site = [likelihood.derivatives(coef) for likelihood in likelihoods]
        return Derivatives._make(sum(parts) for parts in zip(*by_site, strict=True))

    largest = max(likelihoods, key=lambda likelihood: len(likelihood.y))
    start = largest.with_intercepts(np.zeros((1, schema.design.width)), guess=True)
    strengths = np.append(np.full(schema.design.width, 1 / C), _INTERCEPT_PENALTY)
    coef, _ = minimise_alone(derivatives, start, Penalty(classes=2, strengths=strengths), _TOLERANCE)
    centre, scale = outcome_scaling(schema)
    coef = coef * scale
    coef[:, -1] += centre
    return Linear(coef)


class PooledRegression(Baseline):
    """Sends every row to one place, and fits the family's regression there."""

    def train(self, sites: Federation) -> Fit:
        rows_of_sites = list(self.at_hand.rows(sites).values())
        n_rows = sum(len(rows.y) for rows in rows_of_sites)
        return BaselineFit(_ridge(rows_of_sites, self.own_model().C), costs_of_pooling(n_rows))


class LoneRegressionChooser(LoneSiteChooser):
    """Chooses the penalty of the family's regression for one site alone."""

    def model_of(self, method: Method, rows: Rows) -> Model:
        own_rows = on_own_scale(rows)
        return Model(own_rows.schema, _ridge([own_rows], method.own_model().C))


@dataclass(kw_only=True, eq=False)
class NoPredictors(Baseline):
    """Gives every row the mean or the rate of all rows, which is the same in every fold and so ranks nothing."""

    def settings(self) -> dict[str, object]:
        return {}

    def train(self, sites: Federation) -> Fit:
        coef = np.zeros((1, sites.design.width + 1))
        if sites.schema.family.has_intercept:
            totals = sum(_sums_for_the_intercept(table, sites.schema) for table in self.at_hand.tables.values())
            coef[:, -1] = sites.schema.family.link.intercept_from(np.asarray(totals))
        return BaselineFit(Linear(coef), NO_COSTS)


def _sums_for_the_intercept(table: Table, schema: Schema) -> np.ndarray:
    options = schema.options
    offsets = np.log(table.column(options.exposure).values) if options.exposure else np.zeros(table.n_rows)
    weights = table.column(options.weights).values if options.weights else np.ones(table.n_rows)
    return schema.family.link.intercept_sums(schema.encode_outcome(table), offsets[None], weights)
