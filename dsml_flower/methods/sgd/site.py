"""A site's half of one-shot SGD.

A site's coefficients are a weighted sum of its rows, so they can give a patient away. Where the disclosure rules judge
the masked total (`on_totals`), the coordinator checks that. Under its own rules, which is where `min_cell` is above 1,
the site trains only on values that several of its patients have.
"""

import zlib
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.common_values import COMMON_VALUES_ONLY
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.methods.regression.logistic import FLOOR, against_first_class, log_loss
from dsml_flower.methods.regression.messages import MAX_PARAMETERS, Quadratic
from dsml_flower.methods.regression.own_rows.site import likelihood_of, quadratic_model
from dsml_flower.methods.sgd.messages import (
    Coefficients,
    RunSGD,
    RunSGDWithCurvature,
    RunWeightedSGD,
    SGDSettings,
    WeightedCoefficients,
)
from dsml_flower.models.linear import Logistic
from dsml_flower.site.answers.leverage import require_low_leverage
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.table import Table

_SAMPLE_ROWS = 5_000  # About so many rows are enough to see divergence.
_LARGE = 8_000_000  # A matrix of so many cells does not fit in the processor's cache.
_MAX_LOSS_RATIO = 10  # A run has diverged if its loss grows by more than this factor.
_MAX_COEFFICIENT = 1e5  # It has also diverged if a coefficient reaches this.


class Examples(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray


def _precision(rows: Rows) -> type:
    """Return the type of float in which SGD reads the matrix.

    Beyond the cache, a pass waits for memory. Standardised values then go in 32 bits, and the sums stay in 64.
    """
    is_large = len(rows.y) * rows.design.width >= _LARGE
    return np.float32 if is_large and rows.design.scaled else np.float64


def _all_examples(rows: Rows) -> Examples:
    """Return all training rows, in the precision in which SGD is to read them."""

    def in_32_bits() -> np.ndarray:
        return rows.design.encode(without_thin_columns(rows.training, rows.min_cell), np.float32)[0]

    X = rows.X if _precision(rows) is np.float64 else rows.keep("X in 32 bits", in_32_bits)
    return Examples(X, rows.y, rows.weights)


def _examples_for_the_average(rows: Rows) -> Examples:
    """Return the examples from which coefficients may leave the site.

    Where the rules are for the total, the coordinator has judged them.
    """

    def under_own_rules() -> Examples:
        common = COMMON_VALUES_ONLY.applied_to(rows.training, rows.design, rows.min_cell)
        COMMON_VALUES_ONLY.require(common, rows.site.policy)
        _require_low_leverage(rows, common.table)
        X = rows.design.encode(common.table, _precision(rows))[0]
        return Examples(X, rows.y[common.positions], rows.weights[common.positions])

    if rows.min_cell > 1:
        return rows.keep("examples with common values", under_own_rules)
    _require_low_leverage(rows)
    return _all_examples(rows)


def descend(settings: SGDSettings, rows: Rows, examples: Examples, start: np.ndarray, server_round: int) -> np.ndarray:
    """Run SGD on the examples from `start`, and return the coefficients. Each site and round has its own shuffle."""
    from dsml_flower.trainers.sgd import run_sgd

    if not len(examples.y):  # The site has no patients, or a few that must look like none.
        return start
    site_seed = zlib.crc32(rows.site.name.encode(errors="replace"))
    coef = run_sgd(
        examples.X,
        examples.y,
        start,
        learning_rate=settings.learning_rate,
        epochs=settings.epochs,
        l2=settings.l2,
        weights=examples.weights,
        seed=(settings.seed, server_round, site_seed),
    )
    if _has_diverged(examples, start, coef, rows.outcome.count):
        raise RunError(f"SGD diverged with a learning rate of {settings.learning_rate:g}. Lower ⟦learning_rate⟧.")
    return coef


def _has_diverged(examples: Examples, start: np.ndarray, coef: np.ndarray, n_classes: int) -> bool:
    """Return whether SGD ended far worse than it began, judged on a sample of the rows.

    Logistic steps are bounded, so a rate that is far too high seldom overflows.
    """
    stride = max(1, len(examples.y) // _SAMPLE_ROWS)
    X, y, weights = (array[::stride] for array in examples)
    with np.errstate(all="ignore"):
        loss_before = log_loss(X, y, against_first_class(start), weights) / weights.sum()
        loss_after = log_loss(X, y, against_first_class(coef), weights) / weights.sum()
    loss_of_guessing = np.log(n_classes)
    max_loss = _MAX_LOSS_RATIO * max(loss_before, loss_of_guessing)
    is_sound = loss_after <= max_loss and np.abs(coef).max() < _MAX_COEFFICIENT  # A NaN fails both tests.
    return not is_sound


@trains_alone(SGDSettings)
def fit_alone(settings: SGDSettings, rows: Rows) -> Logistic:
    start = np.zeros((rows.outcome.n_linear_predictors, rows.design.width + 1))
    return Logistic(descend(settings, rows, _all_examples(rows), start, server_round=1))


def _require_low_leverage(rows: Rows, trained_on: Table | None = None) -> None:
    """Refuse a design in which a patient stands alone.

    The coefficients are a weighted sum of the rows, so their signs can give such a patient's class.
    Plain SGD stays the way for a site with too few rows for a Hessian, so such a site is not judged.
    """
    if rows.on_totals or rows.site.average_only or (trained_on is not None and not trained_on.n_rows):
        return
    columns = rows.design.width + 1
    if columns <= MAX_PARAMETERS and NARROW_HESSIAN.allows(Hessian(columns, rows.sizes), rows.site.policy):
        require_low_leverage(rows, trained_on)


@handles(RunSGD)
def run_sgd(request: RunSGD, rows: Rows) -> Coefficients:
    """Send the coefficients that SGD reaches."""
    is_plain_mean = not rows.header.weighted
    if rows.on_totals and is_plain_mean and FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy):
        # A site of a few patients must look like one of none, which sends zeros.
        return Coefficients(rows=len(rows.y), coef=np.zeros(request.coef.shape))
    coef = descend(request.settings, rows, _examples_for_the_average(rows), request.coef, request.round)
    return Coefficients(rows=len(rows.y), coef=coef)


@handles(RunWeightedSGD)
def run_weighted_sgd(request: RunWeightedSGD, rows: Rows) -> WeightedCoefficients:
    """Send the coefficients times the mean frequency weight, so that the site counts by its total weight."""
    coef = descend(request.settings, rows, _examples_for_the_average(rows), request.coef, request.round)
    mean_weight = rows.frequency_weights.mean(keepdims=True)
    return WeightedCoefficients(rows=len(rows.y), coef=mean_weight * coef, mean_weight=mean_weight)


@handles(RunSGDWithCurvature)
def run_sgd_with_curvature(request: RunSGDWithCurvature, rows: Rows) -> Quadratic:
    """Send a quadratic model of the site's loss, about the coefficients that SGD reaches."""
    coef = descend(request.settings, rows, _all_examples(rows), request.coef, request.round)
    coef = against_first_class(coef)
    hessian, moment = quadratic_model(coef, likelihood_of(rows).derivatives(coef, FLOOR))
    return Quadratic(rows=len(rows.y), hessian=hessian, moment=moment)
