"""From standardised means to the table of effects, with intervals that keep within the range of what is measured."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from dsml_flower.methods.regression import inference
from dsml_flower.methods.regression.effects.contents import Effect, Measure, Output
from dsml_flower.methods.regression.effects.variance import Standardised, is_estimable
from dsml_flower.methods.regression.report.contents import Figures
from dsml_flower.methods.regression.solution import Solution


class Range(NamedTuple):
    """The values that a mean can have."""

    low: float
    high: float


ANY_NUMBER = Range(-math.inf, math.inf)
POSITIVE = Range(0.0, math.inf)
RISKS = Range(0.0, 1.0)


class Result(NamedTuple):
    """One output under each level."""

    output: Output
    standardised: Standardised
    range: Range
    is_withheld: np.ndarray  # by level


class Comparison(NamedTuple):
    """The levels of a result, each to be set against the reference."""

    result: Result
    levels: list[str]
    reference: int
    solution: Solution

    def effects(self) -> Iterator[Effect]:
        """Yield each level's mean and, but for the reference, its difference and its ratio."""
        for index in range(len(self.levels)):
            yield self._effect(index, "mean", self._mean(index))
            if index != self.reference:
                yield self._effect(index, "difference", self._difference(index))
                yield self._effect(index, "ratio", self._ratio(index))

    def _effect(self, index: int, measure: Measure, figures: Figures) -> Effect:
        level = self.levels[index]
        is_contrast = measure != "mean"
        if self.result.is_withheld[index] or (is_contrast and self.result.is_withheld[self.reference]):
            return Effect(self.result.output, level, measure, withheld=True)
        p_value = figures.p_value if is_contrast else None
        return Effect(self.result.output, level, measure, figures.estimate, figures.ci_low, figures.ci_high, p_value)

    def _mean(self, index: int) -> Figures:
        """The interval is a risk's logit's, a positive mean's logarithm's, or else the mean's own."""
        mean = float(self.result.standardised.means[index])
        if self.result.range == ANY_NUMBER:
            return self._wald(mean, {index: 1.0})
        if not self.result.range.low < mean < self.result.range.high:
            return Figures()
        if self.result.range == RISKS:
            return _transformed(self._wald(logit(mean), {index: 1 / (mean * (1 - mean))}), expit)
        return _transformed(self._wald(math.log(mean), {index: 1 / mean}), np.exp)

    def _difference(self, index: int) -> Figures:
        if any(self._mean(level).estimate is None for level in (index, self.reference)):
            return Figures()  # A separated level's risk of 0 would count as known.
        means = self.result.standardised.means
        figures = self._wald(means[index] - means[self.reference], {index: 1.0, self.reference: -1.0})
        widest = self.result.range.high - self.result.range.low
        return _transformed(figures, lambda value: np.clip(value, -widest, widest))

    def _ratio(self, index: int) -> Figures:
        """A ratio has a logarithm, and a bounded interval, only if both means are clearly above 0."""
        if not all((self._mean(level).ci_low or 0) > 0 for level in (index, self.reference)):
            return Figures()
        mean = self.result.standardised.means[index]
        reference = self.result.standardised.means[self.reference]
        slopes = {index: 1 / mean, self.reference: -1 / reference}
        return _transformed(self._wald(math.log(mean / reference), slopes), np.exp)

    def _wald(self, estimate: float, slopes: dict[int, float]) -> Figures:
        """Return the figures of a function of the means, given its slope in each level's."""
        contrast = np.zeros(len(self.levels))
        contrast[list(slopes)] = list(slopes.values())
        gradient = contrast @ self.result.standardised.gradients
        if not is_estimable(gradient, self.solution):
            return Figures()
        variance = contrast @ self.result.standardised.covariance @ contrast
        if not variance > 0:
            return Figures()
        pooled = self.result.standardised.pooled
        df = self.solution.df_of(gradient[self.solution.free]) if pooled is None else pooled.df_of(contrast)
        return inference.figures(estimate, math.sqrt(variance), has_ratios=False, df=df)


def _transformed(figures: Figures, function: Callable[[float], float]) -> Figures:
    """Return the figures with a rising function of the estimate and its interval. An end may overflow to None."""
    if figures.estimate is None or figures.ci_low is None or figures.ci_high is None:
        return figures
    with np.errstate(over="ignore"):
        estimate, low, high = (float(function(value)) for value in (figures.estimate, figures.ci_low, figures.ci_high))
    return Figures(estimate, ci_low=low, ci_high=high if math.isfinite(high) else None, p_value=figures.p_value)
