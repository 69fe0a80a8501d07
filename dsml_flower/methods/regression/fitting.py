"""One model's maximum-likelihood fit from sums (GLORE: Wu and others, 2012): over all sites, or at one site alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.methods.regression.firth import minimise_firth
from dsml_flower.methods.regression.messages import (
    Differentiate,
    FitLocally,
    FitSettings,
    LogisticSettings,
    SumGradients,
    SumLeverages,
    SumPatients,
    require_narrow,
)
from dsml_flower.methods.regression.newton import Derivatives, Minimum, Penalty, independent_columns, minimise
from dsml_flower.methods.regression.terms import Terms, functions_of, outcome_scaling
from dsml_flower.tables.schema import Schema
from dsml_flower.wording.errors import RunError
from dsml_flower.wording.text import counted

LOCAL_C = 1.0
_ROWS_FOR_A_PARAMETER, _WORTH_SPARING = 500, 1e9  # multiplications in a Hessian


class Summed(NamedTuple):
    """The rows of a fit."""

    total: Callable[[Any], Any]  # a request to the sum of its replies
    sites: int
    patients: int  # 0, unless the errors are to be clustered by them


@dataclass(frozen=True)
class Solution:
    """In the encoded columns. `minimum` is over the `columns` that are fitted, for each function in turn."""

    terms: Terms
    columns: list[int]
    gram: np.ndarray  # of all columns, by which the others were found collinear
    minimum: Minimum  # its covariance is that of the errors which were asked for
    by_model: np.ndarray  # the inverse of the Hessian
    correction: float  # of a sandwich for small samples; 0 without one
    copies: float  # the rows, by their weights
    parameters: int  # with the sites' intercepts
    log_likelihood: float
    deviance: float
    dispersion: float | None  # Pearson's, in the outcome's own unit

    @property
    def free(self) -> np.ndarray:
        return _free(self.terms, self.columns)

    @property
    def coef(self) -> np.ndarray:
        return _coef(self.terms, self.columns, self.minimum.point)

    @property
    def freedom(self) -> float | None:
        """Of Student's t, where the errors rest on a normal outcome's estimated variance."""
        by_variance = self.terms.schema.outcome.kind == "measurement" and not self.correction
        return self.copies - self.parameters if by_variance else None


def _free(terms: Terms, columns: list[int]) -> np.ndarray:
    functions = functions_of(terms.schema)
    return np.arange(functions * terms.width).reshape(functions, terms.width)[:, columns].ravel()


def _coef(terms: Terms, columns: list[int], point: np.ndarray) -> np.ndarray:
    coef = np.zeros((functions_of(terms.schema), terms.width))
    coef[:, columns] = point.reshape(len(coef), len(columns))
    return coef


def _among(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    return matrix.copy() if len(free) == len(matrix) else matrix[np.ix_(free, free)]


def solve(rows: Summed, schema: Schema, settings: FitSettings) -> Solution:
    kind, functions, C = schema.outcome.kind, functions_of(schema), settings.C
    profiled = settings.site_intercepts or kind == "survival"
    require_narrow(schema)
    terms = Terms(schema, profiled, settings.reference, penalised=C is not None)
    # 1. Sites send the quadratic models of their own lightly penalised fits. Their sum gives a start.
    merged = rows.total(FitLocally(settings=LogisticSettings(C=C or LOCAL_C), profiled=profiled))
    gram = np.einsum("kikj->ij", merged.hessian.reshape(functions, terms.width, functions, terms.width))
    columns = independent_columns(gram, terms.order) if C is None else terms.penalised_columns()
    free, (copies, saturated) = _free(terms, columns), merged.constants
    # The sums are always of scaled columns. Without scaling, it is the penalty that is put in the columns' own units.
    units = schema.design.scalings()[1] if schema.options.scaling == "none" else np.ones(schema.design.width)
    penalty = Penalty(functions + 1, np.append(units**-2, 0)[columns] / (C or np.inf))
    metric, heard = penalty.add_to(_among(merged.hessian, free)), list[tuple[float, float]]()

    unweighted = schema.options.weights is None and schema.options.class_weight is None

    # 2. Each trip sums the loss and its derivatives at one point. The penalty is added once, here.
    def evaluate(point: np.ndarray) -> Derivatives:
        sums = rows.total(Differentiate(coef=_coef(terms, columns, point), profiled=profiled))
        heard.append((float(sums.loss[0]), float(sums.pearson[0])))
        # Below log 2, every row's own class is the likeliest, and a steeper model would do better still.
        if unweighted and heard[-1][0] < 0.69:
            _refuse_separation(schema, settings)
        return penalty.applied(point, Derivatives(heard[-1][0], sums.gradient[free], _among(sums.hessian, free)))

    def pull(point: np.ndarray, root: np.ndarray) -> np.ndarray:
        request = SumLeverages(coef=_coef(terms, columns, point), root=np.eye(terms.width)[:, free] @ root)
        return rows.total(request).pull[free]

    start, early = np.linalg.solve(metric, merged.moment[free]), list[float]()
    # Many rows put the start so near that its own Hessian serves for two steps, and the sites are spared theirs.
    costly = merged.rows * len(free) ** 2 > _WORTH_SPARING
    large = costly and merged.rows > _ROWS_FOR_A_PARAMETER * len(free)
    for _ in range(2 * (large and kind != "measurement" and not settings.firth and settings.rounds > 10)):
        sums = rows.total(SumGradients(coef=_coef(terms, columns, start), profiled=profiled))
        loss, gradient, _ = penalty.applied(start, Derivatives(sums.loss[0], sums.gradient[free], np.empty(0)))
        early.append(float(loss))
        reach = np.linalg.norm(step := np.linalg.solve(metric, gradient))
        start = start - step * (reach < 0.5)
        if reach > 0.05:  # the sites are unlike
            break
    if settings.firth:
        minimum = minimise_firth(evaluate, pull, start, settings.rounds)
    else:
        at_zero = copies * np.log(functions + 1) if kind == "classes" else math.inf
        minimum = minimise(evaluate, start, metric, at_zero, settings.rounds - len(early), C is not None, costly)
        minimum = replace(minimum, losses=early + minimum.losses)
    parameters = len(free) + settings.site_intercepts * rows.sites * functions
    (loss, pearson), by_model, correction = heard[-1], minimum.covariance, 0.0
    _require_estimates(minimum, schema, settings, loss / min(copies / merged.rows, 1), copies - parameters)
    deviance, log_likelihood = 2 * loss, saturated - loss
    dispersion = pearson / (copies - parameters) if kind == "count" and copies > parameters else None
    if kind == "measurement":
        deviance *= (unit := outcome_scaling(schema)[1] ** 2)
        log_likelihood = -copies / 2 * (math.log(2 * math.pi * deviance / copies) + 1)
        dispersion = deviance / (copies - parameters)
        minimum = replace(minimum, covariance=by_model * dispersion / unit)
    # 3. One more sum gives errors that do not trust the model's variance, or that allow for a patient's rows.
    if rows.patients or settings.robust:
        request = SumPatients(coef=_coef(terms, columns, minimum.point), profiled=profiled)
        products, correction = rows.total(request).score_products[np.ix_(free, free)], 1.0
        if rows.patients and kind != "survival":  # Liang and Zeger's sandwich, corrected as in statsmodels
            correction = rows.patients / max(rows.patients - 1, 1) * (copies - 1) / max(copies - parameters, 1)
        minimum = replace(minimum, covariance=correction * by_model @ products @ by_model)
    return Solution(
        terms,
        columns,
        gram,
        minimum,
        by_model,
        correction,
        float(copies),
        parameters,
        float(log_likelihood),
        deviance,
        dispersion and float(dispersion),
    )


def _refuse_separation(schema: Schema, settings: FitSettings) -> None:
    if schema.outcome.kind == "classes" and not (settings.C or settings.firth):
        firth = " or ⟦firth=True⟧" * (schema.outcome.count == 2)
        raise RunError(
            "The columns separate the classes completely, so no finite estimate exists. Add a penalty with "
            f"⟦C=1⟧{firth}"
            ", or leave out a column that gives the label away with ⟦drop⟧."
        )


def _require_estimates(minimum: Minimum, schema: Schema, settings: FitSettings, loss: float, spare: float) -> None:
    if loss < 1e-3:
        _refuse_separation(schema, settings)
    if not minimum.converged:
        raise RunError(
            f"Newton's method did not converge in {counted(settings.rounds, 'trip')}, so there is no result. Raise "
            "⟦rounds⟧, or add a stronger penalty, such as ⟦C=1⟧."
        )
    if schema.outcome.kind == "measurement" and (spare <= 0 or loss <= 1e-22 * spare):
        raise RunError(
            "The terms fit the outcome exactly, or are as many as the rows, so there are no errors to give. Leave out "
            "a term that the outcome was computed from, or use fewer."
        )
