"""The requests about a model's levels.

A table of counts has a row for each level of each column in turn. It begins with the level's patients. Then come the
patients of each class or status, or those with a count above 0. A count's table ends with the sum of the counts.
"""

from typing import Annotated

import numpy as np

from dsml_flower.methods.regression.levels.columns import holds_zero_and_one, levels_of
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.schema import Schema


def n_classes_of(schema: Schema) -> int:
    """Return the number of classes. An outcome of 0 and 1 has two, though its family takes it for a number."""
    outcome = schema.outcome
    return outcome.count or (2 if holds_zero_and_one(schema.design.feature(outcome.column)) else 0)


def kinds_of_patients(schema: Schema) -> int:
    """Return how many of a table's first columns count patients."""
    return 1 + max(n_classes_of(schema), int(schema.outcome.kind == "count"))


ONE_APART = Discloses("counts", "how many sites find a group one patient apart from an earlier study's", of_sites=True)


class LevelCounts(Sums):
    counts: Annotated[np.ndarray, Discloses("counts", "the patients and the events at each level")]
    # The same by frequency weights, if they were asked for and the site has no policy.
    copies: Annotated[np.ndarray, Discloses("counts", "the patients and the events at each level")]
    # For each level, the sites that kept back its outcomes. Last, those that rounded their counts.
    sites: Annotated[np.ndarray, Discloses("counts", "how many sites withhold the events of a level", of_sites=True)]
    one_apart: Annotated[np.ndarray, ONE_APART]  # For each column.


class CountLevels(SumsRequest[LevelCounts], name="levels.CountLevels"):
    doing = "counting the patients at each level"

    features: tuple[str, ...]
    by_frequency: bool

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_levels = sum(len(levels_of(schema.design.feature(name))) for name in self.features)
        width = kinds_of_patients(schema) + int(schema.outcome.kind == "count")
        table = (n_levels, width)
        return {"counts": table, "copies": table, "sites": (n_levels + 1,), "one_apart": (len(self.features),)}


class HazardsApart(Sums):
    one_apart: Annotated[np.ndarray, ONE_APART]


class CompareHazards(SumsRequest[HazardsApart], name="levels.CompareHazards"):
    """Asks whether a stratum, or the patients with an event, are an earlier baseline hazard's but for one."""

    doing = "comparing the baseline hazard's patients with earlier studies'"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"one_apart": (1,)}
