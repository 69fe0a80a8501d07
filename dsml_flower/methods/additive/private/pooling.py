"""The most probable curves, given every noisy gradient so far and the smoothness priors.

Near the best model, a gradient is the Hessian times the way that is left to go. So each noisy one measures the same
thing from another place, and all can be pooled. Each has noise of its own, and all share the sampling error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.fitting.smoothness import Smoothness
from dsml_flower.methods.additive.private.curvature import Hessian

_UPDATES_OF_SMOOTHNESS = 2  # for each step
_SD_OF_MEAN_SCORE = 1.0  # about its start, before any gradient


class Point(NamedTuple):
    values: list[np.ndarray]  # (cells, functions) for each column
    intercepts: np.ndarray


class BandSums(NamedTuple):
    """One noisy total by band. The lists are by column."""

    bands: list[np.ndarray]  # of each cell
    sums: list[np.ndarray]  # (bands, functions)
    noise_sds: np.ndarray  # by column
    total: np.ndarray  # over all patients
    sd_of_total: float


class Gradient(NamedTuple):
    at: Point
    by_band: BandSums
    weight: float  # It starts at 1, and falls as the fit moves on.


class _Evidence(NamedTuple):
    """What the gradients say of one column: with Hessian H, its values v pull by `pull` - `trust` H v."""

    pull: np.ndarray  # (functions, cells, 1)
    trust: np.ndarray  # (functions, cells, cells)


def most_probable(
    gradients: Sequence[Gradient], hessian: Hessian, dispersion: float, smoothness: Smoothness, max_variance: float
) -> list[np.ndarray]:
    """Return each column's posterior mean, and move the priors' variances towards the most likely ones."""
    evidence = _pooled(gradients, hessian, dispersion)
    for _ in range(_UPDATES_OF_SMOOTHNESS):
        covariances = smoothness.covariances(1.0)
        lowered = hessian.times(_solve(evidence, hessian, covariances))
        pulls = []
        precisions = []
        for (pull, trust), block, covariance, change in zip(
            evidence, hessian.blocks, covariances, lowered, strict=True
        ):
            pulls.append((pull - trust @ change.T[..., None])[..., 0].T)
            precision = trust @ block
            precisions.append(np.linalg.solve(np.eye(len(change)) + precision @ covariance, precision).sum(axis=0))
        smoothness.update(pulls, precisions, 1.0)
        smoothness.variances = [np.minimum(variances, max_variance) for variances in smoothness.variances]
    return _solve(evidence, hessian, smoothness.covariances(1.0))


def _pooled(gradients: Sequence[Gradient], hessian: Hessian, dispersion: float) -> list[_Evidence]:
    lowered = [hessian.times(gradient.at.values) for gradient in gradients]
    weights = np.array([gradient.weight for gradient in gradients])
    evidence = []
    for term, (curvature, block) in enumerate(zip(hessian.by_cell, hessian.blocks, strict=True)):
        precisions = np.array([gradient.by_band.noise_sds[term] ** -2 for gradient in gradients])
        # So scaled, the weights add up to the precision that their weighted mean has.
        precisions *= weights * (weights @ precisions) / (weights**2 @ precisions)
        information = np.zeros(block.shape[1:])
        weighted_sums = np.zeros(curvature.shape)
        for gradient, change, precision in zip(gradients, lowered, precisions, strict=True):
            by_band = gradient.by_band
            in_band = (by_band.bands[term] == np.arange(len(by_band.sums[term]))[:, None]).astype(float)
            of_intercepts = curvature * by_band.total / hessian.total
            at_zero = by_band.sums[term] + in_band @ (change[term] - of_intercepts)
            information += precision * in_band.T @ in_band
            weighted_sums += precision * in_band.T @ at_zero
        # The sampling error has the covariance of the block times the dispersion.
        gain = np.linalg.solve(np.eye(len(curvature)) + dispersion * block @ information, block)
        evidence.append(_Evidence(gain @ weighted_sums.T[..., None], gain @ information))
    return evidence


def _solve(evidence: Sequence[_Evidence], hessian: Hessian, covariances: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the values that are their prior covariance times their pull. Woodbury's identity adds the overlap."""
    solutions = []
    for term, ((pull, trust), covariance) in enumerate(zip(evidence, covariances, strict=True)):
        system = np.eye(len(covariance)) + hessian.damping[term] * covariance @ trust @ hessian.blocks[term]
        targets = np.concatenate([pull, trust @ hessian.loadings[term][..., None]], axis=2)
        solutions.append(np.linalg.solve(system, covariance @ targets))
    along = [np.einsum("fc,fck->fk", *pair) for pair in zip(hessian.loadings, solutions, strict=True)]
    alone, response = np.transpose(along, (2, 1, 0))[..., None]  # each (functions, columns, 1)
    coupled = hessian.coupling @ np.linalg.solve(np.eye(len(evidence)) + response * hessian.coupling, alone)
    return [(own[..., 0] - own[..., 1] * coupled[:, term]).T for term, own in enumerate(solutions)]


def mean_score(gradients: Sequence[Gradient], hessian: Hessian, start: np.ndarray) -> np.ndarray:
    """Return the precision-weighted mean of where each gradient's total points, and of the start."""
    scores = [start]
    precisions = [np.full(len(start), _SD_OF_MEAN_SCORE**-2)]
    for at, by_band, weight in gradients:
        scores.append(at.intercepts + hessian.mean_of(at.values) + by_band.total / hessian.total)
        precisions.append(weight * np.square(hessian.total / by_band.sd_of_total))
    return np.average(scores, axis=0, weights=precisions)
