"""What a model predicts for each row, and how that moves with its parameters."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.families import Family
from dsml_flower.families.likelihoods.binomial import log_probabilities
from dsml_flower.families.links import Link
from dsml_flower.models.matrix import Matrix
from dsml_flower.models.probabilities import expit
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.random_design import random_columns, random_matrix, to_own_units
from dsml_flower.tables.table import Table

_STEP = 1e-5  # of a central difference. It leaves about ten correct digits.
_REACH = 7.0  # standard deviations, beyond which a random effect has no weight
_WIDEST_SPACING = 0.5  # of the trapezoid rule's points, in standard deviations


class Predictions(NamedTuple):
    means: np.ndarray  # (outputs, rows): each class's probability, or the mean for one unit of exposure
    gradients: np.ndarray  # (outputs, parameters): of their weighted sum


def predictions(X: Matrix, coef: np.ndarray, weights: np.ndarray, family: Family) -> Predictions:
    """Return the predictions of a model without random effects. The gradients are in the order of `coef.ravel()`."""
    extra = slice(X.width, -1)
    linear_predictor = X.times(np.delete(coef, extra, axis=1))
    if family.is_ordered or coef[:, extra].size:
        means, slopes, by_extra = family.mean_terms(linear_predictor[0], coef[0, extra])
        gradients = [
            np.insert(weighted_sum(X, weights * slope), X.width, weights @ of_extra)
            for slope, of_extra in zip(slopes, by_extra, strict=True)
        ]
        return Predictions(means, np.array(gradients))
    if family.predicts_classes:
        means, slopes = _probabilities(linear_predictor)
    else:
        means, slopes = _means(linear_predictor, family.link)
    gradients = [np.concatenate([weighted_sum(X, weights * slope) for slope in by_function]) for by_function in slopes]
    return Predictions(means, np.array(gradients))


def weighted_sum(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of the rows, with that of the ones last."""
    one_group = np.zeros(X.n_rows, np.int64)
    return np.append(X.by_group(one_group, weights, 1), weights.sum())


def _probabilities(linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's probability, and its slope in each function, shaped (classes, functions, rows)."""
    probabilities = np.exp(log_probabilities(linear_predictor))
    is_own_function = np.eye(len(probabilities))[:, 1:, None]
    return probabilities, probabilities[:, None] * (is_own_function - probabilities[1:])


def _means(linear_predictor: np.ndarray, link: Link) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and its slope. A link gives only its inverse, so the slope is a central difference."""
    rise = link.finite_inverse(linear_predictor + _STEP) - link.finite_inverse(linear_predictor - _STEP)
    return link.finite_inverse(linear_predictor), (rise / (2 * _STEP))[None]


def variance_terms(table: Table, design: Design, references: Mapping[str, int]) -> np.ndarray:
    """Return what each row multiplies the random effects' variances and covariances by, to have its own variance.

    It is shaped (rows, parameters), with each random term's lower triangle in turn, in the columns' own units.
    """
    blocks = []
    for term in design.random:
        columns = random_columns(term, design, references)
        Z = random_matrix(columns, design, table) @ np.linalg.inv(to_own_units(columns))
        first, second = np.tril_indices(len(columns))
        blocks.append(Z[:, first] * Z[:, second] * np.where(first == second, 1, 2))
    return np.hstack(blocks)


def marginal_predictions(
    X: Matrix, coef: np.ndarray, weights: np.ndarray, family: Family, terms: np.ndarray, variances: np.ndarray
) -> Predictions:
    """Return the predictions averaged over normal random effects, for two classes or a log link.

    `terms` are the `variance_terms`. The gradients are in the coefficients, and then in the `variances`. A mean's
    slope in its row's variance is half its second derivative in the linear predictor.
    """
    linear_predictor = X.times(coef)[0]
    row_variances = np.maximum(terms @ variances, 0)
    if family.predicts_classes:
        mean, slope, curvature = _logistic_normal(linear_predictor, np.sqrt(row_variances))
    else:
        mean = slope = curvature = family.link.finite_inverse(linear_predictor + row_variances / 2)
    gradient = np.append(weighted_sum(X, weights * slope), weights * curvature / 2 @ terms)
    if family.predicts_classes:
        return Predictions(np.array([1 - mean, mean]), np.array([-gradient, gradient]))
    return Predictions(mean[None], gradient[None])


def _logistic_normal(centres: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Return the means of the logistic function and of its first two derivatives, over normal log odds.

    The trapezoid rule gives eight digits once its points are at most one unit of log odds apart. Gauss and Hermite's
    would lose them at a large SD.
    """
    spacing = _WIDEST_SPACING / max(1.0, _WIDEST_SPACING * sds.max())
    points = np.linspace(-_REACH, _REACH, 2 * math.ceil(_REACH / spacing) + 1)
    densities = np.exp(-(points**2) / 2)
    means = np.zeros((3, len(centres)))
    for point, share in zip(points, densities / densities.sum(), strict=True):
        p = expit(centres + sds * point)
        slope = p * (1 - p)
        means += share * np.array([p, slope, slope * (1 - 2 * p)])
    return means
