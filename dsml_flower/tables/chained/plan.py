"""What the coordinator settles about the chained equations before the first sweep, and the scale of each column."""

import math
from dataclasses import dataclass

import numpy as np

from dsml_flower.tables.feature import Feature
from dsml_flower.tables.gaps import imputable, lower_bounds
from dsml_flower.tables.schema import Schema

_MAX_LOG = 50.0  # A drawn logarithm is held within this, so that its column stays finite and above its bound.
_MIN_EXCESS = 1e-12  # of a bound's size. Any less would be lost in rounding when it is added to the bound.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Which columns are imputed, and from what. Each is named as its feature is."""

    schema: Schema  # the study's own, whichever model is then fitted to the completed rows
    incomplete: tuple[str, ...]  # in the order in which a sweep visits them
    models_outcome: bool = False  # Its likelihood then weighs each draw, and it is no predictor.
    causes: tuple[int, ...] = ()  # the statuses that have a hazard, the event first
    outcome_groups: tuple[int, ...] = ()  # the classes or statuses that have an indicator among the predictors
    modifiers: tuple[str, ...] = ()  # the columns with enough patients of each outcome to be multiplied by it
    has_site_effects: bool = False
    has_clusters: bool = False
    per_cluster: tuple[str, ...] = ()  # the columns that have one value in each cluster


@dataclass(frozen=True)
class Source:
    """A column that the chains may fill or use. Its *lines* are the rows of a matrix that stand for it.

    A column of classes has an indicator for each but the first. A measurement has one line, standardised. If the
    formula takes its logarithm or root, so do the chains, of its excess over `low`.
    """

    feature: Feature
    low: float | None = None
    is_logged: bool = False

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def n_classes(self) -> int:
        """The number of its classes, which is 0 for a measurement. A number with two values has two."""
        if self.feature.levels is not None:
            return self.feature.width
        return 2 if len(self.feature.codes) == 2 else 0

    @property
    def width(self) -> int:
        return self.n_classes - 1 if self.n_classes else 1

    @property
    def scale_name(self) -> str:
        """`log` or `sqrt`, or nothing for a column that is imputed as it is."""
        if self.low is None or self.n_classes:
            return ""
        return "log" if self.is_logged else "sqrt"

    @property
    def centre_and_spread(self) -> tuple[float, float]:
        """Roughly a measurement's mean and SD on its scale. They follow from the agreed ones, and so cost no trip."""
        if self.low is None:
            return self.feature.mean, self.feature.scale
        excess = max(self.feature.mean - self.low, _MIN_EXCESS)
        log_variance = math.log1p((self.feature.scale / excess) ** 2)  # as if the excess were log-normal
        if self.is_logged:
            return math.log(excess) - log_variance / 2, math.sqrt(log_variance)
        root = math.sqrt(excess) * math.exp(-log_variance / 8)
        return root, root * math.sqrt(math.expm1(log_variance / 4))

    def classes_of(self, values: np.ndarray) -> np.ndarray:
        """Return each row's class, or -1 for a gap."""
        if self.feature.levels is not None:
            return values
        return np.where(np.isnan(values), -1, values == self.feature.codes[1])

    def lines_of(self, values: np.ndarray) -> np.ndarray:
        """Return the lines, with NaN for a gap and for a value that has no logarithm or root."""
        if self.n_classes:
            classes = self.classes_of(values)
            return np.where(classes < 0, np.nan, indicators(classes, self.n_classes))
        if self.low is not None:
            with np.errstate(all="ignore"):
                values = np.log(values - self.low) if self.is_logged else np.sqrt(values - self.low)
        centre, spread = self.centre_and_spread
        return np.where(np.isfinite(values), (values - centre) / spread, np.nan)[None]

    def values_of(self, lines: np.ndarray) -> np.ndarray:
        """Undo `lines_of`. A negative root counts as 0."""
        if self.n_classes:
            classes = self.number_of(lines).astype(int)
            return classes if self.feature.levels is not None else np.array(self.feature.codes, float)[classes]
        centre, spread = self.centre_and_spread
        values = centre + spread * lines[0]
        if self.low is None:
            return values
        if self.is_logged:
            return self.low + np.maximum(np.exp(np.clip(values, -_MAX_LOG, _MAX_LOG)), _MIN_EXCESS * abs(self.low))
        return self.low + np.square(np.maximum(values, 0))

    def number_of(self, lines: np.ndarray) -> np.ndarray:
        """Return one number for each row: its class, counted from 0, or its standardised measurement."""
        return np.arange(1, len(lines) + 1) @ lines


def sources_of(schema: Schema) -> dict[str, Source]:
    """Return the columns that the chains may fill or use, by name."""
    bounds = lower_bounds(schema)
    sources = {}
    for feature in imputable(schema):
        bound = bounds.get(feature.name)
        sources[feature.name] = Source(feature) if bound is None else Source(feature, bound.low, bound.is_strict)
    return sources


def indicators(classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a line for each class but the first."""
    return (classes == np.arange(1, n_classes)[:, None]).astype(float)
