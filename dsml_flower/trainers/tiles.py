"""Kernel values against fixed landmarks, a tile at a time, for work that needs them in every trip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.support.cores import allowance, checkpoint, single_threaded_blas

from .jit import ANY_ORDER, compiled
from .kernel import Kernel
from .kernel_loops import fill_kernel
from .points import aligned_empty, origin_for, to_panels, to_points
from .products import on_device
from .strips import WIDTH

_TILE_VALUES = 100_000  # It stays in the second-level cache while it is used.
_CARD_TILE_VALUES = 1 << 26
_LEAST_TILE_ROWS = 192
_FEW_PRODUCTS = 6


Keep = Callable[[int, Callable[[], Any]], Any]


@compiled(fastmath=ANY_ORDER)
def _products(tile: np.ndarray, start: int, coef: np.ndarray, out: np.ndarray) -> None:
    """The lines of `coef` come in twos."""
    for row in range(len(tile)):
        values = tile[row, start:]
        for line in range(0, len(coef), 2):
            first, second, one, other = coef[line], coef[line + 1], 0.0, 0.0
            for at in range(len(first)):
                one += first[at] * values[at]
                other += second[at] * values[at]
            out[row, line], out[row, line + 1] = one, other


@compiled(fastmath=ANY_ORDER)
def _add_rows(sums: np.ndarray, factors: np.ndarray, tile: np.ndarray, start: int) -> None:
    for row in range(len(tile)):
        values = tile[row, start:]
        for line in range(len(sums)):
            own, factor = sums[line], factors[row, line]
            if factor != 0:
                for at in range(len(own)):
                    own[at] += factor * values[at]


class KernelTiles:
    """Under a device the tiles are on the card, and `send` and `fetch` carry arrays there and back."""

    def __init__(self, kernel: Kernel, Z: np.ndarray) -> None:
        self.kernel, self.Z = kernel, Z
        self.card = None if allowance().device == "cpu" else on_device(kernel, Z)
        if self.card is None:
            self._origin = origin_for(kernel, Z)
            self._panels = to_panels(to_points(kernel, Z, self._origin, np.float64), np.arange(len(Z)))

    def of(self, X: np.ndarray, rows: np.ndarray, keep: Keep) -> Iterator[tuple[np.ndarray, Any]]:
        """Parts of `rows`, with their values. `keep(start, compute)` may hold a tile for the next trip."""
        step = max(_LEAST_TILE_ROWS, (_CARD_TILE_VALUES if self.card else _TILE_VALUES) // len(self.Z))
        for start in range(0, len(rows), step):
            checkpoint()
            compute = partial(self._tile, X, part := rows[start : start + step])
            kept = keep(start, partial(self._if_room, compute))
            yield part, compute() if kept is None else kept

    def _if_room(self, compute: Callable[[], Any]) -> Any:
        return compute() if self.card is None or self.card.has_room() else None

    def _tile(self, X: np.ndarray, rows: np.ndarray) -> Any:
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
        _products(tile, self._start(group, coef), coef, out := np.empty((len(tile), len(coef))))
        return out

    def add_rows(self, sums: Any, factors: Any, tile: Any, group: slice) -> None:
        """`sums += factors.T @ tile[:, group]`, where most factors are 0."""
        if self.card:
            sums += factors.T @ tile[:, group]
        else:
            _add_rows(sums, np.ascontiguousarray(factors), tile, self._start(group, sums))

    def _start(self, group: slice, lines: np.ndarray) -> int:
        """Compiled loops check no bounds, and a group comes from a request."""
        if not 0 <= group.start <= len(self.Z) - lines.shape[1]:
            raise ValueError("a group lies beyond the landmarks")
        return int(group.start)

    def send(self, values: np.ndarray) -> Any:
        return self.card.send(values) if self.card else values

    def fetch(self, parts: Sequence[Any]) -> np.ndarray:
        """Joined along their first axis."""
        return self.card.fetch(parts) if self.card else np.concatenate(parts)

    def working(self) -> AbstractContextManager[None]:
        return self.card.working() if self.card else single_threaded_blas()
