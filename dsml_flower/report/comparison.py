"""What a comparison of methods holds.

A *skew* is the Dirichlet parameter by which one file's rows were dealt unevenly among simulated sites. None is even.
"""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

from dsml_flower.report.participation import Holding
from dsml_flower.report.scores import Measured
from dsml_flower.support.notices import Notice

# A method is a federated strategy, a baseline on all sites' rows, one site's model alone, or a plain guess.
Kind = Literal["strategy", "baseline", "alone", "guess"]


class Costs(NamedTuple):
    """The costs of one fit. Pooled training has no trips and sends no bytes."""

    trips: float | None
    bytes_sent: float | None
    rows_disclosed: float
    seconds: float


class Contender(NamedTuple):
    """A method's scores and costs in a comparison."""

    name: str
    kind: Kind
    by_seed: list[Measured]
    costs: Costs
    settings: dict[str, Any]

    @property
    def scores(self) -> Measured:
        """The scores of the first seed, which give the curves."""
        return self.by_seed[0]

    def mean(self, measure: str) -> float | None:
        """Return the mean of a measure over the seeds."""
        values = self._known(measure)
        return fmean(values) if values else None

    def spread(self, measure: str) -> float | None:
        """Return the standard deviation of a measure over the seeds."""
        values = self._known(measure)
        return stdev(values) if len(values) > 1 else None

    def _known(self, measure: str) -> list[float]:
        values = [scores.estimate_of(measure) for scores in self.by_seed]
        return [value for value in values if value is not None]


class Failed(NamedTuple):
    """A method of a comparison that gave no model."""

    name: str
    kind: Kind
    failure: str
    bad_input: bool


class Compared(NamedTuple):
    """The results of all methods at one skew. The `sites` are those of the first seed."""

    skew: float | None
    sites: list[Holding]
    results: list[Contender | Failed]

    @property
    def done(self) -> list[Contender]:
        """The methods that gave a model."""
        return [result for result in self.results if isinstance(result, Contender)]


@dataclass(kw_only=True)
class Comparison:
    """What comparison.json, its summary and its page are views of."""

    label: str
    family: str
    classes: list[str]  # Empty for an outcome without classes.
    method: str
    metric: str
    seeds: list[int]
    skew_by: str
    searched: dict[str, list[Any]]
    splits: list[Compared]
    notes: list[Notice]
    warnings: list[Notice]
