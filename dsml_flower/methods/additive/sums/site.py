"""A site's half: score its rows by the model so far, and sum the loss's derivatives by cell."""

from functools import partial

import numpy as np

from dsml_flower.disclosure.cell_shares import NO_DOMINANT_SHARE
from dsml_flower.methods.additive.cells.codes import codes_of, pairs_of
from dsml_flower.methods.additive.grid import Grid
from dsml_flower.methods.additive.sums.likelihood import levelled_likelihood, plain_shares
from dsml_flower.methods.additive.sums.messages import CellSums, CountShares, Shares, SumCells
from dsml_flower.methods.additive.sums.terms import Candidate, CodedRows, codes_of_pair
from dsml_flower.methods.additive.sums.units import Units
from dsml_flower.protocol.ring import LARGEST
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import checked, digest_of


@handles(CountShares)
def count_shares(request: CountShares, rows: Rows) -> Shares:
    """A site with its own rules adds nothing, since it hides its largest shares by itself."""
    shares = plain_shares(rows, request.start) if rows.on_totals else np.empty(0)
    return Shares(rows=len(rows.y), magnitudes=NO_DOMINANT_SHARE.measure(shares).astype(float))


@handles(SumCells)
def sum_cells(request: SumCells, rows: Rows) -> CellSums:
    coded, candidates = _terms_of(request, rows)
    key = "levelled likelihood", request.start.tobytes(), request.max_share
    likelihood = rows.remember(key, lambda: levelled_likelihood(rows, request.start, request.max_share))
    at_scores = likelihood.at_scores(coded.scores(request.values, request.intercepts))
    gradient, curvature = coded.by_cell(at_scores.slopes, at_scores.curvatures)
    units = Units.of(rows.schema)

    def sendable(sums: np.ndarray | float, unit: float = units.of_sums) -> np.ndarray:
        """A trial step that went much too far must still give sums that can be masked."""
        return np.clip(np.atleast_1d(sums) / unit, -LARGEST / 2, LARGEST / 2)

    return CellSums(
        rows=len(rows.y),
        gradient=sendable(gradient),
        curvature=sendable(curvature),
        candidate_gradient=sendable(coded.by_cell_of(candidates, at_scores.slopes)),
        loss=sendable(at_scores.loss),
        squared_gradient=sendable(_squares_by_patient(at_scores.slopes, rows), units.of_sums**2),
        weight=sendable(likelihood.weights.sum(), units.weight),
    )


def _terms_of(request: SumCells, rows: Rows) -> tuple[CodedRows, list[Candidate]]:
    """Return the rows by the model's terms, and the candidates. The compiled loops rely on these checks."""
    n_functions = rows.outcome.n_linear_predictors
    try:
        whole = Grid.from_arrays(request.arrays, rows.design)
        n_pairs = len(whole.pairs) - request.n_candidates
        grid = Grid(whole.columns, whole.pairs[:n_pairs])
        if n_pairs < 0 or whole.n_cells != grid.n_cells + request.n_candidate_cells:
            raise ValueError("its candidates are not those of its grid")
        checked(vars(request), "values", (grid.n_cells, n_functions))
        checked(vars(request), "intercepts", (n_functions,))
    except ValueError as error:
        raise RunError(f"it cannot read the coordinator's request: {error}.") from None

    column_codes = codes_of(rows, grid)
    columns_digest = digest_of(Grid(grid.columns).arrays())
    codes = list(column_codes)
    own_pairs = pairs_of(rows, whole)
    for pair in own_pairs[:n_pairs]:
        tables = {"first": pair.first_bands, "second": pair.second_bands, "cells": pair.cells}
        key = "codes of a pair", columns_digest, pair.first, pair.second, digest_of(tables)
        codes.append(rows.remember(key, partial(codes_of_pair, pair, column_codes)))
    candidates = [Candidate(own, asked.n_cells) for own, asked in zip(own_pairs, whole.pairs, strict=True)]
    return CodedRows(grid, codes, len(rows.y)), candidates[n_pairs:]


def _squares_by_patient(slopes: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the summed squares of each patient's gradient.

    A weighted row is one patient. Whole weights may be a survey's, and to take those for copies would fit noise.
    """
    patients = rows.table.patient_numbers
    if patients is not None:
        patients = patients[rows.training_indices]
        slopes = np.array([np.bincount(patients, of_function) for of_function in slopes])
    return np.einsum("fr,fr->f", slopes, slopes)
