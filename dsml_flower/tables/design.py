"""The agreed predictors, and the numeric matrix that they make of a table."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat

from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.parsing import Factor, Term
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.limits import MAX_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import column_key, folded_key, without_leading_zeros
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Table

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"
ROUNDING_NOISE = 2.0**-22  # relative; what 32-bit storage can do to a number, with room to spare
Positive = Annotated[FiniteFloat, Field(gt=0)]


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A number, standardised; or, where there are `levels`, a category, one-hot and not scaled."""

    name: str
    mean: FiniteFloat = 0.0
    scale: Positive = 1.0
    levels: Annotated[tuple[str, ...], Field(max_length=MAX_LEVELS)] | None = None
    other_level: bool = False  # for the categories that no site's policy would name
    missing_level: bool = False
    stand_in: str | None = None  # the level that a value or a gap counts as, if it has no column of its own
    constant: bool = False  # in the training rows, but for rounding noise
    codes: tuple[int, ...] = ()  # all the values of a number that had only a few small whole ones
    source: Expression | None = None  # how it is computed, unless it is the column of its name

    @property
    def columns(self) -> list[str]:
        return [self.name] if self.source is None else self.source.columns()

    @property
    def slots(self) -> list[str]:
        """The name of each one-hot column."""
        return [*(self.levels or ()), *[OTHER_LEVEL] * self.other_level, *[MISSING_LEVEL] * self.missing_level]

    @property
    def unknown_slot(self) -> int:
        """Of a value that is none of the levels. -1 is no column at all."""
        return len(self.levels or ()) if self.other_level else self._stand_in_slot

    @property
    def gap_slot(self) -> int:
        return self.width - 1 if self.missing_level else self._stand_in_slot

    @property
    def _stand_in_slot(self) -> int:
        return -1 if self.stand_in is None else self.slots.index(self.stand_in)

    def __post_init__(self) -> None:
        if self.stand_in is not None and self.stand_in not in (self.levels or ()):
            raise ValueError("a feature's stand-in is none of its levels")

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.slots)


