"""A site's part in the rules on leverage: its own rows judged alone, or against the total.

A patient of high leverage (the diagonal of the hat matrix) *carries* a term: its coefficient nearly gives their outcome
away. A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked
total over all sites. Otherwise it has *own rules*, which judge its own rows.

Under rules for the total it takes up to three steps:

- `find_doubts`: other sites' rows can only lower a leverage, so a fit is in *doubt* only if the site's own rows leave
  one high.
- `sum_products`: for those fits, X'X is added over the sites.
- `judge_terms`: the site is sent a root of its inverse, and computes its patients' true leverages.

The *adjustment* for site is an extra fit with an intercept for each site. A *tiny* site has fewer patients than the
policy asks of a site by itself.
"""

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
from dsml_flower.disclosure.random_effects import HIDDEN_SITE_EFFECTS, Exposure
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
from dsml_flower.support.errors import RunError
from dsml_flower.tables.compared_sets import NOT_COMPARED, compared_sets, has_compared_sets
from dsml_flower.tables.gaps import with_first_levels
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


def matrix_of(rows: Rows) -> Matrix:
    """Return the training rows' model matrix, in which a column with too few values counts as missing."""
    return rows.keep("matrix", lambda: Matrix.of(rows.design, _summed_table(rows)))


def _summed_table(rows: Rows) -> Table:
    """Return the training rows as X'X takes them, also before their gaps are imputed."""
    return with_first_levels(without_thin_columns(rows.training, rows.min_cell), rows.schema)


def model_rows(rows: Rows, schema: Schema | None = None) -> ModelRows:
    """Return the training rows' matrix, weights and patients, for the header's schema or for another."""
    schema = as_published(schema or rows.schema)
    return _model_rows_of(_summed_table(rows), schema, matrix_of(rows) if schema == rows.schema else None)


def _model_rows_of(table: Table, schema: Schema, X: Matrix | None = None) -> ModelRows:
    """Return what leverage is computed from. `X` is the table's matrix, if that is already made."""
    X = Matrix.of(schema.design, table) if X is None else X
    rows = ModelRows(X, row_weights(table, schema), table.patient_numbers)
    if not has_compared_sets(schema):
        return rows
    return replace(rows, within_site=True, sets=compared_sets(table, schema) - NOT_COMPARED)


def require_no_patient_stands_out(kinds: list[Kind], rows: Rows) -> None:
    """Check, for the gate, a reply that discloses these kinds, where the rules are for the site's own rows."""
    policy = rows.site.policy
    trains_a_model = bool({"gradients", "hessians", "means"}.intersection(kinds))
    model_may_hold_rows = "rows" in kinds and policy.allow_rows
    # The columns are judged for the fit to all rows only, and not where the policy lets whole rows leave anyway.
    if trains_a_model and not model_may_hold_rows and rows.header.fold is None:
        NO_DOMINANT_VALUE.require(Carried(dominated_columns(rows)), policy)
    if "hessians" in kinds:
        require_low_leverage(rows)


def require_low_leverage(rows: Rows, trained_on: Table | None = None) -> None:
    """Refuse high leverage in the site's own rows, for sums that no total hides.

    `trained_on` stands for those rows, if a rule changed them.
    """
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
    """Return the columns whose variation is nearly all that of one patient of this site."""
    schema = rows.schema
    policy = rows.site.policy
    if not LOW_LEVERAGE.applies(policy) or not len(rows.y):
        return []

    def measure() -> list[str]:
        table = without_thin_columns(rows.training, rows.min_cell)
        rows_in_all = sizes_in_total(rows.header).rows if rows.on_totals else rows.header.rows_in_all
        dominated = NO_DOMINANT_VALUE.in_total(table, schema, rows_in_all, policy)
        is_computed = has_computed_outcome(schema)
        if is_computed and NO_DOMINANT_VALUE.in_computed_outcome(model_rows(rows), table, schema, policy):
            dominated.append(schema.design.feature(schema.outcome.column).name)
        return list(dict.fromkeys(dominated))

    return rows.keep("dominated", measure)


def among_others(rows: Rows) -> SiteAmongOthers:
    """Return what decides whether the site's means hide among the others': its patients, the sites, the design."""
    return SiteAmongOthers(rows.sizes.patients, len(rows.header.peers), rows.design)


def would_stand_out(rows: Rows) -> bool:
    """Return whether an adjustment for site, or the sites' random effects, would reveal this site's means."""
    if _has_random_sites(rows):
        return rows.on_totals and not HIDDEN_SITE_EFFECTS.allows(_exposure(rows), rows.site.policy)
    return rows.on_totals and not HIDDEN_MEANS.allows(among_others(rows), rows.site.policy)


