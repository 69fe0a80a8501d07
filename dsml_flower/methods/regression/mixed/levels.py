"""A site's rows in the order of their groups. Rows are always an array's last axis."""

from typing import NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.row_losses import RowLoss


class Groups(NamedTuple):
    """Runs of consecutive rows. None is empty."""

    sizes: np.ndarray
    starts: np.ndarray

    @classmethod
    def of_sizes(cls, sizes: np.ndarray) -> Self:
        return cls(sizes, np.cumsum(sizes) - sizes)

    @property
    def n_groups(self) -> int:
        return len(self.sizes)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def dot(self, values: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Return each group's sum of the values times one column."""
        if self.n_groups == 1:
            return values @ column[:, None]
        return self.sum(values * column)

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return each group's sums of products of two sets of columns, shaped (left, right, groups)."""
        sums = [self.dot(right, column) for column in left]
        return np.reshape(sums, (len(left), len(right), self.n_groups))

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """Return each group's value at each of its rows, or what broadcasts to that."""
        return values if self.n_groups == 1 else np.repeat(values, self.sizes, axis=-1)


class Level(NamedTuple):
    """One random term. Each of its groups has an effect for each column of `Z`."""

    groups: Groups
    Z: np.ndarray


class Covariance(NamedTuple):
    """Where a level's likelihood is taken: at root @ root.T, with derivatives in the D of basis @ D @ basis.T.

    The basis keeps those sums of a size that a masked total's fixed decimals can hold, whatever the variances are.
    """

    root: np.ndarray
    basis: np.ndarray


class GroupedRows(NamedTuple):
    """The training rows. Groups of one size lie together. If there are two `levels`, the first is the site's."""

    levels: list[Level]
    X: np.ndarray  # The fixed effects' columns.
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    def slopes_and_curvatures(self, law: RowLoss, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = law.slope_and_curvature(self.y, linear_predictor)
        return self.weights * slopes, self.weights * curvatures

    def thirds_and_fourths(self, law: RowLoss, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        thirds, fourths = law.third_and_fourth(linear_predictor)
        return self.weights * thirds, self.weights * fourths


def in_order_of_size(numbers: np.ndarray) -> tuple[np.ndarray, Groups]:
    """Return an order of the rows that puts each group together, the smallest first, and the groups in that order."""
    sizes = np.bincount(numbers)
    order = np.argsort(sizes[numbers] * len(sizes) + numbers, kind="stable")
    return order, Groups.of_sizes(np.sort(sizes))