@dataclass(frozen=True, kw_only=True)
class Design:
    features: Annotated[tuple[Feature, ...], Field(min_length=1, max_length=MAX_COLUMNS)]
    order: tuple[str, ...]  # of an array's columns; empty where the sites' files differed
    variance: Positive  # of all cells of the pooled matrix, for gamma="scale"
    distinct_levels: tuple[str, ...] = ()  # the study's settings, which say how a cell finds its level
    merge_levels: tuple[str, ...] = ()
    scaled: bool = True  # if not, numbers go into the matrix as they are, and a gap as the mean

    # Under a formula, the matrix is made of these. A feature that no term uses is an outcome, a weight or the like.
    terms: tuple[Term, ...] | None = None
    intercept: bool = True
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
        """A user may name a level by its code, or one that counts as another in this design."""
        level = self.level_codes.get(column, {}).get(given or "", given)
        feature = self._by_key.get(column_key(column))
        if level is None or feature is None or feature.stand_in is None:
            return level
        return level if folded_key(level) in map(folded_key, feature.slots) else feature.stand_in

    @cached_property
    def model_terms(self) -> tuple[Term, ...]:
        return tuple((Factor(feature.name),) for feature in self.features) if self.terms is None else self.terms

    @property
    def predictors(self) -> list[Feature]:
        return list(dict.fromkeys(self.feature(factor.feature) for term in self.model_terms for factor in term))

    @property
    def columns(self) -> list[str]:
        """Of a file, which its features are made of."""
        return list({column_key(name): name for feature in self.features for name in feature.columns}.values())

    def shape_of(self, term: Term) -> tuple[int, ...]:
        """A term has a column for each combination of its factors' own, and the last factor varies fastest."""
        return tuple(factor.df or self.feature(factor.feature).width for factor in term)

    @cached_property
    def widths(self) -> list[int]:
        return [math.prod(self.shape_of(term)) for term in self.model_terms]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def names(self) -> list[str]:
        """Of the matrix's columns."""

        def of(factor: Factor) -> list[str]:
            if factor.df:
                return [f"{factor.name}={knot:.10g}" for knot in self.knots[factor.name][1:]]
            feature = self.feature(factor.feature)
            return [feature.name] if feature.levels is None else [f"{feature.name}={slot}" for slot in feature.slots]

        return [":".join(parts) for term in self.model_terms for parts in product(*map(of, term))]

    def numbers_in(self, term: Term) -> list[Feature]:
        return [one for factor in term if not factor.df and (one := self.feature(factor.feature)).levels is None]

    def scaling_of(self, term: Term) -> tuple[float, float]:
        """The centre and scale of a term's columns. They come from the features', so that they cost no trip.

        Only an intercept can take up a centre, and only one that is the same in every row.
        """
        if not self.scaled:
            return 0.0, 1.0
        numbers = self.numbers_in(term)
        if self.intercept and len(term) == len(numbers) == 1:
            return numbers[0].mean, numbers[0].scale
        centre = math.prod(one.mean for one in numbers) * (self.intercept and len(term) == len(numbers))
        size = math.prod(math.hypot(one.mean, one.scale) for one in numbers)
        return centre, size * math.sqrt(max(1 - (centre / size) ** 2, 1e-12))

    def scalings(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the scale of each column of the matrix."""
        both = np.repeat(np.reshape([self.scaling_of(term) for term in self.model_terms], (-1, 2)), self.widths, axis=0)
        return both[:, 0], both[:, 1]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each column of the matrix. A level's are those of equally common levels."""
        means, variances = [], []
        for term, width in zip(self.model_terms, self.widths, strict=True):
            if numbers := self.numbers_in(term):
                mean, spread = (0.0, 1.0) if self.scaled else replace(self, scaled=True).scaling_of(term)
                means.append(mean)
                variances.append(spread**2 * (not any(one.constant for one in numbers)))
            else:
                means.append(1 / width)
                variances.append(1 / width - 1 / width**2)
        return np.repeat(means, self.widths), np.repeat(variances, self.widths)

    def encode(self, table: Table, dtype: type = np.float64) -> tuple[np.ndarray, dict[str, int]]:
        """The matrix, and for each column the number of cells whose category is unknown (all zeros in the matrix)."""
        try:
            matrix: np.ndarray = np.zeros((table.rows, self.width), dtype)
        except MemoryError:
            raise RunError(f"it ran out of memory. {self.size_in_words(table.rows)}") from None
        cells = {one.name: self.cells_of(one, column) for one, column in self.paired_with(table, self.predictors)}
        numeric: list[tuple[int, Feature, np.ndarray]] = []
        for term, at, width in zip(self.model_terms, accumulate(self.widths, initial=0), self.widths, strict=False):
            first = self.feature(term[0].feature)
            if len(term) == 1 and self.numbers_in(term) and self.intercept and self.scaled:
                numeric.append((at, first, cells[first.name]))
            elif len(term) == 1 and first.levels is not None:
                known = np.flatnonzero(cells[first.name] >= 0)
                matrix[known, at + cells[first.name][known]] = 1
            else:
                matrix[:, at : at + width] = self.block_of(term, cells)
        _standardise_into(matrix, numeric)
        unseen = {one.name: int(np.sum(cells[one.name] < 0)) for one in self.predictors if one.levels is not None}
        return matrix, {name: count for name, count in unseen.items() if count}

    def cells_of(self, feature: Feature, column: Column) -> np.ndarray:
        """A category's slots, or numbers with NaN for a gap."""
        if feature.levels is not None:
            return self.slots_of(feature, column)
        if column.levels is not None:
            return np.full(len(column.values), np.nan)
        if not feature.constant:
            return column.values
        return np.where(
            np.isclose(column.values, feature.mean, rtol=ROUNDING_NOISE, atol=0), feature.mean, column.values
        )

    def block_of(self, term: Term, cells: Mapping[str, np.ndarray]) -> np.ndarray:
        block = np.ones((1, 1))
        for factor in term:
            feature = self.feature(factor.feature)
            if feature.levels is None:
                values = np.nan_to_num(cells[feature.name], nan=feature.mean)
                own = basis(values, self.knots[factor.name]) if factor.df else values[:, None]
            else:
                own = cells[feature.name][:, None] == np.arange(feature.width)
            block = (block[:, :, None] * own[:, None, :]).reshape(len(own), block.shape[1] * own.shape[1])
        centre, scale = self.scaling_of(term)
        return (block - centre) / scale

    def paired_with(self, table: Table, features: Iterable[Feature] | None = None) -> Iterator[tuple[Feature, Column]]:
        names = self.order if table.origin.positional else table.columns
        by_key = dict(zip(map(column_key, names), table.columns.values(), strict=True))
        for feature in self.features if features is None else features:
            column = by_key.get(column_key(feature.name))
            if column is None or ((column.levels is None) != (feature.levels is None) and not column.missing().all()):
                raise InputError(f"column {quoted(feature.name)} is not what the study agreed. Run the study again.")
            yield feature, column

    def size_in_words(self, rows: int) -> str:
        size = f"{counted(rows, 'row')} in {self.width:,} columns take {8 * rows * self.width / 1e9:.2g} GB"
        widest = sorted(self.features, key=lambda feature: -feature.width)
        if not (wide := [feature.name for feature in widest if feature.width > max(20, widest[0].width / 4)]):
            return f"{size}, and training needs several times that. Use fewer columns (⟦drop⟧) or fewer ⟦jobs⟧."
        return f"{size}, as each level of a category is a column. Group the levels of {listed(wide, 4)}, or use ⟦drop⟧."

    def slots_of(self, feature: Feature, column: Column) -> np.ndarray:
        """Each row's place among the feature's one-hot columns, or -1."""
        if column.levels is None:
            return np.full(len(column.values), feature.gap_slot)
        options = ColumnOptions(distinct_levels=self.distinct_levels, merge_levels=self.merge_levels)
        slots = level_indices(options, feature.name, column.levels, feature.levels or (), feature.unknown_slot)
        return np.array([*slots, feature.gap_slot])[column.values]

    def unseen_in(self, feature: Feature, column: Column) -> np.ndarray:
        """The rows whose value has no column of its own, nor that of `(other)`."""
        return (self.slots_of(replace(feature, stand_in=None), column) < 0) & ~column.missing()


def level_indices(
    options: ColumnOptions, column: str, names: tuple[str, ...], agreed: tuple[str, ...], unknown: int
) -> list[int]:
    key = options.level_key(column)
    index = {key(name): at for at, name in enumerate(agreed)}
    exact = {name: at for at, name in enumerate(agreed)}
    merging = agreed if options.lists("merge_levels", column) else ()
    bare = {without_leading_zeros(name): at for at, name in enumerate(merging)}
    return [
        exact[name] if name in exact else index.get(key(name), bare.get(without_leading_zeros(name), unknown))
        for name in names
    ]


def _standardise_into(matrix: np.ndarray, numeric: list[tuple[int, Feature, np.ndarray]]) -> None:
    if not numeric:
        return
    places = [at for at, _, _ in numeric]
    target = slice(places[0], places[-1] + 1) if places[-1] - places[0] == len(places) - 1 else places
    means, scales = np.array([[feature.mean, feature.scale] for _, feature, _ in numeric]).T[:, :, None]
    step = max(256, 2**18 // len(numeric))  # blocks that stay in cache while columns become rows
    for start in range(0, len(matrix), step):
        block = np.array([values[start : start + step] for _, _, values in numeric])
        block -= means
        block /= scales
        if np.isnan(block.min()):
            block[np.isnan(block)] = 0
        matrix[start : start + step, target] = block.astype(matrix.dtype, copy=False).T


def filled_in(design: Design, table: Table) -> list[str]:
    """What `Design.encode` does about cells that are missing or unknown, in words."""
    unseen, imputed = [], []
    for feature, column in design.paired_with(table, design.predictors):
        name, gaps = quoted(feature.name), column.missing()
        stand_in = None if feature.stand_in is None else f"the level {quoted(feature.stand_in)}"
        cells = 0 if feature.levels is None else int(design.unseen_in(feature, column).sum())
        if cells:
            taken = stand_in or "none of the known ones"
            unseen.append(f"{counted(cells, 'cell')} of {name} held an unseen category, taken as {taken}.")
        if gaps.any():
            level = stand_in or "none of the known categories"
            if feature.missing_level:
                level = f"the level {quoted(MISSING_LEVEL)}"
            taken = level if feature.levels is not None else f"the training mean, {feature.mean:.4g}"
            imputed.append(f"{gaps.sum():,} of {name} as {taken}")
    more = f"; and in {counted(len(imputed) - 12, 'more column')}" * (len(imputed) > 12)
    return unseen + [f"Imputed missing values: {'; '.join(imputed[:12])}{more}."] * bool(imputed)
