"""The messages by which a masked study learns as totals what another learns from each site.

A *line* is a group of rows that one of a model's sums can single out: a level, a class, a cell of an interaction, or
the rows off a number's commonest value. The patients *behind* it are those in that group, and it is *thin* if they are
few. The *jobs* are the fit to all rows, and then each fold's.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.protocol.census_messages import OwnSize
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import ANY, Reply, Request, Sums, SumsRequest
from dsml_flower.tables.formula.lines import column_lines
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import LEFT_OUT

_MOMENTS = Discloses("moments", "each numeric column's mean and variance, in all and by fold")
_CONDITION = Discloses("moments", "the rough size of each measurement that chooses rows")
_WEIGHTED_MOMENTS = Discloses("moments", "each numeric column's weighted mean and spread")


class ColumnTotals(Sums):
    """What agreeing the columns needs to know of all sites together.

    The first axis is all rows, and then each fold's training rows; `varying` goes on to their held-back rows.
    A site adds no more than is `enough` to a count of patients, but for the levels of all rows.
    """

    # For each numeric column, as exact fractions.
    value_counts: Annotated[np.ndarray, _MOMENTS]
    value_sums: Annotated[np.ndarray, _MOMENTS]
    value_squares: Annotated[np.ndarray, _MOMENTS]
    squares_within_sites: Annotated[np.ndarray, _MOMENTS]  # about each site's own mean
    # For each column, class or line.
    present: Annotated[np.ndarray, Discloses("counts", "the missing values of each column")]
    class_rows: Annotated[np.ndarray, Discloses("counts", "the rows of each class")]
    behind: Annotated[
        np.ndarray, Discloses("counts", "the rows of each level, and those off a number's commonest value")
    ]
    varying: Annotated[np.ndarray, Discloses("counts", "the rows in which a column differs within a site")]
    holders: Annotated[np.ndarray, Discloses("counts", "how many sites hold each level", of_sites=True)]
    sparse_sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites have few values of a number, all alike", of_sites=True)
    ]
    left_out: Annotated[np.ndarray, Discloses("counts", "the rows that were left out")]
    sites_withholding: Annotated[
        np.ndarray, Discloses("counts", "how many sites withheld a small number of those", of_sites=True)
    ]
    # For each column that ⟦where⟧ names, as exact fractions. Each site counts as one.
    condition_sites: Annotated[np.ndarray, _CONDITION]  # at which it is a measurement
    condition_means: Annotated[np.ndarray, _CONDITION]
    condition_mean_squares: Annotated[np.ndarray, _CONDITION]

    @property
    def rows_left_out(self) -> np.ndarray:
        """The number of rows that each step of `LEFT_OUT` took."""
        return self.left_out[0]

    @property
    def patients_left_out(self) -> np.ndarray:
        """The number of patients behind those rows."""
        return self.left_out[1]


class SumColumns(SumsRequest[ColumnTotals], name="totals.SumColumns"):
    """Asks for the `ColumnTotals`. Its schema is a draft, which has every level that any site named, and no scaling."""

    doing = "adding up the columns"
    counts_sites = True

    folds: NonNegativeInt
    by_fold: tuple[bool, ...]  # for each column, whether enough values stand behind the difference of two folds
    classes_by_fold: bool  # from every site or from none, or the difference would be some sites' own
    within_sites: bool  # the method gives each site an intercept
    enough: PositiveInt = 1  # the strictest min-group-rows that the total must meet

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shapes. The jobs are the fit to all rows and then each fold's; the lines are `column_lines`."""
        n_jobs = 1 + self.folds
        features = schema.design.features
        n_lines = len(column_lines(schema))
        moments = ("value_counts", "value_sums", "value_squares", "squares_within_sites")
        condition = ("condition_sites", "condition_means", "condition_mean_squares")
        return {
            **dict.fromkeys(moments, (n_jobs, _count_numeric(schema))),
            "present": (n_jobs, len(features)),
            "class_rows": (n_jobs, schema.outcome.count),
            "behind": (n_jobs, n_lines),
            "varying": (n_jobs + self.folds, n_lines),
            "holders": (n_lines,),
            "sparse_sites": (n_jobs + self.folds, n_lines),
            "left_out": (2, len(LEFT_OUT)),  # rows, and patients
            "sites_withholding": (len(LEFT_OUT),),
            **dict.fromkeys(condition, (len(schema.options.condition_columns()),)),
        }


