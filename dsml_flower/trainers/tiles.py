"""Kernel values against fixed landmarks, a tile at a time, for work that needs them in every trip.

A tile is the kernel values of some rows at all the landmarks Z, and a group is a range of landmarks. The card is the
GPU.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.support.cores import allowance, checkpoint, single_threaded_blas
from dsml_flower.trainers.jit import ANY_ORDER, compiled
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.kernel_loops import fill_kernel
from dsml_flower.trainers.points import aligned_empty, origin_for, to_panels, to_points
from dsml_flower.trainers.products import on_device
from dsml_flower.trainers.strips import WIDTH

_TILE_VALUES = 100_000  # It stays in the second-level cache while it is used.
_CARD_TILE_VALUES = 1 << 26
_MIN_TILE_ROWS = 192
_FEW_PRODUCTS = 6


# `keep(start, compute)` returns the tile that is held for the rows from `start`, or None. It may call `compute` for it.
Keep = Callable[[int, Callable[[], Any]], Any]


@compiled(fastmath=ANY_ORDER)
def _products(tile: np.ndarray, start: int, coef: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with `tile[:, start:] @ coef.T`, as far as `coef` is wide. The lines of `coef` come in twos."""
    for row in range(len(tile)):
        values = tile[row, start:]
        for line in range(0, len(coef), 2):
            first = coef[line]
            second = coef[line + 1]
            first_dot = 0.0
            second_dot = 0.0
            for column in range(len(first)):
                first_dot += first[column] * values[column]
                second_dot += second[column] * values[column]
            out[row, line] = first_dot
            out[row, line + 1] = second_dot


@compiled(fastmath=ANY_ORDER)
def _add_rows(sums: np.ndarray, factors: np.ndarray, tile: np.ndarray, start: int) -> None:
    """Add `factors.T @ tile[:, start:]` to `sums`, as far as that is wide, and skip the factors that are 0."""
    for row in range(len(tile)):
        values = tile[row, start:]
        for line in range(len(sums)):
            line_sums = sums[line]
            factor = factors[row, line]
            if factor != 0:
                for column in range(len(line_sums)):
                    line_sums[column] += factor * values[column]


class KernelTiles:
    """K(., Z) in tiles of rows.

    Under a device the tiles are on the card, and `send` and `fetch` carry arrays there and back.
    """

    def __init__(self, kernel: Kernel, Z: np.ndarray) -> None:
        self.kernel = kernel
        self.Z = Z
        self.card = None if allowance().device == "cpu" else on_device(kernel, Z)
        if self.card is None:
            self._origin = origin_for(kernel, Z)
            self._panels = to_panels(to_points(kernel, Z, self._origin, np.float64), np.arange(len(Z)))

    def of(self, X: np.ndarray, rows: np.ndarray, keep: Keep) -> Iterator[tuple[np.ndarray, Any]]:
        """Parts of `rows`, with their values. `keep(start, compute)` may hold a tile for the next trip."""
        step = max(_MIN_TILE_ROWS, (_CARD_TILE_VALUES if self.card else _TILE_VALUES) // len(self.Z))
        for start in range(0, len(rows), step):
            checkpoint()
            part = rows[start : start + step]
            compute = partial(self._tile, X, part)
            kept = keep(start, partial(self._if_room, compute))
            yield part, compute() if kept is None else kept

    def _if_room(self, compute: Callable[[], Any]) -> Any:
        """Compute a tile to be kept, or return None if the card has no room for it."""
        return compute() if self.card is None or self.card.has_room() else None

    def _tile(self, X: np.ndarray, rows: np.ndarray) -> Any:
        """Return K(X[rows], Z). On the CPU its columns are padded to whole panels."""
        if self.card:
            return self.card.tile(X[rows])
        padded = aligned_empty((len(rows), len(self._panels) * WIDTH), np.float64)
        points = to_points(self.kernel, X[rows], self._origin, np.float64)
        fill_kernel(points, np.arange(len(rows)), self._panels, padded.ravel())
        return padded

    def times(self, tile: Any, group: slice, coef: Any) -> Any:
        """`tile[:, group] @ coef.T`. BLAS would spend longer copying the tile than on so few products."""
        if self.card or len(coef) > _FEW_PRODUCTS:
            return tile[:, group] @ coef.T
        out = np.empty((len(tile), len(coef)))
        _products(tile, self._start(group, coef), coef, out)
        return out

    def add_rows(self, sums: Any, factors: Any, tile: Any, group: slice) -> None:
        """`sums += factors.T @ tile[:, group]`, where most factors are 0."""
        if self.card:
            sums += factors.T @ tile[:, group]
        else:
            _add_rows(sums, np.ascontiguousarray(factors), tile, self._start(group, sums))

    def _start(self, group: slice, lines: np.ndarray) -> int:
        """Return the group's first column. Check it, since a group comes from a request and compiled loops do not."""
        if not 0 <= group.start <= len(self.Z) - lines.shape[1]:
            raise ValueError("a group lies beyond the landmarks")
        return int(group.start)

    def send(self, values: np.ndarray) -> Any:
        return self.card.send(values) if self.card else values

    def fetch(self, parts: Sequence[Any]) -> np.ndarray:
        """Return the parts as one NumPy array, joined along their first axis."""
        return self.card.fetch(parts) if self.card else np.concatenate(parts)

    def working(self) -> AbstractContextManager[None]:
        """Return the context in which to compute with tiles."""
        return self.card.working() if self.card else single_threaded_blas()
