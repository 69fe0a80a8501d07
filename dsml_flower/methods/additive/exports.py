"""An additive model in ONNX and in scikit-learn's parts. Neither library is imported until a model is exported.

Both start from the predictor's `X`, which has each row's cell in each column, or -1 for none. A *crossing* is a band of
each column of a pair. A column's own term is taken as a pair too, so that the same few steps serve all terms at once.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.models.export.forms import Lookup, OnnxForm, SklearnForm

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value


def lookup_of(cuts: Cuts, no_cell: int) -> Lookup:
    """Return how a raw value finds its cell."""
    if cuts.is_category:
        cells = np.append(cuts.cell_of_slot.astype(np.int64), no_cell)
    else:
        cells = np.arange(cuts.n_value_cells)
    return Lookup(cuts.feature, cuts.edges, cells, cuts.gap_cell)


class _Crossings(NamedTuple):
    """Tables that give a row's crossing in each term: the sum, over its two sides, of `parts[X[columns] + zeros]`."""

    columns: np.ndarray  # (2, terms): each side's column of `X`
    zeros: np.ndarray  # (2, terms): the place in `parts` of that column's cell 0. The place before it is for no cell.
    parts: np.ndarray
    counts: np.ndarray  # of each term's crossings
    values: np.ndarray  # (all terms' crossings, functions)


def _crossings_of(grid: Grid, values: np.ndarray) -> _Crossings:
    terms = [*(_as_pair(position, cuts) for position, cuts in enumerate(grid.columns)), *grid.pairs]
    parts = []
    by_crossing = []
    for term, by_cell in zip(terms, grid.by_term(values), strict=True):
        # Each side gets a new first band, for a row that has no cell there. Its crossings add nothing.
        table = np.pad(by_cell[term.cells], ((1, 0), (1, 0), (0, 0)))
        by_crossing.append(table.reshape(-1, values.shape[1]))
        parts.append(np.append(0, term.first_bands.astype(np.int64) + 1) * table.shape[1])
        parts.append(np.append(0, term.second_bands.astype(np.int64) + 1))
    return _Crossings(
        columns=np.array([(term.first, term.second) for term in terms], np.int64).T,
        zeros=_starts([len(part) for part in parts]).reshape(-1, 2).T + 1,
        parts=np.concatenate(parts),
        counts=np.array([len(table) for table in by_crossing]),
        values=np.concatenate(by_crossing),
    )


def _as_pair(position: int, cuts: Cuts) -> Pair:
    """Return a column's term as its pair with itself, in a band for each cell and in one band for all."""
    cells = np.arange(cuts.n_cells)
    return Pair(position, position, cells, np.zeros_like(cells), cells[:, None])


def _starts(lengths: list[int] | np.ndarray) -> np.ndarray:
    return np.cumsum(lengths, dtype=np.int64) - lengths


def in_onnx(grid: Grid, values: np.ndarray, intercepts: np.ndarray, X: "Value") -> OnnxForm:
    crossings = _crossings_of(grid, values)
    cells = X.op("IsNaN").choose(0, X).as_index()  # A row that cannot be read must still index the tables.
    parts = (cells.take(crossings.columns) + crossings.zeros).looked_up_in(crossings.parts)
    places = parts.take(0) + parts.take(1) + _starts(crossings.counts)
    return OnnxForm(places.looked_up_in(crossings.values).total().shaped(len(intercepts)) + intercepts)


def in_sklearn(grid: Grid, values: np.ndarray, intercepts: np.ndarray) -> SklearnForm:
    """Return the model as linear functions of a sparse matrix, which has a 1 for a row's crossing in each term."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    from dsml_flower.models.export.pipeline_steps import adding, applying, looking_up, taking

    crossings = _crossings_of(grid, values)
    finding = make_pipeline(
        taking(crossings.columns),
        adding(crossings.zeros),
        looking_up(crossings.parts),
        applying(np.sum, axis=1),
    )
    one_hot = OneHotEncoder(categories=[np.arange(count) for count in crossings.counts])
    one_hot.fit(np.zeros((1, len(crossings.counts)), int))
    return SklearnForm([("crossings", finding), ("one-hot", one_hot)], crossings.values.T.copy(), intercepts.copy())
