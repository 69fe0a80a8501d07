"""What can be made of a noisy Hessian. Whitening has put its eigenvalues near 1, or below that for rare levels."""

from typing import NamedTuple

import numpy as np

_MARGIN = 1.2  # standard deviations of an entry's noise, beyond the largest eigenvalue that noise alone tends to have
# The most that is believed of the squared distance of the eigenvalues' mean from 1, and of their variance.
_MOST_OF_LEVEL = 0.1
_MOST_OF_SPREAD = 0.3
_MOST_CAUTION = 0.04  # For a standard error, an eigenvalue is lowered by its noise, but by no more than this part.
_LEAST_EIGENVALUE = 1e-4  # The sites round their products, so nothing smaller is known even without noise.


def symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


def noise_edge(noise_sd: float, size: int | np.ndarray) -> float | np.ndarray:
    """Return the largest eigenvalue of a symmetrised matrix of noise, by Wigner's law."""
    return np.maximum(noise_sd * np.sqrt(2 * size), _LEAST_EIGENVALUE)


def with_floor(matrix: np.ndarray, floor: float, power: float = 1.0) -> np.ndarray:
    """Return a power of the matrix, with no eigenvalue taken to be below the floor."""
    eigenvalues, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(eigenvalues, floor) ** power @ axes.T


def denoised(matrix: np.ndarray, noise_sd: float) -> np.ndarray:
    """Shrink a matrix that was expected to be the identity, by as much as noise explains its distance from that."""
    size = len(matrix)
    edge = noise_edge(noise_sd, size)
    eigenvalues, axes = np.linalg.eigh(matrix)
    observed_level = eigenvalues.mean()
    level = 1 + (observed_level - 1) * _signal_share((observed_level - 1) ** 2, 2 * noise_sd**2 / size, _MOST_OF_LEVEL)
    deviations = eigenvalues - observed_level
    shrunk = level + deviations * _signal_share(np.mean(deviations**2), noise_sd**2 * size / 2, _MOST_OF_SPREAD)
    # An eigenvalue that stands out from the noise is kept. A step along its axis would otherwise overshoot.
    stands_out = deviations > edge + 2 * noise_sd
    shrunk[stands_out] = np.maximum(shrunk, eigenvalues - edge / 2)[stands_out]
    return axes * np.maximum(shrunk, min(edge / 2, 0.5)) @ axes.T


def shrunk_gradient(gradient: np.ndarray, noise_sd: float) -> np.ndarray:
    """Shrink as James and Stein do, and by one SD more, so that noise alone seldom moves the coefficients."""
    return gradient * _signal_share(np.mean(gradient**2), noise_sd**2 * (1 + np.sqrt(2 / len(gradient))))


def _signal_share(observed_variance: float, noise_variance: float, most_signal: float = np.inf) -> float:
    signal_variance = min(max(observed_variance - noise_variance, 0), most_signal)
    return signal_variance / (signal_variance + noise_variance)


class Curvature(NamedTuple):
    """A noisy Hessian, by its axes. Along a `swamped` axis it cannot be told from 0."""

    eigenvalues: np.ndarray  # A swamped axis has the noise's, which damps the steps along it.
    axes: np.ndarray
    swamped: np.ndarray
    noise_sd: float  # of an entry on the diagonal

    @classmethod
    def of(cls, hessian: np.ndarray, noise_sd: float) -> "Curvature":
        """The k smallest eigenvalues are swamped if a block of noise of that size could have made them."""
        eigenvalues, axes = np.linalg.eigh(hessian)
        ranks = np.arange(1, len(hessian) + 1)
        limits = np.asarray(noise_edge(noise_sd, ranks)) + _MARGIN * noise_sd
        n_swamped = ranks[eigenvalues < limits].max(initial=0)
        floor = limits[max(n_swamped - 1, 0)]
        return cls(np.maximum(eigenvalues, floor), axes, ranks <= n_swamped, noise_sd)

    @property
    def matrix(self) -> np.ndarray:
        return self.axes * self.eigenvalues @ self.axes.T

    @property
    def inverse(self) -> np.ndarray:
        return self.axes / self.eigenvalues @ self.axes.T

    @property
    def cautious_inverse(self) -> np.ndarray:
        """The inverse for standard errors, which is a little too large, as they are themselves noisy.

        Noise also pushes each eigenvalue away from the smaller ones. That is undone, if it is the greater fault.
        """
        edges = self.noise_sd * np.sqrt(2 * np.arange(1, len(self.axes) + 1))
        unpushed = (self.eigenvalues + np.sqrt(np.maximum(self.eigenvalues**2 - edges**2, 0))) / 2
        lowered = self.eigenvalues - np.minimum(self.noise_sd, _MOST_CAUTION * self.eigenvalues)
        return self.axes / np.minimum(unpushed, lowered) @ self.axes.T
