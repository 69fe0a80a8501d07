"""Noisy Newton steps (Avella-Medina, Bradshaw and Loh, 2023), on rows that are whitened as the fit goes on.

The first steps are cheap. They come near the solution, and each whitens the rows by its Hessian. The last steps have
most of the budget and keep one whitening, so that their totals can be pooled. `messages.py` explains the words.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.private import curvature
from dsml_flower.methods.regression.private.first_guess import Guess
from dsml_flower.methods.regression.private.messages import SHORT_SQUARE, Scores, SumScores
from dsml_flower.methods.regression.private.pooling import Measured, Pooled, pool
from dsml_flower.methods.regression.private.radius import next_radius
from dsml_flower.protocol.private_sites import PrivateSites

# Each step's parts of the budget that is left. They and the constants below were chosen on made-up tables.
_APPROACH = ({"gradient": 20, "hessian": 25, "sizes": 7},) * 4
_SETTLING = (
    {"gradient": 70, "hessian": 30, "sizes": 40},
    {"gradient": 200, "hessian": 40},
    {"gradient": 280, "hessian": 45, "products": 40, "excess": 12},
)

# A bound on the rows is as wide as it can be while its noise does no harm, so that a large study is not weighted.
_HARMLESS_HESSIAN_NOISE = 0.12  # its largest eigenvalue
_HARMLESS_GRADIENT_NOISE = 0.25  # of the sampling error
# Otherwise it is a multiple of the rows' mean.
_LEVERAGE_OVER_MEAN = 1.4
_SQUARED_INFLUENCE_OVER_MEAN = 1.0
_FIRST_RADIUS = 2.0  # SDs of the outcome
_LONGEST_STEP = 1.2  # the root mean square of its change in the log odds or log rate
_LARGEST_EFFECT = 1.5  # of a level that the noise swamps: on the log scale, or in SDs of the residuals
_TINY = 1e-12


class Descended(NamedTuple):
    """The estimate over the fitted columns. `pooled` has its covariance in whitened terms."""

    coef: np.ndarray
    whitening: np.ndarray
    pooled: Pooled


class Descent:
    """The state of a fit. Its vectors and matrices are over the fitted `columns`, and are means over the patients."""

    def __init__(self, sites: PrivateSites, columns: list[int], guess: Guess, n_patients: float) -> None:
        self.sites = sites
        self.columns = columns
        self.guess = guess
        self.n_patients = n_patients
        self.score = score_of(sites.schema.family)
        self.approach, self.settling = self._schedule()
        self.final_gradient_sd = sites.noise_sd(sum(shares["gradient"] for shares in self.settling))

        final_hessian_sd = sites.noise_sd(sum(shares["hessian"] for shares in self.settling))
        harmless_leverage = _HARMLESS_HESSIAN_NOISE * n_patients / curvature.noise_edge(final_hessian_sd, len(columns))
        n_terms = len(sites.schema.design.model_terms)
        self.rare_share = 1 / max(
            2 * (n_terms + 1), harmless_leverage / 2
        )  # A rarer level is whitened as if it had it.
        gram = guess.gram + self.rare_share * guess.of_levels
        self.mean_leverage = float(np.trace(np.linalg.solve(gram, guess.gram)))
        self.max_leverage = float(max(_LEVERAGE_OVER_MEAN * self.mean_leverage, harmless_leverage))

        self.step = 0
        self.coef = guess.coef
        self.variance = guess.variance  # of a typical row, as the family has it
        self.whitening = curvature.with_floor(self.variance * gram, 0, -0.5)
        self.residual_bound = 1.0  # the radius over `max_influence`
        if not self.score.is_curved:
            self.residual_bound = _FIRST_RADIUS * guess.outcome_sd

    def _schedule(self) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
        """Return each step's shares of the study's rho."""
        steps = [dict(parts) for parts in (*_APPROACH, *_SETTLING)]
        if self.score.reach_is_certain:
            for parts in steps:
                parts.pop("sizes", None)
        unit = (1 - self.sites.share_spent) / sum(sum(parts.values()) for parts in steps)
        shares = [{name: unit * part for name, part in parts.items()} for parts in steps]
        return shares[: len(_APPROACH)], shares[len(_APPROACH) :]

    def run(self) -> Descended:
        for shares in self.approach:
            self._come_nearer(self._measure(shares))
        origin = self.coef
        position = np.zeros(len(origin))  # The coefficients are origin + whitening @ position.
        measurements = []
        for shares in self.settling:
            measurements.append((position, self._measure(shares)))
            pooled = pool(measurements, self.n_patients, self._bend(), self._swamped_sd())
            position = position + self._shortened(pooled.position - position)
            self.coef = origin + self.whitening @ position
        return Descended(origin + self.whitening @ pooled.position, self.whitening, pooled)

    def _come_nearer(self, measured: Measured) -> None:
        """Take a damped Newton step, and whiten by its Hessian."""
        of_levels = self.variance * self.rare_share * self.whitening.T @ self.guess.of_levels @ self.whitening
        metric = curvature.denoised(measured.hessian + of_levels, measured.hessian_sd)
        floor = min(curvature.noise_edge(measured.hessian_sd, len(metric)), 1)
        inverse = curvature.with_floor(metric - of_levels, floor, -1)
        step = inverse @ curvature.shrunk_gradient(measured.gradient, measured.gradient_sd)
        self.coef = self.coef + self.whitening @ self._shortened(step)
        if self.score.is_curved:
            constant = np.linalg.solve(self.whitening, self.guess.constant)
            self.variance = max(float(constant @ metric @ constant), self.variance / math.e)
        self.whitening = self.whitening @ curvature.with_floor(metric, 0, -0.5)

    def _bend(self) -> float:
        """Return by how much a whitened step of length 1 changes the logarithm of a typical row's variance."""
        return self.variance**-0.5 if self.score.is_curved else 0.0

    def _shortened(self, step: np.ndarray) -> np.ndarray:
        return step / max(self._bend() * float(np.linalg.norm(step)) / _LONGEST_STEP, 1)

    def _swamped_sd(self) -> float:
        """Return how far the truth may lie along an axis that the noise swamps."""
        unit = math.sqrt(self.variance) if self.score.is_curved else self.guess.outcome_sd
        return _LARGEST_EFFECT * unit * math.sqrt(self.rare_share)

    def _max_influence(self) -> float:
        if not self.score.is_curved:
            return math.sqrt(self.max_leverage)
        reach = self.score.reach_at_variance(self.variance)
        of_a_typical_row = reach * math.sqrt(_SQUARED_INFLUENCE_OVER_MEAN * self.mean_leverage / self.variance)
        return max(of_a_typical_row, _HARMLESS_GRADIENT_NOISE * math.sqrt(self.n_patients) / self.final_gradient_sd)

    def _measure(self, shares: dict[str, float]) -> Measured:
        """Make one trip, and set the next radius by it."""
        width = self.sites.schema.design.width + 1
        among_all = np.eye(width)[:, self.columns]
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
        if "sizes" in shares:
            self.residual_bound = self._next_residual_bound(total.sizes, shares)
        per_leverage = self.max_leverage / self.n_patients
        per_radius = request.radius / self.n_patients
        return Measured(
            gradient=per_radius * total.gradient,
            gradient_sd=per_radius * self.sites.noise_sd(shares["gradient"]),
            hessian=per_leverage * curvature.symmetric(total.hessian),
            hessian_sd=per_leverage * self.sites.noise_sd(shares["hessian"]),
            products=self._products(total, request) if "products" in shares else None,
        )

    def _next_residual_bound(self, sizes: np.ndarray, shares: dict[str, float]) -> float:
        schema = self.sites.schema
        low, high = self.sites.bounds[schema.design.feature(schema.outcome.column).name]
        longest = high if self.score.is_curved else high - low
        is_for_the_last_steps = self.step > len(self.approach)
        gradient_sd = self.final_gradient_sd if is_for_the_last_steps else self.sites.noise_sd(shares["gradient"])
        sizes_sd = self.sites.noise_sd(shares["sizes"])
        factor = next_radius(sizes, sizes_sd, self.n_patients, gradient_sd, longest / self.residual_bound)
        least = 1.0 if self.score.is_curved else _TINY * longest
        return float(np.clip(factor * self.residual_bound, least, max(longest, least)))

    def _products(self, total: Scores, request: SumScores) -> np.ndarray:
        """Return the mean product of the scores. What the shorter radius took is given back in proportion."""
        products = SHORT_SQUARE * curvature.with_floor(curvature.symmetric(total.products), _TINY)
        excess = (1 - SHORT_SQUARE) * max(float(total.excess[0]), 0)
        return products * (1 + excess / np.trace(products)) * request.radius**2 / self.n_patients
