"""A site's sums for the score test of proportional odds.

The wider model is logit P(class <= k) = x'b[k], where x ends in a 1. Its information is the expected one, which holds
no outcome. The observed one would give the products of the columns within each class, however small that is.
"""

import numpy as np

from dsml_flower.families.likelihoods.ordinal import OrdinalLikelihood, log_densities, log_probabilities
from dsml_flower.models.matrix import Matrix


def score_and_information(
    likelihood: OrdinalLikelihood, X: Matrix, coef: np.ndarray, columns: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return both where the odds are proportional, with these `coef`. The ones follow the `columns`."""
    linear_predictor, gaps = likelihood.predictors_at(coef)
    log_p = log_probabilities(linear_predictor, gaps)
    log_f = log_densities(linear_predictor, gaps)
    y = likelihood.y
    weights = likelihood.weights
    places = [*columns, X.width]
    n_cuts = len(log_f)

    def products(by_row: np.ndarray) -> np.ndarray:
        return X.products(weights * by_row)[np.ix_(places, places)]

    score = np.zeros((n_cuts, len(places)))
    information = np.zeros((n_cuts, len(places), n_cuts, len(places)))
    for cut in range(n_cuts):
        # These are the slopes of the log probabilities of the classes below and above the cut, but for a sign.
        below, above = np.exp(log_f[cut] - log_p[cut : cut + 2])
        by_row = weights * (below * (y == cut) - above * (y == cut + 1))
        score[cut] = np.append(X.by_group(np.zeros_like(y), by_row, 1)[0, columns], by_row.sum())
        information[cut, :, cut] = products(np.exp(log_f[cut]) * (below + above))
        if cut + 1 < n_cuts:
            between = -products(np.exp(log_f[cut + 1]) * above)
            information[cut, :, cut + 1] = between
            information[cut + 1, :, cut] = between
    return score.ravel(), information.reshape(score.size, score.size)


def without_own_intercept(score: np.ndarray, information: np.ndarray, n_cuts: int) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate the site's intercept, which moves all thresholds' intercepts alike."""
    width = len(score) // n_cuts
    shift = np.tile(np.eye(1, width, width - 1)[0], n_cuts)
    with_shift = information @ shift
    of_shift = shift @ with_shift
    if not of_shift > 0:  # The intercept fits every row.
        return 0 * score, 0 * information
    return score - with_shift * (shift @ score) / of_shift, information - np.outer(with_shift, with_shift) / of_shift
