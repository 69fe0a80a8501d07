"""The messages of a private description, and the layout of their totals.

A *group* is a level of ⟦by⟧. One more, the *rest*, has the rows with a gap or an unlisted value there. A row is in one
group, and in one cell of each column, so neither groups nor cells cost anything. The columns share a field's budget:
each has the weight 1/sqrt(their number).
"""

import math
from typing import Annotated

import numpy as np

from dsml_flower.analyses.describe.layout import described
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums, Sensitivity
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema

N_MOMENTS = 3  # z, 1 - z^2, and whether the row has a gap


def n_groups(schema: Schema) -> int:
    if schema.options.by is None:
        return 1
    by = schema.design.feature(schema.options.by)
    return len(by.levels or ()) + int(by.other_level)


def categories_of(schema: Schema) -> list[Feature]:
    return [feature for feature in described(schema) if feature.levels is not None]


def measurements_of(schema: Schema) -> list[Feature]:
    return [feature for feature in described(schema) if feature.levels is None]


def column_weight(n_columns: int) -> float:
    return 1 / math.sqrt(max(n_columns, 1))


def n_cells(cuts: list[float]) -> int:
    """Return the cells of a number: those that the cuts make, and a last one for its gaps."""
    return len(cuts) + 2


class NoisyCounts(NoisySums):
    """Each field has its columns end to end. Within a column, each group's cells are together."""

    sizes: Annotated[np.ndarray, Discloses("counts", "a noisy number of patients in each group"), Sensitivity(1.0)]
    levels: Annotated[np.ndarray, Discloses("counts", "a noisy count of each level in each group"), Sensitivity(1.0)]
    survey: Annotated[np.ndarray, Discloses("counts", "a noisy histogram of each number"), Sensitivity(1.0)]


class CountLevels(NoisyRequest[NoisyCounts], name="private_table.CountLevels"):
    doing = "counting each level"

    cuts: list[list[float]]  # of each number's survey, which is over all groups

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {
            "sizes": (n_groups(schema),),
            "levels": (n_groups(schema) * sum(feature.width for feature in categories_of(schema)),),
            "survey": (sum(map(n_cells, self.cuts)),),
        }


class NoisyBins(NoisySums):
    bins: Annotated[np.ndarray, Discloses("counts", "a noisy histogram of each number in each group"), Sensitivity(1.0)]
    tails: Annotated[np.ndarray, Discloses("counts", "noisy counts of each number's far values"), Sensitivity(1.0)]


class CountBins(NoisyRequest[NoisyBins], name="private_table.CountBins"):
    """Few rows are in a tail of several numbers, so in `tails` each has the weight 1, and such a row is clipped."""

    doing = "finding the quartiles"

    cuts: list[list[float]]
    tail_cuts: list[list[float]]  # As many on each side. The middle cell is in no tail, and stays empty.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {
            "bins": (n_groups(schema) * sum(map(n_cells, self.cuts)),),
            "tails": (sum(len(cuts) + 1 for cuts in self.tail_cuts),),
        }


class NoisyMoments(NoisySums):
    moments: Annotated[
        np.ndarray, Discloses("moments", "noisy sums of each number and its square in each group"), Sensitivity(1.0)
    ]


class SumMoments(NoisyRequest[NoisyMoments], name="private_table.SumMoments"):
    """z is a value in its window, scaled to [-1, 1]. A row adds (z, 1 - z^2, 0), or (0, 0, 1) for a gap.

    Neither is longer than 1, so the squares and the gaps cost nothing beyond the sum.
    """

    doing = "summing each number"

    windows: list[tuple[float, float]]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"moments": (n_groups(schema), len(self.windows), N_MOMENTS)}
