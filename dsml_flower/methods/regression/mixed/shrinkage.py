"""What the random effects take up of a site's rows, in time that is linear in the rows.

V = Z Σ Z' is the covariance that the effects give the rows' linear predictors, and W holds the rows' curvatures.

    K = (V⁻¹ + W)⁻¹   is what is left of V once the rows are seen;
    R = I - KW        takes from a column what the effects would absorb of it;
    P = WR            is the rows' precision with the effects integrated out.

V_k is the derivative of V in the k-th packed entry of the covariances. None of these matrices is ever formed, and all
exist where Σ is singular.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed.levels import Covariance, Groups, Level
from dsml_flower.methods.regression.mixed.symmetric import block_diagonal, units
from dsml_flower.support.lazy import cached_property


class _Direction(NamedTuple):
    """K is the sum, over these and their groups, of the column's outer product within the group."""

    level: int
    groups: Groups
    column: np.ndarray


class _Blocks(NamedTuple):
    """A level's Z'PZ is the block-diagonal matrix of `own`, less coupling' coupling, which the site's effects make."""

    residuals: np.ndarray  # of Z, after this level's effects and any finer ones
    own: np.ndarray  # (effects, effects, groups)
    coarser: np.ndarray  # the columns of the site's directions, if this level lies within the site's
    coupling: np.ndarray  # (coarser, effects, groups)
    coupled: np.ndarray  # (entries, coarser, coarser): coupling, the entry's unit, and coupling', summed over groups


class Shrinkage:
    def __init__(self, levels: Sequence[Level], covariances: Sequence[Covariance], curvatures: np.ndarray) -> None:
        """Eliminate one effect after another, the finest level's first, as a Cholesky factor of their Hessian does."""
        self._levels = levels
        self._covariances = covariances
        self._curvatures = curvatures
        self._directions: list[_Direction] = []
        self.log_determinant = 0.0  # of I + VW
        for index in reversed(range(len(levels))):
            groups, Z = levels[index]
            for column in covariances[index].root.T @ Z:
                residual = self.residuals(column)
                pivots = 1 + groups.dot(curvatures * residual, column)
                self._directions.append(_Direction(index, groups, residual / groups.to_rows(np.sqrt(pivots))))
                self.log_determinant += float(np.log(pivots).sum())

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """Return K times each column."""
        result = np.zeros_like(values)
        for _, groups, column in self._directions:
            result += column * groups.to_rows(groups.dot(values, column))
        return result

    def residuals(self, values: np.ndarray, from_level: int = 0) -> np.ndarray:
        """Return R times each column, as if there were no effects coarser than `from_level`."""
        result = values
        for level, groups, column in self._directions:
            if level >= from_level:
                result = result - column * groups.to_rows(groups.dot(values, self._curvatures * column))
        return result

    def variances(self) -> np.ndarray:
        """Return the diagonal of K."""
        return np.square([direction.column for direction in self._directions]).sum(axis=0)

    def with_squared_entries(self, values: np.ndarray) -> np.ndarray:
        """Return the columns' products through the matrix of the squares of K's entries."""
        products = np.zeros((len(values), len(values)))
        for finer, coarser in combinations_with_replacement(self._directions, 2):
            sums = finer.groups.dot(values, finer.column * coarser.column)
            products += (1 if finer is coarser else 2) * (sums @ sums.T)
        return products

    # Derivatives in the covariances

    @cached_property
    def _in_basis(self) -> list[Level]:
        paired = zip(self._levels, self._covariances, strict=True)
        return [Level(level.groups, covariance.basis.T @ level.Z) for level, covariance in paired]

    def times_derivatives(self, values: np.ndarray) -> np.ndarray:
        """Return each V_k times the values, with k as a new first axis."""
        results = []
        for groups, Z in self._in_basis:
            at_rows = [groups.to_rows(groups.dot(values, column)) for column in Z]
            for unit in units(len(Z)):
                results.append(sum(unit[a, b] * Z[a] * at_rows[b] for a, b in np.argwhere(unit)))
        return np.array(results)

    @cached_property
    def _blocks(self) -> list[_Blocks]:
        blocks = []
        for index, (groups, Z) in enumerate(self._in_basis):
            residuals = self.residuals(Z, from_level=index)
            columns = [direction.column for direction in self._directions if direction.level < index]
            coarser = np.reshape(columns, (len(columns), Z.shape[1]))
            weighted = self._curvatures * Z
            coupling = groups.products(coarser, weighted)
            coupled = np.einsum("kab,rasb->krs", units(len(Z)), _summed_outer(coupling, coupling))
            blocks.append(_Blocks(residuals, groups.products(residuals, weighted), coarser, coupling, coupled))
        return blocks

    def traces(self) -> np.ndarray:
        """Return tr(P V_k): the gradient of `log_determinant`, and the packed sum of the groups' precisions."""
        traces = []
        for block in self._blocks:
            of_own = np.einsum("kab,ab->k", units(len(block.own)), block.own.sum(axis=-1))
            traces.append(of_own - np.einsum("krr->k", block.coupled))
        return np.concatenate(traces)

    def traces_of_pairs(self) -> np.ndarray:
        """Return tr(P V_k P V_l), which is minus the Hessian of `log_determinant`."""
        within_levels = []
        for block in self._blocks:
            unit = units(len(block.own))
            taken = np.einsum("rag,rbg->abg", block.coupling, block.coupling)
            of_groups = np.einsum("kab,lcd,bcda->kl", unit, unit, _summed_outer(block.own, block.own - 2 * taken))
            within_levels.append(of_groups + np.einsum("krs,lsr->kl", block.coupled, block.coupled))
        traces = block_diagonal(within_levels)
        if len(self._levels) > 1:
            groups, Z = self._in_basis[1]
            shared = groups.products(self._curvatures * self._blocks[0].residuals, Z)
            between = np.einsum("kab,lcd,bcad->kl", units(len(shared)), units(len(Z)), _summed_outer(shared, shared))
            traces[: len(between), len(between) :] = between
            traces[len(between) :, : len(between)] = between.T
        return traces

    def derivatives_of_variances(self) -> np.ndarray:
        """Return the diagonal of R V_k R', which is the derivative of `variances` while W stays as it is."""
        results = []
        for (groups, _), block in zip(self._in_basis, self._blocks, strict=True):
            taken = (block.coarser[:, None] * groups.to_rows(block.coupling)).sum(axis=0)
            for unit, coupled in zip(units(len(block.own)), block.coupled, strict=True):
                of_own_group = (unit @ block.residuals * (block.residuals - 2 * taken)).sum(axis=0)
                results.append(of_own_group + (coupled @ block.coarser * block.coarser).sum(axis=0))
        return np.array(results)


def _summed_outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the outer product of each group's two matrices, summed over the groups."""
    return np.tensordot(left, right, axes=(-1, -1))
