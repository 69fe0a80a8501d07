"""Noisy Newton steps (Avella-Medina, Bradshaw and Loh, 2023), on rows that are whitened as the fit goes on.

The first steps are cheap. They come near the solution, and each whitens the rows by its Hessian. The last steps have
most of the budget and keep one whitening, so that their totals can be pooled. `messages.py` explains the words.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.private import curvature
from dsml_flower.methods.regression.private.first_guess import first_guess
from dsml_flower.methods.regression.private.marginals import Marginals
from dsml_flower.methods.regression.private.messages import SHORT_SQUARE, Scores, SumScores
from dsml_flower.methods.regression.private.pooling import Measured, Pooled, pool
from dsml_flower.methods.regression.private.radius import next_radius
from dsml_flower.methods.regression.private.schedule import Shares, schedule_for
from dsml_flower.protocol.private_sites import PrivateSites

# These constants were chosen on made-up tables.
# A bound on the rows is widened if its noise would still do no harm, so that a large study is hardly weighted.
_ROOM_FOR_ROWS = 0.7
_HARMLESS_HESSIAN_NOISE = 0.12  # its largest eigenvalue
_HARMLESS_GRADIENT_NOISE = 0.25  # of the sampling error
_HARMLESS_PRODUCTS_NOISE = 0.03  # in an entry
# Otherwise it is a multiple of the rows' mean.
_LEVERAGE_OVER_MEAN = 1.4
_SQUARED_INFLUENCE_OVER_MEAN = 0.8
_RARE = 0.3  # A level is rare with less than this share of the patients, over the number of terms.
_LEVERAGE_FOR_A_TERM = 4  # Where there is room for more than this, a level must be rarer still.

_USUAL_RESIDUAL_BOUND = 3  # in SDs, where residuals are clipped at all
_FIRST_RADIUS = 2.0  # SDs of the outcome
_TOO_MANY_BEYOND = 2.8  # SDs of their noise
_LONGEST_STEP = 1.0  # by how much it changes the logarithm of a typical row's variance
_LARGEST_EFFECT = 1.5  # of a level that the noise swamps: on the log scale, or in SDs of the outcome
_TINY = 1e-12


class Descended(NamedTuple):
    """The estimate over the fitted columns. `pooled` has its covariance in whitened terms."""

    coef: np.ndarray
    whitening: np.ndarray
    pooled: Pooled
    variance: float  # of a typical row, as the family has it
    largest_residual: float | None  # beyond which a typical row's was clipped; None if none can have been


def _widened(usual: float, harmless: float) -> float:
    """Return a bound on the rows. A larger study spends its room on both: less weighting, and less noise."""
    return usual * max(harmless / usual, 1) ** _ROOM_FOR_ROWS


class Descent:
    """The state of a fit. Its vectors and matrices are over the fitted `columns`, and are means over the patients."""

    def __init__(self, sites: PrivateSites, columns: list[int], marginals: Marginals) -> None:
        self.sites = sites
        self.columns = columns
        self.n_patients = marginals.n_patients
        self.outcome_sd = marginals.outcome.sd
        self.score = score_of(sites.schema.family)

        usual_share = schedule_for(sites).settling_share("hessian")
        hessian_noise = sites.noise_sd(usual_share) * math.sqrt(2 * len(columns)) / self.n_patients
        harmless_leverage = _HARMLESS_HESSIAN_NOISE / hessian_noise
        n_terms = len(sites.schema.design.model_terms) + 1
        self.rare_share = _RARE / _widened(n_terms, harmless_leverage / _LEVERAGE_FOR_A_TERM)
        self.guess = first_guess(sites.schema, columns, marginals, self.rare_share)
        gram = self.guess.gram + self.guess.of_levels
        self.mean_leverage = float(np.trace(np.linalg.solve(gram, self.guess.gram)))
        self.max_leverage = _widened(_LEVERAGE_OVER_MEAN * self.mean_leverage, harmless_leverage)
        self.schedule = schedule_for(sites, hessian_emphasis=self.max_leverage / harmless_leverage)
        self.final_gradient_sd = sites.noise_sd(self.schedule.settling_share("gradient"))

        self.step = 0
        self.coef = self.guess.coef
        self.variance = self.guess.variance  # of a typical row, as the family has it
        self.whitening = curvature.with_floor(self.variance * gram, 0, -0.5)
        # The radius is `max_influence` times `residual_bound`, which the steps choose between these limits.
        self.least_bound, self.safe_bound = self._limits_of_residual_bound(marginals)
        first_bound = 1.0 if self.score.is_curved else _FIRST_RADIUS * self.outcome_sd
        self.residual_bound = float(np.clip(first_bound, self.least_bound, self.safe_bound))

    def _limits_of_residual_bound(self, marginals: Marginals) -> tuple[float, float]:
        """Return the least that makes sense, and the one that no residual should pass."""
        if self.score.reach_is_certain:
            return 1.0, 1.0
        schema = self.sites.schema
        low, high = self.sites.bounds[schema.design.feature(schema.outcome.column).name]
        if self.score.is_curved:
            return 1.0, max(high, 1.0)
        if marginals.outcome.seems_constant:  # All that it tells is then in a few patients who are elsewhere.
            return high - low, high - low
        return _TINY * (high - low), high - low

    def run(self) -> Descended:
        for shares in self.schedule.approach:
            self._come_nearer(self._measure(shares))
        origin = self.coef
        position = np.zeros(len(origin))  # The coefficients are origin + whitening @ position.
        measurements = []
        for shares in self.schedule.settling:
            measurements.append((position, self._measure(shares)))
            pooled = pool(measurements, self.n_patients, self._bend(), self._swamped_sd())
            step = pooled.position - position
            position = position + step / self._shortening(step @ pooled.hessian @ step)
            self.coef = origin + self.whitening @ position
        largest_residual = None
        if self.residual_bound < self.safe_bound:
            largest_residual = self.residual_bound * self.score.reach_at_variance(self.variance)
        coef = origin + self.whitening @ pooled.position
        if pooled.swamped_axes.shape[1] == len(coef):  # The steps have only followed the noise.
            coef = self.guess.coef
        return Descended(coef, self.whitening, pooled, self.variance, largest_residual)

    def _come_nearer(self, measured: Measured) -> None:
        """Take a damped Newton step, and whiten by its Hessian."""
        of_levels = self.variance * self.whitening.T @ self.guess.of_levels @ self.whitening
        metric = curvature.denoised(measured.hessian + of_levels, measured.hessian_sd)
        floor = min(float(curvature.noise_edge(measured.hessian_sd, len(metric))), 1)
        inverse = curvature.with_floor(metric - of_levels, floor, -1)
        step = inverse @ curvature.shrunk_gradient(measured.gradient, measured.gradient_sd)
        self.coef = self.coef + self.whitening @ step / self._shortening(step @ step)
        if self.score.is_curved:
            constant = np.linalg.solve(self.whitening, self.guess.constant)
            self.variance = max(float(constant @ metric @ constant), self.variance / math.e)
        self.whitening = self.whitening @ curvature.with_floor(metric, 0, -0.5)

    def _bend(self) -> float:
        """Return by how much a whitened step of length 1 changes the logarithm of a typical row's variance."""
        return self.score.bend_at_variance(self.variance) / math.sqrt(self.variance)

    def _shortening(self, squared_length: float) -> float:
        return max(self._bend() * math.sqrt(squared_length) / _LONGEST_STEP, 1)

    def _swamped_sd(self) -> float:
        """Return how far the truth may lie along an axis that the noise swamps."""
        unit = math.sqrt(self.variance) if self.score.is_curved else self.outcome_sd
        return _LARGEST_EFFECT * unit * math.sqrt(self.rare_share)

    def _harmless_radius(self) -> float:
        """Return the radius at which the noise is small in the gradient and in the products, for a dispersion of 1."""
        of_gradient = _HARMLESS_GRADIENT_NOISE * math.sqrt(self.n_patients) / self.final_gradient_sd
        products_sd = SHORT_SQUARE * self.sites.noise_sd(self.schedule.settling[-1]["products"])
        return min(of_gradient, math.sqrt(_HARMLESS_PRODUCTS_NOISE * self.n_patients / products_sd))

    def _max_influence(self) -> float:
        reach = self.score.reach_at_variance(self.variance)
        of_a_typical_row = reach * math.sqrt(_SQUARED_INFLUENCE_OVER_MEAN * self.mean_leverage / self.variance)
        harmless = self._harmless_radius() / (1 if self.score.reach_is_certain else _USUAL_RESIDUAL_BOUND)
        return _widened(of_a_typical_row, harmless)

    def _measure(self, shares: Shares) -> Measured:
        """Make one trip, and set the next radius by it."""
        among_all = np.eye(self.sites.schema.design.width + 1)[:, self.columns]
        max_influence = self._max_influence()
        request = SumScores(
            shares=shares,
            step=self.step,
            coef=among_all @ self.coef,
            whitening=among_all @ self.whitening,
            max_leverage=self.max_leverage,
            max_influence=max_influence,
            radius=max_influence * self.residual_bound,
        )
        total = self.sites.total(request)
        self.step += 1
        per_leverage = self.max_leverage / self.n_patients
        per_radius = request.radius / self.n_patients
        gradient_sd = per_radius * self.sites.noise_sd(shares["gradient"])
        if "sizes" in shares:
            self.residual_bound = self._next_residual_bound(total.sizes, shares)
        if "beyond" in shares and total.beyond[0] > _TOO_MANY_BEYOND * self.sites.noise_sd(shares["beyond"]):
            # The histogram missed a group of patients. Only the bounds say how far out they are, and so how wrong
            # this gradient is.
            clipped_off = total.beyond[0] * max_influence * (self.safe_bound - self.residual_bound) / self.n_patients
            gradient_sd = math.hypot(gradient_sd, clipped_off)
            self.residual_bound = self.safe_bound
        return Measured(
            gradient=per_radius * total.gradient,
            gradient_sd=gradient_sd,
            hessian=per_leverage * curvature.symmetric(total.hessian),
            hessian_sd=per_leverage * self.sites.noise_sd(shares["hessian"]),
            products=self._products(total, request) if "products" in shares else None,
        )

    def _next_residual_bound(self, sizes: np.ndarray, shares: Shares) -> float:
        is_for_settling = self.step == len(self.schedule.approach)
        gradient_sd = self.final_gradient_sd if is_for_settling else self.sites.noise_sd(shares["gradient"])
        sizes_sd = self.sites.noise_sd(shares["sizes"])
        factor = next_radius(sizes, sizes_sd, self.n_patients, gradient_sd, self.safe_bound / self.residual_bound)
        return float(np.clip(factor * self.residual_bound, self.least_bound, self.safe_bound))

    def _products(self, total: Scores, request: SumScores) -> np.ndarray:
        """Return the mean product of the scores. What the shorter radius took is given back in proportion."""
        products = SHORT_SQUARE * curvature.with_floor(curvature.symmetric(total.products), _TINY)
        excess = (1 - SHORT_SQUARE) * max(float(total.excess[0]), 0)
        return products * (1 + excess / np.trace(products)) * request.radius**2 / self.n_patients
