"""Errors that allow for the estimated score (Lunceford and Davidian, 2004; for Cox's model, Shu and others, 2021).

The score's equations are stacked on the outcome's. A patient moves the score's coefficients by -H⁻¹s, where s is their
score gradient and H the score's Hessian. That moves every weight, and so any weighted total by -DH⁻¹s, where D has the
total's slopes in those coefficients. A sandwich allows for this by adding it to the patient's own part of the total.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.methods.regression.effects.messages import Standardise
from dsml_flower.methods.regression.effects.survival.messages import StandardiseAtSites, StandardiseRisks
from dsml_flower.methods.regression.hazards.messages import SumResiduals
from dsml_flower.methods.regression.messages import FitSettings, SumPatients
from dsml_flower.methods.regression.propensity.stacking.messages import (
    StackedSums,
    StackGradients,
    StackMeans,
    StackResiduals,
    StackRisks,
    StackSharedRisks,
    n_means,
)
from dsml_flower.protocol.messages import SumsRequest
from dsml_flower.protocol.sites import Federation

_COLLINEAR = 1e-11  # Of the Hessian's largest eigenvalue. The score's matrix has a column for every level.


def total_for(settings: FitSettings, sites: Federation, request: SumsRequest[Any]) -> Any:
    """Return the request's total in one trip. Any middle of a sandwich allows for the score, if the settings do."""
    stacking = _stacking_for(request, sites) if settings.allows_for_score else None
    if stacking is None:
        return sites.total(request)
    jobs = [(sites.schema, lambda job: job.total(request)), (sites.schema, lambda job: job.total(stacking))]
    total, stacked = sites.together(jobs)
    products = _products_with_the_score(stacked)
    if isinstance(request, SumPatients | SumResiduals):
        return replace(total, score_products=products[0])
    of_means = products[:, : n_means(sites.schema)]
    with_means, with_gradients = np.split(of_means, [n_means(sites.schema)], axis=2)
    return replace(total, products=with_means, with_scores=with_gradients)


def _stacking_for(request: SumsRequest[Any], sites: Federation) -> SumsRequest[StackedSums] | None:
    """Return the request for the further sums, if this one is for a sandwich."""
    assert sites.header.weighting is not None
    size = len(sites.header.weighting.coef)
    if isinstance(request, SumPatients):
        return StackGradients(
            coef=request.coef, profiled=request.profiled, weight_unit=request.weight_unit, n_score_parameters=size
        )
    if isinstance(request, Standardise):
        return StackMeans(**vars(request), n_score_parameters=size)
    if isinstance(request, StandardiseAtSites):
        return StackRisks(**vars(request), n_score_parameters=size)
    if isinstance(request, SumResiduals):
        fields = {name: value for name, value in vars(request).items() if name != "directions"}
        return StackResiduals(**fields, n_score_parameters=size)
    if isinstance(request, StandardiseRisks):
        return StackSharedRisks(**vars(request), n_score_parameters=size)
    return None


def _products_with_the_score(sums: StackedSums) -> np.ndarray:
    """Return, for each output, the summed outer products of the patients' parts with their effect through the score."""
    hessian, gradient_products = sums.of_score
    responses = -sums.slopes @ np.linalg.pinv(hessian, _COLLINEAR, hermitian=True)
    shared = responses @ sums.with_score.swapaxes(1, 2)
    return sums.products + shared + shared.swapaxes(1, 2) + responses @ gradient_products @ responses.swapaxes(1, 2)
