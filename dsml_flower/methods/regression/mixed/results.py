"""What a mixed model's fit says of its random effects, in the columns' and the outcome's own units."""

from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed.scatter import Scatter

Approximation = Literal["exact", "quadrature", "laplace"]


class Component(NamedTuple):
    """One random term. Its intercept is for where its slopes' columns are 0, or at their reference levels."""

    group: str
    names: tuple[str, ...]
    covariance: np.ndarray
    n_groups: int  # that have a training row
    is_singular: bool  # It is on the boundary, as with a variance of 0 or a correlation of ±1.

    @property
    def sds(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    @property
    def correlations(self) -> np.ndarray:
        """A correlation is NaN where either effect does not vary."""
        sds = np.where(self.sds > 0, self.sds, np.nan)
        return np.clip(self.covariance / np.outer(sds, sds), -1, 1)


class Satterthwaite(NamedTuple):
    """The df of a linear mixed model's t and F statistics, from how uncertain the fixed effects' covariance is."""

    covariance: np.ndarray  # of the fixed effects
    gradients: np.ndarray  # of that covariance, in each parameter of the variances
    variance_covariance: np.ndarray  # of those parameters
    residual_df: float

    def of(self, contrasts: np.ndarray) -> float:
        """Return the df of one contrast, or the denominator's for several (Fai and Cornelius, 1996)."""
        contrasts = np.atleast_2d(contrasts)
        axes = np.linalg.eigh(contrasts @ self.covariance @ contrasts.T)[1]
        each = np.array([self._of_one(contrast) for contrast in axes.T @ contrasts])
        if each.min() <= 2:  # The statistic then has no mean to match.
            return float(each.min())
        mean = (each / (each - 2)).sum()
        return float(2 * mean / (mean - len(each)))

    def _of_one(self, contrast: np.ndarray) -> float:
        gradient = self.gradients @ contrast @ contrast
        uncertainty = gradient @ self.variance_covariance @ gradient
        if not uncertainty > 0:
            return self.residual_df
        return float(np.clip(2 * (contrast @ self.covariance @ contrast) ** 2 / uncertainty, 1, self.residual_df))


class RandomEffects(NamedTuple):
    components: tuple[Component, ...]
    residual_sd: float | None  # of a measurement
    approximation: Approximation
    nodes: int  # 0 if the likelihood is exact, and 1 for Laplace's approximation
    reml: bool
    parameters: np.ndarray  # each component's lower triangle, row by row, and then any residual variance
    parameter_covariance: np.ndarray  # On the boundary it is that along the boundary, so a variance of 0 has none.
    cross_covariance: np.ndarray  # of the fitted fixed effects with the parameters
    df: Satterthwaite | None
    scatters: tuple[Scatter, ...]  # of each component's effects in turn
    pearson: float = 0.0  # Pearson's chi-squared of a count, at the effects' modes
    deviance: float = 0.0  # of a count's rows, with what the effects add to it
    is_banded: bool = False  # Some groups were weighed as of their band's mean size.
