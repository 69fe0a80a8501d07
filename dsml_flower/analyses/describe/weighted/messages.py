"""The messages of a weighted description. Weights are summed in units of `unit`, since a masked sum has few decimals.

A column has a *line* for each level, and a last one for its gaps. Its withheld lines make one *pool*. The *places* are
the groups, then all rows, and then the hidden groups together. A *stretch* is some neighbouring bins of time.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from dsml_flower.analyses.describe.curves.messages import OfTimes
from dsml_flower.analyses.describe.layout import described, groups_of, lines_of, numbers_of
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.imputation import Imputation
from dsml_flower.protocol.messages import Body, Sums, SumsRequest
from dsml_flower.protocol.quantile_messages import SITES_WITHHOLDING, Series
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.weighting import Weighting

_DOMINANT = Discloses("counts", "how many sites have a patient whose weight dominates a figure", of_sites=True)
_LOG_RANK = Discloses("moments", "each group's weighted events less those expected, and their variance")


def n_places(schema: Schema) -> int:
    return len(groups_of(schema)) + 2


class FractionalWeights(Sums):
    fractional: Annotated[
        np.ndarray, Discloses("counts", "how many sites have weights that are not whole numbers", of_sites=True)
    ]


class FindFractions(SumsRequest[FractionalWeights], name="weighted.FindFractions"):
    doing = "telling sampling weights from frequencies"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"fractional": (1,)}


class OfCells(Body):
    columns: tuple[NonNegativeInt, ...]  # among those that are `described`
    hidden_groups: tuple[NonNegativeInt, ...]
    gaps_join: NonNegativeInt | None = None

    def n_lines(self, schema: Schema) -> list[int]:
        features = described(schema)
        return [len(lines_of(features[column], schema)) for column in self.columns]


class SharedPatients(Sums):
    """A site with rules of its own sends zeros, and judges its own rows when it is asked for their weights."""

    patients: Annotated[np.ndarray, Discloses("counts", "the patients whom two columns' levels share, if they are few")]


class CrossColumns(OfCells, SumsRequest[SharedPatients], name="weighted.CrossColumns"):
    doing = "comparing the columns' levels"

    most: NonNegativeInt  # A site counts no further.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = sum(self.n_lines(schema))
        return {"patients": (n_places(schema), n_lines, n_lines)}


class OfWeightedCells(OfCells):
    unit: PositiveFloat
    pools: tuple[tuple[NonNegativeInt, ...], ...]  # the pooled lines of each of `columns`
    hidden_means: np.ndarray  # for each numeric column and group, 1 or 0
    few_gaps: np.ndarray  # likewise. The weight of such a group's gaps stays with that of its values

    def shapes_of_flags(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"in_columns": (len(self.columns),), "in_means": (len(numbers_of(schema)),)}


class WeightedCells(Sums):
    """The fields of `TableSums`, and what a site with rules of its own has withheld of them."""

    sizes: Annotated[np.ndarray, Discloses("moments", "the sum of each group's weights, and of their squares")]
    cells: Annotated[np.ndarray, Discloses("moments", "the weight of each level in each group")]
    moments: Annotated[np.ndarray, Discloses("moments", "each numeric column's weighted mean and variance by group")]
    in_columns: Annotated[np.ndarray, SITES_WITHHOLDING]
    in_means: Annotated[np.ndarray, SITES_WITHHOLDING]


class SumWeightedCells(OfWeightedCells, SumsRequest[WeightedCells], name="weighted.SumWeightedCells"):
    doing = "adding up the weights"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        places = n_places(schema)
        return self.shapes_of_flags(schema) | {
            "sizes": (2, places),
            "cells": (sum(self.n_lines(schema)) + len(self.columns), places),
            "moments": (5, len(numbers_of(schema)), places),
        }


class DominantWeights(Sums):
    """The fields of `Dominated`."""

    in_columns: Annotated[np.ndarray, _DOMINANT]
    in_means: Annotated[np.ndarray, _DOMINANT]


class FindDominantWeights(OfWeightedCells, SumsRequest[DominantWeights], name="weighted.FindDominantWeights"):
    """`cells` and `moments` are the totals of `WeightedCells`."""

    doing = "looking for dominant weights"

    cells: np.ndarray
    moments: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return self.shapes_of_flags(schema)


class WeightedBins(Sums):
    units: Annotated[np.ndarray, Discloses("moments", "the rounded weight in some ranges of a number, for quartiles")]


class WeighBins(SumsRequest[WeightedBins], name="weighted.WeighBins"):
    """The bins are as those of `CountBins`. A site rounds its running sums to whole `units`, one for each series."""

    doing = "weighing values by range"

    series: tuple[Series, ...]
    sizes: tuple[NonNegativeInt, ...]
    units: tuple[PositiveFloat, ...]
    edges: np.ndarray
    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"units": (len(self.edges) + len(self.series),)}


class StretchSums(Sums):
    """The axes are the groups that were asked for, and their stretches."""

    spells: Annotated[np.ndarray, Discloses("counts", "each group's events, censored times and entries by stretch")]
    weights: Annotated[np.ndarray, Discloses("moments", "their weights and squared weights")]
    squares: Annotated[np.ndarray, Discloses("moments", "their weights and squared weights")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]


@dataclass(frozen=True)
class ImputedScore:
    """The recipes of one imputation's weights."""

    imputation: Imputation
    weighting: Weighting


class WeighStretches(OfTimes, SumsRequest[StretchSums], name="weighted.WeighStretches"):
    doing = "weighing events by time"

    unit: PositiveFloat
    stretches: np.ndarray  # for each group, the stretch of each bin of `Times`, one kind after another
    with_unfollowed: tuple[NonNegativeInt, ...]  # the groups whose rows without a time join the last bins
    mean_over: tuple[ImputedScore, ...] = ()  # If there are any, the sums are the means of theirs.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        shape = (len(self.groups), int(self.stretches.max()) + 1)
        return {"spells": shape, "weights": shape, "squares": shape, "withheld": (len(self.groups),)}


class WeightedLogRankSums(Sums):
    excess: Annotated[np.ndarray, _LOG_RANK]
    covariance: Annotated[np.ndarray, _LOG_RANK]


class SumWeightedLogRank(SumsRequest[WeightedLogRankSums], name="weighted.SumWeightedLogRank"):
    doing = "summing for the log-rank test"

    groups: tuple[NonNegativeInt, ...]
    unit: PositiveFloat
    are_frequencies: bool  # The variance is then that of the repeated rows, and otherwise a sandwich.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"excess": (len(self.groups),), "covariance": (len(self.groups), len(self.groups))}


OF_THE_TABLE = (FractionalWeights, SharedPatients, WeightedCells, DominantWeights, WeightedBins)
OF_THE_CURVES = (StretchSums, WeightedLogRankSums)