def require_hidden_site_effects(kinds: list[Kind], rows: Rows) -> None:
    """Check, for the gate, a reply that is for the total. The coordinator has mostly stopped at the census already."""
    if "hessians" in kinds and _has_random_sites(rows):
        HIDDEN_SITE_EFFECTS.require(_exposure(rows), rows.site.policy)


def _has_random_sites(rows: Rows) -> bool:
    return rows.header.schema is not None and rows.schema.options.formulas().has_random_sites


def _exposure(rows: Rows) -> Exposure:
    n_sites = len(rows.header.peers)
    if rows.site.is_a_stand_in:
        return Exposure(is_tiny=False, shows_few=False, sites=n_sites, schema=rows.schema)
    return rows.keep("exposure", lambda: HIDDEN_SITE_EFFECTS.measure(rows, n_sites, rows.site.policy))


def may_add_within_sites(rows: Rows) -> bool:
    """Return whether the site counts itself among those whose rows add to a fit with an intercept for each site.

    It does if its outcome varies. A site with few patients or none always answers True, or the count of such sites
    would tell those two cases apart.
    """
    return FEW_LOOK_LIKE_NONE.is_small(rows.table, rows.site.policy) or outcome_varies(rows.y, rows.schema)


@handles(FindDoubts)
def find_doubts(request: FindDoubts, rows: Rows) -> Doubts:
    """Say in which fits the site's own rows cannot rule out high leverage, so that the total must decide.

    Beside the number of rows, the reply has:

    - `sites`: flags of 0 or 1, whose totals count sites. There is one for each fit, and then two about the adjustment.
    - `apart`: for each column, the patients who differ from its commonest value.
    - `sizes`: each number's rough size, from which the columns can be scaled before they are agreed.
    """
    # The columns have no agreed scaling yet, and leverage needs none, so the site takes its own.
    schema, sizes = _roughly_scaled(rows)
    all_rows = model_rows(rows, schema)

    # For each column, count the patients who differ from its commonest value here: in all rows, then in each part.
    apart = [NO_THIN_LINES.measure(all_rows.X, all_rows.patients, request.enough)]
    for fold in range(request.folds):
        row_indices = np.flatnonzero(rows.parts[rows.training_indices] == fold)
        patients = None if all_rows.patients is None else all_rows.patients[row_indices]
        apart.append(NO_THIN_LINES.measure(all_rows.X.take(row_indices), patients, request.enough))
    doubts = [_is_in_doubt(all_rows, rows, schema, held_back) for held_back in request.fits]
    adjustment_flags = [may_add_within_sites(rows), would_stand_out(rows)]  # The coordinator reads them by position.
    return Doubts(
        rows=len(rows.y),
        sites=np.array([*doubts, *adjustment_flags], int),
        apart=NO_THIN_LINES.without_few(np.array(apart), min(rows.min_cell, request.enough)),
        sizes=sizes,
    )


def _roughly_scaled(rows: Rows) -> tuple[Schema, np.ndarray]:
    """Return the schema with each number scaled by its rough size here, and those sizes as exact moments.

    A number's moments are 1, its centre and its mean square, or zeros if it has no rough size.
    """
    table = rows.training
    features = []
    moments = []
    for feature, column in rows.design.paired_with(table):
        if feature.levels is not None:
            features.append(feature)
            continue
        size = rough_size(column, table.patient_numbers, rows.site.policy)
        if size is None:
            features.append(feature)
            moments.append([Fraction(0)] * 3)
        else:
            features.append(replace(feature, mean=size.centre, scale=size.scale))
            centre = Fraction(size.centre)
            moments.append([Fraction(1), centre, centre**2 + Fraction(size.spread) ** 2])
    schema = replace(rows.schema, design=replace(rows.design, features=tuple(features)))
    return schema, np.array(moments, object).reshape(-1, 3)


def _is_in_doubt(all_rows: ModelRows, rows: Rows, schema: Schema, held_back: HeldBack) -> bool:
    """Return whether a patient could have high leverage in the fit that holds these parts back."""
    policy = rows.site.policy
    if not (rows.on_totals and LOW_LEVERAGE.applies(policy)):
        return False
    if _is_tiny(rows):
        return True
    with np.errstate(all="ignore"):  # A value can be too far from the rough size to be squared.
        fits = [_in_fit(all_rows, rows, schema, held_back)]
        if rows.table.random_groups is not None and all_rows.sets is None:  # Matched sets are centred already.
            fits.append(within_its_groups(fits[0], rows))
        return any(LOW_LEVERAGE.in_own_rows(fit, schema, policy) for fit in fits)


