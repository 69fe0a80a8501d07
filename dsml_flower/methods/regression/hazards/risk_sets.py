"""What the totals over a grid's steps say of the hazard, and of the mean row of those at risk.

A step has one *term*, or if its events are tied, one for each of them, as in Efron's rule. A term's hazard is its
weight over its sum at risk. In a step that is not tied, that is its events over the time for which risks were exposed.

The mean row at risk changes with time. Its sums by step would show the few patients of a level who leave in a step. So
it is known only as a smooth curve: a few cosine *waves* over the share of the events that have happened.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.methods.regression.hazards.messages import OF_PREDICTOR, ExpectedSums, RiskSums, SumExpected, SumRisks
from dsml_flower.methods.regression.hazards.timeline import Timeline
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.arrays import Arrays

_MAX_TERMS = 200  # In a step. More ties are summed by the midpoint rule.
_LEAST_AT_RISK = 1e-13  # A masked sum is known only to about 2e-16 for each site.


class _Terms(NamedTuple):
    step: np.ndarray
    share: np.ndarray  # Of its step's events, which have left.
    weight: np.ndarray
    at_risk: np.ndarray


class LogRisks(NamedTuple):
    """The fields of `OnGrid` from which a site has each row's log hazard ratio."""

    coef: np.ndarray
    arrays: Arrays

    @classmethod
    def of(cls, predictor: Predictor) -> "LogRisks":
        """Return those that are the predictor's decision function as it is."""
        arrays = {OF_PREDICTOR + name: array for name, array in predictor.to_arrays().items()}
        return cls(np.array([[1.0, 0.0]]), arrays)


@dataclass(frozen=True)
class RiskSets:
    """The totals at some coefficients."""

    timeline: Timeline
    coef: np.ndarray  # With an intercept, to which the hazards belong.
    weight_unit: float | None
    sums: RiskSums
    arrays: Arrays  # As in `OnGrid`.

    @classmethod
    def ask(
        cls,
        sites: Federation,
        timeline: Timeline,
        coef: np.ndarray,
        weight_unit: float | None,
        arrays: Arrays | None = None,
    ) -> "RiskSets":
        """Take one trip."""
        request = SumRisks(coef=coef, arrays=arrays or {}, weight_unit=weight_unit, **timeline.request_fields())
        return cls(timeline, coef, weight_unit, sites.total(request), request.arrays)

    @property
    def is_out_of_range(self) -> bool:
        """Whether some hazard ratios were too large or too small to be summed."""
        return bool(self.sums.overflowing[0] or (self.sums.opening <= _LEAST_AT_RISK).any())

    @cached_property
    def terms(self) -> _Terms:
        sums = self.sums
        n_ties = np.rint(sums.weights) if self.weight_unit is None else sums.n_events
        n_ties = np.where(self.timeline.is_tied, np.maximum(n_ties, 1), 1)
        n_terms = np.minimum(n_ties, _MAX_TERMS).astype(int)
        step = np.repeat(np.arange(len(n_terms)), n_terms)
        n_earlier = np.arange(len(step)) - (np.cumsum(n_terms) - n_terms)[step]
        share = (n_earlier + 0.5) / n_terms[step] - 0.5 / n_ties[step]
        at_risk = (1 - share) * sums.opening[step] + share * np.maximum(sums.closing[step], 0)
        return _Terms(step, share, (sums.weights / n_terms)[step], np.maximum(at_risk, _LEAST_AT_RISK))

    def by_step(self, of_terms: np.ndarray) -> np.ndarray:
        """Return each step's weighted sum over its terms, for each row of values."""
        firsts = np.searchsorted(self.terms.step, np.arange(len(self.sums.weights)))
        return np.add.reduceat(self.terms.weight * of_terms, firsts, axis=-1)

    @property
    def hazards(self) -> np.ndarray:
        return self.by_step(1 / self.terms.at_risk)

    @property
    def variances(self) -> np.ndarray:
        """Aalen's variance of each step's hazard, for known coefficients."""
        variances = self.by_step(self.terms.at_risk**-2)
        if self.weight_unit is None:
            return variances
        return variances * self.sums.squared_weights / self.sums.weights

    @cached_property
    def waves(self) -> np.ndarray:
        """Each wave's value at each term. The first is 1. A stratum with few steps has zeros for the later ones."""
        timeline = self.timeline
        by_stratum = []
        for _, place, _ in timeline.steps.by_stratum():
            weights = self.terms.weight[(self.terms.step >= place.start) & (self.terms.step < place.stop)]
            n_totals = np.sum(1 + (timeline.is_tied & ~timeline.is_blurred)[place])
            n_waves = ENOUGH_EVENTS.smooth_sums(min(n_totals, len(weights)), timeline.min_cell)
            happened = (np.cumsum(weights) - weights / 2) / weights.sum()
            by_stratum.append(np.cos(np.pi * np.outer(np.arange(n_waves), happened)))
        most = max(map(len, by_stratum))
        return np.hstack([np.pad(waves, ((0, most - len(waves)), (0, 0))) for waves in by_stratum])

    def request_fields(self, waves: np.ndarray | None = None) -> Mapping[str, Any]:
        """Return the fields of a request that is `UnderHazards`, with other `waves` if they are given."""
        hazards = (self.waves if waves is None else waves) / self.terms.at_risk
        return {
            **self.timeline.request_fields(),
            "coef": self.coef,
            "weight_unit": self.weight_unit,
            "opening_hazards": self.by_step(hazards * (1 - self.terms.share)),
            "closing_hazards": self.by_step(hazards * self.terms.share),
        }

    def with_columns(self, sites: Federation, emphasis: np.ndarray | None = None) -> "ColumnSums":
        """Take one more trip, for the sums of the columns."""
        emphasis = np.ones(len(self.sums.weights)) if emphasis is None else emphasis
        return ColumnSums(self, emphasis, sites.total(SumExpected(emphasis=emphasis, **self.request_fields())))


@dataclass(frozen=True)
class ColumnSums:
    """The likelihood's derivatives, in which each step's events count by its `emphasis`."""

    risk_sets: RiskSets
    emphasis: np.ndarray
    sums: ExpectedSums

    def _by_stratum(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Return each stratum's number, which terms are its own, and their waves."""
        of_terms = self.risk_sets.timeline.steps.strata[self.risk_sets.terms.step]
        flags = [(int(stratum), of_terms == stratum) for stratum in np.unique(of_terms)]
        return [(stratum, is_own, self.risk_sets.waves[:, is_own]) for stratum, is_own in flags]

    @cached_property
    def means(self) -> np.ndarray:
        """The mean row at risk, by least squares on the waves. It is shaped (strata, waves, width)."""
        means = np.zeros(self.sums.expected.shape)
        for stratum, is_own, waves in self._by_stratum():
            gram = (waves * self.risk_sets.terms.weight[is_own]) @ waves.T
            means[stratum] = np.linalg.lstsq(gram, self.sums.expected[stratum], rcond=1e-10)[0]
        return means

    @property
    def loss(self) -> float:
        terms = self.risk_sets.terms
        return float(terms.weight @ np.log(terms.at_risk) - self.sums.log_risks[0])

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the score and the information."""
        terms = self.risk_sets.terms
        weights = terms.weight * self.emphasis[terms.step]
        score = self.sums.score
        information = self.sums.products.copy()
        for stratum, is_own, waves in self._by_stratum():
            means = self.means[stratum]
            information -= means.T @ ((waves * weights[is_own]) @ waves.T) @ means
        return score, (information + information.T) / 2
