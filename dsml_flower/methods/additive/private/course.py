"""The course of a private additive fit: a fixed number of Newton steps, each on all the noisy gradients so far."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.fitting.priors import Prior, column_prior
from dsml_flower.methods.additive.fitting.smoothness import Smoothness
from dsml_flower.methods.additive.private import budget
from dsml_flower.methods.additive.private.bands import Allocation, allocate, bands_of
from dsml_flower.methods.additive.private.cells import Census, Column
from dsml_flower.methods.additive.private.curvature import Hessian, correlations_from, directions_of, spread_over_cells
from dsml_flower.methods.additive.private.messages import WIDE, NoisyBandSums, SumBands
from dsml_flower.methods.additive.private.pooling import BandSums, Gradient, Point, mean_score, most_probable
from dsml_flower.methods.additive.private.start import start_of
from dsml_flower.protocol.private_sites import PrivateSites

_FIRST_AMPLITUDE = 0.3  # of a curve of which nothing is known yet
_MAX_SD_TIMES_NOISE = 0.5  # of a prior
_MAX_VARIANCE_OF_A_CELL = 10.0  # in a component of a prior, as a multiple of the average patient's
_MIN_AMPLITUDE = 0.03
_MAX_STEP = 1.0  # the standard deviation of the change in the scores
_MAX_STEP_OF_A_CELL = 1.5
_MIN_CHANGE_OF_RADIUS = 0.25  # a factor, in one stage
_SURE = 3.0  # A total of so many standard deviations of its noise counts as much as what was thought before.
_BIAS_OF_CLIPPING = 0.04  # its usual size in the mean residual, as a share of the radius
_FIRST_VARIANCES = 3.0  # times those of an exact fit. Noise makes them slow to grow.
_RADIUS_OVER_SIZE = 1.1  # The residuals are clipped at this multiple of their mean square over their mean size.
_SQUARES_WITHIN_RADIUS = 0.6  # about this share of the residuals' sum of squares


class Curves(NamedTuple):
    """A fitted model, with each column centred on the patients."""

    values: np.ndarray  # (cells, functions)
    intercepts: np.ndarray
    noise: float  # What the noise adds to the standard error of a difference between two halves of the patients.


def fit_curves(sites: PrivateSites, census: Census) -> Curves:
    has_classes = sites.schema.family.predicts_classes
    for_gradients = budget.left_for_gradients(has_classes)
    fit = _Fit(sites, census, sites.noise_sd(for_gradients))
    fit.begin(for_gradients * budget.FIRST_GRADIENT)
    for stage in budget.STAGES:
        shares = {"gradient": for_gradients * stage.gradients / stage.n_steps}
        first_shares = shares | {"curvature": stage.curvature, "overlap": stage.overlap}
        fit.reallocate()
        fit.step(first_shares, stage.memory)
        for step in range(1, stage.n_steps):
            measures_sizes = not has_classes and step == stage.n_steps - 1
            fit.step(shares | {"sizes": budget.SIZES} if measures_sizes else shares, stage.memory)
    if not has_classes:
        fit.undo_bias_of_clipping()
    return fit.curves()


def _prior_of(column: Column) -> Prior:
    """An exact fit's prior allows a rare cell a huge value. Here such a cell may hold nothing but noise."""
    prior = column_prior(*column)
    largest = prior.components.max(axis=(1, 2), keepdims=True)
    return prior._replace(components=prior.components * np.minimum(_MAX_VARIANCE_OF_A_CELL / largest, 1))


