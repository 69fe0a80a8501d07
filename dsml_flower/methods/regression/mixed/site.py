"""A site's half of a mixed model. It needs NumPy only."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.families import Family
from dsml_flower.methods.regression.mixed.bands.site import loadings as band_loadings
from dsml_flower.methods.regression.mixed.laplace import Mode, NoMode, find_mode, laplace
from dsml_flower.methods.regression.mixed.levels import Covariance, GroupedRows, Groups, Level, in_order_of_size
from dsml_flower.methods.regression.mixed.messages import (
    HOPELESS_LOSS,
    AtVariances,
    DifferentiateMarginal,
    MarginalDerivatives,
    MarginalProducts,
    SumMarginalProducts,
)
from dsml_flower.methods.regression.mixed.products import Condensed, condensed, products_at
from dsml_flower.methods.regression.mixed.quadrature import quadrature
from dsml_flower.methods.regression.mixed.shrinkage import Shrinkage
from dsml_flower.methods.regression.mixed.symmetric import root_of, spans
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.formula.random_design import group_numbers, random_columns, random_matrix, to_own_units


class Predicted(NamedTuple):
    """A site's own effects at their conditional mode, and their conditional covariance, in the columns' own units."""

    effects: np.ndarray
    covariance: np.ndarray


@handles(DifferentiateMarginal)
def differentiate_marginal(request: DifferentiateMarginal, rows: Rows) -> MarginalDerivatives:
    """Send the loss with the random effects integrated out, and its derivatives."""
    covariances = _covariances(request, rows)
    grouped = rows.remember(_key("grouped", request), lambda: _grouped_for(request, rows))
    try:
        with np.errstate(all="ignore"):
            sums = _marginal(request, rows.schema.family, grouped, covariances)
    except NoMode:
        sums = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
        sums["loss"] += HOPELESS_LOSS
    sums["groups"] = _count_groups(rows, grouped.levels)
    return MarginalDerivatives(rows=len(rows.y), **sums)


def _marginal(
    request: DifferentiateMarginal, family: Family, grouped: GroupedRows, covariances: list[Covariance]
) -> dict[str, np.ndarray]:
    """Return the reply's sums by name, if all are of a size that can be masked."""
    law = family.row_loss()
    mode = find_mode(grouped, law, request.point, covariances)
    if request.by_quadrature and len(request.roots) == 1:
        derivatives = quadrature(grouped, law, mode, covariances[0])
    else:
        derivatives = laplace(grouped, law, mode)
    sums = {
        "loss": np.array([derivatives.loss]),
        "pearson": np.array([0.0 if family.predicts_classes else _pearson(mode)]),
        "gradient": derivatives.gradient,
        "hessian": derivatives.hessian,
        "precisions": mode.shrinkage.traces(),
        "information": mode.shrinkage.traces_of_pairs() / 2,
    }
    if not all((np.abs(values) < HOPELESS_LOSS).all() for values in sums.values()):
        raise NoMode
    return sums


def _pearson(mode: Mode) -> float:
    """Return Pearson's chi-squared at the modes. It is capped, so that it never makes a trial hopeless."""
    return min(float(np.nansum(np.square(mode.slopes) / mode.curvatures)), HOPELESS_LOSS / 2)


@handles(SumMarginalProducts)
def sum_marginal_products(request: SumMarginalProducts, rows: Rows) -> MarginalProducts:
    """Send the sums of a linear mixed model. Only the first request reads all the rows."""
    covariances = _covariances(request, rows)

    def in_bands() -> tuple[Condensed, bool]:
        loadings = band_loadings(rows, request.bands)
        return condensed(_grouped(rows, request.references, request.columns, loadings)), bool((loadings != 1).any())

    few_rows, is_banded = rows.remember((*_key("in bands", request), request.bands), in_bands)
    return _marginal_products(few_rows, covariances, rows, is_banded)


def products_for_own_fit(request: SumMarginalProducts, rows: Rows) -> MarginalProducts:
    """Return the sums without any bands, for a fit of which only the estimates leave the site."""
    few_rows = rows.remember(_key("condensed", request), lambda: condensed(_grouped_for(request, rows)))
    return _marginal_products(few_rows, _covariances(request, rows), rows, is_banded=False)


def _marginal_products(
    few_rows: Condensed, covariances: Sequence[Covariance], rows: Rows, is_banded: bool
) -> MarginalProducts:
    sums = products_at(few_rows, covariances)
    return MarginalProducts(
        rows=len(rows.y),
        log_determinant=np.array([sums.log_determinant]),
        determinant_gradient=sums.determinant_gradient,
        determinant_hessian=sums.determinant_hessian,
        products=sums.products,
        first=sums.first,
        second=sums.second,
        banding_sites=np.array([is_banded], float),
        groups=_count_groups(rows, few_rows.levels),
    )


