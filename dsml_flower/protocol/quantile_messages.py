"""The messages of the search for quantiles, which serves a description's quartiles and a spline's knots."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.schema import Schema

SITES_WITHHOLDING = Discloses("counts", "how many sites withhold a figure", of_sites=True)


class Series(NamedTuple):
    """A numeric column's values in one group, or in all rows."""

    column: str
    group: NonNegativeInt | None = None


class Bins(Sums):
    """The counts of all the series' bins, one series after another, and a flag for each series that is withheld."""

    counts: Annotated[np.ndarray, Discloses("counts", "a number's values in each of some ranges, for its quantiles")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]


class CountBins(SumsRequest[Bins], name="describe.CountBins"):
    """Asks for a histogram of each series. It has a bin up to and including each edge, and one beyond the last."""

    doing = "counting values by range"

    series: tuple[Series, ...]
    sizes: tuple[NonNegativeInt, ...]  # the number of edges of each series
    edges: np.ndarray  # of all the series, one after another
    gaps_join: NonNegativeInt | None = None  # the group that takes in the rows whose group is missing, if any does

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"counts": (len(self.edges) + len(self.series),), "withheld": (len(self.series),)}
