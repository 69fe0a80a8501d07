"""A design's matrix that is never made whole. Numbers stay in the table's columns, and categories stay as codes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, combinations
from typing import Any, Self

import numpy as np

from dsml_flower.families.likelihoods.matrix import ByRow, Derivatives, RowTerms
from dsml_flower.support.cores import checkpoint
from dsml_flower.tables.design import Design
from dsml_flower.tables.table import Table

_BLOCK_VALUES = 400_000  # A block stays in the cache for its loss, its gradient and its Hessian.
_FEWEST_BLOCK_ROWS = 512
_MAX_BLOCK_ROWS = 4_000  # At a power of two, a block's lines would evict each other from the cache.
_WIDE_BLOCK = 64  # From so many columns, BLAS gains by taking the Hessian one pair of functions at a time.
_FIRST_ROWS = 100  # Most columns show in these that they vary.
_WORTH_COMPILING = 2_000_000  # Cells of a one-hot matrix.
_SCRATCH_ROWS = 64  # The working space that `add_curvatures` needs.


@dataclass(frozen=True, eq=False)
class Matrix:
    """One site's encoded rows. The column of ones comes last, after the design's `width`."""

    n_rows: int
    width: int
    numbers: list[np.ndarray]  # The numeric columns, neither centred nor scaled.
    places: np.ndarray  # The index of each numeric column among all columns.
    centres: np.ndarray  # Of the numeric columns.
    scales: np.ndarray  # Of every column, and of the ones.
    codes: np.ndarray  # (categories, rows): the index of the column that holds a 1, or `width + 1` for none.
    reaches: np.ndarray  # No value of a scaled column is further from 0 than its reach.
    large: bool  # It repays loading the compiled loops, which a sample of its rows then uses too.

    @classmethod
    def of(cls, design: Design, table: Table) -> Self:
        """Return the matrix of a table, sharing the table's arrays where it can."""
        paired = list(design.paired_with(table, design.predictors))
        cells = {feature.name: design.cells_of(feature, column) for feature, column in paired}
        columns = {feature.name: column for feature, column in paired}
        no_column = design.width + 1
        numbers: list[np.ndarray] = []
        places: list[int] = []
        centres: list[float] = []
        codes = []
        scales = np.ones(design.width + 1)
        reaches = np.ones(design.width + 1)
        for term, start in zip(design.model_terms, accumulate(design.widths, initial=0), strict=False):
            feature = design.feature(term[0].feature)
            values = cells[feature.name]
            if len(term) == 1 and feature.levels is not None:  # A category, whose values are its levels' slots.
                codes.append(np.where(values < 0, no_column, start + values).astype(np.uint32))
            elif len(term) == 1 and not term[0].df:  # A plain number.
                centre, scale = design.scaling_of(term)
                column = columns[feature.name]
                numbers.append(values if column.complete else np.nan_to_num(values, nan=feature.mean))
                places.append(start)
                centres.append(centre)
                scales[start] = scale
                extremes = np.append(column.ends, feature.mean)
                reaches[start] = np.fmax.reduce(np.abs(extremes - centre)) / scale
            else:  # A spline or an interaction, which the design has centred and scaled.
                for place, computed in enumerate(design.block_of(term, cells).T.copy(), start):
                    numbers.append(computed)
                    places.append(place)
                    centres.append(0.0)
                    reaches[place] = np.abs(computed).max(initial=0)
        return cls(
            n_rows=table.n_rows,
            width=design.width,
            numbers=numbers,
            places=np.array(places, int),
            centres=np.array(centres),
            scales=scales,
            codes=np.array(codes, np.uint32).reshape(len(codes), table.n_rows),
            reaches=reaches,
            large=table.n_rows * design.width > _WORTH_COMPILING,
        )

    @classmethod
    def of_array(cls, X: np.ndarray) -> Self:
        """Return the matrix of rows that are encoded already."""
        n_rows, width = X.shape
        return cls(
            n_rows=n_rows,
            width=width,
            numbers=list(X.T.copy()),
            places=np.arange(width),
            centres=np.zeros(width),
            scales=np.ones(width + 1),
            codes=np.empty((0, n_rows), np.uint32),
            reaches=np.append(np.abs(X).max(axis=0, initial=0), 1),
            large=False,
        )

    def take(self, rows: Any) -> Self:
        """Return the matrix of some rows, which are given as indices, a mask or a slice."""
        codes = np.ascontiguousarray(self.codes[:, rows])
        numbers = [np.ascontiguousarray(column[rows]) for column in self.numbers]
        return replace(self, n_rows=codes.shape[1], numbers=numbers, codes=codes)

    @property
    def _dense_places(self) -> np.ndarray:
        """The indices of the numeric columns and of the ones."""
        return np.append(self.places, self.width)

    def _blocks(self, *, one_hot: bool, n_functions: int = 1) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each slice of rows with its block, which is shaped (columns, rows), centred and not scaled.

        Without `one_hot`, a block holds only the numbers and the ones. Each block overwrites the one before it.
        """
        n_columns = self.width + 1 if one_hot else len(self.numbers) + 1
        places = self.places if one_hot else range(len(self.numbers))
        block_rows = min(max(_BLOCK_VALUES // (n_columns * n_functions), _FEWEST_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        n_lines = n_columns + 1  # A spare line takes the 1 of a code that stands for no column.
        buffer = np.empty(n_lines * min(block_rows, self.n_rows))
        for start in range(0, self.n_rows, block_rows):
            checkpoint()
            n_rows = min(block_rows, self.n_rows - start)
            row_slice = slice(start, start + n_rows)
            block = buffer[: n_lines * n_rows].reshape(n_lines, n_rows)
            if one_hot and len(self.codes):
                block[:] = 0
                block[self.codes[:, row_slice], np.arange(n_rows)] = 1
            for place, values, centre in zip(places, self.numbers, self.centres.tolist(), strict=True):
                np.subtract(values[row_slice], centre, out=block[place])
            block[n_columns - 1] = 1
            yield row_slice, block[:n_columns]

    def dense(self) -> np.ndarray:
        """Return the whole matrix, shaped (rows, width + 1)."""
        blocks = [block.T / self.scales for _, block in self._blocks(one_hot=True)]
        return np.vstack([np.empty((0, self.width + 1)), *blocks])

    def times(self, coef: np.ndarray) -> np.ndarray:
        """Return the linear predictors, shaped (functions, rows). `coef` may lack the last column, the intercept."""
        # The padding gives a coefficient of 0 to the code that stands for no column, and to an absent intercept.
        padded = np.pad(coef, ((0, 0), (0, self.width + 2 - coef.shape[1])))
        unscaled = padded / np.append(self.scales, 1)
        dense_coef = unscaled[:, self._dense_places]
        linear_predictor = np.empty((len(coef), self.n_rows))
        for row_slice, block in self._blocks(one_hot=False):
            linear_predictor[:, row_slice] = dense_coef @ block
        for codes in self.codes:
            linear_predictor += unscaled.take(codes, axis=1)
        return linear_predictor

    def varies(self) -> np.ndarray:
        """Return whether each column holds more than one value."""
        n_ones = np.bincount(self.codes.ravel(), minlength=self.width)[: self.width]
        varies = (n_ones > 0) & (n_ones < self.n_rows)
        varies[self.places] = [np.ptp(values[:_FIRST_ROWS]) > 0 or np.ptp(values) > 0 for values in self.numbers]
        return varies

    def by_group(self, groups: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
        """Return the weighted sum of each group's rows, shaped (groups, width)."""
        sums = np.zeros((self.width + 2, n_groups))
        for place, values, centre in zip(self.places, self.numbers, self.centres, strict=True):
            sums[place] = np.bincount(groups, (values - centre) * weights, n_groups) / self.scales[place]
        for codes in self.codes:
            np.add.at(sums.ravel(), codes * np.int64(n_groups) + groups, weights)
        return sums[: self.width].T

    def products(self, weights: np.ndarray) -> np.ndarray:
        """Return X'WX, with the column of ones. It is the Hessian of a loss whose curvatures are the weights."""

        def by_row(zeros: np.ndarray, row_slice: slice) -> RowTerms:
            return 0.0, zeros, weights[row_slice]

        return self.derivatives(np.zeros((1, self.width + 1)), by_row).hessian

    def derivatives(self, coef: np.ndarray, by_row: ByRow, curved: bool = True, rough: bool = False) -> Derivatives:
        """Return the loss that `by_row` defines, with its gradient and its Hessian, in one pass over the rows.

        Unless `curved`, the Hessian is left empty. A `rough` one may have only 32-bit precision.
        """
        # The blocks are not scaled, so the scales go into the coefficients and then into the sums.
        unscaled = coef / self.scales
        if len(coef) == 1 and len(self.codes) and self.large:
            sums = self._derivatives_by_codes(unscaled, by_row, curved)
        else:
            sums = self._derivatives_one_hot(unscaled, by_row, curved, np.float32 if rough else np.float64)
        if curved:
            by_function = sums.hessian.reshape(*coef.shape, *coef.shape)  # It is a view, since it only splits axes.
            by_function *= np.outer(1 / self.scales, 1 / self.scales)[:, None]
        return sums._replace(gradient=sums.gradient / np.tile(self.scales, len(coef)))

    def _derivatives_one_hot(self, coef: np.ndarray, by_row: ByRow, curved: bool, precision: type) -> Derivatives:
        """Return the derivatives for unscaled columns, by BLAS on blocks in which the categories are one-hot."""
        n_functions, n_columns = coef.shape
        loss = 0.0
        gradient = np.zeros(coef.shape)
        hessian = _HessianSum(n_functions, n_columns, precision) if curved else None
        copies_of_block = 1 if hessian is None else hessian.copies_of_block
        for row_slice, block in self._blocks(one_hot=True, n_functions=copies_of_block):
            block_loss, slopes, curvatures = by_row(coef @ block, row_slice)
            loss = loss + block_loss
            gradient = gradient + slopes @ block.T
            if hessian is not None:
                hessian.add(block, curvatures)
        return Derivatives(float(loss), gradient.ravel(), np.zeros((0, 0)) if hessian is None else hessian.total())

    def _derivatives_by_codes(self, coef: np.ndarray, by_row: ByRow, curved: bool) -> Derivatives:
        """Return one function's derivatives for unscaled columns, by compiled loops over the categories' codes."""
        # Numba is slow to import.
        from dsml_flower.trainers.factor_loops import LANES, add_curvatures, add_effects, add_slopes
        from dsml_flower.trainers.points import aligned_zeros

        dense = self._dense_places
        size = self.width + 2  # The last entry is for the code that stands for no column.
        beta = np.pad(coef[0], (0, 1))
        loss = 0.0
        gradient = np.zeros(size)
        dense_by_dense = np.zeros((len(dense), len(dense)))
        padded_width = math.ceil(len(dense) / LANES) * LANES
        level_by_dense = aligned_zeros((size, padded_width), np.float64)
        scratch = aligned_zeros((_SCRATCH_ROWS, padded_width), np.float64)
        half = np.zeros((size, size))  # The Hessian is this plus its transpose. The loops fill in the pairs of levels.
        for row_slice, block in self._blocks(one_hot=False):
            linear_predictor = beta[dense] @ block
            add_effects(self.codes, row_slice.start, beta, linear_predictor)
            block_loss, (slopes,), curvatures = by_row(linear_predictor[None], row_slice)
            loss = loss + block_loss
            gradient[dense] += block @ slopes
            add_slopes(self.codes, row_slice.start, slopes, gradient)
            if curved:
                add_curvatures(self.codes, row_slice.start, block, curvatures, scratch, level_by_dense, half)
                dense_by_dense += _weighted_products(block, curvatures)
        if not curved:
            return Derivatives(float(loss), gradient[:-1], np.zeros((0, 0)))
        # A level's indicator is its own square, so its diagonal entry is its product with the ones.
        np.fill_diagonal(half, level_by_dense[:, len(dense) - 1] / 2)
        half[:, dense] = level_by_dense[:, : len(dense)]
        half[np.ix_(dense, dense)] = dense_by_dense / 2
        return Derivatives(float(loss), gradient[:-1], (half + half.T)[:-1, :-1])


