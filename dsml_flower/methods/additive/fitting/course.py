"""The course of an additive fit: the columns' curves, two searches for pairs, and then all terms together."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.cells.finding import ColumnCells
from dsml_flower.methods.additive.cells.pairing import CountedPair
from dsml_flower.methods.additive.fitting.asking import Asker
from dsml_flower.methods.additive.fitting.bands import bands_of, count_bands
from dsml_flower.methods.additive.fitting.descent import Descent, Proposal
from dsml_flower.methods.additive.fitting.priors import Side, column_prior, side_of
from dsml_flower.methods.additive.fitting.screening import (
    Candidate,
    candidate_of,
    count_passing,
    evidence_for,
    rough_evidence_for,
)
from dsml_flower.methods.additive.grid import Grid, Pair

MAX_PAIRED_COLUMNS = 32  # The work of a search grows with their square.
_SHORT_STEP = 0.3  # of a step that cannot be taken back, since pairs are judged at its end or no trip follows
_SHORTLIST = 80  # So many pairs, or twice as many as are wanted, are judged exactly.
_KEPT_FOR_LATER = 2  # as a multiple of the shortlist
_MIN_FREEDOM = 0.1  # A pair with less has shrunk to nothing.


class _Stage(NamedTuple):
    """Some steps. They end once the next would be below a share of the model's sampling variance."""

    min_steps: int
    max_steps: int
    share_of_noise: float


_BEFORE_FIRST_SEARCH = _Stage(4, 8, 0.3)
_BEFORE_SECOND_SEARCH = _Stage(3, 6, 0.3)
_LAST = _Stage(4, 20, 0.05)


class Terms(NamedTuple):
    """A fitted model, with each term centred on the patients."""

    grid: Grid
    values: np.ndarray  # (cells, functions)
    intercepts: np.ndarray
    patients: np.ndarray  # by cell
    losses: list[float]  # one for each step
    has_settled: bool
    crossings: dict[Pair, np.ndarray]  # the patients at each, which can be few


def fit_terms(asker: Asker, cells: ColumnCells, max_pairs: int) -> Terms:
    """Fit a curve for each column, and add the pairs that help."""
    grid = cells.grid
    patients = grid.by_term(cells.patients)
    priors = list(map(column_prior, grid.columns, patients, grid.by_term(cells.centres)))
    start, scale = asker.start(grid)
    descent = Descent(grid, priors, start, scale)

    crossings = {}
    n_varying = sum(cuts.n_cells > 1 for cuts in grid.columns)
    if max_pairs and n_varying > 1:
        proposal, _ = _descend(descent, asker, _BEFORE_FIRST_SEARCH)
        search = _PairSearch(descent, asker, patients)
        crossings = {counted.pair: counted.crossings for counted in search.remaining}
        if search.remaining:
            search.add_pairs(proposal, math.ceil(max_pairs / 2))
        # The second search finds what the strongest pairs hid, and passes over those that only copied them.
        if 0 < len(descent.grid.pairs) < max_pairs and search.remaining:
            proposal, _ = _descend(descent, asker, _BEFORE_SECOND_SEARCH)
            search.add_pairs(proposal, max_pairs - len(descent.grid.pairs))
        patients += search.added_patients

    proposal, has_settled = _descend(descent, asker, _LAST)
    point = asker.unit * (descent.position.point + _SHORT_STEP * proposal.step)
    # The first loss, set against the outcome's variance, would give an outlying outcome that a site has drawn in.
    losses = [asker.unit**2 * loss for loss in descent.losses[1:]]
    terms = Terms(descent.grid, point[:-1], point[-1], np.concatenate(patients), losses, has_settled, crossings)
    return _without_idle_pairs(_centred(terms), descent.smoothness.freedom)


def _descend(descent: Descent, asker: Asker, stage: _Stage) -> tuple[Proposal, bool]:
    """Take a stage's steps. Return the next one, and whether that is small enough to have ended the stage."""
    for n_steps in range(stage.max_steps):
        proposal = descent.propose()
        if n_steps >= stage.min_steps and descent.is_within(proposal, stage.share_of_noise):
            return proposal, True
        there, _ = asker.at(descent.grid, descent.position.point + proposal.step)
        descent.advance(proposal, there)
    proposal = descent.propose()
    return proposal, descent.is_within(proposal, share_of_noise=1)


