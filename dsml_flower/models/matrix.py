"""A design's matrix that is never made whole. Numbers stay in the table's columns, and factors stay as codes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, combinations
from typing import Any, Self

import numpy as np

from dsml_flower.families.likelihoods.matrix import ByRow, Derivatives
from dsml_flower.support.cores import checkpoint
from dsml_flower.tables.design import Design
from dsml_flower.tables.table import Table

_BLOCK_VALUES = 400_000  # a block stays in the cache for its loss, its gradient and its Hessian
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 512, 4_000  # at a power of two, its lines would evict each other
_WIDE_BLOCK = 64
_FIRST_ROWS = 100  # most columns show in these that they vary
_WORTH_COMPILING = 2_000_000  # cells of a one-hot matrix


@dataclass(frozen=True, eq=False)
class Matrix:
    """The column of ones comes last, after the design's `width`."""

    rows: int
    width: int
    numbers: list[np.ndarray]
    places: np.ndarray  # of the numbers, among the columns
    centres: np.ndarray  # of the numbers
    scales: np.ndarray  # of every column, and of the ones
    codes: np.ndarray  # (factors, rows): the column that holds a 1, or `width + 1` for none
    reaches: np.ndarray  # no value of a scaled column is further from 0
    large: bool  # enough to repay loading compiled loops, which a sample of it then uses too

    @classmethod
    def of(cls, design: Design, table: Table) -> Self:
        paired = list(design.paired_with(table, design.predictors))
        cells = {one.name: design.cells_of(one, column) for one, column in paired}
        own_columns = {one.name: column for one, column in paired}
        reaches = np.ones(design.width + 1)
        places: list[int] = []
        numbers, centres, scales, codes = [], [], np.ones(design.width + 1), []
        for term, at in zip(design.model_terms, accumulate(design.widths, initial=0), strict=False):
            own = cells[(first := design.feature(term[0].feature)).name]
            if len(term) == 1 and first.levels is not None:
                codes.append(np.where(own < 0, design.width + 1, at + own).astype(np.uint32))
                continue
            if len(term) == 1 and not term[0].df:
                centre, scales[at] = design.scaling_of(term)
                column = own_columns[first.name]
                columns = [own if column.complete else np.nan_to_num(own, nan=first.mean)]
                reaches[at] = np.fmax.reduce(np.abs(np.append(column.ends, first.mean) - centre)) / scales[at]
            else:
                centre, columns = 0.0, list(design.block_of(term, cells).T.copy())
                reaches[at : at + len(columns)] = [np.abs(one).max(initial=0) for one in columns]
            numbers += columns
            places += range(at, at + len(columns))
            centres += [centre] * len(columns)
        factors = np.array(codes, np.uint32).reshape(len(codes), table.rows)
        large = table.rows * design.width > _WORTH_COMPILING
        return cls(
            table.rows, design.width, numbers, np.array(places, int), np.array(centres), scales, factors, reaches, large
        )

    @classmethod
    def of_array(cls, X: np.ndarray) -> Self:
        rows, width = X.shape
        return cls(
            rows,
            width,
            list(X.T.copy()),
            np.arange(width),
            np.zeros(width),
            np.ones(width + 1),
            np.empty((0, rows), np.uint32),
            np.append(np.abs(X).max(axis=0, initial=0), 1),
            large=False,
        )

    def take(self, rows: Any) -> Self:
        codes = np.ascontiguousarray(self.codes[:, rows])
        return replace(
            self, rows=codes.shape[1], numbers=[np.ascontiguousarray(one[rows]) for one in self.numbers], codes=codes
        )

    def _blocks(self, one_hot: bool, functions: int = 1) -> Iterator[tuple[slice, np.ndarray]]:
        """(columns, rows), centred and not scaled. Without `one_hot` they hold only the numbers and the ones."""
        height, places = (self.width + 1, self.places) if one_hot else (len(self.numbers) + 1, range(len(self.numbers)))
        step = min(max(_BLOCK_VALUES // (height * functions), _LEAST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
        buffer = np.empty((height + 1) * min(step, self.rows))
        for start in range(0, self.rows, step):
            checkpoint()
            part = slice(start, min(start + step, self.rows))
            block = buffer[: (height + 1) * (part.stop - start)].reshape(height + 1, -1)
            if one_hot and len(self.codes):
                block[:] = 0
                block[self.codes[:, part], np.arange(part.stop - start)] = 1
            for at, values, centre in zip(places, self.numbers, self.centres.tolist(), strict=True):
                np.subtract(values[part], centre, out=block[at])
            block[height - 1] = 1
            yield part, block[:height]

    def dense(self) -> np.ndarray:
        """(rows, width + 1)."""
        return np.vstack([np.empty((0, self.width + 1)), *(block.T / self.scales for _, block in self._blocks(True))])

    def times(self, coef: np.ndarray) -> np.ndarray:
        """(functions, rows). Without a last column for the ones, `coef` has no intercept."""
        coef = np.pad(coef, ((0, 0), (0, self.width + 2 - coef.shape[1]))) / np.append(self.scales, 1)
        linear = np.empty((len(coef), self.rows))
        for part, block in self._blocks(False):
            linear[:, part] = coef[:, np.append(self.places, self.width)] @ block
        for codes in self.codes:
            linear += coef.take(codes, axis=1)
        return linear

    def varies(self) -> np.ndarray:
        counts = np.bincount(self.codes.ravel(), minlength=self.width)[: self.width]
        varies = (counts > 0) & (counts < self.rows)
        varies[self.places] = [np.ptp(values[:_FIRST_ROWS]) > 0 or np.ptp(values) > 0 for values in self.numbers]
        return varies

    def by_group(self, groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        """(count, width): each group's weighted sum of rows."""
        sums = np.zeros((self.width + 2, count))
        for at, values, centre in zip(self.places, self.numbers, self.centres, strict=True):
            sums[at] = np.bincount(groups, (values - centre) * weights, count) / self.scales[at]
        for codes in self.codes:
            np.add.at(sums.ravel(), codes * np.int64(count) + groups, weights)
        return sums[: self.width].T

    def products(self, weights: np.ndarray) -> np.ndarray:
        """X'WX, with the column of ones."""

        def by_row(linear: np.ndarray, rows: slice) -> tuple[float, np.ndarray, Any]:
            return 0.0, linear, weights[rows]

        return self.derivatives(np.zeros((1, self.width + 1)), by_row).hessian

    def derivatives(self, coef: np.ndarray, by_row: ByRow, curved: bool = True, rough: bool = False) -> Derivatives:
        """In one pass. Unless `curved`, the Hessian is left empty. A `rough` one may have only 32-bit precision."""
        if len(coef) == 1 and len(self.codes) and self.large:
            sums = self._by_codes(coef / self.scales, by_row, curved)
        else:
            sums = self._one_hot(coef / self.scales, by_row, curved, np.float32 if rough else np.float64)
        if curved:
            blocks = sums.hessian.reshape(coef.shape * 2)  # a view, since it only splits axes
            blocks *= np.outer(1 / self.scales, 1 / self.scales)[:, None]
        return sums._replace(gradient=sums.gradient / np.tile(self.scales, len(coef)))

    def _one_hot(self, coef: np.ndarray, by_row: ByRow, curved: bool, precision: type) -> Derivatives:
        functions, width = coef.shape
        loss, gradient, hessian = 0.0, np.zeros(coef.shape), np.zeros((coef.size * curved,) * 2)
        lines = [slice(at * width, (at + 1) * width) for at in range(functions * curved)]
        # Two functions' block of the Hessian is symmetric itself. That halves the work, if it is wide enough for BLAS.
        by_pairs, own = width >= _WIDE_BLOCK, np.zeros((len(lines), width, width))
        for part, block in self._blocks(True, functions if curved and not by_pairs else 1):
            part_loss, slopes, curvatures = by_row(coef @ block, part)
            loss, gradient = loss + part_loss, gradient + slopes @ block.T
            if curved and functions == 1:
                weighted: np.ndarray = block.astype(precision, copy=False)
                weighted *= np.sqrt(curvatures).astype(precision)
                own[0] += weighted @ weighted.T  # NumPy computes only half of a symmetric product
            elif curved:
                diagonals, vector = curvatures
                for total, diagonal in zip(own, diagonals, strict=True):
                    total += (weighted := block * np.sqrt(diagonal)) @ weighted.T
                if not by_pairs:
                    hessian -= (spread := (vector[:, None] * block).reshape(coef.size, -1)) @ spread.T
                for first, second in combinations(range(functions * by_pairs), 2):
                    weighted = block * np.sqrt(vector[first] * vector[second])
                    total = (hessian[lines[first], lines[second]] if part.start else 0) - weighted @ weighted.T
                    hessian[lines[first], lines[second]] = hessian[lines[second], lines[first]] = total
        for line, total in zip(lines, own, strict=True):
            hessian[line, line] = total
        return Derivatives(float(loss), gradient.ravel(), hessian)

    def _by_codes(self, coef: np.ndarray, by_row: ByRow, curved: bool) -> Derivatives:
        from dsml_flower.trainers.factor_loops import LANES, add_curvatures, add_effects, add_slopes  # numba is slow
        from dsml_flower.trainers.points import aligned_zeros

        dense, size = np.append(self.places, self.width), self.width + 2
        loss, gradient, coef = 0.0, np.zeros(size), np.pad(coef, ((0, 0), (0, 1)))
        among, hessian = np.zeros((len(dense),) * 2), np.zeros((size, size))
        across, room = (aligned_zeros((rows, -(-len(dense) // LANES) * LANES), np.float64) for rows in (size, 64))
        for part, block in self._blocks(False):
            add_effects(self.codes, part.start, coef[0], linear := coef[0, dense] @ block)
            part_loss, (slopes,), curvatures = by_row(linear[None], part)
            loss, gradient[dense] = loss + part_loss, gradient[dense] + block @ slopes
            add_slopes(self.codes, part.start, slopes, gradient)
            if curved:
                add_curvatures(self.codes, part.start, block, curvatures, room, across, hessian)
                block *= np.sqrt(curvatures)
                among += block @ block.T
        np.fill_diagonal(hessian, across[:, len(dense) - 1] / 2)
        hessian[:, dense] = across[:, : len(dense)]
        hessian[np.ix_(dense, dense)] = among / 2
        return Derivatives(
            float(loss), gradient[:-1], (hessian + hessian.T)[: (size - 1) * curved, : (size - 1) * curved]
        )
