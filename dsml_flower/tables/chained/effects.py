"""Drawing the random intercepts of a site and of its clusters, given a column's observed values there.

For a measurement their distribution is normal. For classes it is taken as normal about its mode (Laplace's
approximation). A site or a cluster without an observed value draws from the distribution of them all.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.tables.chained.frame import sums_by
from dsml_flower.tables.chained.layout import Parameters
from dsml_flower.tables.chained.responses import Normal, Response, correlation_of_effects

_MAX_NEWTON_STEPS = 20
_MAX_STEP = 2.0  # in log odds. Newton's method can overshoot where a class is rare.
_LAST_STEP = 0.1  # What remains after so small a step is about its square.


class Effects(NamedTuple):
    """The intercepts for each line of a column. They never leave the site."""

    site: np.ndarray
    clusters: np.ndarray | None  # with a row for each cluster

    def of_units(self, clusters: np.ndarray) -> np.ndarray:
        """Return what they add to the linear predictors of units in these clusters."""
        if self.clusters is None:
            return self.site[:, None]
        return (self.site + self.clusters)[clusters].T


class Observed(NamedTuple):
    """The units in which a column is observed."""

    lines: np.ndarray
    linear_predictor: np.ndarray  # without the effects
    clusters: np.ndarray


def drawn_effects(
    observed: Observed, response: Response, parameters: Parameters, start: Effects, random: np.random.Generator
) -> Effects:
    """Draw the effects. The search for their mode begins at `start`."""
    conditional = _Conditional(observed, response, parameters, start)
    if not isinstance(response, Normal):
        mode = start
        for _ in range(_MAX_NEWTON_STEPS):
            mode, step_size = _towards(mode, conditional.effects())
            if step_size < _LAST_STEP:
                break
            conditional = _Conditional(observed, response, parameters, mode)
    return conditional.effects(random)


def _towards(old: Effects, new: Effects) -> tuple[Effects, float]:
    """Return the effects after a step of limited size, and the size of the whole step."""
    site_step = new.site - old.site
    size = float(np.abs(site_step).max())
    site = old.site + np.clip(site_step, -_MAX_STEP, _MAX_STEP)
    if old.clusters is None or new.clusters is None:
        return Effects(site, None), size
    cluster_steps = new.clusters - old.clusters
    size = max(size, float(np.abs(cluster_steps).max(initial=0)))
    return Effects(site, old.clusters + np.clip(cluster_steps, -_MAX_STEP, _MAX_STEP)), size


class _Conditional:
    """The normal distribution of the effects that the likelihood gives, when it is expanded about `point`.

    A normal distribution is held as its precision, and its *target*, which is the precision times the mean.
    """

    def __init__(self, observed: Observed, response: Response, parameters: Parameters, point: Effects) -> None:
        n_lines = len(point.site)
        prior_precision = np.linalg.inv(correlation_of_effects(n_lines))
        mean = response.mean(observed.linear_predictor + point.of_units(observed.clusters))
        scores = (observed.lines - mean) / response.sd**2
        weights = response.variance(mean) / response.sd**2

        self._cluster_covariance = None
        if point.clusters is None:
            information = weights.sum(axis=2)
            self._site_target = scores.sum(axis=1) + information @ point.site
        else:
            n_clusters = len(point.clusters)
            by_cluster = sums_by(observed.clusters, weights.reshape(n_lines**2, -1), n_clusters)
            self._cluster_information = by_cluster.T.reshape(n_clusters, n_lines, n_lines)
            self._cluster_targets = sums_by(observed.clusters, scores, n_clusters).T
            self._cluster_targets += _times(self._cluster_information, point.site + point.clusters)
            self._cluster_covariance = _inverses(self._cluster_information + prior_precision / parameters.cluster_sd**2)
            # What a cluster's own effect can explain tells nothing of the site's.
            unexplained = np.eye(n_lines) - self._cluster_information @ self._cluster_covariance
            information = (unexplained @ self._cluster_information).sum(axis=0)
            self._site_target = _times(unexplained, self._cluster_targets).sum(axis=0)

        self._site_covariance = None
        if parameters.site_sd > 0:
            self._site_covariance = np.linalg.inv(information + prior_precision / parameters.site_sd**2)

    def effects(self, random: np.random.Generator | None = None) -> Effects:
        """Return their mode or, with a generator, a draw."""
        site = np.zeros(len(self._site_target))
        if self._site_covariance is not None:
            site = _normal(self._site_covariance, self._site_target, random)
        if self._cluster_covariance is None:
            return Effects(site, None)
        targets = self._cluster_targets - self._cluster_information @ site
        return Effects(site, _normal(self._cluster_covariance, targets, random))


def _normal(covariance: np.ndarray, target: np.ndarray, random: np.random.Generator | None) -> np.ndarray:
    mean = _times(covariance, target)
    if random is None:
        return mean
    root = np.sqrt(covariance) if covariance.shape[-1] == 1 else np.linalg.cholesky(covariance)
    return mean + _times(root, random.standard_normal(mean.shape))


def _inverses(matrices: np.ndarray) -> np.ndarray:
    """Invert each matrix. LAPACK is slow for many that are single numbers."""
    return 1 / matrices if matrices.shape[-1] == 1 else np.linalg.inv(matrices)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ab,...b->...a", matrices, vectors)