class TermTotals(Sums):
    """The patients behind interactions and splines. The first axis is as that of `ColumnTotals.varying`."""

    behind: Annotated[
        np.ndarray, Discloses("counts", "the rows in each cell of an interaction and stretch of a spline")
    ]
    holders: Annotated[np.ndarray, Discloses("counts", "how many sites have any", of_sites=True)]


class CountTerms(SumsRequest[TermTotals], name="totals.CountTerms"):
    """Asks for the `TermTotals`. A site may stop counting at `enough`, the most that any policy asks."""

    doing = "counting the rows behind each term"

    folds: NonNegativeInt
    enough: PositiveInt = 1

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_lines = len(term_lines(schema.design))
        return {"behind": (1 + 2 * self.folds, n_lines), "holders": (n_lines,)}


class ThinLines(Reply, name="totals.ThinLines"):
    """Positions among the model's `column_lines` and then its `term_lines`."""

    thin: Annotated[
        tuple[tuple[NonNegativeInt, ...], ...],  # for each way of merging the parts into fewer folds
        Discloses("names", "the levels and terms that validation's fits must go without"),
    ]
    commonest: Annotated[tuple[NonNegativeInt, ...], Discloses("names", "the commonest level of each category")]


class NameThinLines(Request[ThinLines], name="totals.NameThinLines"):
    """Asks what is too rare for the folds, at a site whose rules are for its own rows. No total tells this."""

    doing = "finding what is too rare for the folds"

    def check(self, reply: ThinLines, schema: Schema) -> None:
        n_lines = len(column_lines(schema)) + len(term_lines(schema.design))
        if any(position >= n_lines for positions in (*reply.thin, reply.commonest) for position in positions):
            raise ValueError("it names a line that the model does not have")


class Unlikeness(Sums):
    """How a site differs from all sites together."""

    excess: Annotated[np.ndarray, Discloses("moments", "how far the sites' mixes of classes differ")]
    unlike: Annotated[tuple[str, ...], Discloses("names", "the columns in which it seems to have another unit")]
    size: Annotated[OwnSize | None, Discloses("names", "its numbers of rows and patients, if no site is too small")] = (
        None
    )


class Compare(SumsRequest[Unlikeness], name="totals.Compare"):
    """A site compares itself with the total, in the trip that begins the training."""

    message_type = ANY
    counts_sites = True

    value_counts: np.ndarray  # for each numeric column, as are the next two
    means: np.ndarray
    variances: np.ndarray
    class_rows: np.ndarray
    condition_sites: np.ndarray  # as in `ColumnTotals`, as are the next two
    condition_means: np.ndarray
    condition_mean_squares: np.ndarray
    to_count: tuple[str, ...] = ()  # the sites that are asked for their exact numbers

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"excess": (1,)}


class ClassWeights(Sums):
    """Each class's sum of frequency weights."""

    weights: Annotated[np.ndarray, Discloses("moments", "the sum of each class's weights")]


class SumWeights(SumsRequest[ClassWeights], name="totals.SumWeights"):
    """Asks for the `ClassWeights`."""

    doing = "adding up the weights"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"weights": (schema.outcome.count,)}


class WeightedMoments(Sums):
    """Weighted sums for each numeric feature, which is standardised first."""

    all_weights: Annotated[np.ndarray, _WEIGHTED_MOMENTS]
    present_weights: Annotated[np.ndarray, _WEIGHTED_MOMENTS]  # of the rows that have a value
    value_sums: Annotated[np.ndarray, _WEIGHTED_MOMENTS]
    value_squares: Annotated[np.ndarray, _WEIGHTED_MOMENTS]


class SumWeightedMoments(SumsRequest[WeightedMoments], name="totals.SumWeightedMoments"):
    """Asks for the `WeightedMoments`."""

    doing = "weighting the columns' means"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(
            ("all_weights", "present_weights", "value_sums", "value_squares"), (_count_numeric(schema),)
        )


def _count_numeric(schema: Schema) -> int:
    """Count the features that are numbers, and not categories."""
    return sum(feature.levels is None for feature in schema.design.features)