class _Fit:
    """The model so far, and what has been measured. Scores are in the start's unit, and gradients likewise."""

    def __init__(self, sites: PrivateSites, census: Census, pooled_noise_sd: float) -> None:
        self.sites = sites
        self.census = census
        self.grid = census.grid
        self.pooled_noise_sd = pooled_noise_sd
        self.start = start_of(sites, census)
        self.radius = self.start.radius
        self.dispersion = self.start.dispersion
        self.n_trips = 0
        self.gradients: list[Gradient] = []
        self.smoothness = Smoothness()
        for column in census.columns:
            self.smoothness.add(_prior_of(column))
        self.smoothness.variances = [_FIRST_VARIANCES * variances for variances in self.smoothness.variances]

        total = census.n_patients * self.start.curvature
        by_cell = [np.outer(column.patients / column.patients.sum(), total) for column in census.columns]
        self.point = Point([np.zeros_like(curvature) for curvature in by_cell], self.start.intercepts)
        self.directions = directions_of(self.point.values, by_cell)
        self.hessian = Hessian.of(by_cell, self.directions, np.eye(len(by_cell)))
        self.allocation = self._allocation(np.full(len(by_cell), _FIRST_AMPLITUDE))

    def begin(self, share: float) -> None:
        """Find what each column would do alone, and how those curves overlap. Only then is a first step safe."""
        total, bands = self._ask({"gradient": share})
        self._remember(total, bands, share, memory=1.0)
        self.directions = directions_of(self._most_probable().values, self.hessian.by_cell)
        total, _ = self._ask({"overlap": budget.FIRST_OVERLAP})
        correlations = correlations_from(total.overlap, self.sites.noise_sd(budget.FIRST_OVERLAP))
        self.hessian = Hessian.of(self.hessian.by_cell, self.directions, correlations)
        self._move()

    def reallocate(self) -> None:
        """Shift the budget to the columns that have turned out to matter."""
        amplitudes = [
            np.sqrt(np.average(np.square(values).mean(axis=1), weights=column.patients))
            for values, column in zip(self.point.values, self.census.columns, strict=True)
        ]
        self.allocation = self._allocation(np.hypot(amplitudes, _MIN_AMPLITUDE))
        self.directions = directions_of(self.point.values, self.hessian.by_cell)

    def step(self, shares: dict[str, float], memory: float) -> None:
        total, bands = self._ask(shares)
        self._remember(total, bands, shares["gradient"], memory)
        if "curvature" in shares:
            curvature = self._by_band(total.curvature, bands, shares["curvature"], self.start.max_curvature)
            correlations = correlations_from(total.overlap, self.sites.noise_sd(shares["overlap"]))
            self.hessian = Hessian.of(self._by_cell(curvature), self.directions, correlations)
        if "sizes" in shares:
            self._resize(total.sizes, self.sites.noise_sd(shares["sizes"]))
        self._move()

    def undo_bias_of_clipping(self) -> None:
        """Move the intercept by the mean of residuals that are hardly clipped. A skewed outcome needs that."""
        total, _ = self._ask({"excess": budget.EXCESS})
        reach = WIDE * self.radius
        noise_sd = reach * self.sites.noise_sd(budget.EXCESS)
        usual = _BIAS_OF_CLIPPING * self.radius * self.census.n_patients
        excess = reach * total.excess * usual**2 / (usual**2 + noise_sd**2) / self.start.unit
        if self.sites.schema.family.is_least_squares:
            shift = excess / self.census.n_patients
        else:
            shift = np.log1p(np.clip(excess / self.hessian.total, -0.5, 1))
        self.point = self.point._replace(intercepts=self.point.intercepts + shift)

    def curves(self) -> Curves:
        start = self.start
        values = self.point.values
        means = [
            np.average(own, axis=0, weights=column.patients)
            for own, column in zip(values, self.census.columns, strict=True)
        ]
        centred = np.concatenate([own - mean for own, mean in zip(values, means, strict=True)])
        intercepts = np.clip(self.point.intercepts + np.sum(means, axis=0), start.lowest, start.highest)
        return Curves(start.unit * centred, start.unit * intercepts, self._noise_in_a_difference())

    def _noise_in_a_difference(self) -> float:
        """Count only the patients who are surely there, since a small table's noisy number can be mostly noise."""
        census = self.census
        surely = max(census.n_patients - _SURE * census.sd_of_patients, 1)
        curvature_of_half = self.hessian.total.mean() * surely / census.n_patients / 2
        noise_of_a_band = self.pooled_noise_sd * self.radius / self.start.unit * np.sqrt(len(census.columns))
        return float(np.sqrt(2) * noise_of_a_band / curvature_of_half)

    def _allocation(self, amplitudes: np.ndarray) -> Allocation:
        noise_sd = self.pooled_noise_sd * self.radius / self.start.unit
        return allocate(self.census.columns, amplitudes, self.hessian.total.mean(), noise_sd)

    def _ask(self, shares: dict[str, float]) -> tuple[NoisyBandSums, list[np.ndarray]]:
        self.n_trips += 1
        columns = zip(self.census.columns, self.allocation.n_bands, strict=True)
        bands = [bands_of(column, n_bands, self.n_trips) for column, n_bands in columns]
        request = SumBands(
            shares=shares,
            step=self.n_trips,
            arrays=self.grid.arrays(),
            values=self.start.unit * np.concatenate(self.point.values),
            intercepts=self.start.unit * self.point.intercepts,
            band_of_cell=np.concatenate(bands),
            n_bands=sum(int(own.max()) + 1 for own in bands) + 1,
            term_weights=self.allocation.term_weights,
            directions=np.concatenate(self.directions),
            radius=float(self.radius),
            max_curvature=float(self.start.max_curvature),
        )
        return self.sites.total(request), bands

    def _by_band(self, noisy: np.ndarray, bands: list[np.ndarray], share: float, scale: float) -> BandSums:
        """Undo the weights. Each column whose cells all have a band also measures the total."""
        weights = self.allocation.term_weights
        parts = np.split(noisy, np.cumsum([own.max() + 1 for own in bands]))
        sums = [scale * part / weight for part, weight in zip(parts, weights, strict=True)]
        noise_sds = scale * self.sites.noise_sd(share) / weights
        whole = [term for term, own in enumerate(bands) if own.min() >= 0] + [len(bands)]
        precisions = np.array([1 / (len(sums[term]) * noise_sds[term] ** 2) for term in whole])
        total = np.average([sums[term].sum(axis=0) for term in whole], axis=0, weights=precisions)
        return BandSums(bands, sums[:-1], noise_sds[:-1], total, precisions.sum() ** -0.5)

    def _remember(self, total: NoisyBandSums, bands: list[np.ndarray], share: float, memory: float) -> None:
        by_band = self._by_band(total.gradient, bands, share, self.radius / self.start.unit)
        self.gradients = [gradient._replace(weight=memory * gradient.weight) for gradient in self.gradients]
        self.gradients.append(Gradient(self.point, by_band, 1.0))

    def _by_cell(self, curvature: BandSums) -> list[np.ndarray]:
        before = self.hessian.total
        trust = before**2 / (before**2 + (_SURE * curvature.sd_of_total) ** 2)
        total = np.maximum(before + trust * (curvature.total - before), before / 4)
        by_column = zip(self.census.columns, curvature.bands, curvature.sums, curvature.noise_sds, strict=True)
        return [spread_over_cells(column.patients, bands, sums, sd, total) for column, bands, sums, sd in by_column]

    def _resize(self, sizes: np.ndarray, noise_sd: float) -> None:
        """Fit the radius to the residuals as they are now. Noise draws it towards what it was."""
        doubt = _SURE * noise_sd
        absolute = max(sizes[0], 0) + doubt
        squared = max(sizes[1], 0) + doubt / (WIDE * _RADIUS_OVER_SIZE)
        sum_of_squares = np.sqrt(2) * squared * (WIDE * self.radius / self.start.unit) ** 2
        self.dispersion = _SQUARES_WITHIN_RADIUS * sum_of_squares / self.hessian.total[0]
        self.radius *= max(_RADIUS_OVER_SIZE * WIDE * min(squared / absolute, 1), _MIN_CHANGE_OF_RADIUS)

    def _most_probable(self) -> Point:
        # Where the noise swamps everything, so it does the Hessian, and a large variance would rest on that alone.
        max_variance = (_MAX_SD_TIMES_NOISE / self._noise_in_a_difference()) ** 2
        values = most_probable(self.gradients, self.hessian, self.dispersion, self.smoothness, max_variance)
        mean = mean_score(self.gradients, self.hessian, self.start.intercepts)
        return Point(values, mean - self.hessian.mean_of(values))

    def _move(self) -> None:
        """Go to the most probable model, or as far towards it as the Hessian can be trusted."""
        here = self.point
        there = self._most_probable()
        changes = [
            np.clip(new - old, -_MAX_STEP_OF_A_CELL, _MAX_STEP_OF_A_CELL)
            for new, old in zip(there.values, here.values, strict=True)
        ]
        squared = sum(map(np.vdot, changes, self.hessian.times(changes))) / self.hessian.total.sum()
        length = _MAX_STEP / np.sqrt(max(squared, _MAX_STEP**2))
        values = [old + length * change for old, change in zip(here.values, changes, strict=True)]
        mean_here = here.intercepts + self.hessian.mean_of(here.values)
        mean_there = there.intercepts + self.hessian.mean_of(there.values)
        mean = mean_here + np.clip(mean_there - mean_here, -_MAX_STEP, _MAX_STEP)
        self.point = Point(values, mean - self.hessian.mean_of(values))
