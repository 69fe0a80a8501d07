"""A site's half: what each row contributes to the noisy totals. It depends on that row and the request alone."""

import numpy as np

from dsml_flower.disclosure.privacy.contributions import Contributions, InCells, Products, Vectors
from dsml_flower.methods.additive.grid import MAX_CELLS, Grid
from dsml_flower.methods.additive.private.messages import WIDE, CountNoisily, SumBands, outcome_features
from dsml_flower.methods.additive.private.residuals import residuals_of
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import checked, digest_of
from dsml_flower.tables.feature import Feature


@handles_privately(CountNoisily)
def count_noisily(request: CountNoisily, rows: PrivateRows) -> dict[str, Contributions]:
    schema = rows.schema
    if schema.family.predicts_classes:
        outcome = InCells(rows.y[None].astype(np.intp), [schema.outcome.count])
    else:
        outcome = _counts_of(outcome_features(schema), request, rows)
    columns = _counts_of(list(schema.design.predictors), request, rows)
    return {"patients": Vectors(np.ones((rows.n_rows, 1))), "columns": columns, "outcome": outcome}


def _counts_of(features: list[Feature], request: CountNoisily, rows: PrivateRows) -> InCells:
    """Each row counts 1 over the root of the number of features, in one cell of each."""
    design = rows.schema.design
    edges = request.edges_by_name(rows.schema)
    sizes = request.sizes(features, rows.schema)
    codes = np.empty((len(features), rows.n_rows), np.int32)
    for term, feature in enumerate(features):
        is_outcome = feature.name == rows.schema.outcome.column
        values = rows.y if is_outcome else design.cells_of(feature, rows.table.column(feature.name))
        if feature.levels:
            codes[term] = values
        else:
            # Sorted here, since a search among edges out of order can depend on the row before.
            cells = np.searchsorted(np.sort(edges[feature.name]), values)
            codes[term] = np.where(np.isnan(values), sizes[term] - 1, cells)
    return InCells(codes, sizes, term_weights=np.full(len(features), len(features) ** -0.5))


@handles_privately(SumBands)
def sum_bands(request: SumBands, rows: PrivateRows) -> dict[str, Contributions]:
    grid = _grid_of(request, rows)
    cells = rows.remember(("cells", digest_of(request.arrays)), lambda: _cells_of(grid, rows))
    scores = _scores(request, grid, cells, rows)
    residuals, curvatures = residuals_of(rows.schema.family, rows.y, scores, request.radius)

    bands_by_column = grid.by_term(request.band_of_cell.astype(np.int16))
    sizes = [*(int(bands.max()) + 1 for bands in bands_by_column), 1]
    codes = np.vstack([*map(np.take, bands_by_column, cells), np.zeros(rows.n_rows, np.int16)])
    # A row that is in many bands gets less weight, whatever its outcome. Left to clipping, that would be a bias.
    squared_norms = np.zeros(rows.n_rows)
    for term_codes, weight in zip(codes, request.term_weights, strict=True):
        squared_norms += np.where(term_codes >= 0, weight**2, 0.0)
    row_weights = 1 / np.sqrt(np.maximum(squared_norms, 1))[:, None]
    curvatures = row_weights * np.minimum(curvatures / request.max_curvature, 1)

    relative = residuals / request.radius
    widely_clipped = np.clip(relative[:, :1] / WIDE, -1, 1)
    contributions: dict[str, Contributions] = {
        "gradient": InCells(codes, sizes, row_weights * np.clip(relative, -1, 1), request.term_weights),
        "curvature": InCells(codes, sizes, curvatures, request.term_weights),
        "sizes": Vectors(np.hstack([np.abs(widely_clipped), np.square(widely_clipped)]) / np.sqrt(2)),
        "excess": Vectors(widely_clipped),
    }
    if "overlap" in request.shares:
        curves = np.column_stack([*map(np.take, grid.by_term(request.directions), cells), np.ones(rows.n_rows)])
        lengths = np.sqrt(np.linalg.norm(curvatures, axis=1, keepdims=True) / len(sizes))
        contributions["overlap"] = Products(curves * lengths)
    return contributions


def _grid_of(request: SumBands, rows: PrivateRows) -> Grid:
    """Return the request's grid, after checks that read no row."""
    n_functions = rows.schema.outcome.n_linear_predictors
    fields = vars(request)
    try:
        grid = Grid.from_arrays(request.arrays, rows.schema.design)
        if grid.pairs or not grid.columns:
            raise ValueError("its grid must have columns and no pairs")
        checked(fields, "values", (grid.n_cells, n_functions))
        checked(fields, "intercepts", (n_functions,))
        checked(fields, "directions", (grid.n_cells,))
        checked(fields, "term_weights", (len(grid.columns) + 1,))
        bands = checked(fields, "band_of_cell", (grid.n_cells,), "i")
        n_bands = sum(int(of_column.max()) + 1 for of_column in grid.by_term(bands)) + 1
        if bands.min() < -1 or bands.max() >= MAX_CELLS or n_bands != request.n_bands:
            raise ValueError("its bands do not add up")
    except ValueError as error:
        raise RunError(f"it cannot read the coordinator's request: {error}.") from None
    return grid


def _cells_of(grid: Grid, rows: PrivateRows) -> np.ndarray:
    """Return each row's cell in each column, shaped (columns, rows). The reading leaves no level without a slot."""
    cells = np.empty((len(grid.columns), rows.n_rows), np.uint8)
    for term, cuts in enumerate(grid.columns):
        cells[term] = np.maximum(cuts.cells_of(rows.schema.design, rows.table.column(cuts.feature)), 0)
    return cells


def _scores(request: SumBands, grid: Grid, cells: np.ndarray, rows: PrivateRows) -> np.ndarray:
    scores = np.tile(request.intercepts.astype(float), (rows.n_rows, 1))
    for values, of_column in zip(grid.by_term(request.values), cells, strict=True):
        scores += values.take(of_column, axis=0)
    for exposure in outcome_features(rows.schema)[1:]:
        scores += np.log(rows.schema.design.cells_of(exposure, rows.table.column(exposure.name)))[:, None]
    return scores
