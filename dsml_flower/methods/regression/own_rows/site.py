"""The likelihood of one site's training rows."""

import math

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.models.matrix import Matrix
from dsml_flower.site.answers.leverage import (
    matrix_of,
)
from dsml_flower.site.site import Rows
from dsml_flower.tables.spells import spells_of


def quadratic_model(coef: np.ndarray, derivatives: Derivatives) -> tuple[np.ndarray, np.ndarray]:
    """Return H and m of the loss near `coef`, as t'Ht / 2 - m't. These add up over sites, wherever each was taken."""
    return derivatives.hessian, derivatives.hessian @ coef.ravel() - derivatives.gradient


def likelihood_of(rows: Rows, weight_unit: float | None = None, X: Matrix | None = None) -> Likelihood:
    """Return the likelihood of the training rows. `weight_unit` is the mean of sampling weights, if they are such.

    `X` takes the place of the design's matrix.
    """
    schema = rows.schema

    def column(role: str) -> np.ndarray:
        """Return the values of the column with a role, such as the exposure, or ones if the study has none."""
        name = schema.options.roles().get(role)
        if name is None:
            return np.ones(len(rows.y))
        return rows.table.column(name).values[rows.training_indices]

    y = rows.y
    if schema.family.is_least_squares:
        centre, scale = outcome_scaling(schema)
        y = (y - centre) / scale
    outcome = rows.design.feature(rows.outcome.column) if schema.family.outcome_is_number else None
    site_rows = SiteRows(
        X=matrix_of(rows) if X is None else X,
        y=y,
        weights=rows.weights if weight_unit is None else rows.weights / weight_unit,
        has_sampling_weights=weight_unit is not None,
        n_classes=rows.outcome.count,
        outcome_mean=math.nan if outcome is None else outcome.mean,
        outcome_sd=math.nan if outcome is None else outcome.scale,
        column=column,
        spells=lambda: spells_of(rows.table, schema).take(rows.training_indices),
        remember=lambda name, compute: rows.remember((name, weight_unit), compute),
    )
    return schema.family.likelihood(site_rows)


def score_products(rows: Rows, likelihood: Likelihood, coef: np.ndarray, weight_unit: float | None) -> np.ndarray:
    """Return the summed outer products of each patient's score, which are the middle of a sandwich.

    A frequency weight w makes w copies of a row. Under `groups` they are all one patient's. Without groups each copy is
    a patient, so the row adds w times its product, and not w squared. A sampling weight, or a class's weight, makes no
    copies: it multiplies a patient's score. `weight_unit` is None unless the weights are sampling weights.
    """
    if rows.table.groups is not None:
        return likelihood.group_products(coef, likelihood.weights, rows.table.groups[rows.training_indices])
    if weight_unit is None:
        return likelihood.row_products(coef, likelihood.weights / np.sqrt(rows.frequency_weights))
    return likelihood.row_products(coef, likelihood.weights)
