"""Standardised risks or means over all imputations.

The levels' means are pooled together, so that a difference or a ratio is that of the means which the table shows. The
intervals are then formed from their pooled covariance, on the logit or log scale, as for one fit.
"""

from collections.abc import Sequence

import numpy as np

from dsml_flower.methods.regression.effects.intervals import Range, Result
from dsml_flower.methods.regression.effects.variance import Standardised
from dsml_flower.methods.regression.imputation.pooling.rules import pool_vectors
from dsml_flower.methods.regression.imputation.pooling.solution import PooledSolution
from dsml_flower.methods.regression.solution import Solution


def pool_results(copies: Sequence[Result], solution: Solution) -> Result:
    """Pool one output. It is withheld or not estimable if it is in any imputation."""
    assert isinstance(solution, PooledSolution)
    is_withheld = np.logical_or.reduce([copy.is_withheld for copy in copies])
    for copy in copies:
        if np.isnan(copy.standardised.means).all():
            return copy._replace(is_withheld=is_withheld)
    by_copy = [copy.standardised for copy in copies]
    gradients = np.mean([copy.gradients for copy in by_copy], axis=0)

    def complete_df_of(contrast: np.ndarray) -> float:
        return solution.pooled.complete_df_of(contrast @ gradients[:, solution.free])

    pooled = pool_vectors([copy.means for copy in by_copy], [copy.covariance for copy in by_copy], complete_df_of)
    widest = Range(min(copy.range.low for copy in copies), max(copy.range.high for copy in copies))
    return Result(
        copies[0].output, Standardised(pooled.mean, pooled.covariance, gradients, pooled), widest, is_withheld
    )
