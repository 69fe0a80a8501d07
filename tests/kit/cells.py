"""A method that only finds an additive model's cells, and what each site then makes of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsml_flower import simulate
from dsml_flower.extending import Fit, Logistic, Method, Needs, handles
from dsml_flower.methods.additive.cells import codes, site
from dsml_flower.methods.additive.cells.finding import ColumnCells, find_cuts
from dsml_flower.methods.additive.cells.messages import REPLIES, CountCrossings
from dsml_flower.methods.additive.cells.pairing import CountedPair, find_pairs
from dsml_flower.methods.additive.grid import Grid


class Job(NamedTuple):
    cells: ColumnCells
    pairs: list[CountedPair]

    def column(self, name):
        """Return a column's cuts, patients and centres."""
        grid = self.cells.grid
        position = [cuts.feature for cuts in grid.columns].index(name)
        by_term = (grid.columns, grid.by_term(self.cells.patients), grid.by_term(self.cells.centres))
        return tuple(terms[position] for terms in by_term)


class Coded(NamedTuple):
    """A site's rows in one job, with a line of cells for each column and then each pair."""

    rows: object
    cells: np.ndarray


_JOBS = {}
_CODED = []


class LookAtCodes(CountCrossings, name="test.LookAtCodes"):
    pass


@handles(LookAtCodes)
def look_at_codes(request, rows):
    grid = Grid.from_arrays(request.arrays, rows.design)
    lines = list(codes.codes_of_table(rows, grid))
    for pair in codes.pairs_of(rows, grid):
        lines.append(pair.cells[pair.first_bands[lines[pair.first]], pair.second_bands[lines[pair.second]]])
    _CODED.append(Coded(rows, np.array(lines)))
    return site.count_crossings(request, rows)


@dataclass(kw_only=True)
class FindCells(Method):
    n_bands: int = field(default=0)

    def needs(self):
        return Needs(replies=REPLIES, fits_cells=True)

    def train(self, sites):
        cells = find_cuts(sites)
        columns = cells.grid.columns if self.n_bands else ()
        bands = {
            position: np.arange(cuts.n_cells) * self.n_bands // max(cuts.n_cells, self.n_bands)
            for position, cuts in enumerate(columns)
        }
        pairs = find_pairs(sites, cells, bands)
        if pairs:
            sites.evidence(LookAtCodes(n_sets=1, arrays=Grid(columns, tuple(pair.pair for pair in pairs)).arrays()))
        _JOBS[sites.header.fold, sites.header.left_out] = Job(cells, pairs)
        return Fit(Logistic(np.zeros((1, sites.design.width + 1))))


class Found(NamedTuple):
    whole: Job
    folds: list[Job]
    coded: list[Coded]
    run: object


def find(table, n_bands=0, **settings):
    """The table's label is y."""
    _JOBS.clear()
    _CODED.clear()
    run = simulate(FindCells(n_bands=n_bands), table, label="y", **settings)
    return Found(_JOBS.pop((None, ())), list(_JOBS.values()), list(_CODED), run)
