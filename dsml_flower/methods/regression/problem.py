"""A model after its first trip: the columns that can be fitted, a start, and the requests that the fit will make.

`solution.py` explains the words "function", "point" and "free".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.firth import Path
from dsml_flower.methods.regression.lasso import strengths_of
from dsml_flower.methods.regression.messages import (
    DerivativesWithTheta,
    Differentiate,
    DifferentiateWithTheta,
    FitLocally,
    FitSettings,
    LogisticSettings,
    Start,
    StartConstants,
    SumColumns,
    SumLeverages,
    SummedDerivatives,
    require_narrow,
)
from dsml_flower.methods.regression.newton import NewtonStep, Penalty, independent_columns
from dsml_flower.methods.regression.solution import coef_from, free_places
from dsml_flower.methods.regression.terms import Terms, functions_of
from dsml_flower.support.lazy import cached_property
from dsml_flower.tables.schema import Schema

Asked = TypeVar("Asked")
LOCAL_C = 1.0  # The inverse penalty of a site's own fit, unless the user gave a C.
_ROWS_FOR_A_PARAMETER = 500  # With more, the sites' own fits give a start that is near the pooled one.
_WORTH_SPARING = 1e9  # multiplications in a Hessian
_FEW_ROUNDS = 10  # With no more trips than this, none is spent on a gradient alone.


class Summed(NamedTuple):
    """The rows of a fit, which are reached only through sums over them."""

    total: Callable[[Any], Any]  # a request to the sum of its replies
    sites: int
    patients: int  # 0, unless the errors are to be clustered by them
    tolerance: float = 0.0  # of the last step, in standard errors, where the sums are only approximate


def _among(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return a copy of the fitted parameters' rows and columns."""
    return matrix.copy() if len(free) == len(matrix) else matrix[np.ix_(free, free)]


@dataclass(frozen=True)
class Problem:
    """A model after its first trip, in which each site sent its loss's second-order expansion about its own fit.

    These quadratic models add up. The minimum of their sum is the start, and its Hessian finds the collinear columns.
    """

    terms: Terms
    settings: FitSettings
    profiled: bool  # only slopes are fitted: each site profiles out its intercept, or the family has none
    merged: Start  # the sum of those models
    gram: np.ndarray  # their Hessian over all columns, summed over the functions
    columns: list[int]  # those that are fitted
    lasso_strengths: np.ndarray | None = None  # of each column of the design

    @cached_property
    def constants(self) -> StartConstants:
        return StartConstants(*self.merged.constants)

    @cached_property
    def free(self) -> np.ndarray:
        return free_places(self.terms, self.columns)

    @cached_property
    def penalty(self) -> Penalty:
        """The ridge penalty. The sums are always of scaled columns, so without scaling it is put in their own units."""
        schema = self.terms.schema
        units = schema.design.scalings()[1] if schema.options.scaling == "none" else np.ones(schema.design.width)
        strengths = np.pad(units**-2, (0, len(self.terms.extra) + 1))  # Only the slopes are penalised.
        return Penalty(functions_of(schema) + 1, strengths[self.columns] / (self.settings.C or np.inf))

    @cached_property
    def metric(self) -> np.ndarray:
        """The penalised Hessian of the sites' summed quadratic models."""
        return self.penalty.add_to(_among(self.merged.hessian, self.free))

    @cached_property
    def start(self) -> np.ndarray:
        """The minimum of those models."""
        start = np.linalg.solve(self.metric, self.merged.moment[self.free])
        for place in self.extra_places:
            if start[place] <= 0:
                start[place] = self.terms.schema.family.extra_at_fresh_start
        return start

    @cached_property
    def extra_places(self) -> list[int]:
        """The positions of the family's extra parameters in a point."""
        return [place for place, column in enumerate(self.columns) if column in self.terms.extra]

    @property
    def costly(self) -> bool:
        """Whether a Hessian takes long enough to be worth sparing."""
        return self.merged.rows * len(self.free) ** 2 > _WORTH_SPARING

    @property
    def starts_near(self) -> bool:
        """Whether the start is worth refining by gradients alone. That of least squares is exact already."""
        if self.terms.extra:  # A step without their own Hessian could take them out of bounds.
            return False
        large = self.costly and self.merged.rows > _ROWS_FOR_A_PARAMETER * len(self.free)
        return large and not self.terms.schema.family.is_least_squares and self.settings.rounds > _FEW_ROUNDS

    @property
    def n_rows(self) -> float:
        """The rows, by their frequency weights. A row with a sampling weight counts once."""
        return float(self.merged.rows if self.settings.weight_unit else self.constants.total_weight)

    def conditional_sites(self, sites: int) -> int:
        """Count the sites that gave the conditional likelihood. One without rows sends zeros, and so is counted."""
        if not (self.profiled and self.settings.conditional_up_to):
            return 0
        return sites - round(self.constants.free_sites)

    def free_intercepts(self, sites: int) -> int:
        """Count the sites that have an intercept in the likelihood."""
        return sites - self.conditional_sites(sites) if self.settings.site_intercepts else 0

    def coef(self, point: np.ndarray) -> np.ndarray:
        return coef_from(self.terms, self.columns, point)

    @property
    def differentiate(self) -> type[Differentiate] | type[DifferentiateWithTheta]:
        """The kind of request for the sums that `derivatives` takes."""
        return DifferentiateWithTheta if self.terms.schema.family.has_theta else Differentiate

    def request(self, kind: Callable[..., Asked], coef: np.ndarray) -> Asked:
        """Return a request of this kind for sums at `coef`, with the fit's settings."""
        return kind(coef=coef, **_shared_fields(self.settings, self.profiled))

    def derivatives(self, point: np.ndarray, sums: SummedDerivatives | DerivativesWithTheta) -> Derivatives:
        """Return the derivatives in the fitted parameters. The penalty is added once, here."""
        fitted = Derivatives(float(sums.loss[0]), sums.gradient[self.free], _among(sums.hessian, self.free))
        penalised = self.penalty.applied(point, fitted)
        for place in self.extra_places:
            self.terms.schema.family.steer(penalised, place, point[place], self.metric[place, place])
        return penalised

    def expected_covariance(self, point: np.ndarray, sums: DerivativesWithTheta) -> np.ndarray:
        """Return the inverse of the expected information, in the directions that have any."""
        expected = self.derivatives(point, replace(sums, hessian=sums.information))
        return NewtonStep(point, expected, self.metric).covariance()


