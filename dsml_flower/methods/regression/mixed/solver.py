"""One mixed model's fit from sums: a trip for the start, as in any regression, and then one for each Newton step.

A measurement is fitted by REML, and two classes or a count by maximum likelihood with the effects integrated out.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.fitting import solve
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.mixed import cautions, descent, symmetric
from dsml_flower.methods.regression.mixed.descent import Descended, Evaluation, Limits, Position
from dsml_flower.methods.regression.mixed.levels import Covariance
from dsml_flower.methods.regression.mixed.messages import HOPELESS_LOSS, DifferentiateMarginal, SumMarginalProducts
from dsml_flower.methods.regression.mixed.products import Products
from dsml_flower.methods.regression.mixed.profile import moved, profile
from dsml_flower.methods.regression.mixed.quadrature import NODES
from dsml_flower.methods.regression.mixed.results import Component, RandomEffects, Satterthwaite
from dsml_flower.methods.regression.mixed.scatter import Scatter, scatters
from dsml_flower.methods.regression.mixed.uncertainty import (
    in_bases,
    inverse_of,
    to_lower_triangles,
    variance_covariance,
)
from dsml_flower.methods.regression.newton import Minimum, no_directions
from dsml_flower.methods.regression.problem import Problem, Summed, pose
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import Terms, outcome_scaling
from dsml_flower.support.errors import RunError
from dsml_flower.tables.formula.random_design import random_columns, to_own_units
from dsml_flower.tables.schema import Schema

# The variances are those of standardised columns: on the link's scale, or relative to the residual variance.
_START_VARIANCE = 0.3  # of an intercept
_START_SLOPE_VARIANCE = 0.1
_MAX_GROWTH = 10.0
_MAX_LINEAR_GROWTH = 1e6
_MAX_VARIANCE = 1e4
_MAX_VARIANCE_WITH_SLOPES = 1e7  # A column with a long tail has an SD far above the spread of most rows.
_MAX_RELATIVE_VARIANCE = 1e10  # Beyond this, the residuals are lost in the rounding of the sums.
_EXACT_FIT = 1e-13  # A smaller share of the outcome's variance is rounding error.
_SEPARATED_LOSS = 0.69  # Below log 2, the fixed effects alone put every row in its own class.


class Criterion(NamedTuple):
    """How a mixed model's likelihood is taken."""

    reml: bool = True  # for a measurement
    by_quadrature: bool = True  # where there is just one effect


class _Fitted(NamedTuple):
    minimum: Minimum
    log_likelihood: float
    random: RandomEffects


BEST = Criterion()


def comparable(model: Schema, other: Schema, settings: FitSettings) -> Criterion:
    """Return the criterion by which two models' likelihoods can be compared. It is `BEST` if that serves."""
    if not (model.design.random or other.design.random):
        return BEST
    if model.family.is_least_squares:
        return Criterion(reml=False)
    n_effects = [_count_effects(schema, settings) for schema in (model, other)]
    return Criterion(by_quadrature=False) if 1 in n_effects and max(n_effects) > 1 else BEST


def needs_refit(schema: Schema, settings: FitSettings, criterion: Criterion) -> bool:
    """Return whether the criterion gives this model another fit than `BEST` does."""
    if not schema.design.random or criterion == BEST:
        return False
    return schema.family.is_least_squares or _count_effects(schema, settings) == 1


def _count_effects(schema: Schema, settings: FitSettings) -> int:
    references = Terms(schema, profiled=False, references=settings.reference).bases
    return sum(len(random_columns(term, schema.design, references)) for term in schema.design.random)


def solve_any(rows: Summed, schema: Schema, settings: FitSettings, criterion: Criterion = BEST) -> Solution:
    """Fit one model from start to finish, with or without random terms."""
    if not schema.design.random:
        return solve(rows, schema, settings)
    problem = pose(rows, schema, settings)
    fit = _Fit(rows, problem, criterion)
    fitted = fit.linear() if schema.family.is_least_squares else fit.generalised()
    residual_sd = fitted.random.residual_sd
    dispersion = None if residual_sd is None else residual_sd**2
    return Solution(
        terms=problem.terms,
        columns=problem.columns,
        gram=problem.gram,
        minimum=fitted.minimum,
        by_model=fitted.minimum.covariance * outcome_scaling(schema)[1] ** 2 / (dispersion or 1),
        correction=0.0,
        n_rows=problem.n_rows,
        units=problem.n_rows,
        parameters=len(problem.columns) + len(fitted.random.parameters),
        conditional_sites=0,
        log_likelihood=fitted.log_likelihood,
        deviance=-2 * fitted.log_likelihood,
        dispersion=dispersion,
        last_trial=problem.coef(fitted.minimum.point),
        random=fitted.random,
    )


