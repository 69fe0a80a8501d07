"""A site's part in the rules on leverage: its own rows judged alone, or against the total."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from dsml_flower.disclosure.hat_matrix import ModelRows
from dsml_flower.disclosure.leverage import (
    LOW_LEVERAGE,
    NO_DOMINANT_VALUE,
    Carried,
    as_published,
    has_computed_outcome,
    judged_columns,
    possible_causes,
    rough_size,
    row_weights,
)
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, NO_THIN_LINES, SiteAmongOthers
from dsml_flower.models.matrix import Matrix
from dsml_flower.protocol.declarations import Kind
from dsml_flower.protocol.leverage_messages import (
    Doubts,
    FindDoubts,
    HeldBack,
    JudgeColumns,
    JudgeTerms,
    Objections,
    OfFits,
    Products,
    SumProducts,
)
from dsml_flower.protocol.ring import LARGEST
from dsml_flower.site.admission import sizes_in_total
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


def matrix_of(rows: Rows) -> Matrix:
    return rows.keep("matrix", lambda: Matrix.of(rows.design, without_thin_columns(rows.training, rows.least)))


def model_rows(rows: Rows, schema: Schema | None = None) -> ModelRows:
    """The training rows in the header's model, or in another."""
    schema = as_published(schema or rows.schema)
    table = without_thin_columns(rows.training, rows.least)
    return _model_rows_of(table, schema, matrix_of(rows) if schema == rows.schema else None)


def _model_rows_of(table: Table, schema: Schema, X: Matrix | None = None) -> ModelRows:
    X = Matrix.of(schema.design, table) if X is None else X
    return ModelRows(X, row_weights(table, schema), table.patient_numbers)


def require_no_patient_stands_out(kinds: list[Kind], rows: Rows) -> None:
    """The gate's check of a reply that discloses these kinds, where the rules are for the site's own rows."""
    policy = rows.site.policy
    trains_a_model = bool({"gradients", "hessians", "means"}.intersection(kinds))
    model_may_hold_rows = "rows" in kinds and policy.allow_rows
    if trains_a_model and not model_may_hold_rows and rows.header.fold is None:
        NO_DOMINANT_VALUE.require(Carried(dominated_columns(rows)), policy)
    if "hessians" in kinds:
        require_low_leverage(rows)


def require_low_leverage(rows: Rows, trained_on: Table | None = None) -> None:
    """In the site's own rows, for sums that no total hides. `trained_on` stands for them, if a rule changed them."""
    policy = rows.site.policy
    if not LOW_LEVERAGE.applies(policy):
        return

    def measure() -> list[str]:
        if trained_on is None:
            return LOW_LEVERAGE.in_own_rows(model_rows(rows), rows.schema, policy)
        return LOW_LEVERAGE.in_own_rows(_model_rows_of(trained_on, as_published(rows.schema)), rows.schema, policy)

    carried = rows.keep(("leverage", trained_on is None), measure)
    LOW_LEVERAGE.require(Carried(carried, rows.header.fold is not None), policy)


def dominated_columns(rows: Rows) -> list[str]:
    schema, policy = rows.schema, rows.site.policy

    def measure() -> list[str]:
        table = without_thin_columns(rows.training, rows.least)
        rows_in_all = sizes_in_total(rows.header).rows if rows.on_totals else rows.header.rows_in_all
        dominated = NO_DOMINANT_VALUE.in_total(table, schema, rows_in_all, policy)
        if has_computed_outcome(schema) and NO_DOMINANT_VALUE.in_computed_outcome(
            model_rows(rows), table, schema, policy
        ):
            dominated.append(schema.design.feature(schema.outcome.column).name)
        return list(dict.fromkeys(dominated))

    return rows.keep("dominated", measure) if LOW_LEVERAGE.applies(policy) and len(rows.y) else []


def among_others(rows: Rows) -> SiteAmongOthers:
    return SiteAmongOthers(rows.sizes.patients, len(rows.header.peers), rows.design)


def would_stand_out(rows: Rows) -> bool:
    return rows.on_totals and not HIDDEN_MEANS.allows(among_others(rows), rows.site.policy)


def may_add_within_sites(rows: Rows) -> bool:
    """A site of a few patients says so whatever it holds, as one of none does."""
    return FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy) or outcome_varies(rows.y, rows.schema)


