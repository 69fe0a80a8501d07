"""A random term at a site: each row's group, and the small matrix whose columns the group's effects multiply."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.table import Table

RANDOM_INTERCEPT = "(intercept)"


class RandomColumn(NamedTuple):
    """One of a group's effects. Its column is `(value - centre) / scale`."""

    name: str
    feature: str | None = None  # None for the intercept
    slot: int | None = None  # of a category's level, whose indicator is the value
    centre: float = 0.0
    scale: float = 1.0


def group_numbers(term: RandomTerm, table: Table) -> np.ndarray:
    """Return each row's group, numbered from 0 without a gap. The numbers mean nothing at another site."""
    if term.column is None:
        return np.zeros(table.n_rows, np.intp)
    if table.random_groups is None:
        raise ValueError("the study's formula names no column of groups")
    return np.unique(table.random_groups, return_inverse=True)[1]


def random_columns(term: RandomTerm, design: Design, bases: Mapping[str, int]) -> list[RandomColumn]:
    """Return the term's columns. `bases` has the position of each category's reference level.

    With any correlation allowed, centring a slope beside an intercept gives the same model, and eases the fit.
    """
    columns = [RandomColumn(RANDOM_INTERCEPT)] if term.has_intercept else []
    has_constant = term.has_intercept
    for feature in map(design.feature, term.slopes):
        if feature.levels is not None:
            # As in R, the first category of a term without an intercept keeps all its levels.
            reference = bases.get(feature.name, 0) if has_constant else None
            has_constant = True
            for slot, level in enumerate(feature.slots):
                if slot != reference:
                    columns.append(RandomColumn(f"{feature.name}={level}", feature.name, slot))
        elif term.has_intercept:
            columns.append(RandomColumn(feature.name, feature.name, centre=feature.mean, scale=feature.scale))
        else:
            columns.append(RandomColumn(feature.name, feature.name, scale=math.hypot(feature.mean, feature.scale)))
    return columns


def random_matrix(columns: Sequence[RandomColumn], design: Design, table: Table) -> np.ndarray:
    """Return the scaled columns for a table's rows. A missing number counts as its mean, as among the fixed effects."""
    matrix = np.ones((table.n_rows, len(columns)))
    for position, column in enumerate(columns):
        if column.feature is None:
            continue
        ((feature, typed),) = design.paired_with(table, [design.feature(column.feature)])
        cells = design.cells_of(feature, typed)
        values = np.nan_to_num(cells, nan=feature.mean) if column.slot is None else cells == column.slot
        matrix[:, position] = (values - column.centre) / column.scale
    return matrix


def terms_of_columns(design: Design) -> list[str]:
    """Return the name of the term that each column of the fixed effects belongs to."""
    return [name_of(term) for term, width in zip(design.model_terms, design.widths, strict=True) for _ in range(width)]


def to_own_units(columns: Sequence[RandomColumn]) -> np.ndarray:
    """Return the matrix that turns a group's effects on the scaled columns into those on the columns as they were."""
    transform = np.diag([1 / column.scale for column in columns])
    transform[0] -= [column.centre / column.scale for column in columns]  # Only an intercept brings a centre.
    return transform
