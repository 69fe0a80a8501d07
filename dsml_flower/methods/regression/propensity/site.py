"""A site's sums about a propensity score and its weights. The rows are under the score's schema."""

from itertools import accumulate, pairwise

import numpy as np

from dsml_flower.disclosure.propensity_weights import (
    ENOUGH_AT_EACH_SCORE,
    ENOUGH_OUTCOMES_IN_GROUPS,
    NO_OUTLYING_WEIGHT,
    ROUNDED_OVERLAP,
)
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.families.likelihoods.spells import EVENT
from dsml_flower.methods.regression.propensity.messages import (
    N_BINS,
    BalanceSums,
    CountGroups,
    CountScoreLines,
    GroupSizes,
    JudgeWeights,
    ScoreLines,
    ScoreSpread,
    SpreadScores,
    SumBalance,
)
from dsml_flower.protocol.leverage_messages import Objections
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.site.weighted_rows import propensities_of, recipe_of
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.formula.cells import cell_of_each_row, count_cells
from dsml_flower.tables.formula.lines import patients_apart


@handles(CountScoreLines)
def count_score_lines(request: CountScoreLines, rows: Rows) -> ScoreLines:
    everyone = [np.ones(rows.table.n_rows, bool)]
    enough = max(request.enough, rows.min_cell)
    of_columns = NO_RARE_VALUES.measure_columns(rows.schema, rows.table, everyone, enough, request.within_sites)
    of_terms = NO_RARE_VALUES.measure_terms(rows.schema, rows.table, everyone, enough)
    behind = NO_SMALL_COUNTS.enough_or_none(np.hstack([of_columns, of_terms]), rows.min_cell)
    return ScoreLines(rows=len(rows.y), behind=behind.astype(float))


@handles(CountGroups)
def count_groups(request: CountGroups, rows: Rows) -> GroupSizes:
    """Count each group's patients, in all and by outcome. Under its own rules, the site refuses if some are a few."""
    enough = max(request.enough, rows.min_cell)
    study = rows.without_weighting or rows
    outcomes = np.zeros((2, request.n_kinds))
    if request.n_kinds:
        outcomes[:] = [_patients_by_outcome(study, np.flatnonzero(rows.y == group), enough) for group in range(2)]
    cells = np.minimum(_patients_by_cell(rows), enough).astype(float)
    if not rows.on_totals:
        ENOUGH_OUTCOMES_IN_GROUPS.require(outcomes[outcomes > 0], rows.site.policy)
        ENOUGH_AT_EACH_SCORE.require(cells, rows.site.policy)
    patients = rows.table.patients_by(rows.y, 2).astype(float)
    return GroupSizes(rows=len(rows.y), patients=patients, outcomes=np.minimum(outcomes, enough), cells=cells)


def _patients_by_cell(rows: Rows) -> np.ndarray:
    """Count each group's patients at each value of a score that has only a few."""
    features = ENOUGH_AT_EACH_SCORE.coarse_columns(rows.design)
    cells = cell_of_each_row(features, rows.design, rows.table)
    by_group = [np.where(rows.y == group, cells, -1) for group in range(2)]
    return np.array([rows.table.patients_by(of_group, count_cells(features)) for of_group in by_group])


def _patients_by_outcome(study: Rows, row_indices: np.ndarray, enough: int) -> list[int]:
    """Count the patients of these rows who have each of `kinds_of_outcome`."""
    table = study.table
    y = study.schema.encode_outcome(table)
    if study.schema.family.compares_classes:
        return [table.patients(row_indices[y[row_indices] == index]) for index in range(study.outcome.count)]
    if study.outcome.kind == "survival":
        return [table.patients(row_indices[y[row_indices] == EVENT])]
    return [patients_apart(y.astype(float), table.patient_numbers, row_indices, enough)]


def _weights_by_row(rows: Rows) -> np.ndarray:
    """Return each row's base and final weight, shaped (rows, 2)."""
    propensities = propensities_of(rows)
    return np.column_stack([propensities.base_weights, propensities.weights]) / recipe_of(rows).base_weight_unit


def _weights_by_patient(rows: Rows) -> list[np.ndarray]:
    """Return for each group its patients' base and final weights, each summed over the patient's rows."""
    by_row = _weights_by_row(rows)
    patients = rows.table.patient_numbers
    by_group = []
    for group in range(2):
        weights = by_row[rows.y == group]
        if patients is not None:
            numbers = np.unique(patients[rows.y == group], return_inverse=True)[1]
            weights = np.column_stack([np.bincount(numbers, column) for column in weights.T])
        by_group.append(weights)
    return by_group


