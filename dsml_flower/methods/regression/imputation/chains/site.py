"""A site's sums for the chained equations.

Every sum is over all of the site's completed rows. Sums over only the rows in which a column is observed would, by
subtraction, give those of the few patients who lack two columns. The cross-products are blurred: two exact ones would
differ by one patient's row whenever only that patient had moved into a class.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, SiteAmongOthers
from dsml_flower.methods.regression.imputation.chains.messages import (
    CLUSTERS,
    SITES,
    FindStructure,
    Structure,
    SumSweep,
    SweepSums,
    crossed_classes,
)
from dsml_flower.site.handlers import handles
from dsml_flower.site.imputing import FOR_SUMS, Replay
from dsml_flower.site.site import Rows
from dsml_flower.tables.chained.chain import Cells, completed_matrix, linear_predictor
from dsml_flower.tables.chained.frame import Frame, cluster_numbers
from dsml_flower.tables.chained.layout import Equation, Parameters
from dsml_flower.tables.chained.outcome import count_groups, groups_of
from dsml_flower.tables.chained.outcome_model import OutcomeSums
from dsml_flower.tables.chained.plan import sources_of
from dsml_flower.tables.chained.responses import correlation_of_effects, response_of
from dsml_flower.tables.gaps import values_of
from dsml_flower.tables.table import Table

_BLUR = 0.9  # In the cross-products, a patient counts 1 give or take up to so much.
_RIDGE = 1e-10  # of the information's trace, which is more than rounding can take from an eigenvalue
_RIDGE_FLOOR = 1e4  # for a trace that is itself all rounding


@handles(FindStructure)
def find_structure(request: FindStructure, rows: Rows) -> Structure:
    table = rows.training
    schema = rows.schema
    values = values_of(table, schema)
    groups = groups_of(table, schema)
    n_groups = count_groups(schema)
    clusters = cluster_numbers(table)

    has_fellow_rows = np.bincount(clusters)[clusters] > 1
    counts = [table.patients_by(groups, n_groups), np.array([table.patients(has_fellow_rows)])]
    for source in crossed_classes(schema):
        classes = source.classes_of(values[source.name])
        cells = np.where((classes < 0) | (groups < 0), -1, classes * n_groups + groups)
        counts.append(table.patients_by(cells, source.n_classes * n_groups))
    # Counts that add up to a known number go together, or the others would give a small one away.
    withheld = np.concatenate([np.full(len(part), is_few(part, rows.min_cell).any()) for part in counts])
    varying = [_varies_within(source.lines_of(values[name]), clusters) for name, source in sources_of(schema).items()]
    return Structure(
        rows=table.n_rows,
        patients=np.where(withheld, 0.0, np.concatenate(counts)),
        withheld=withheld.astype(float),
        varying=np.array(varying, float),
    )


def _varies_within(lines: np.ndarray, clusters: np.ndarray) -> bool:
    """Return whether some cluster has two different observed values."""
    is_observed = ~np.isnan(lines).any(axis=0)
    lines = lines[:, is_observed]
    _, first_rows, numbers = np.unique(clusters[is_observed], return_index=True, return_inverse=True)
    return bool((lines != lines[:, first_rows[numbers]]).any())


@handles(SumSweep)
def sum_sweep(request: SumSweep, rows: Rows) -> SweepSums:
    replay = Replay(rows, request.plan, request.cover)
    frame = replay.frame
    layout = frame.layout
    table = rows.training
    is_hidden = [
        _hides_among_sites(rows, table.patients(~frame.is_gap[equation.source.name])) for equation in layout.equations
    ]
    hides_means = _hides_among_sites(rows, table.patients())

    information = []
    by_chain = []
    scores_by_chain = []
    dispersion = []
    for index, (draws, point) in enumerate(zip(request.draws, request.points, strict=True)):
        chain = replay.chain(index, draws)
        matrix = completed_matrix(frame, chain)
        random = replay.random(index, draws, FOR_SUMS)
        blurred = matrix * np.sqrt(_blurring_weights(frame, False, random))
        information.append(blurred @ blurred.T)
        by_equation = []
        for equation, cells, parameters, counts_site in zip(
            layout.equations, chain, layout.parameters_in(point), is_hidden, strict=True
        ):
            blocks, scores, squares = _derivatives(frame, matrix, equation, cells, parameters, random)
            information += blocks
            effects, n_clusters = _effect_sums(frame, cells, counts_site, rows.min_cell)
            imputed, n_patients = _imputed_sums(table, equation, cells, rows.min_cell)
            by_equation.append(_EquationSums(scores, squares, effects, n_clusters, imputed, n_patients))
        by_chain.append(by_equation)
        of_outcome = _outcome_sums(frame, matrix, point, hides_means, random)
        information += list(of_outcome.information)
        scores_by_chain.append(np.vstack([*(sums.scores for sums in by_equation), of_outcome.scores]))
        dispersion.append(of_outcome.dispersion)

    def gathered(name: str) -> np.ndarray:
        return np.array([[getattr(sums, name) for sums in by_equation] for by_equation in by_chain], float)

    return SweepSums(
        rows=table.n_rows,
        information=np.array(information),
        scores=np.array(scores_by_chain),
        squares=gathered("squares"),
        dispersion=np.array(dispersion),
        effects=np.array([np.hstack([sums.effects for sums in by_equation]) for by_equation in by_chain]),
        sites=np.tile(np.array(is_hidden, float), (len(by_chain), 1)),
        clusters=gathered("n_clusters"),
        imputed=gathered("imputed"),
        imputed_patients=gathered("n_patients"),
    )


class _EquationSums(NamedTuple):
    scores: np.ndarray
    squares: float
    effects: np.ndarray
    n_clusters: int
    imputed: np.ndarray
    n_patients: int


def _derivatives(
    frame: Frame,
    matrix: np.ndarray,
    equation: Equation,
    cells: Cells,
    parameters: Parameters,
    random: np.random.Generator,
) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Return an equation's own blocks of information, its gradient and its squared residuals, given its effects.

    The gradient has noise of its own variance. A Newton step from the total is then a draw of the coefficients, and
    not their estimate. The noise also covers the effects, which the exact gradient would show beside the products.
    """
    units = frame.units(matrix, equation)
    response = response_of(equation.source, parameters.residual_sd)
    mean = response.mean(linear_predictor(units, equation, parameters) + cells.effects.of_units(frame.clusters))
    residuals = units[equation.lines] - mean
    scores = np.zeros((equation.source.width, len(units)))
    scores[:, equation.predictors] = ((residuals + response.noise(mean, random)) @ units.T)[:, equation.predictors]
    squares = 0.0 if equation.source.n_classes else float(residuals[0] @ residuals[0])
    if equation.has_plain_products:
        return [], scores, squares
    variance = response.variance(mean)
    weights = _blurring_weights(frame, equation.is_per_cluster, random)
    return [(units * (weights * variance[pair])) @ units.T for pair in equation.class_pairs], scores, squares