@handles(FindDoubts)
def find_doubts(request: FindDoubts, rows: Rows) -> Doubts:
    """The columns have no agreed scaling yet, and leverage needs none, so the site takes its own."""
    policy, table = rows.site.policy, rows.training
    features, sizes = [], []
    for feature, column in rows.design.paired_with(table):
        size = rough_size(column, table.patient_numbers, policy) if feature.levels is None else None
        features.append(feature if size is None else replace(feature, mean=size.centre, scale=size.scale))
        if size is not None:
            centre, spread = Fraction(size.centre), Fraction(size.spread)
            sizes.append([Fraction(1), centre, centre**2 + spread**2])
        elif feature.levels is None:
            sizes.append([Fraction(0)] * 3)
    schema = replace(rows.schema, design=replace(rows.design, features=tuple(features)))
    everyone = model_rows(rows, schema)

    def is_in_doubt(held_back: HeldBack) -> bool:
        if not (rows.on_totals and LOW_LEVERAGE.applies(policy)):
            return False
        if _is_tiny(rows):
            return True
        with np.errstate(all="ignore"):  # a value can be too far from the rough size to be squared
            return bool(LOW_LEVERAGE.in_own_rows(_in_fit(everyone, rows, schema, held_back), schema, policy))

    apart = [NO_THIN_LINES.measure(everyone.X, everyone.patients, request.enough)]
    for fold in range(request.folds):
        part = np.flatnonzero(rows.parts[rows.kept] == fold)
        patients = None if everyone.patients is None else everyone.patients[part]
        apart.append(NO_THIN_LINES.measure(everyone.X.take(part), patients, request.enough))
    return Doubts(
        rows=len(rows.y),
        sites=np.array([*map(is_in_doubt, request.fits), may_add_within_sites(rows), would_stand_out(rows)], int),
        apart=NO_THIN_LINES.without_few(np.array(apart), min(rows.least, request.enough)),
        sizes=np.array(sizes, object).reshape(-1, 3),
    )


@handles(SumProducts)
def sum_products(request: SumProducts, rows: Rows) -> Products:
    """A site whose rules are for its own rows adds nothing, since they have not been judged yet."""
    policy, shape = rows.site.policy, request.shapes(rows.schema)["products"]
    if LOW_LEVERAGE.applies(policy) and not rows.on_totals:
        return Products(rows=len(rows.y), products=np.zeros(shape))
    if request.adjustment and rows.on_totals:
        HIDDEN_MEANS.require(among_others(rows), policy)
    with np.errstate(all="ignore"):
        matrices = [fit.products() for fit in _fits(request, rows)]
    if request.adjustment:
        matrices.append(model_rows(rows).between_products())
    products = np.array(matrices)
    products[:, request.hidden, :] = 0
    products[:, :, request.hidden] = 0
    # The coordinator asks again if a rough scaling was that far off. An error would name this site.
    return Products(rows=len(rows.y), products=np.clip(np.nan_to_num(products), -LARGEST / 2, LARGEST / 2))


@handles(JudgeTerms)
def judge_terms(request: JudgeTerms, rows: Rows) -> Objections:
    policy, flags = rows.site.policy, np.zeros(request.shapes(rows.schema)["sites"], int)
    if not (rows.on_totals and LOW_LEVERAGE.applies(policy)):
        return Objections(rows=len(rows.y), sites=flags)
    roots = request.roots.copy()
    roots[:, request.hidden, :] = 0
    for index, fit in enumerate(_fits(request, rows)):
        carried = LOW_LEVERAGE.in_total(fit, rows.schema, roots[index], policy)
        flags[index, :-1] = [name in carried for name in possible_causes(rows.schema)]
    if request.adjustment and _is_tiny(rows):
        flags[0, -1] = HIDDEN_MEANS.stands_out(model_rows(rows), roots[-1], policy)
    return Objections(rows=len(rows.y), sites=flags)


@handles(JudgeColumns)
def judge_columns(request: JudgeColumns, rows: Rows) -> Objections:
    dominated = dominated_columns(rows) if rows.on_totals else []
    flags = [feature.name in dominated for feature in judged_columns(rows.schema)]
    return Objections(rows=len(rows.y), sites=np.array(flags, int))


def _is_tiny(rows: Rows) -> bool:
    return HIDDEN_MEANS.is_tiny(rows.sizes.patients, rows.site.policy)


def outcome_varies(y: np.ndarray, schema: Schema) -> bool:
    """Otherwise the site's own intercept fits every row, and the rows add nothing to the slopes."""
    if not len(y):
        return False
    if schema.outcome.kind == "classes":
        return bool(np.ptp(y))
    return schema.outcome.kind == "measurement" or bool(y.any())


def _in_fit(everyone: ModelRows, rows: Rows, schema: Schema, held_back: HeldBack) -> ModelRows:
    if not held_back:
        return everyone
    trains = ~np.isin(rows.parts[rows.kept], held_back)
    if schema.outcome.kind == "survival":  # fewer events leave fewer rows at risk
        trains[trains] = schema.contributing(rows.training.take(np.flatnonzero(trains)))
    return replace(everyone, weights=everyone.weights * trains)


def _fits(request: OfFits, rows: Rows) -> list[ModelRows]:
    everyone, fits = model_rows(rows), []
    for held_back in request.fits:
        fit = _in_fit(everyone, rows, rows.schema, held_back)
        if request.within_sites:
            weights = fit.weights
            if not outcome_varies(rows.y[weights > 0], rows.schema):
                weights = np.zeros(len(weights))
            shows_intercept = rows.schema.family.has_intercept and not _is_tiny(rows)
            fit = replace(fit, weights=weights, within_site=True, shows_intercept=shows_intercept)
        fits.append(fit)
    return fits
