"""Kernel values against fixed landmarks, a tile at a time, for work that needs them in every trip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.system.cores import allowance, checkpoint, single_threaded_blas

from .kernel import Kernel
from .kernel_loops import fill_kernel
from .points import aligned_empty, origin_for, to_panels, to_points
from .products import on_device
from .strips import WIDTH

_TILE_VALUES = 100_000  # It stays in the second-level cache while it is used.
_CARD_TILE_VALUES = 1 << 26
_LEAST_TILE_ROWS = 192
_WORTH_KEEPING = 32  # columns. With fewer, a value is computed as fast as it is read from memory.

Keep = Callable[[int, Callable[[], Any]], Any]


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
            kept = keep(start, partial(self._if_room, compute)) if self.card or X.shape[1] >= _WORTH_KEEPING else None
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

    def send(self, values: np.ndarray) -> Any:
        return self.card.send(values) if self.card else values

    def fetch(self, parts: Sequence[Any]) -> np.ndarray:
        """Joined along their first axis."""
        return self.card.fetch(parts) if self.card else np.concatenate(parts)

    def working(self) -> AbstractContextManager[None]:
        return self.card.working() if self.card else single_threaded_blas()