def within_its_groups(fit: ModelRows, rows: Rows) -> ModelRows:
    """Return the rows as a mixed model compares them if its groups differ widely: only with the rest of their group."""
    labels = rows.training.random_groups
    if labels is None:
        raise RunError("it was asked about the groups of a random term that the study does not have.")
    return replace(fit, within_site=True, sets=np.unique(labels, return_inverse=True)[1])


@handles(SumProducts)
def sum_products(request: SumProducts, rows: Rows) -> Products:
    """Send each fit's X'X. A site whose rules are for its own rows sends zeros, as those are not yet judged."""
    policy = rows.site.policy
    shape = request.shapes(rows.schema)["products"]
    if LOW_LEVERAGE.applies(policy) and not rows.on_totals:
        return Products(rows=len(rows.y), products=np.zeros(shape))
    if request.adjustment and rows.on_totals:
        HIDDEN_MEANS.require(among_others(rows), policy)
    with np.errstate(all="ignore"):
        matrices = [fit.products() for fit in _fits(request, rows)]
    if request.adjustment:
        matrices.append(model_rows(rows).between_products())
    products = np.array(matrices)
    # The adjustment for site leaves out the `hidden` columns: those in which few patients differ within sites, and
    # any that would give those away.
    products[:, request.hidden, :] = 0
    products[:, :, request.hidden] = 0
    # A poor rough scaling can make a product too large to be masked. It is clipped, since an error would name this
    # site. The coordinator sees a total near the limit, and asks again with the agreed scaling.
    return Products(rows=len(rows.y), products=np.clip(np.nan_to_num(products), -LARGEST / 2, LARGEST / 2))


@handles(JudgeTerms)
def judge_terms(request: JudgeTerms, rows: Rows) -> Objections:
    """Flag, for each fit, the terms that a patient of this site carries among all sites' rows.

    The last flag of the first fit is for a tiny site whose means would stand out in the adjustment for site.
    """
    policy = rows.site.policy
    flags = np.zeros(request.shapes(rows.schema)["sites"], int)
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
    """Flag the columns that a patient of this site dominates."""
    dominated = dominated_columns(rows) if rows.on_totals else []
    flags = [feature.name in dominated for feature in judged_columns(rows.schema)]
    return Objections(rows=len(rows.y), sites=np.array(flags, int))


def _is_tiny(rows: Rows) -> bool:
    return HIDDEN_MEANS.is_tiny(rows.sizes.patients, rows.site.policy)


def outcome_varies(y: np.ndarray, schema: Schema) -> bool:
    """Return whether the rows add to the slopes. They do not if the site's own intercept fits every one."""
    if not len(y):
        return False
    if schema.family.is_ordered:  # No intercept fits a middle class perfectly.
        return bool(y.max() > 0 and y.min() < schema.outcome.count - 1)
    if schema.outcome.kind == "classes":
        return bool(np.ptp(y))
    return schema.outcome.kind == "measurement" or bool(y.any())


def _in_fit(all_rows: ModelRows, rows: Rows, schema: Schema, held_back: HeldBack) -> ModelRows:
    """Return the model's rows, with a weight of 0 for those that the fit holds back."""
    if not held_back:
        return all_rows
    is_trained_on = ~np.isin(rows.parts[rows.training_indices], held_back)
    if all_rows.sets is not None:  # fewer rows link fewer risk sets
        sets = np.full(len(is_trained_on), NOT_COMPARED)
        sets[is_trained_on] = compared_sets(rows.training.take(np.flatnonzero(is_trained_on)), schema)
        return replace(all_rows, weights=all_rows.weights * (sets != NOT_COMPARED), sets=sets - NOT_COMPARED)
    if schema.outcome.kind == "survival":  # fewer events leave fewer rows at risk
        is_trained_on[is_trained_on] = schema.contributing(rows.training.take(np.flatnonzero(is_trained_on)))
    return replace(all_rows, weights=all_rows.weights * is_trained_on)


def _fits(request: OfFits, rows: Rows) -> list[ModelRows]:
    """Return the model's rows as each of the request's fits weighs them.

    In a fit within sites, rows whose outcome does not vary add nothing to the slopes, so they all get a weight of 0.
    """
    schema = rows.schema.stratified_by_site() if request.within_sites else rows.schema
    all_rows = model_rows(rows, schema)
    fits = []
    for held_back in request.fits:
        fit = _in_fit(all_rows, rows, schema, held_back)
        if request.within_sites:
            weights = fit.weights
            if not outcome_varies(rows.y[weights > 0], rows.schema):
                weights = np.zeros(len(weights))
            # If the site's own intercept may be published, a patient's share of it counts towards their leverage.
            shows_intercept = rows.schema.family.has_intercept and not _is_tiny(rows)
            fit = replace(fit, weights=weights, within_site=True, shows_intercept=shows_intercept)
        fits.append(within_its_groups(fit, rows) if request.within_groups else fit)
    return fits