def predicted_effects(
    rows: Rows, references: Mapping[str, int], coef: np.ndarray, covariances: Sequence[np.ndarray], residual_sd: float
) -> Predicted:
    """Return the effects of the site's own term, which is the model's first. Nothing is sent.

    `references` is `Terms.bases`, `coef` is the solution's, and `covariances` are its components'. Only a measurement
    has a `residual_sd`: any other family gives 1.
    """
    schema = rows.schema
    grouped = _grouped(rows, references, range(schema.design.width + 1))
    outcome_scale = outcome_scaling(schema)[1]
    transforms = [to_own_units(random_columns(term, schema.design, references)) for term in schema.design.random]
    relative = []
    for transform, covariance in zip(transforms, covariances, strict=True):
        to_scaled = np.linalg.inv(transform) / residual_sd
        relative.append(Covariance(root_of(to_scaled @ covariance @ to_scaled.T), np.eye(len(covariance))))

    # At the mode, the effects are those of a linear model of these working residuals.
    if schema.family.is_least_squares:
        curvatures = grouped.weights
        weighted_residuals = curvatures * (grouped.y - coef[0] @ grouped.X)
    else:
        mode = find_mode(grouped, schema.family.row_loss(), coef[0], relative)
        curvatures = mode.curvatures
        weighted_residuals = curvatures * mode.random_part - mode.slopes
    loadings = relative[0].root.T @ grouped.levels[0].Z
    beyond_groups = Shrinkage(grouped.levels, relative, curvatures).residuals(loadings, from_level=1)
    inverse = np.linalg.inv(np.eye(len(loadings)) + (curvatures * beyond_groups) @ loadings.T)
    to_own = transforms[0] @ relative[0].root
    effects = outcome_scale * to_own @ inverse @ (beyond_groups @ weighted_residuals)
    return Predicted(effects, residual_sd**2 * to_own @ inverse @ to_own.T)


def without_site_term(rows: Rows) -> Rows:
    """Return the rows under the model of this site alone, whose fixed effects take in the site's random ones."""
    within = tuple(term for term in rows.design.random if term.column is not None)
    if within == rows.design.random:
        return rows
    schema = replace(rows.schema, design=replace(rows.design, random=within))
    return replace(rows, header=replace(rows.header, schema=schema))


def _key(name: str, request: AtVariances) -> tuple[object, ...]:
    return name, tuple(request.references.items()), request.columns


def _covariances(request: AtVariances, rows: Rows) -> list[Covariance]:
    """Return each term's covariance."""
    schema = rows.schema
    wants_products = isinstance(request, SumMarginalProducts)
    is_mixed = schema.design.random and schema.family.takes_random_effects
    if not is_mixed or wants_products != schema.family.is_least_squares:
        raise RunError("it was asked for the sums of a mixed model that the study does not have.")
    places = spans(request.orders(schema))
    return [Covariance(request.roots[place, place], request.bases[place, place]) for place in places]


def _grouped_for(request: AtVariances, rows: Rows) -> GroupedRows:
    return _grouped(rows, request.references, request.columns)


def _grouped(
    rows: Rows, references: Mapping[str, int], columns: Sequence[int], loadings: np.ndarray | None = None
) -> GroupedRows:
    """Return the training rows in the order of their groups.

    Only the last term can have several at a site. Any `loadings` multiply each row's columns of that term.
    """
    table = rows.training
    terms = rows.design.random
    order, finest = in_order_of_size(group_numbers(terms[-1], table))
    whole_site = Groups.of_sizes(np.array([len(order)]))
    levels = []
    for term in terms:
        Z = random_matrix(random_columns(term, rows.design, references), rows.design, table)
        if loadings is not None and term == terms[-1]:
            Z *= loadings[:, None]
        levels.append(Level(finest if term == terms[-1] else whole_site, np.ascontiguousarray(Z[order].T)))
    centre, scale = outcome_scaling(rows.schema)
    exposure = rows.schema.options.roles().get("exposure")
    return GroupedRows(
        levels=levels,
        X=np.ascontiguousarray(matrix_of(rows).take(order).dense().T[list(columns)]),
        y=(rows.y[order] - centre) / scale,
        weights=rows.weights[order],
        offset=np.zeros(len(order)) if exposure is None else np.log(table.column(exposure).values[order]),
    )


def _count_groups(rows: Rows, levels: Sequence[Level]) -> np.ndarray:
    if rows.design.random[-1].column is None:
        return np.zeros(1)
    return np.array([levels[-1].groups.n_groups], float)
