"""Which landmarks each pair of classes has as its basis, and where its coefficients lie among all pairs'.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """A group of landmarks, and those of one class's pairs that have it in their basis."""

    landmarks: slice
    pairs: slice  # Among that class's pairs.
    entries: np.ndarray  # (landmarks, pairs): the index of each coefficient among those of all pairs.


@dataclass(frozen=True)
class Pairs:
    """The landmarks lie in groups: those common to all pairs, and then each class's own.

    A pair's basis is the common ones and those of its two classes. Its intercept follows their coefficients.

    With `sizes` of (0, 2, 3, 1), the pair of classes 0 and 1 has 2 + 3 coefficients and an intercept. The next pair, of
    classes 0 and 2, therefore starts at 6.
    """

    sizes: tuple[int, ...]  # The number of landmarks in each group.

    @property
    def n_classes(self) -> int:
        return len(self.sizes) - 1

    @cached_property
    def groups(self) -> list[slice]:
        """Return the range of each group among the landmarks."""
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    @cached_property
    def class_pairs(self) -> list[tuple[int, int]]:
        """Return the two classes of each pair, in the order of `PairwiseMachine`."""
        return list(combinations(range(self.n_classes), 2))

    @cached_property
    def starts(self) -> np.ndarray:
        """Return where each pair's coefficients start, and then where the last pair's end."""
        first, second = np.triu_indices(self.n_classes, 1)
        class_sizes = np.array(self.sizes[1:])
        n_coefficients = self.sizes[0] + class_sizes[first] + class_sizes[second] + 1
        return np.append(0, np.cumsum(n_coefficients))

    def basis_of(self, pair: tuple[int, int]) -> np.ndarray:
        """Return the indices of a pair's landmarks."""
        return np.r_[self.groups[0], self.groups[pair[0] + 1], self.groups[pair[1] + 1]]

    def seen_from(self, label: int) -> tuple[np.ndarray, list[Block]]:
        """Return the indices of the pairs that a class is in, and the groups of landmarks that they use.

        The common landmarks and the class's own serve all those pairs, and another class's serve one.
        """
        others = np.delete(np.arange(self.n_classes), label)
        first = np.minimum(label, others)
        second = np.maximum(label, others)
        # This is the position of (first, second) in the order (0, 1), (0, 2), ..., (1, 2), ...
        pair_indices = first * (2 * self.n_classes - first - 3) // 2 + second - 1

        # A pair's coefficients are the common landmarks', then its first class's, then its second's.
        class_sizes = np.array(self.sizes[1:])
        common_starts = self.starts[pair_indices]
        first_starts = common_starts + self.sizes[0]
        second_starts = first_starts + class_sizes[first]
        label_starts = np.where(label < others, first_starts, second_starts)
        other_starts = np.where(label < others, second_starts, first_starts)

        all_pairs = slice(0, len(others))
        uses = [(0, all_pairs, common_starts), (label + 1, all_pairs, label_starts)]
        for index, other in enumerate(others.tolist()):
            single_pair = slice(index, index + 1)
            uses.append((other + 1, single_pair, other_starts[single_pair]))

        blocks = []
        for group, pairs, starts in uses:
            if self.sizes[group]:
                entries = starts + np.arange(self.sizes[group])[:, None]
                blocks.append(Block(self.groups[group], pairs, entries))
        return pair_indices, blocks
