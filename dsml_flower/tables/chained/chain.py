"""One chain at one site: the cells that it has drawn, and a sweep that draws them again."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.chained.compatible import Column
from dsml_flower.tables.chained.effects import Effects, Observed, drawn_effects
from dsml_flower.tables.chained.frame import Frame
from dsml_flower.tables.chained.layout import Equation, Parameters
from dsml_flower.tables.chained.responses import response_of


class Cells(NamedTuple):
    """What a chain holds of one incomplete column."""

    row_indices: np.ndarray  # of the cells that it fills
    lines: np.ndarray  # their values
    effects: Effects
    drawn_units: np.ndarray

    def observed_units(self, n_units: int) -> np.ndarray:
        """Return the units that are not drawn. They are not kept, so a chain takes room only for what it imputes."""
        is_observed = np.ones(n_units, bool)
        is_observed[self.drawn_units] = False
        return np.flatnonzero(is_observed)


Chain = list[Cells]  # by equation


def new_chain(frame: Frame, to_draw: Mapping[str, np.ndarray]) -> Chain:
    """Return a chain that has drawn nothing yet. `to_draw` flags the cells of each column that it is to fill."""
    chain = []
    for equation in frame.layout.equations:
        name = equation.source.name
        is_filled = to_draw[name] | frame.is_gap[name]
        row_indices = np.flatnonzero(is_filled)
        n_lines = equation.source.width
        lines = np.zeros((n_lines, len(row_indices)))
        drawn_units = row_indices
        if equation.is_per_cluster:  # A gap takes the value of any other row of its cluster.
            n_observed = frame.cluster_sums(~is_filled[None])[0]
            observed = np.where(is_filled, 0.0, frame.matrix[equation.lines])
            known = frame.cluster_sums(observed) / np.maximum(n_observed, 1)
            lines = known[:, frame.clusters[row_indices]]
            drawn_units = np.flatnonzero(n_observed == 0)
        cluster_effects = np.zeros((len(frame.cluster_sizes), n_lines)) if equation.has_cluster_effects else None
        effects = Effects(np.zeros(n_lines), cluster_effects)
        chain.append(Cells(row_indices, lines, effects, drawn_units))
    return chain


def completed_matrix(frame: Frame, chain: Chain) -> np.ndarray:
    matrix = frame.matrix.copy()
    for equation, cells in zip(frame.layout.equations, chain, strict=True):
        frame.fill(matrix, equation, cells.row_indices, cells.lines)
    return matrix


def swept(frame: Frame, chain: Chain, draw: np.ndarray, random: np.random.Generator) -> Chain:
    """Return the chain after each column in turn has had its effects and its gaps drawn, under these parameters."""
    matrix = completed_matrix(frame, chain)
    layout = frame.layout
    outcome = None
    if frame.outcome_model is not None:
        outcome = frame.outcome_model.fitted(matrix, *layout.outcome_parameters_in(draw), random)
    after = []
    for equation, old, parameters in zip(layout.equations, chain, layout.parameters_in(draw), strict=True):
        if outcome is None:
            cells = _drawn_again(frame, frame.units(matrix, equation), equation, old, parameters, random)
        else:
            column = Column(frame, matrix, equation, parameters, outcome)
            fixed = linear_predictor(matrix, equation, parameters)
            lines, effects = column.drawn(fixed, old.row_indices, old.observed_units(frame.n_rows), old.effects, random)
            cells = old._replace(lines=lines, effects=effects)
        frame.fill(matrix, equation, cells.row_indices, cells.lines)
        after.append(cells)
    return after


def linear_predictor(units: np.ndarray, equation: Equation, parameters: Parameters) -> np.ndarray:
    """Return each unit's, without the effects. Zeros for the other lines cost less than a copy of the predictors."""
    coefficients = np.zeros((equation.source.width, len(units)))
    coefficients[:, equation.predictors] = parameters.coefficients
    return coefficients @ units


def _drawn_again(
    frame: Frame,
    units: np.ndarray,
    equation: Equation,
    cells: Cells,
    parameters: Parameters,
    random: np.random.Generator,
) -> Cells:
    response = response_of(equation.source, parameters.residual_sd)
    fixed = linear_predictor(units, equation, parameters)
    effects = cells.effects
    if parameters.site_sd > 0 or equation.has_cluster_effects:
        seen = cells.observed_units(units.shape[1])
        observed = Observed(units[equation.lines].take(seen, axis=1), fixed.take(seen, axis=1), frame.clusters[seen])
        effects = drawn_effects(observed, response, parameters, effects, random)

    drawn = cells.drawn_units
    mean = response.mean(fixed.take(drawn, axis=1) + effects.of_units(frame.clusters[drawn]))
    lines = response.draw(mean, random)
    if equation.is_per_cluster:
        clusters = frame.clusters[cells.row_indices]
        by_cluster = np.empty(fixed.shape)
        by_cluster[:, clusters] = cells.lines
        by_cluster[:, drawn] = lines
        lines = by_cluster[:, clusters]
    return cells._replace(lines=lines, effects=effects)
