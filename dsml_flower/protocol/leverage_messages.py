"""The messages by which sites with rules for the total learn whether a patient of theirs has too much leverage.

Each is masked, so a flag reaches the coordinator only as a number of sites.

A patient of high leverage *carries* a term: its coefficient nearly gives their outcome away. A fit is in *doubt* if a
site's own rows cannot rule that out. X'X is then added over the sites, and each judges its patients against it. The
*adjustment* for site is an extra fit with an intercept for each site, and a *tiny* site has too few patients to tell
their means.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.disclosure.leverage import judged_columns, possible_causes
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import ANY, Body, Sums, SumsRequest
from dsml_flower.tables.schema import Schema

HeldBack = tuple[NonNegativeInt, ...]  # the parts of the split that one fit does not train on


class Doubts(Sums):
    """Whether a site's own rows fail to show that every leverage is low."""

    sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites may hold a patient who carries a term", of_sites=True)
    ]
    apart: Annotated[np.ndarray, Discloses("counts", "the rows in which a column differs within a site")]
    sizes: Annotated[np.ndarray, Discloses("moments", "the rough size of each numeric column")]


class FindDoubts(CensusRequest[Doubts], name="leverage.FindDoubts"):
    """Asks which fits need their leverage judged against the total.

    In the reply, `sites` counts the sites in doubt for each fit; then those that would add to an adjustment for site,
    and those that would stand out in it. `apart` is for all rows and for each held-back part.
    """

    fits: tuple[HeldBack, ...]
    folds: NonNegativeInt
    enough: PositiveInt  # a site counts no further

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_numeric = sum(feature.levels is None for feature in schema.design.features)
        return {
            "sites": (len(self.fits) + 2,),
            "apart": (1 + self.folds, schema.design.width),
            "sizes": (n_numeric, 3),  # sites, and the sums of their centres and of their mean squares
        }


class OfFits(Body):
    """The fields that say which fits a request about leverage covers.

    The matrices have one entry for each of the `fits`. In an `adjustment` for site, a last one is between sites.
    """

    fits: tuple[HeldBack, ...]
    within_sites: bool = False
    within_groups: bool = False  # of the column that has random effects
    adjustment: bool = False
    hidden: tuple[NonNegativeInt, ...] = ()  # the columns that are left out


class Products(Sums):
    """A site's X'X for each fit."""

    products: Annotated[np.ndarray, Discloses("moments", "sums of products of the predictors, if leverage is in doubt")]


class SumProducts(OfFits, SumsRequest[Products], name="leverage.SumProducts"):
    """Asks for X'X, with the intercept, for each fit."""

    doing = "summing the products of the columns"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_matrices = len(self.fits)
        if self.adjustment:
            n_matrices += 1
        n_columns = schema.design.width + 1
        return {"products": (n_matrices, n_columns, n_columns)}


class Objections(Sums):
    """A site's flags, each 1 if it objects for that cause. Their total counts the sites that do."""

    sites: Annotated[np.ndarray, Discloses("counts", "how many sites hold a patient who carries a term", of_sites=True)]


class Verdict(SumsRequest[Objections]):
    """Asks whether a site objects to the sums that follow. A site that objects sends noise in their place."""

    message_type = ANY


class JudgeTerms(OfFits, Verdict, name="leverage.JudgeTerms"):
    """Asks for a site's objections, given all sites' X'X.

    Each fit has a flag for each of the schema's `possible_causes`, and a last one for a tiny site whose means stand
    out. An objection to an `adjustment` spoils only the next reply.
    """

    roots: np.ndarray  # for each matrix X'X, an R with RR' its inverse, so that a row x has the leverage |xR|²

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(self.fits), len(possible_causes(schema)) + 1)}


class JudgeColumns(Verdict, name="leverage.JudgeColumns"):
    """Asks for a flag for each of the schema's `judged_columns`."""

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(judged_columns(schema)),)}