def _outcome_sums(
    frame: Frame, matrix: np.ndarray, point: np.ndarray, is_hidden: bool, random: np.random.Generator
) -> OutcomeSums:
    """Return the sums of the outcome's model, if any. They are blurred, and have noise, as an equation's do."""
    width = len(matrix)
    if frame.outcome_model is None:
        return OutcomeSums(np.zeros((0, width)), np.zeros((0, width, width)), np.zeros(2))
    weights = _blurring_weights(frame, False, random)
    sums = frame.outcome_model.sums(matrix, *frame.layout.outcome_parameters_in(point), weights, is_hidden)
    # Collinear lines, or a site with few events, leave the information singular.
    ridge = _RIDGE * (np.trace(sums.information.sum(axis=0)) + _RIDGE_FLOOR)
    roots = np.linalg.cholesky(sums.information + ridge * np.eye(width))
    noise = roots @ random.standard_normal((len(roots), width, 1))
    return sums._replace(scores=(sums.scores + noise[:, :, 0]) * frame.layout.outcome_predictors)


def _blurring_weights(frame: Frame, is_per_cluster: bool, random: np.random.Generator) -> np.ndarray:
    """Return a secret weight for each row or cluster, with a mean of 1. A patient's rows share theirs.

    The cross-products only scale a Newton step, which has far more noise of its own.
    """
    weights = random.uniform(1 - _BLUR, 1 + _BLUR, len(frame.cluster_sizes))
    if not is_per_cluster:
        weights = weights[frame.clusters]
    return weights / weights.mean() if len(weights) else weights


def _hides_among_sites(rows: Rows, n_patients: int) -> bool:
    """Return whether an effect of the site, which these patients are behind, may go into the sums.

    It may not if there are none, or so few that their mean could be worked out.
    """
    evidence = SiteAmongOthers(n_patients, len(rows.header.peers), rows.design)
    return n_patients > 0 and HIDDEN_MEANS.allows(evidence, rows.site.policy)


def _effect_sums(frame: Frame, cells: Cells, counts_site: bool, min_cell: int) -> tuple[np.ndarray, int]:
    """Return the sums and squares of the effects at each level, and the number of clusters behind them."""
    effects = cells.effects
    sums = np.zeros((2, len(effects.site) + 1))
    if counts_site:
        sums[SITES] = _sums_and_squares(effects.site[None])
    if effects.clusters is None:
        return sums, 0
    observed = np.flatnonzero(np.bincount(frame.clusters[cells.observed_units(frame.n_rows)]))
    if is_few(np.array(len(observed)), min_cell):
        return sums, 0
    sums[CLUSTERS] = _sums_and_squares(effects.clusters[observed])
    return sums, len(observed)


def _sums_and_squares(effects: np.ndarray) -> np.ndarray:
    precision = np.linalg.inv(correlation_of_effects(effects.shape[1]))
    return np.append(effects.sum(axis=0), np.sum(effects @ precision * effects))


def _imputed_sums(table: Table, equation: Equation, cells: Cells, min_cell: int) -> tuple[np.ndarray, int]:
    """Return the number, sum and squares of the imputed cells, and their patients. They are for the chains' plot."""
    n_patients = table.patients(cells.row_indices)
    if is_few(np.array(n_patients), min_cell):
        return np.zeros(3), 0
    values = equation.source.number_of(cells.lines)
    return np.array([len(values), values.sum(), values @ values]), n_patients