def _shared_fields(settings: FitSettings, profiled: bool) -> dict[str, Any]:
    """Return the fields that all requests of one fit share."""
    return {
        "profiled": profiled,
        "weight_unit": settings.weight_unit,
        "hidden": settings.hidden,
        "conditional_up_to": settings.conditional_up_to,
    }


def pose(rows: Summed, schema: Schema, settings: FitSettings) -> Problem:
    """Set up a fit in one trip. Sites send the quadratic models of their own lightly penalised fits."""
    require_narrow(schema)
    profiled = settings.site_intercepts or not schema.family.has_intercept
    functions = functions_of(schema)
    terms = Terms(schema, profiled, settings.reference, penalised=settings.C is not None)
    own_fit = LogisticSettings(C=settings.C or LOCAL_C)
    merged = rows.total(FitLocally(settings=own_fit, **_shared_fields(settings, profiled)))
    # Each function's own block of the Hessian is columns by columns. Their sum shows which columns are collinear.
    gram = np.einsum("kikj->ij", merged.hessian.reshape(functions, terms.width, functions, terms.width))
    idle = {column for column in terms.extra if not gram[column, column]}  # as is the gap of a class without rows
    if settings.l1 is not None:
        return _with_lasso(rows, Problem(terms, settings, profiled, merged, gram, sorted(set(terms.order) - idle)))
    if settings.C is None:
        columns = independent_columns(gram, terms.order)
    else:
        columns = sorted(set(terms.columns_to_fit_if_penalised()) - idle)
    return Problem(terms, settings, profiled, merged, gram, columns)


def _with_lasso(rows: Summed, problem: Problem) -> Problem:
    """Return the problem with the lasso's penalty, in one trip. It keeps collinear columns, and chooses among them."""
    assert problem.settings.l1 is not None
    moments = rows.total(SumColumns(weight_unit=problem.settings.weight_unit))
    strengths = strengths_of(moments, problem.terms.schema, problem.settings.l1)
    constant = set(np.flatnonzero(strengths.is_constant).tolist())
    columns = [column for column in problem.columns if column not in constant]
    return replace(problem, columns=columns, lasso_strengths=strengths.by_column)


def firth_path(total: Callable[[Any], Any], terms: Terms, columns: list[int], settings: FitSettings) -> Path:
    """Return a walk over Firth's penalised loss, in the fitted `columns`."""
    free = free_places(terms, columns)

    def evaluate(point: np.ndarray) -> Derivatives:
        sums = total(Differentiate(coef=coef_from(terms, columns, point), **_shared_fields(settings, profiled=False)))
        return Derivatives(float(sums.loss[0]), sums.gradient[free], _among(sums.hessian, free))

    def penalty_gradient_at(point: np.ndarray, root: np.ndarray) -> np.ndarray:
        among_all = np.eye(terms.width)[:, free] @ root
        request = SumLeverages(coef=coef_from(terms, columns, point), root=among_all, weight_unit=settings.weight_unit)
        return total(request).penalty_gradient[free]

    return Path(evaluate, penalty_gradient_at)