class _PairSearch:
    """The pairs of the columns that matter most. Counting their patients takes a trip."""

    def __init__(self, descent: Descent, asker: Asker, patients: list[np.ndarray]) -> None:
        self.descent = descent
        self.asker = asker
        self.added_patients: list[np.ndarray] = []
        self.sides: dict[int, Side] = {}

        columns = descent.grid.columns
        values = descent.grid.by_term(descent.position.point[:-1])
        varying = [index for index, cuts in enumerate(columns) if cuts.n_cells > 1]
        varying.sort(key=lambda index: -patients[index] @ np.square(values[index]).sum(axis=1))
        n_bands = count_bands(int(patients[0].sum()), n_functions=values[0].shape[1])
        bands = {}
        for index in sorted(varying[:MAX_PAIRED_COLUMNS]):
            bands[index] = bands_of(columns[index], patients[index], values[index], n_bands)
            self.sides[index] = side_of(columns[index], bands[index], patients[index], values[index])
        self.remaining: list[CountedPair] = asker.count_pairs(bands)
        self.n_pairs = len(self.remaining)

    def add_pairs(self, proposal: Proposal, most: int) -> None:
        """Take a step, whose trip also sums the gradient over every remaining pair's cells, and add the best."""
        descent = self.descent
        proposal = proposal.shortened(_SHORT_STEP)
        pairs = [counted.pair for counted in self.remaining]
        there, gradients = self.asker.at(descent.grid, descent.position.point + proposal.step, pairs)
        descent.advance(proposal, there, whole=True)

        curvatures = descent.grid.by_term(there.curvature[:-1])
        dispersion = descent.dispersion
        rough = [
            rough_evidence_for(counted, gradient, self.sides, curvatures, dispersion)
            for counted, gradient in zip(self.remaining, gradients, strict=True)
        ]
        promising = sorted(range(len(rough)), key=lambda index: -rough[index])

        def candidate(index: int) -> Candidate:
            """Its prior is large, so it is made again if it is chosen."""
            return candidate_of(self.remaining[index], gradients[index], self.sides, curvatures)

        n_listed = max(_SHORTLIST, 2 * most)
        evidence = {index: evidence_for(candidate(index), dispersion) for index in promising[:n_listed]}
        ranking = sorted(evidence, key=lambda index: -evidence[index])
        n_passing = count_passing([evidence[index] for index in ranking], self.n_pairs, len(descent.grid.pairs))
        chosen = ranking[: min(most, n_passing)]

        descent.add([candidate(index) for index in chosen])
        self.added_patients += [self.remaining[index].patients for index in chosen]
        kept = set(promising[: _KEPT_FOR_LATER * n_listed]).difference(chosen)
        self.remaining = [self.remaining[index] for index in sorted(kept)]


def _centred(terms: Terms) -> Terms:
    """Move each term's mean over the patients into the intercepts."""
    grid = terms.grid
    means = [
        np.average(values, axis=0, weights=np.maximum(patients, 1))
        for values, patients in zip(grid.by_term(terms.values), grid.by_term(terms.patients), strict=True)
    ]
    values = terms.values - np.repeat(means, np.diff(grid.starts), axis=0)
    return terms._replace(values=values, intercepts=terms.intercepts + np.sum(means, axis=0))


def _without_idle_pairs(terms: Terms, freedom: list[float]) -> Terms:
    grid = terms.grid
    n_columns = len(grid.columns)
    is_kept = np.array(freedom) >= _MIN_FREEDOM
    is_kept[:n_columns] = True
    pairs = tuple(pair for pair, kept in zip(grid.pairs, is_kept[n_columns:], strict=True) if kept)
    cells = np.repeat(is_kept, np.diff(grid.starts))
    return terms._replace(grid=Grid(grid.columns, pairs), values=terms.values[cells], patients=terms.patients[cells])