class _Fit:
    def __init__(self, rows: Summed, problem: Problem, criterion: Criterion) -> None:
        self._rows = rows
        self._problem = problem
        self._criterion = criterion
        self._schema = problem.terms.schema
        self._terms = self._schema.design.random
        self._effects = [random_columns(term, self._schema.design, problem.terms.bases) for term in self._terms]
        self._orders = [len(effects) for effects in self._effects]
        self._n_groups = [0] * len(self._terms)
        self._is_banded = False

    def generalised(self) -> _Fitted:
        """Fit two classes or a count. The standard errors allow for the variances' being estimated, as glmer's do."""
        by_quadrature = self._criterion.by_quadrature and self._orders == [1]
        start = self._problem.start
        n_fixed = len(start)
        pearsons: list[float] = []

        def evaluate(position: Position) -> Evaluation | None:
            covariances = self._covariances(position)
            fields = self._request_fields(covariances)
            sums = self._rows.total(DifferentiateMarginal(point=position.point, by_quadrature=by_quadrature, **fields))
            if sums.loss[0] > HOPELESS_LOSS / 2:
                return None
            if self._schema.family.predicts_classes and sums.loss[0] < _SEPARATED_LOSS:
                raise RunError(
                    "The columns separate the classes completely, so no finite estimate exists. Leave out a column "
                    "that gives the label away."
                )
            pearsons.append(float(sums.pearson[0]))
            derivatives = Derivatives(float(sums.loss[0]), sums.gradient, sums.hessian)
            precisions = self._mean_precisions(sums.precisions, sums.groups)
            return Evaluation(derivatives, covariances, sums.information, precisions, np.zeros(len(precisions)))

        has_slopes = any(term.slopes for term in self._terms)
        found = self._descend(evaluate, start, _MAX_GROWTH, _MAX_VARIANCE_WITH_SLOPES if has_slopes else _MAX_VARIANCE)
        cautions.require_bounded(self._terms, found.position.roots)
        loss, gradient, _ = found.last.derivatives
        roots = in_bases(found.position.roots, found.last.covariances)
        of_variances = variance_covariance(found.observed_information(), gradient[n_fixed:], roots)
        following = -found.fixed_axes @ found.coupling()  # How the best fixed effects move with the variances.
        covariance = found.fixed_axes @ found.fixed_axes.T + following @ of_variances @ following.T
        to_parameters = self._to_parameters(found, unit=1.0)
        components = self._components(found, unit=1.0)
        random = RandomEffects(
            components=components,
            residual_sd=None,
            approximation="quadrature" if by_quadrature else "laplace",
            nodes=NODES if by_quadrature else 1,
            reml=False,
            parameters=_lower_triangles(components),
            parameter_covariance=to_parameters @ of_variances @ to_parameters.T,
            cross_covariance=following @ of_variances @ to_parameters.T,
            df=None,
            scatters=self._scatters(found, components, unit=1.0),
            pearson=pearsons[-1],
            deviance=2 * loss,
        )
        minimum = Minimum(found.position.point, covariance, found.unbounded, found.losses, converged=True)
        return _Fitted(minimum, float(self._problem.constants.saturated) - loss, random)

    def linear(self) -> _Fitted:
        """Fit a measurement. The fixed effects' covariance is that at the estimated variances, as lmer's is."""
        n_rows = self._problem.n_rows
        totals: list[Products] = []

        def evaluate(position: Position) -> Evaluation:
            covariances = self._covariances(position)
            sums = self._rows.total(SumMarginalProducts(**self._request_fields(covariances)))
            self._is_banded = bool(sums.banding_sites[0])
            arrays = (getattr(sums, name) for name in Products._fields[1:])
            totals.append(Products(float(sums.log_determinant[0]), *arrays))
            best = profile(totals[-1], n_rows, self._criterion.reml)
            if n_rows <= len(best.point) or best.squares.loss <= _EXACT_FIT * n_rows:
                raise RunError(
                    "The terms and the groups fit the outcome exactly, or are as many as the rows, so there are no "
                    "errors to give. Leave out a term that the outcome was computed from, or use fewer."
                )
            precisions = self._mean_precisions(sums.determinant_gradient, sums.groups)
            derivatives = Derivatives(best.loss, best.gradient, best.in_covariances(best.observed_information()))
            information = best.in_covariances(best.expected_information())
            return Evaluation(derivatives, covariances, information, precisions, best.residual_gradient)

        found = self._descend(evaluate, np.empty(0), _MAX_LINEAR_GROWTH, _MAX_RELATIVE_VARIANCE)
        return self._linear_result(found, totals[-1])

    def _linear_result(self, found: Descended, last_total: Products) -> _Fitted:
        n_rows = self._problem.n_rows
        roots = in_bases(found.position.roots, found.last.covariances)
        last_roots = in_bases([covariance.root for covariance in found.last.covariances], found.last.covariances)
        last_step = symmetric.packed(
            [root @ root.T - last @ last.T for root, last in zip(roots, last_roots, strict=True)]
        )
        best = profile(moved(last_total, last_step), n_rows, self._criterion.reml)
        scale = outcome_scaling(self._schema)[1]
        residual_sd = scale * math.sqrt(best.residual_variance)
        components = self._components(found, residual_sd)

        # The variances' parameters are the packed relative covariances, and then the log of the residual variance.
        of_variances = variance_covariance(best.observed_information(), best.gradient, roots)
        parameters = np.append(_lower_triangles(components), residual_sd**2)
        of_relative = np.pad(self._to_parameters(found, residual_sd), ((0, 1), (0, 0)))
        to_parameters = np.column_stack([of_relative, parameters])
        covariance = best.residual_variance * best.inverse
        gradients = np.concatenate([best.residual_variance * best.inverse_gradient, covariance[None]])
        # A variance of 0 is as uncertain as any. Held there, it would give a term of the sites the df of the rows.
        is_singular = any(component.is_singular for component in components)
        for_df = inverse_of(best.expected_information()) if is_singular else of_variances
        random = RandomEffects(
            components=components,
            residual_sd=residual_sd,
            approximation="exact",
            nodes=0,
            reml=self._criterion.reml,
            parameters=parameters,
            parameter_covariance=to_parameters @ of_variances @ to_parameters.T,
            cross_covariance=np.zeros((len(covariance), len(parameters))),
            df=Satterthwaite(covariance, gradients, for_df, n_rows - len(covariance)),
            scatters=self._scatters(found, components, residual_sd),
            is_banded=self._is_banded,
        )
        log_likelihood = -best.loss - best.df * math.log(scale)
        if self._criterion.reml:  # Its determinant depends on the columns' units.
            contrasts = [line.contrast for line in self._problem.terms.lines if line.column in self._problem.columns]
            shape = (len(contrasts), self._problem.terms.width)
            log_likelihood += np.linalg.slogdet(np.reshape(contrasts, shape)[:, self._problem.columns])[1]
        minimum = Minimum(best.point, covariance, no_directions(best.point), found.losses, converged=True)
        return _Fitted(minimum, float(log_likelihood), random)

    def _descend(
        self, evaluate: Callable[[Position], Evaluation | None], point: np.ndarray, growth: float, variance: float
    ) -> Descended:
        """Minimise the loss, or say why it has no minimum."""
        roots = []
        for effects in self._effects:
            variances = [_START_SLOPE_VARIANCE if effect.feature else _START_VARIANCE for effect in effects]
            roots.append(np.diag(np.sqrt(variances)))
        trips = self._problem.settings.rounds
        try:
            return descent.descend(evaluate, Position(point, roots), Limits(trips, growth, variance))
        except descent.NotIdentified as error:
            raise cautions.not_identified(self._terms) from error
        except descent.Diverged:
            raise cautions.unbounded_variance(self._terms) from None
        except descent.NotConverged:
            raise cautions.not_converged(self._terms, trips) from None

    def _covariances(self, position: Position) -> list[Covariance]:
        """Return the covariances, each with a basis in which no group's precision is much above 1."""
        least_variance = 1 / self._problem.gram[-1, -1]  # That of an intercept for all rows.
        covariances = []
        for root in position.roots:
            covariances.append(Covariance(root, symmetric.root_of(root @ root.T + least_variance * np.eye(len(root)))))
        return covariances

    def _request_fields(self, covariances: Sequence[Covariance]) -> dict[str, Any]:
        return {
            "references": self._problem.terms.bases,
            "columns": tuple(self._problem.columns),
            "roots": symmetric.block_diagonal([covariance.root for covariance in covariances]),
            "bases": symmetric.block_diagonal([covariance.basis for covariance in covariances]),
        }

    def _mean_precisions(self, summed: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the mean over each term's groups, and keep their number."""
        self._n_groups = [self._rows.sites if term.column is None else round(groups[0]) for term in self._terms]
        return summed / np.repeat(self._n_groups, [symmetric.packed_size(order) for order in self._orders])

    def _components(self, found: Descended, unit: float) -> tuple[Component, ...]:
        """Return each term's result. `unit` is the SD that the covariances are relative to."""
        components = []
        for index, term in enumerate(self._terms):
            effects = self._effects[index]
            root = unit * to_own_units(effects) @ found.position.roots[index]
            names = tuple(effect.name for effect in effects)
            is_singular = symmetric.rank_of(root) < len(effects)
            components.append(Component(term.name, names, root @ root.T, self._n_groups[index], is_singular))
        return tuple(components)

    def _to_parameters(self, found: Descended, unit: float) -> np.ndarray:
        """Return the matrix that takes the last derivatives' packed entries to the components' lower triangles."""
        return to_lower_triangles(self._from_bases(found, unit))

    def _scatters(self, found: Descended, components: Sequence[Component], unit: float) -> tuple[Scatter, ...]:
        variances = [component.covariance.diagonal() for component in components]
        return tuple(scatters(found, self._from_bases(found, unit), variances))

    def _from_bases(self, found: Descended, unit: float) -> list[np.ndarray]:
        """Return what takes each term's effects from the last derivatives' basis to their own units."""
        paired = zip(self._effects, found.last.covariances, strict=True)
        return [unit * to_own_units(effects) @ covariance.basis for effects, covariance in paired]


def _lower_triangles(components: Sequence[Component]) -> np.ndarray:
    return np.concatenate([component.covariance[np.tril_indices(len(component.names))] for component in components])
