"""Putting the folds' and the seeds' results together, and saying where a policy made them unlike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dsml_flower.report.comparison import Contender, Costs, Failed
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed


@dataclass
class Departures:
    """The strategies that the policy's rule on rare values kept from being validated as the baselines are."""

    joined: set[str] = field(default_factory=set)  # Their folds were joined.
    simpler: set[str] = field(default_factory=set)  # Their folds have a simpler model.

    def notes(self) -> list[Notice]:
        if not self.joined:
            return []
        return [
            Notice.general(
                f"For {listed(sorted(self.joined))}, folds were joined so that each holds back enough patients "
                "(min-group-rows) of a rare value. Those fits have fewer rows than the others."
            )
        ]

    def warnings(self) -> list[Notice]:
        if not self.simpler:
            return []
        return [
            Notice.general(
                f"The scores of {listed(sorted(self.simpler))} are of a simpler model than the others', since a "
                "held-back part has too few patients (min-group-rows) of a rare value. Compare without ⟦policy⟧ for "
                "the same model."
            )
        ]


def mean_costs(costs: Sequence[Costs]) -> Costs:
    """Return the mean of each cost, or None for one that some fit does not have."""
    return Costs._make(None if None in values else float(np.mean(values)) for values in zip(*costs, strict=True))


def commonest(settings: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the settings that were chosen most often. Of several such, return the earliest."""
    return max(settings, key=settings.count)


def over_seeds(results: Sequence[Contender | Failed]) -> Contender | Failed:
    """Return one method's result over all seeds.

    A mean over only the seeds that went well would flatter a method, so one failure is its result.
    """
    contenders = []
    for result in results:
        if isinstance(result, Failed):
            return result
        contenders.append(result)
    return contenders[0]._replace(
        by_seed=[contender.scores for contender in contenders],
        costs=mean_costs([contender.costs for contender in contenders]),
        settings=commonest([contender.settings for contender in contenders]),
    )
