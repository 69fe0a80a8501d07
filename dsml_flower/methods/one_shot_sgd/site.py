"""A site's half of one-shot SGD."""

import zlib

import numpy as np

from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.methods.one_shot_sgd.messages import (
    Coefficients,
    RunSGD,
    RunSGDWithCurvature,
    RunWeightedSGD,
    SGDSettings,
    WeightedCoefficients,
)
from dsml_flower.methods.regression.logistic import FLOOR, against_first_class, log_loss
from dsml_flower.methods.regression.messages import MAX_PARAMETERS, Quadratic
from dsml_flower.methods.regression.site import family_of, quadratic_model
from dsml_flower.models.predictors import Logistic
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.leverage import require_low_leverage
from dsml_flower.site.site import Rows
from dsml_flower.wording.errors import RunError

_SAMPLE_ROWS = 5_000
_LARGE = 8_000_000  # cells


def _matrix(rows: Rows) -> np.ndarray:
    """Beyond the cache, a pass waits for memory. Standardised values then go in 32 bits, and the sums stay in 64."""
    if len(rows.y) * rows.design.width < _LARGE or not rows.design.scaled:
        return rows.X
    return rows.keep(
        "X in 32 bits", lambda: rows.design.encode(without_thin_columns(rows.training, rows.least), np.float32)[0]
    )


def descend(settings: SGDSettings, rows: Rows, start: np.ndarray, server_round: int) -> np.ndarray:
    from dsml_flower.trainers.sgd import run_sgd

    seed = (settings.seed, server_round, zlib.crc32(rows.site.name.encode(errors="replace")))
    rate, epochs = settings.learning_rate, settings.epochs
    X = _matrix(rows)
    coef = run_sgd(X, rows.y, start, learning_rate=rate, epochs=epochs, l2=settings.l2, weights=rows.weights, seed=seed)
    # Logistic steps are bounded, so a rate that is far too high seldom overflows. It ends far worse than it began.
    sample = slice(None, None, max(1, len(rows.y) // _SAMPLE_ROWS))
    X, y, weights = X[sample], rows.y[sample], rows.weights[sample]
    with np.errstate(all="ignore"):
        before, after = (log_loss(X, y, against_first_class(at), weights) / weights.sum() for at in (start, coef))
    if not (after <= 10 * max(before, np.log(rows.outcome.count)) and np.abs(coef).max() < 1e5):
        raise RunError(f"SGD diverged with a learning rate of {rate:g}. Lower ⟦learning_rate⟧.")
    return coef


@trains_alone(SGDSettings)
def fit_alone(settings: SGDSettings, rows: Rows) -> Logistic:
    return Logistic(descend(settings, rows, np.zeros((rows.outcome.functions, rows.design.width + 1)), 1))


def _require_low_leverage(rows: Rows) -> None:
    """The coefficients are a weighted sum of the rows, so their signs can give a lone patient's class.

    Plain SGD stays the way for a site with a rare level, or with too few rows for a Hessian, so neither is judged.
    """
    if rows.on_totals or rows.site.average_only:
        return
    columns = rows.design.width + 1
    if columns <= MAX_PARAMETERS and NARROW_HESSIAN.allows(Hessian(columns, rows.sizes), rows.site.policy):
        require_low_leverage(rows, but_rare_columns=True)


@handles(RunSGD)
def run_sgd(request: RunSGD, rows: Rows) -> Coefficients:
    _require_low_leverage(rows)
    if rows.on_totals and not rows.header.weighted and FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy):
        return Coefficients(rows=len(rows.y), coef=np.zeros(request.coef.shape))  # as a site of no rows sends
    return Coefficients(rows=len(rows.y), coef=descend(request.settings, rows, request.coef, request.round))


@handles(RunWeightedSGD)
def run_weighted_sgd(request: RunWeightedSGD, rows: Rows) -> WeightedCoefficients:
    _require_low_leverage(rows)
    coef, copies = descend(request.settings, rows, request.coef, request.round), rows.copies.mean(keepdims=True)
    return WeightedCoefficients(rows=len(rows.y), coef=copies * coef, copies=copies)


@handles(RunSGDWithCurvature)
def run_sgd_with_curvature(request: RunSGDWithCurvature, rows: Rows) -> Quadratic:
    coef = descend(request.settings, rows, request.coef, request.round)
    coef = against_first_class(coef)
    hessian, moment = quadratic_model(coef, family_of(rows).derivatives(coef, FLOOR))
    return Quadratic(rows=len(rows.y), hessian=hessian, moment=moment)
