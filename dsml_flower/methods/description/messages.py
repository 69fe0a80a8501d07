"""The messages of a description. An array's last axis is the groups of `by`, and then all rows."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.federation.declarations import Discloses
from dsml_flower.federation.messages import SumsRequest
from dsml_flower.federation.total_messages import Counted
from dsml_flower.tables.design import MISSING_LEVEL, OTHER_LEVEL, Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

_WITHHELD = Discloses("counts", "how many sites withhold a figure")


def is_indicator(feature: Feature, schema: Schema) -> bool:
    """Whether it is a number that is 0 or 1, so that its ones are counted. `numeric` keeps it a measurement."""
    options = schema.options
    if options.lists("numeric", feature.name) or column_key(feature.name) == column_key(options.time or ""):
        return False
    return feature.levels is None and feature.codes == (0, 1)


def lines_of(feature: Feature, schema: Schema) -> list[str]:
    """What a row can have in this column."""
    if is_indicator(feature, schema):
        return ["0", "1", MISSING_LEVEL]
    levels = ["present"] if feature.levels is None else [*feature.levels, *[OTHER_LEVEL] * feature.other_level]
    return [*levels, MISSING_LEVEL]


def groups_of(schema: Schema) -> list[str]:
    return [] if schema.options.by is None else lines_of(schema.design.feature(schema.options.by), schema)


def described(schema: Schema) -> list[Feature]:
    by = schema.options.by and schema.design.feature(schema.options.by)
    return [feature for feature in schema.design.features if feature is not by]


def numbers_of(schema: Schema) -> list[Feature]:
    return [feature for feature in described(schema) if feature.levels is None and not is_indicator(feature, schema)]


class CellCounts(Counted):
    """The first line is the groups' sizes, and then come each column's."""

    counts: Annotated[np.ndarray, Discloses("counts", "the rows of each level in each group")]
    patients: Annotated[np.ndarray, Discloses("counts", "the patients among them")]
    apart: Annotated[np.ndarray, Discloses("counts", "those off a number's one or two commonest values")]
    withheld: Annotated[np.ndarray, _WITHHELD]
    own_rules: Annotated[np.ndarray, _WITHHELD]  # the sites that would


class CountCells(SumsRequest[CellCounts], name="describe.CountCells"):
    doing = "counting each level"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        cells = 1 + sum(len(lines_of(feature, schema)) for feature in described(schema)), len(groups_of(schema)) + 1
        others = {"apart": (len(numbers_of(schema)), 2, cells[1]), "own_rules": (1,)}
        return dict.fromkeys(("counts", "patients", "withheld"), cells) | others


class Moments(Counted):
    sums: Annotated[np.ndarray, Discloses("moments", "each numeric column's mean and variance in each group")]
    withheld: Annotated[np.ndarray, _WITHHELD]


class SumMoments(SumsRequest[Moments], name="describe.SumMoments"):
    doing = "adding up the numbers"

    wanted: np.ndarray  # for each numeric column and group, 1 if enough rows stand behind the total

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (3, *self.wanted.shape), "withheld": self.wanted.shape}


class Series(NamedTuple):
    """A numeric column's values in one group or in all rows; or only those of the events, or of the others."""

    column: str
    group: NonNegativeInt | None = None
    event: bool | None = None


class Bins(Counted):
    counts: Annotated[np.ndarray, Discloses("counts", "a number's values in each of some ranges, for its quantiles")]
    withheld: Annotated[np.ndarray, _WITHHELD]


class CountBins(SumsRequest[Bins], name="describe.CountBins"):
    """A series has a bin up to each of its edges, that edge included, and one beyond the last."""

    doing = "counting values by range"

    series: tuple[Series, ...]
    sizes: tuple[NonNegativeInt, ...]  # of each one's part of the edges
    edges: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"counts": (len(self.edges) + len(self.series),), "withheld": (len(self.series),)}
