"""Poisson regression of a count, over an exposure if there is one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dsml_flower.families.base import Family, OutcomeBound
from dsml_flower.families.links import LogLink

if TYPE_CHECKING:
    import numpy as np

    from dsml_flower.families.likelihoods.base import SiteRows
    from dsml_flower.families.likelihoods.poisson import PoissonLikelihood
    from dsml_flower.families.likelihoods.row_losses import RowLoss

_ROUNDING = 1e-9  # What arithmetic may add to a whole number.
_CEILING_OVER_TYPICAL_COUNT = 1e6
_MIN_OVERDISPERSION = 1.5
_MIN_DEVIANCE_PER_DF = 1.2

COUNT_BOUNDS = (
    OutcomeBound("a negative value", lambda counts: counts < 0),
    OutcomeBound(
        "a fraction (for a rate, give the count and its ⟦exposure⟧)",
        lambda counts: abs(counts - counts.round()) > _ROUNDING,
    ),
)


class Poisson(Family):
    name = "poisson"
    outcome_kind = "count"
    outcome_role = "the count"
    outcome_bounds = COUNT_BOUNDS
    takes_exposure = True

    link = LogLink()
    gives_log_likelihood = True
    takes_firth = True
    takes_random_effects = True
    robust_by_default = True
    robust_note = "The standard errors are robust (sandwich), so the counts need not vary as Poisson's do."

    measures = ("mean_deviance", "observed_over_expected", "rmse", "mae")
    metrics = ("mean_deviance", "rmse", "mae")
    sklearn_regressor = "PoissonRegressor"

    short_name = "Poisson"
    modelled = "rate"
    ratio_name = "rate ratio"

    def likelihood(self, rows: SiteRows) -> PoissonLikelihood:
        from dsml_flower.families.likelihoods.poisson import PoissonLikelihood

        ceiling = math.log(_CEILING_OVER_TYPICAL_COUNT * (rows.outcome_mean + rows.outcome_sd + 1))
        return PoissonLikelihood(rows.X, rows.y, rows.weights, 1, rows.log_exposure(), ceiling)

    def row_loss(self) -> RowLoss:
        from dsml_flower.families.likelihoods.row_losses import PoissonLoss

        return PoissonLoss()

    def row_deviances(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        import numpy as np

        mean = self.link.finite_inverse(linear_predictor)
        return 2 * (y * (np.log(np.maximum(y, 1)) - linear_predictor) - y + mean)

    def dispersion_warnings(self, dispersion: float, deviance: float, residual_df: float) -> list[str]:
        beyond_chance = 1 + 4 * (2 / residual_df) ** 0.5  # Four standard deviations of chi-squared over its df.
        if not dispersion > max(_MIN_OVERDISPERSION, beyond_chance):
            return []
        # With rare events over very unequal exposures, Pearson's estimate is large for no fault of the model.
        # The deviance is not.
        if not deviance > _MIN_DEVIANCE_PER_DF * residual_df:
            return []
        return [
            f"The counts vary {dispersion:.3g} times as much as Poisson's do, so these standard errors and p-values "
            "are too small (⟦family=negative-binomial⟧ allows for that)."
        ]

    def too_few_rows_for_robust_errors(self) -> str:
        return "They are too small if the counts vary more than Poisson's do."
