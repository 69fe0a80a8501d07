"""The counts from which the cells are made. None of them involves the outcome.

A patient with several rows is shared out among them, so counts can be added and never exceed the patients.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.methods.additive.grid import MAX_BANDS
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.tables.schema import Schema

_BY_VALUE = Discloses("counts", "the patients at each level of a category, and in narrow ranges of a number")
_SITES_BOUND = Discloses("counts", "how many sites' policies protect held-back rows", of_sites=True)


class ValueCounts(Sums, name="cells.ValueCounts"):
    """The counts of the columns, one after another."""

    patients: Annotated[np.ndarray, _BY_VALUE]
    between_edges: Annotated[np.ndarray, _BY_VALUE]  # by column: those whose number lies on no edge


class CountValues(SumsRequest[ValueCounts], name="cells.CountValues"):
    """Asks for histograms of all rows, also in a fold, so that every job of a study finds the same cells.

    A number has a bin up to and including each edge, one beyond the last, and one for gaps. A category has its slots.
    """

    doing = "cutting the columns into cells"

    columns: tuple[str, ...]
    sizes: tuple[NonNegativeInt, ...]  # the number of edges of each column
    edges: np.ndarray  # of all the columns, one after another

    def lengths(self, schema: Schema) -> list[int]:
        """Return the number of counts of each column."""
        features = map(schema.design.feature, self.columns)
        return [
            size + 2 if feature.levels is None else feature.width
            for feature, size in zip(features, self.sizes, strict=True)
        ]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"patients": (sum(self.lengths(schema)),), "between_edges": (len(self.columns),)}


class CheckedCells(Sums, name="cells.CellCounts"):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients in each cell, by fold")]
    differing: Annotated[
        np.ndarray, Discloses("counts", "whether two columns' levels or ranges differ by only a few patients")
    ]
    bound_sites: Annotated[np.ndarray, _SITES_BOUND]


class CheckCells(SumsRequest[CheckedCells], name="cells.CheckCells"):
    """Asks how the columns' cells lie to the parts of the split, and to each other."""

    doing = "checking the cells"

    n_cells: NonNegativeInt
    n_parts: NonNegativeInt  # of the split, or 0 for no counts by part
    enough: PositiveInt  # at which a site may stop counting the patients who differ
    sets: np.ndarray  # a line for each: its column, and its lowest and highest cell
    compared: np.ndarray  # a line for each two sets: their positions, and 1 for the rows outside the second
    arrays: Arrays  # of the `Grid`

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"patients": (self.n_cells, self.n_parts), "differing": (len(self.compared),), "bound_sites": (1,)}


class CrossingCounts(Sums, name="cells.CrossingCounts"):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients at each crossing of two columns' ranges")]
    bound_sites: Annotated[np.ndarray, _SITES_BOUND]


class CountCrossings(SumsRequest[CrossingCounts], name="cells.CountCrossings"):
    """Asks for the crossings of the grid's pairs, one after another: in training, and in each fold held back."""

    doing = "counting pairs of columns"

    n_sets: PositiveInt  # the training rows, and each fold that the job holds back
    arrays: Arrays  # of the `Grid`, in which each crossing is a cell

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_bands = np.clip(self.arrays["pairs"][:, 2:], 0, MAX_BANDS)
        return {"patients": (int(n_bands.prod(axis=1).sum()), self.n_sets), "bound_sites": (1,)}


REPLIES = (ValueCounts, CheckedCells, CrossingCounts)
