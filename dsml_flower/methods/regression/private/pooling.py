"""One estimate from the last steps' gradients, and its covariance. All of it is in whitened terms.

Each gradient gives a one-step estimate. They share the sampling error, and have independent noise, so their weighted
mean has the sandwich's covariance plus that of the pooled noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.private.curvature import Curvature

_LONGEST_TRUSTED_STEP = 1.0  # by how much it changes the logarithm of a typical row's variance
_LARGEST_TRUSTED_EIGENVALUE = (
    3.5  # A larger one means that whitening failed, and that most rows have lost their weight.
)


class Measured(NamedTuple):
    """One step's noisy means over the patients, with the SD of the noise in each entry."""

    gradient: np.ndarray
    gradient_sd: float
    hessian: np.ndarray
    hessian_sd: float
    products: np.ndarray | None  # of the scores


class Pooled(NamedTuple):
    position: np.ndarray
    last_step: np.ndarray  # to it, from the mean of the positions at which the gradients were taken
    hessian: np.ndarray  # without the eigenvalues that are too small to trust
    of_sampling: np.ndarray  # the sandwich
    of_noise: np.ndarray  # the covariance that the noise adds
    of_swamped: np.ndarray  # the covariance that stands for what is not known along the swamped axes
    swamped_axes: np.ndarray  # orthonormal columns


def pool(
    measurements: Sequence[tuple[np.ndarray, Measured]], n_patients: float, bend: float, swamped_sd: float
) -> Pooled:
    """Pool what was measured at each position. `Descent` explains `bend` and `swamped_sd`."""
    positions = np.array([position for position, _ in measurements])
    steps = [measured for _, measured in measurements]
    hessian_precisions = np.array([step.hessian_sd**-2 for step in steps])
    hessian = np.average([step.hessian for step in steps], axis=0, weights=hessian_precisions)
    curvature = Curvature.of(hessian, hessian_precisions.sum() ** -0.5)
    estimates = positions + np.array([step.gradient for step in steps]) @ curvature.inverse

    # A gradient from far away counts for less, since a step misses by the square of its length.
    noise_variances = np.array([step.gradient_sd**2 for step in steps])
    distances = estimates[-1] - positions
    squared_lengths = np.sum(distances**2, axis=1)
    misses = bend * np.sum(distances @ curvature.matrix * distances, axis=1) / 2 / np.sqrt(len(hessian))
    weights = 1 / (noise_variances + misses**2 + curvature.noise_sd**2 * squared_lengths / 2)
    weights /= weights.sum()
    noise_variance = weights**2 @ noise_variances
    start = weights @ positions

    # Along a swamped axis the step is shrunk, as a normal prior would. That keeps noise out of the predictions.
    explained = (swamped_sd * curvature.eigenvalues) ** 2
    kept = np.where(curvature.swamped, explained / (explained + noise_variance), 1)
    last_step = curvature.axes * kept @ curvature.axes.T @ (weights @ estimates - start)

    # The Hessian's noise spoils a step in proportion to its length, also where the step could not be taken.
    has_settled = bend * np.sqrt(last_step @ curvature.matrix @ last_step) < _LONGEST_TRUSTED_STEP
    is_whitened = curvature.eigenvalues[-1] < _LARGEST_TRUSTED_EIGENVALUE
    swamped_axes = curvature.axes[:, curvature.swamped] if has_settled and is_whitened else curvature.axes
    squared_distance = last_step @ last_step + swamped_sd**2 * swamped_axes.shape[1]
    variance = noise_variance + (weights @ misses) ** 2 + curvature.noise_sd**2 * squared_distance / 2
    of_gradient = variance * np.eye(len(hessian)) + curvature.noise_sd**2 * np.outer(last_step, last_step) / 2

    bread = curvature.cautious_inverse
    meat = np.zeros_like(hessian) if steps[-1].products is None else steps[-1].products
    return Pooled(
        position=start + last_step,
        last_step=last_step,
        hessian=curvature.matrix,
        of_sampling=bread @ meat @ bread / n_patients,
        of_noise=bread @ of_gradient @ bread,
        of_swamped=swamped_sd**2 * swamped_axes @ swamped_axes.T,
        swamped_axes=swamped_axes,
    )
