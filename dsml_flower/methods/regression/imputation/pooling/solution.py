"""One solution from those of all imputations: their mean, with the covariance and the df of Rubin's rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsml_flower.methods.regression.estimates import estimated, shares_of
from dsml_flower.methods.regression.imputation.pooling.random_effects import pool_random_effects
from dsml_flower.methods.regression.imputation.pooling.rules import PooledVector, pool_vectors
from dsml_flower.methods.regression.newton import Minimum
from dsml_flower.methods.regression.solution import Solution, free_places

_SAME_DIRECTION = 1e-3  # Two imputations' unbounded directions are one if they differ by less.


@dataclass(frozen=True, kw_only=True)
class PooledSolution(Solution):
    """It has no log-likelihood. Its deviance and dispersion are the imputations' means, for the cautions alone."""

    pooled: PooledVector  # of the fitted parameters

    @property
    def df(self) -> float | None:
        """The least complete df of any line."""
        return min(map(self.pooled.complete_df_of, estimated(self).contrasts), default=None)

    def df_of(self, contrasts: np.ndarray) -> float:
        return self.pooled.df_of(contrasts)

    def covariance_in_a_test(self, contrasts: np.ndarray) -> np.ndarray:
        return self.pooled.covariance_in_a_test(contrasts)


def pool_solutions(solutions: Sequence[Solution], event_share: float) -> PooledSolution:
    """Pool one model. `event_share` is of the rows that count towards its df: those with an event, or all.

    A column is fitted if any imputation fits it. What some imputation cannot estimate has no pooled estimate.
    """
    first = solutions[0]
    columns = sorted({column for solution in solutions for column in solution.columns})
    free = free_places(first.terms, columns)
    # Each takes one imputation's parameters to their places among the pooled ones.
    placings = [np.equal.outer(free, solution.free).astype(float) for solution in solutions]
    placed = list(zip(solutions, placings, strict=True))

    def complete_df_of(contrasts: np.ndarray) -> float:
        if first.random is None or first.random.df is None:
            return _residual_df(first, event_share)
        return float(np.mean([solution.df_of(contrasts @ placing) or 1.0 for solution, placing in placed]))

    points = [solution.coef.ravel()[free] for solution in solutions]
    covariances = [placing @ solution.minimum.covariance @ placing.T for solution, placing in placed]
    pooled = pool_vectors(points, covariances, complete_df_of)
    unbounded = [placing @ solution.minimum.unbounded for solution, placing in placed]
    unbounded += [_collinear_directions(solution, columns) for solution in solutions]
    dispersions = [solution.dispersion for solution in solutions if solution.dispersion is not None]
    of_few_patients = (name for solution in solutions for name in solution.of_few_patients)
    return PooledSolution(
        terms=first.terms,
        columns=columns,
        gram=np.mean([solution.gram for solution in solutions], axis=0),
        minimum=Minimum(pooled.mean, pooled.covariance, _span(unbounded), first.minimum.losses, converged=True),
        by_model=np.mean([placing @ solution.by_model @ placing.T for solution, placing in placed], axis=0),
        correction=first.correction,
        n_rows=first.n_rows,
        units=first.units,
        parameters=max(solution.parameters for solution in solutions),
        conditional_sites=first.conditional_sites,
        log_likelihood=math.nan,
        deviance=float(np.mean([solution.deviance for solution in solutions])),
        dispersion=float(np.mean(dispersions)) if dispersions else None,
        last_trial=np.mean([solution.last_trial for solution in solutions], axis=0),
        of_few_patients=tuple(dict.fromkeys(of_few_patients)),
        random=pool_random_effects([solution.random for solution in solutions if solution.random], points, placings),
        pooled=pooled,
    )


def _residual_df(solution: Solution, event_share: float) -> float:
    """Return the rows or the events beyond the coefficients, as mice does. Clusters may allow fewer."""
    n_coefficients = solution.parameters - int(solution.terms.schema.family.has_theta)
    df = event_share * solution.n_rows - n_coefficients
    is_clustered = solution.units < solution.n_rows
    if is_clustered:
        df = min(df, solution.units - 1)
    return max(df, 1.0)


def _collinear_directions(solution: Solution, columns: list[int]) -> np.ndarray:
    """Return the directions in which this imputation's fit is the same, since it drops some of the pooled columns."""
    dropped = sorted(set(columns) - set(solution.columns))
    directions = np.eye(solution.terms.width)[:, dropped]
    directions[solution.columns] = -shares_of(solution.gram, solution.columns, dropped)
    directions /= np.linalg.norm(directions, axis=0)
    return np.kron(np.eye(len(solution.coef)), directions[columns])


def _span(directions: Sequence[np.ndarray]) -> np.ndarray:
    """Return orthonormal columns that span all these."""
    axes, lengths, _ = np.linalg.svd(np.hstack(directions), full_matrices=False)
    return axes[:, lengths > _SAME_DIRECTION]