def _weighted_products(block: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return the sum of each row's outer product times its curvature. The block may be overwritten."""
    if curvatures.min() < 0:  # Under a link that is not the canonical one, a row's loss need not be convex.
        return (block * curvatures.astype(block.dtype)) @ block.T
    block *= np.sqrt(curvatures).astype(block.dtype, copy=False)
    return block @ block.T  # NumPy computes only half of an array's product with its own transpose.


class _HessianSum:
    """The Hessian of one or several linear functions, added up over blocks of rows.

    Each product is of an array with its own transpose, of which NumPy computes only half.
    """

    def __init__(self, n_functions: int, n_columns: int, precision: type) -> None:
        self._precision = precision
        self._spans = [slice(index * n_columns, (index + 1) * n_columns) for index in range(n_functions)]
        self._within = np.zeros((n_functions, n_columns, n_columns))  # Each function with itself.
        self._hessian = np.zeros((n_functions * n_columns, n_functions * n_columns))
        # Two functions' part of the Hessian is symmetric itself. That halves the work, if it is wide enough for BLAS.
        self._by_pairs = n_columns >= _WIDE_BLOCK
        self._is_first_block = True
        self.copies_of_block = 1 if self._by_pairs else n_functions  # How many `add` holds at once.

    def add(self, block: np.ndarray, curvatures: Any) -> None:
        """Add a block of rows, which may be overwritten. `RowTerms` describes the curvatures."""
        if len(self._spans) == 1:
            self._within[0] += _weighted_products(block.astype(self._precision, copy=False), curvatures)
            return
        diagonals, vector = curvatures
        for within, diagonal in zip(self._within, diagonals, strict=True):
            weighted = block * np.sqrt(diagonal)
            within += weighted @ weighted.T
        if self._by_pairs:
            self._subtract_by_pairs(block, vector)
        else:
            stacked = (vector[:, None] * block).reshape(len(self._hessian), -1)
            self._hessian -= stacked @ stacked.T
        self._is_first_block = False

    def _subtract_by_pairs(self, block: np.ndarray, vector: np.ndarray) -> None:
        for first, second in combinations(range(len(self._spans)), 2):
            weighted = block * np.sqrt(vector[first] * vector[second])
            upper = (self._spans[first], self._spans[second])
            lower = (self._spans[second], self._spans[first])
            so_far = 0 if self._is_first_block else self._hessian[upper]  # This spares reading fresh memory.
            between = so_far - weighted @ weighted.T
            self._hessian[upper] = between
            self._hessian[lower] = between

    def total(self) -> np.ndarray:
        for span, within in zip(self._spans, self._within, strict=True):
            self._hessian[span, span] = within
        return self._hessian
