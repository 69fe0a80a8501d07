"""How much of each component each term has, by the marginal likelihood of its cells' totals.

The update is that of MacKay (1992), and of Wood and Fasiolo (2017): a variance becomes the fitted component's square
over its degrees of freedom. Each is drawn towards the like components of the other terms, which steadies a small table.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dsml_flower.methods.additive.fitting.priors import Prior

_BORROWED_FREEDOM = 2.5  # The other terms count for so many degrees of freedom.
_FIRST_VARIANCE = 0.01  # in units of the outcome's variance, or of squared log odds
_FIRST_TOTAL_VARIANCE = 0.4  # of all columns. From a higher start, a wide table's noise would not shrink in time.
_FIRST_SHARES = {"spike": 0.1}  # Spikes have many degrees of freedom, and so take a long time to shrink.
_MAX_VARIANCE = 25.0  # Without a limit, a column that separates the classes would run to infinity.
_MIN_VARIANCE = 1e-12


class Smoothness:
    """The terms' priors, with a variance for each component."""

    def __init__(self) -> None:
        self.priors: list[Prior] = []
        self.variances: list[np.ndarray] = []
        self.freedom: list[float] = []  # each term's effective degrees of freedom

    def add(self, prior: Prior, among: int = 1) -> None:
        """Add a term, which is one `among` so many that nothing is known of yet."""
        first = min(_FIRST_VARIANCE, _FIRST_TOTAL_VARIANCE / among)
        self.priors.append(prior)
        self.variances.append(np.array([first * _FIRST_SHARES.get(name, 1) for name in prior.names]))
        self.freedom.append(0.0)

    def covariances(self, dispersion: float) -> list[np.ndarray]:
        """Return each term's prior covariance, in units of the dispersion."""
        return [
            np.tensordot(variances / dispersion, prior.components, axes=1)
            for prior, variances in zip(self.priors, self.variances, strict=True)
        ]

    def update(self, pulls: Sequence[np.ndarray], marginal_precisions: Sequence[np.ndarray], dispersion: float) -> None:
        """Move the variances towards the most likely ones, given a `Minimum` by term."""
        squares = []
        freedoms = []
        for prior, variances, pull, precision in zip(
            self.priors, self.variances, pulls, marginal_precisions, strict=True
        ):
            scales = variances / dispersion
            squares.append(scales**2 * np.einsum("mcf,cf->m", prior.components @ pull, pull))
            freedoms.append(scales * np.tensordot(prior.components, precision, axes=2))

        usual = self._usual_variances()
        for term, prior in enumerate(self.priors):
            borrowed = _BORROWED_FREEDOM * np.array([usual[name] for name in prior.names])
            variances = (squares[term] + borrowed) / (freedoms[term] + _BORROWED_FREEDOM)
            self.variances[term] = variances.clip(_MIN_VARIANCE, _MAX_VARIANCE)
            self.freedom[term] = float(freedoms[term].sum())

    def _usual_variances(self) -> dict[str, float]:
        """Return the geometric mean of each kind of component's variances."""
        by_name = defaultdict(list)
        for prior, variances in zip(self.priors, self.variances, strict=True):
            for name, variance in zip(prior.names, variances, strict=True):
                by_name[name].append(variance)
        return {name: float(np.exp(np.log(variances).mean())) for name, variances in by_name.items()}
