"""Which landmarks each pair of classes has as its basis, and where its coefficients lie among all pairs'."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    landmarks: slice
    served: slice  # of one class's pairs
    entries: np.ndarray  # (landmarks, served), among all pairs' coefficients


@dataclass(frozen=True)
class Pairs:
    """The landmarks lie in groups: those common to all pairs, and then each class's own.

    A pair's basis is the common ones and those of its two classes. Its intercept follows their coefficients.
    """

    sizes: tuple[int, ...]  # of the groups

    @property
    def classes(self) -> int:
        return len(self.sizes) - 1

    @cached_property
    def groups(self) -> list[slice]:
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    @cached_property
    def members(self) -> list[tuple[int, int]]:
        """In the order of `PairwiseMachine`."""
        return list(combinations(range(self.classes), 2))

    @cached_property
    def starts(self) -> np.ndarray:
        """Of each pair's coefficients, and the end of the last."""
        first, second = np.triu_indices(self.classes, 1)
        own = np.array(self.sizes[1:])
        return np.append(0, np.cumsum(self.sizes[0] + own[first] + own[second] + 1))

    def basis_of(self, pair: tuple[int, int]) -> np.ndarray:
        return np.r_[self.groups[0], self.groups[pair[0] + 1], self.groups[pair[1] + 1]]

    def seen_from(self, own: int) -> tuple[np.ndarray, list[Block]]:
        """The places of a class's pairs, and the groups that they use.

        The common landmarks and the class's own serve all those pairs, and another class's serve one.
        """
        others, (common, *by_class) = np.delete(np.arange(self.classes), own), self.sizes
        first, second, sizes = np.minimum(own, others), np.maximum(own, others), np.array(by_class)
        places, every = first * (2 * self.classes - first - 3) // 2 + second - 1, slice(0, len(others))
        begins = self.starts[places] + common
        blocks = [(0, every, begins - common), (own + 1, every, begins + (others < own) * sizes[others])]
        theirs = begins + (own < others) * sizes[own]
        blocks += [(other + 1, slice(at, at + 1), theirs[at : at + 1]) for at, other in enumerate(others.tolist())]
        return places, [
            Block(self.groups[group], served, starts + np.arange(self.sizes[group])[:, None])
            for group, served, starts in blocks
            if self.sizes[group]
        ]
