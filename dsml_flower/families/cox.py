"""Cox's proportional hazards regression of a time to an event, stratified by site."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsml_flower.families.base import Family
from dsml_flower.families.links import LogLink

if TYPE_CHECKING:
    import numpy as np

    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows


class Cox(Family):
    name = "cox"
    outcome_kind = "survival"

    link = LogLink()
    gives_log_likelihood = True
    has_intercept = False
    has_baseline_hazard = True
    corrects_clustered_errors = False

    measures = ("concordance",)
    metrics = measures

    short_name = "Cox"
    modelled = "hazard"
    ratio_name = "hazard ratio"
    fitted_by = "maximum partial likelihood"
    likelihood_name = "Log partial likelihood"

    def model_name(self, n_classes: int) -> str:
        return "Cox proportional hazards regression"

    def likelihood(self, rows: SiteRows) -> Likelihood:
        from dsml_flower.families.likelihoods.cox import CoxLikelihood
        from dsml_flower.families.likelihoods.risk_sets import RiskSets, risk_sets

        spells = rows.remember("spells", rows.spells)

        def find_risk_sets() -> RiskSets:
            return risk_sets(spells, rows.weights, rows.has_sampling_weights, self.keeps_competing_at_risk)

        return CoxLikelihood(rows.X, rows.y, rows.weights, 1, spells, rows.remember("risk sets", find_risk_sets))

    def predictions(self, linear_predictor: np.ndarray, exposure: np.ndarray | None) -> dict[str, np.ndarray]:
        return {"prediction": self.link.inverse(linear_predictor), "log_hazard_ratio": linear_predictor}
