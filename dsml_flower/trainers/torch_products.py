"""Kernel products through torch, a tile at a time, in float64. `products` imports this only for a device.

A tile is a block of the kernel matrix that fits in the memory of the card, which is the GPU.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from dsml_flower.support.cores import checkpoint
from dsml_flower.support.errors import RunError
from dsml_flower.trainers.devices import CARD_IS_FULL, is_out_of_memory
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.sparse import SparseRows

_TILE_VALUES = 1 << 25  # 256 MB: larger tiles are no faster, and several sites may share the card.
_TILES_IN_FREE_MEMORY = 32
_TILE_VECTORS = 8192
_FAR = 1e4  # Beyond this gamma |z|^2, expanding |x - z|^2 into norms and a dot product cancels too many digits.


@contextmanager
def _memory_explained() -> Iterator[None]:
    """Turn a full card into a RunError. Tiles are sized by the free memory, but another program can take that."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise RunError(CARD_IS_FULL) from error
        raise


class TorchProducts:
    """K(., Z) on a device, which is "cuda" or "torch:" and any name of torch's own. Rows are measured from `origin`."""

    working = staticmethod(_memory_explained)

    @_memory_explained()
    def __init__(self, kernel: Kernel, Z: np.ndarray, origin: np.ndarray, device: str) -> None:
        self.kernel = kernel
        self.origin = origin
        self.Z = Z - origin
        self.device = torch.device(device.removeprefix("torch:"))
        self.far = kernel.gamma * np.einsum("ij,ij->i", self.Z, self.Z) > _FAR
        self.tile_values = _TILE_VALUES
        if self.device.type == "cuda":
            free_bytes, _ = self._card_memory()
            free_values = free_bytes // 8
            self.tile_values = min(_TILE_VALUES, free_values // _TILES_IN_FREE_MEMORY)

    @_memory_explained()
    def matrix(self, X: np.ndarray) -> np.ndarray:
        """Return K(X, Z)."""
        out = np.empty((len(X), len(self.Z)))
        for vectors in self._vector_blocks(0):
            for rows, tile in self._tiles(X, vectors, 0):
                torch.from_numpy(out)[rows, vectors].copy_(tile)
        return out

    @_memory_explained()
    def product(self, X: np.ndarray, coef: SparseRows) -> np.ndarray:
        """Return K(X, Z) @ coef."""
        out = np.zeros((len(X), coef.width))
        for vectors in self._vector_blocks(coef.width):
            dense = self.send(coef.row_slice(vectors).to_dense())
            for rows, tile in self._tiles(X, vectors, coef.width):
                out[rows] += (tile @ dense).cpu().numpy()
        return out

    def has_room(self) -> bool:
        """Return whether one more tile may stay. Half the card is left for the work, and for other programs."""
        if self.device.type != "cuda":
            return True
        free_bytes, total_bytes = self._card_memory()
        reusable_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free_bytes + reusable_bytes > total_bytes / 2

    def _card_memory(self) -> tuple[int, int]:
        """Return the card's free and total bytes."""
        # torch 2.4 refuses a device without an index here.
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        return torch.cuda.mem_get_info(index)

    def tile(self, X: np.ndarray) -> torch.Tensor:
        """K(X, Z), left on the device."""
        return self._kernel(
            self.send(X) - self.send(self.origin), self.send(self.Z), self.send(np.flatnonzero(self.far))
        )

    @staticmethod
    def fetch(parts: Sequence[torch.Tensor]) -> np.ndarray:
        return torch.cat(list(parts)).cpu().numpy()

    def _vector_blocks(self, outputs: int) -> list[slice]:
        """Split Z into blocks that fit on the device beside their coefficients for so many `outputs`."""
        return _slices(len(self.Z), min(_TILE_VECTORS, self.tile_values // (self.Z.shape[1] + outputs + 1)))

    def _tiles(self, X: np.ndarray, vectors: slice, outputs: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """Yield each block of the rows of X, with its kernel values against `Z[vectors]`."""
        z = self.send(self.Z[vectors])
        origin = self.send(self.origin)
        far = self.send(np.flatnonzero(self.far[vectors]))
        for rows in _slices(len(X), self.tile_values // (len(z) + X.shape[1] + outputs)):
            checkpoint()
            yield rows, self._kernel(self.send(X[rows]) - origin, z, far)

    def _kernel(self, x: torch.Tensor, z: torch.Tensor, far: torch.Tensor) -> torch.Tensor:
        """Return K(x, z). `far` has the indices of the rows of z whose distances must be computed directly."""
        name = self.kernel.name
        gamma = self.kernel.gamma
        if name == "linear":
            return x @ z.T
        if name != "rbf":
            argument = (x @ z.T).mul_(gamma).add_(self.kernel.coef0)
            return argument.tanh_() if name == "sigmoid" else argument.pow_(self.kernel.degree)
        # Two more columns bring the norms into the matrix product, which saves two passes over the tile.
        x_norms, z_norms = (-gamma * rows.square().sum(1, keepdim=True) for rows in (x, z))
        left = torch.cat([2 * gamma * x, x_norms, torch.ones_like(x_norms)], 1)
        exponent = left @ torch.cat([z, torch.ones_like(z_norms), z_norms], 1).T
        if len(far):
            exponent[:, far] = -gamma * torch.cdist(x, z[far], compute_mode="donot_use_mm_for_euclid_dist").square_()
        return exponent.exp_()

    def send(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


def _slices(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