def _a_weight_stands_out(rows: Rows, products: np.ndarray) -> bool:
    pairs = zip(_weights_by_patient(rows), products, strict=True)
    return any(NO_OUTLYING_WEIGHT.stands_out(weights, of_group, rows.site.policy) for weights, of_group in pairs)


def _own_weight_products(rows: Rows) -> np.ndarray:
    """Return the products of each group's weights. Under its own rules, the site refuses if one stands out."""
    products = np.array([weights.T @ weights for weights in _weights_by_patient(rows)])
    if not rows.on_totals:
        NO_OUTLYING_WEIGHT.require(_a_weight_stands_out(rows, products), rows.site.policy)
    return products


@handles(SpreadScores)
def spread_scores(request: SpreadScores, rows: Rows) -> ScoreSpread:
    propensities = propensities_of(rows)
    scores = propensities.scores
    bins = np.minimum((scores * N_BINS).astype(int), N_BINS - 1)
    by_bin = rows.table.patients_by(rows.y * N_BINS + bins, 2 * N_BINS).reshape(2, N_BINS)
    is_high = propensities.log_odds > request.high
    is_extreme = is_high | (propensities.log_odds < request.low)
    extreme = rows.table.patients_by(np.where(is_extreme, 2 * rows.y + is_high, -1), 4).reshape(2, 2)

    base_weights = _weights_by_row(rows)[:, 0]
    excess = base_weights @ (rows.y - scores)
    variance = base_weights**2 @ (scores * (1 - scores))
    return ScoreSpread(
        rows=len(rows.y),
        patients=rows.table.patients_by(rows.y, 2).astype(float),
        bins=ROUNDED_OVERLAP.rounded(by_bin, rows.min_cell),
        extreme=NO_SMALL_COUNTS.without_few(extreme, rows.min_cell).astype(float),
        weight_products=_own_weight_products(rows),
        weights=np.array([weights.sum(axis=0) for weights in _weights_by_patient(rows)]),
        between_sites=np.array([excess**2 / max(variance, 1.0), variance]),
    )


@handles(JudgeWeights)
def judge_weights(request: JudgeWeights, rows: Rows) -> Objections:
    products = checked(vars(request), "weight_products", (2, 2, 2))
    objects = rows.on_totals and _a_weight_stands_out(rows, products)
    return Objections(rows=len(rows.y), sites=np.array([objects], int))


@handles(SumBalance)
def sum_balance(request: SumBalance, rows: Rows) -> BalanceSums:
    """Send each column's sums. Under its own rules, the site sends zeros for a term that a few patients make."""
    _own_weight_products(rows)
    X = rows.X
    weights = _weights_by_row(rows)
    in_groups = [np.flatnonzero(rows.y == group) for group in range(2)]
    sums = np.array([weights[in_group].T @ X[in_group] for in_group in in_groups])
    squares = np.array([weights[in_group].T @ np.square(X[in_group]) for in_group in in_groups])

    design = rows.design
    enough = max(request.enough, rows.min_cell)
    behind = np.zeros((2, design.width))
    withholding = np.zeros(len(design.model_terms))
    for index, (start, end) in enumerate(pairwise(accumulate(design.widths, initial=0))):
        has_levels = all(design.feature(factor.feature).levels is not None for factor in design.model_terms[index])
        for group, in_group in enumerate(in_groups):
            for column in range(start, end):
                behind[group, column] = _patients_behind(X[:, column], in_group, rows, has_levels, enough)
        if ROUNDED_OVERLAP.has_few(behind[:, start:end], rows.min_cell):
            withholding[index] = 1
            for array in (sums, squares, behind):
                array[..., start:end] = 0
    return BalanceSums(rows=len(rows.y), sums=sums, squares=squares, behind=behind, withholding=withholding)


def _patients_behind(values: np.ndarray, row_indices: np.ndarray, rows: Rows, is_level: bool, enough: int) -> int:
    """Count a group's patients who have a level or, up to `enough`, who are off a number's commonest value."""
    if is_level:
        return rows.table.patients(row_indices[values[row_indices] != 0])
    return min(patients_apart(values, rows.table.patient_numbers, row_indices, enough), enough)
