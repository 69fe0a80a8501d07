"""The messages that come before a linear mixed model's fit under a policy. None of the replies holds an outcome."""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.disclosure.group_sizes import SIZE_BINS, Band, Counts
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.leverage_messages import Products
from dsml_flower.protocol.messages import Body, Sums, SumsRequest
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.schema import Schema

# A pattern's bin is a hash, so a rare pattern can fall among a common one's groups. It hardly does so under both.
PATTERN_BINS = 509
PATTERN_HASHES = 2


class SizeCounts(Sums):
    counts: Annotated[np.ndarray, Discloses("moments", "how many groups and patients have each size or pattern")]


class BandProducts(Products):
    """X'X of the groups' means, for each band."""

    products: Annotated[
        np.ndarray, Discloses("moments", "sums of products of the predictors' means, over groups of like size")
    ]


class BandObjections(Sums):
    sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites hold a small group that its like do not hide", of_sites=True)
    ]


class OfGroups(Body):
    term: RandomTerm
    by_pattern: bool  # or else by size


class CountSizes(OfGroups, SumsRequest[SizeCounts], name="newton.CountSizes"):
    """Asks for histograms. Those by pattern are of the training rows under each hash, and then of the other rows."""

    doing = "counting the groups of each size"
    counts_sites = True  # A site without a row counts as a small group of the sites' term.

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        if self.by_pattern:
            return {"counts": (PATTERN_HASHES + 1, len(Counts._fields), PATTERN_BINS)}
        return {"counts": (1, len(Counts._fields), SIZE_BINS)}


class SumBandProducts(OfGroups, SumsRequest[BandProducts], name="newton.SumBandProducts"):
    doing = "summing the products of the groups' means"

    bands: tuple[Band, ...]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"products": (len(self.bands), schema.design.width + 1, schema.design.width + 1)}


class JudgeBands(OfGroups, SumsRequest[BandObjections], name="newton.JudgeBands"):
    doing = "judging the groups of each size"

    bands: tuple[Band, ...]
    roots: np.ndarray  # of the inverse of each band's products
    n_bands: NonNegativeInt  # with those that have no small group

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(self.bands),)}
