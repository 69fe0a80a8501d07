"""The messages by which a masked study finds the sites that it may leave out in turn.

In its *turn* a site adds zeros, so the total with it less the total without it is its own sums. *The rest* are the
sites that may take no turn. Their joint sums follow by subtraction too.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.tables.formula.lines import column_lines
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.schema import Schema


class Turn(Reply, name="turns.Turn"):
    """A site's rows in each part, or None if it may not be left out."""

    may_be_withheld = True
    rows: Annotated[
        tuple[NonNegativeInt, ...] | None,  # in each part of the split
        Discloses("results", "its rows, if it may be left out in turn; the totals then give its own sums"),
    ]


class OfferTurn(Request[Turn], name="turns.OfferTurn"):
    """Asks a site whether it may be left out in turn, which shows its own sums as a difference of totals."""

    doing = "asking which sites may be left out"
    has_hessians: bool

    def check(self, reply: Turn, schema: Schema) -> None:
        if reply.rows is not None and not sum(reply.rows):
            raise ValueError("it offers to be left out, and has no rows")


class Rest(Sums, name="turns.Rest"):
    """The counts of the sites that are never left out."""

    part_rows: Annotated[np.ndarray, Discloses("counts", "the rows and patients of the sites that are never left out")]
    part_patients: Annotated[
        np.ndarray, Discloses("counts", "the rows and patients of the sites that are never left out")
    ]
    behind: Annotated[np.ndarray, Discloses("counts", "their patients behind each class and level")]
    at_tiny_sites: Annotated[np.ndarray, Discloses("counts", "their patients at sites that have only a few")]


class CountTheRest(SumsRequest[Rest], name="turns.CountTheRest"):
    """Asks for the counts of the sites that are never left out, whose joint sums the turns would show."""

    doing = OfferTurn.doing
    parts: PositiveInt  # of the split
    folds: NonNegativeInt

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = len(column_lines(schema)) + len(term_lines(schema.design))
        return {
            "part_rows": (self.parts,),
            "part_patients": (self.parts,),
            "behind": (1 + self.folds, n_lines),
            "at_tiny_sites": (1,),
        }
