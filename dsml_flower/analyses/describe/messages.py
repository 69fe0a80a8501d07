"""The messages of a description. An array's last axis is the groups of `by`, and then all rows.

A *line* is one level of a column, or its missing values, which are its *gaps*. A request's `gaps_join` is the group
that takes in the rows without a value of `by`, if those are too few for a group of their own. A *relation* is a set of
columns of which one follows from the others, its *inputs*.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.analyses.describe.layout import columns_in_file_order, described, groups_of, lines_of, numbers_of
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.protocol.quantile_messages import SITES_WITHHOLDING
from dsml_flower.tables.schema import Schema

DOUBLINGS = 24  # The number of one patient's rows is compared with so many powers of 2.
_ROWS = Discloses("counts", "the rows of each level in each group")
_OUTLIERS = Discloses("counts", "how many sites have an outlier in a numeric column", of_sites=True)
_RELATED = Discloses("counts", "how many sites find that a numeric column follows from others", of_sites=True)


class CellCounts(Sums):
    """The rows in each cell of the table. A site that withholds a count gives a range.

    The first line is the groups' sizes, and then come the lines of each column.
    """

    counts: Annotated[np.ndarray, _ROWS]  # the lower end of a range
    most: Annotated[np.ndarray, _ROWS]  # the upper end
    patients: Annotated[np.ndarray, Discloses("counts", "the patients among them")]
    apart: Annotated[np.ndarray, Discloses("counts", "those off a number's one or two commonest values")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]
    patients_withheld: Annotated[np.ndarray, SITES_WITHHOLDING]  # the groups' numbers of patients
    naming_sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites could name each declared level", of_sites=True)
    ]
    own_rules: Annotated[np.ndarray, SITES_WITHHOLDING]  # the sites that apply the rules to their own counts
    repeats: Annotated[
        np.ndarray, Discloses("counts", "how many sites have a patient with over 1, 2, 4... rows", of_sites=True)
    ]


class CountCells(SumsRequest[CellCounts], name="describe.CountCells"):
    """The rows without a value of `by` are a group of their own, unless `gaps_join` names another for them."""

    doing = "counting each level"

    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = 1 + sum(len(lines_of(feature, schema)) for feature in described(schema))
        n_columns = len(groups_of(schema)) + 1
        return {
            "counts": (n_lines, n_columns),
            "most": (n_lines, n_columns),
            "patients": (n_lines, n_columns),
            "withheld": (n_lines, n_columns),
            "apart": (len(numbers_of(schema)), 2, n_columns),
            "patients_withheld": (1,),
            "naming_sites": (n_lines,),
            "own_rules": (1,),
            "repeats": (DOUBLINGS, n_columns),
        }


class Moments(Sums):
    """`sums` is the count, the sum and the sum of squares of the standardised values, by column and group."""

    sums: Annotated[np.ndarray, Discloses("moments", "each numeric column's mean and variance in each group")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]
    in_doubt: Annotated[np.ndarray, _OUTLIERS]  # among their own rows, in any column
    related: Annotated[np.ndarray, _RELATED]  # for each of `columns_in_file_order`


class SumMoments(SumsRequest[Moments], name="describe.SumMoments"):
    doing = "adding up the numbers"
    counts_sites = True

    wanted: np.ndarray  # for each numeric column and group, 1 if enough rows stand behind the total
    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {
            "sums": (3, *self.wanted.shape),
            "withheld": self.wanted.shape,
            "in_doubt": (1,),
            "related": (len(columns_in_file_order(schema)),),
        }


class Inputs(Sums):
    """A square matrix of the number of sites at which one column follows from another."""

    sites: Annotated[np.ndarray, _RELATED]  # for each column, and each of those from which it may follow


class FindInputs(SumsRequest[Inputs], name="describe.FindInputs"):
    doing = "looking for derived columns"

    columns: tuple[NonNegativeInt, ...]  # places among `columns_in_file_order`

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(self.columns), len(self.columns))}


class PartlyMeasured(Sums):
    """The first axis is the relations. A site with rules of its own tells only whether such patients are few."""

    patients: Annotated[np.ndarray, Discloses("counts", "the patients who have only some of a few related columns")]
    withheld: Annotated[np.ndarray, SITES_WITHHOLDING]


class CountPartlyMeasured(SumsRequest[PartlyMeasured], name="describe.CountPartlyMeasured"):
    doing = "comparing the gaps of related columns"

    relations: tuple[tuple[NonNegativeInt, ...], ...]  # places among `columns_in_file_order`
    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"patients": (len(self.relations), len(groups_of(schema)) + 1), "withheld": (len(self.relations),)}


class Outliers(Sums):
    """The fields are those of `Outlying`."""

    dominant: Annotated[np.ndarray, _OUTLIERS]
    far_patients: Annotated[np.ndarray, Discloses("counts", "the patients who lie far out in it")]
    scatter: Annotated[np.ndarray, Discloses("counts", "how many sites have other values that differ", of_sites=True)]


class FindOutliers(SumsRequest[Outliers], name="describe.FindOutliers"):
    """After the groups and all rows, `spreads` has a further place for the `hidden` groups together."""

    doing = "looking for outliers"

    hidden: np.ndarray  # for each numeric column and group, 1 or 0
    spreads: np.ndarray  # for each numeric column and place, the `Spread` of its standardised values at all sites
    gaps_join: NonNegativeInt | None = None

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("dominant", "far_patients", "scatter"), self.spreads.shape[:2])
