"""The agreed predictors, and the numeric matrix that they make of a table.

A feature is an agreed column, and a term is a product of factors, as in R's formulas. Here a predictor is a feature
that some term uses. A category has a slot, which is a one-hot column, for each level. A gap is a missing value.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat

from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.feature import Feature, Positive
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import column_key, folded_key, without_leading_zeros
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Table

_NARROW_CATEGORY = 20  # levels, which are too few to blame for a large matrix
_MIN_BLOCK_ROWS = 256
_CELLS_IN_CACHE = 2**18
_BYTES_PER_CELL = 8
_WIDE_SHARE = 0.25  # of the widest category's levels, beyond which another is blamed too
_MIN_RELATIVE_VARIANCE = 1e-12  # It keeps the scale of a nearly constant product above 0.

ROUNDING_NOISE = 2.0**-22  # relative; what 32-bit storage can do to a number, with room to spare


@dataclass(frozen=True, kw_only=True)
class Design:
    """The features that the sites have agreed, and the terms that make a matrix of them."""

    features: Annotated[tuple[Feature, ...], Field(max_length=MAX_COLUMNS)]  # A mixed model may have none.
    order: tuple[str, ...]  # of an array's columns; empty where the sites' files differed
    variance: Positive  # of all cells of the pooled matrix, for gamma="scale"
    distinct_levels: tuple[str, ...] = ()  # the study's settings, which say how a cell finds its level
    merge_levels: tuple[str, ...] = ()
    scaled: bool = True  # if not, numbers go into the matrix as they are, and a gap as the mean

    # Under a formula, the matrix is made of these. A feature that no term uses is an outcome, a weight or the like.
    terms: tuple[Term, ...] | None = None
    intercept: bool = True
    random: tuple[RandomTerm, ...] = ()  # They add no column to the matrix, and a saved model does not keep them.
    knots: dict[str, tuple[FiniteFloat, ...]] = field(default_factory=dict, hash=False)  # by the spline's name
    # By category, the level that each code of the files' value labels stands for. A model does not keep them.
    level_codes: dict[str, dict[str, str]] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for factor in (factor for term in self.terms or () for factor in term):
            if column_key(factor.feature) not in self._by_key:
                raise ValueError("a term names no feature")
            knots = self.knots.get(factor.name, ())
            if factor.df and (len(knots) != factor.df + 1 or factor.df < 2 or np.any(np.diff(knots) <= 0)):
                raise ValueError("a spline lacks its knots")

    @cached_property
    def _by_key(self) -> dict[str, Feature]:
        return {column_key(feature.name): feature for feature in self.features}

    def feature(self, name: str) -> Feature:
        return self._by_key[column_key(name)]

    def level_meant(self, column: str, given: str | None) -> str | None:
        """Return the level that a user means by a code, or by a level that counts as another in this design."""
        level = self.level_codes.get(column, {}).get(given or "", given)
        feature = self._by_key.get(column_key(column))
        if level is None or feature is None or feature.stand_in is None:
            return level
        return level if folded_key(level) in map(folded_key, feature.slots) else feature.stand_in

    @cached_property
    def model_terms(self) -> tuple[Term, ...]:
        """The formula's terms or, without one, a main effect for each feature."""
        return tuple((Factor(feature.name),) for feature in self.features) if self.terms is None else self.terms

    @property
    def predictors(self) -> list[Feature]:
        """The features that some term uses."""
        return list(dict.fromkeys(self.feature(factor.feature) for term in self.model_terms for factor in term))

    @property
    def columns(self) -> list[str]:
        """The file's columns that the features are made of."""
        return list({column_key(name): name for feature in self.features for name in feature.columns}.values())

    def shape_of(self, term: Term) -> tuple[int, ...]:
        """Return each factor's width. A term has a column for each combination, the last factor varying fastest."""
        return tuple(factor.df or self.feature(factor.feature).width for factor in term)

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns of each term."""
        return [math.prod(self.shape_of(term)) for term in self.model_terms]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def names(self) -> list[str]:
        """The name of each column of the matrix."""
        names = []
        for term in self.model_terms:
            by_factor = [self._column_names(factor) for factor in term]
            names += [":".join(parts) for parts in product(*by_factor)]
        return names

    def _column_names(self, factor: Factor) -> list[str]:
        if factor.df:
            return [f"{factor.name}={knot:.10g}" for knot in self.knots[factor.name][1:]]
        feature = self.feature(factor.feature)
        if feature.levels is None:
            return [feature.name]
        return [f"{feature.name}={slot}" for slot in feature.slots]

    def numbers_in(self, term: Term) -> list[Feature]:
        """Return the numeric features that a term uses as they are, and not as splines."""
        features = [self.feature(factor.feature) for factor in term if not factor.df]
        return [feature for feature in features if feature.levels is None]

    def scaling_of(self, term: Term) -> tuple[float, float]:
        """Return the centre and scale of a term's columns. They come from the features', so that they cost no trip.

        Only an intercept can take up a centre, and only one that is the same in every row.
        """
        if not self.scaled:
            return 0.0, 1.0
        numbers = self.numbers_in(term)
        if self.intercept and len(term) == len(numbers) == 1:
            return numbers[0].mean, numbers[0].scale
        centre = 0.0
        if self.intercept and len(term) == len(numbers):
            centre = math.prod(number.mean for number in numbers)
        root_mean_square = math.prod(math.hypot(number.mean, number.scale) for number in numbers)
        # The variance is the mean square less the squared centre, as if the numbers were independent.
        relative_variance = max(1 - (centre / root_mean_square) ** 2, _MIN_RELATIVE_VARIANCE)
        return centre, root_mean_square * math.sqrt(relative_variance)

    def scalings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the scale of each column of the matrix."""
        by_term = np.reshape([self.scaling_of(term) for term in self.model_terms], (-1, 2))
        by_column = np.repeat(by_term, self.widths, axis=0)
        return by_column[:, 0], by_column[:, 1]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each column of the matrix, as if all levels were equally common."""
        means = []
        variances = []
        for term, width in zip(self.model_terms, self.widths, strict=True):
            numbers = self.numbers_in(term)
            if not numbers:
                means.append(1 / width)
                variances.append(1 / width - 1 / width**2)
                continue
            mean, spread = (0.0, 1.0) if self.scaled else replace(self, scaled=True).scaling_of(term)
            means.append(mean)
            variances.append(0.0 if any(number.constant for number in numbers) else spread**2)
        return np.repeat(means, self.widths), np.repeat(variances, self.widths)

    def encode(self, table: Table, dtype: type = np.float64) -> tuple[np.ndarray, dict[str, int]]:
        """Return the matrix and, for each category, the number of its cells that have no slot and so are all zeros."""
        try:
            matrix: np.ndarray = np.zeros((table.n_rows, self.width), dtype)
        except MemoryError:
            raise RunError(f"it ran out of memory. {self.size_in_words(table.n_rows)}") from None
        cells = {
            feature.name: self.cells_of(feature, column) for feature, column in self.paired_with(table, self.predictors)
        }
        numeric: list[_NumericColumn] = []
        for term, offset, width in zip(self.model_terms, accumulate(self.widths, initial=0), self.widths, strict=False):
            feature = self.feature(term[0].feature)
            if len(term) == 1 and self.numbers_in(term) and self.intercept and self.scaled:
                numeric.append(_NumericColumn(offset, feature, cells[feature.name]))
            elif len(term) == 1 and feature.levels is not None:
                known_rows = np.flatnonzero(cells[feature.name] >= 0)
                matrix[known_rows, offset + cells[feature.name][known_rows]] = 1
            else:
                matrix[:, offset : offset + width] = self.block_of(term, cells)
        _standardise_into(matrix, numeric)
        categories = [feature.name for feature in self.predictors if feature.levels is not None]
        unseen = {name: int(np.sum(cells[name] < 0)) for name in categories}
        return matrix, {name: count for name, count in unseen.items() if count}

    def cells_of(self, feature: Feature, column: Column) -> np.ndarray:
        """Return each row's slot for a category, or else its number, with NaN for a gap."""
        if feature.levels is not None:
            return self.slots_of(feature, column)
        if column.levels is not None:
            return np.full(len(column.values), np.nan)
        if feature.bounds is not None:
            return np.clip(column.values, *feature.bounds)
        if not feature.constant:
            return column.values
        if feature.mean == 0:  # As in a masked study's draft. Nothing is near 0 by rounding, so no search is needed.
            return column.values + 0.0  # This turns -0.0 into 0.0.
        # A value that differs from the constant only by how it was stored must encode as exactly that constant.
        return np.where(
            np.isclose(column.values, feature.mean, rtol=ROUNDING_NOISE, atol=0), feature.mean, column.values
        )

    def block_of(self, term: Term, cells: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a term's scaled columns: the products of one column of each of its factors."""
        block = np.ones((1, 1))
        for factor in term:
            feature = self.feature(factor.feature)
            if feature.levels is None:
                values = np.nan_to_num(cells[feature.name], nan=feature.mean)
                factor_columns = basis(values, self.knots[factor.name]) if factor.df else values[:, None]
            else:
                factor_columns = cells[feature.name][:, None] == np.arange(feature.width)
            products = block[:, :, None] * factor_columns[:, None, :]
            block = products.reshape(len(factor_columns), block.shape[1] * factor_columns.shape[1])
        centre, scale = self.scaling_of(term)
        return (block - centre) / scale

    def paired_with(self, table: Table, features: Iterable[Feature] | None = None) -> Iterator[tuple[Feature, Column]]:
        """Yield each feature with the table's column for it. Refuse a column that is absent or of the other kind."""
        names = self.order if table.origin.positional else table.columns
        by_key = dict(zip(map(column_key, names), table.columns.values(), strict=True))
        if features is None:
            features = self.features
        for feature in features:
            column = by_key.get(column_key(feature.name))
            if column is None or ((column.levels is None) != (feature.levels is None) and not column.missing().all()):
                raise InputError(f"column {quoted(feature.name)} is not what the study agreed. Run the study again.")
            yield feature, column

    def size_in_words(self, rows: int) -> str:
        """Say how much memory the matrix takes, and how to make it smaller."""
        gigabytes = _BYTES_PER_CELL * rows * self.width / 1e9
        size = f"{counted(rows, 'row')} in {self.width:,} columns take {gigabytes:.2g} GB"
        widest = sorted(self.features, key=lambda feature: -feature.width)
        too_wide = max(_NARROW_CATEGORY, _WIDE_SHARE * widest[0].width)
        wide = [feature.name for feature in widest if feature.width > too_wide]
        if not wide:
            return f"{size}, and training needs several times that. Use fewer columns (⟦drop⟧) or fewer ⟦jobs⟧."
        return f"{size}, as each level of a category is a column. Group the levels of {listed(wide, 4)}, or use ⟦drop⟧."

    def slots_of(self, feature: Feature, column: Column) -> np.ndarray:
        """Return each row's place among the feature's one-hot columns, or -1."""
        if column.levels is None:
            return np.full(len(column.values), feature.gap_slot)
        options = ColumnOptions(distinct_levels=self.distinct_levels, merge_levels=self.merge_levels)
        slots = level_indices(options, feature.name, column.levels, feature.levels or (), feature.unknown_slot)
        return np.array([*slots, feature.gap_slot])[column.values]

    def unseen_in(self, feature: Feature, column: Column) -> np.ndarray:
        """Flag the rows whose value has no column of its own, nor that of `(other)`."""
        return (self.slots_of(replace(feature, stand_in=None), column) < 0) & ~column.missing()


def level_indices(
    options: ColumnOptions, column: str, names: tuple[str, ...], agreed: tuple[str, ...], unknown: int
) -> list[int]:
    """Return the index among the `agreed` levels of each of `names`, or `unknown`. The closest spelling wins."""
    key = options.level_key(column)
    by_name = {name: index for index, name in enumerate(agreed)}
    by_key = {key(name): index for index, name in enumerate(agreed)}
    by_bare_code = {}
    if options.lists("merge_levels", column):
        by_bare_code = {without_leading_zeros(name): index for index, name in enumerate(agreed)}
    indices = []
    for name in names:
        if name in by_name:
            indices.append(by_name[name])
        elif key(name) in by_key:
            indices.append(by_key[key(name)])
        else:
            indices.append(by_bare_code.get(without_leading_zeros(name), unknown))
    return indices


class _NumericColumn(NamedTuple):
    position: int  # in the matrix
    feature: Feature
    values: np.ndarray


def _standardise_into(matrix: np.ndarray, numeric: list[_NumericColumn]) -> None:
    """Write the standardised columns into the matrix, with 0 (the mean) for a gap."""
    if not numeric:
        return
    positions = [column.position for column in numeric]
    are_adjacent = positions[-1] - positions[0] == len(positions) - 1
    target = slice(positions[0], positions[-1] + 1) if are_adjacent else positions
    means = np.array([[column.feature.mean] for column in numeric])
    scales = np.array([[column.feature.scale] for column in numeric])
    # A block of this many rows stays in the cache while its columns become rows.
    step = max(_MIN_BLOCK_ROWS, _CELLS_IN_CACHE // len(numeric))
    for start in range(0, len(matrix), step):
        block = np.array([column.values[start : start + step] for column in numeric])
        block -= means
        block /= scales
        if np.isnan(block.min()):
            block[np.isnan(block)] = 0
        matrix[start : start + step, target] = block.astype(matrix.dtype, copy=False).T
