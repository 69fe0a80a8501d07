"""From a fitted additive model to its section of the report."""

from collections.abc import Mapping

import numpy as np

from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS
from dsml_flower.methods.additive.cells.finding import min_cell_of
from dsml_flower.methods.additive.grid import Cuts, Pair
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.methods.additive.report.contents import Curve, Explanation, Surface, Values
from dsml_flower.methods.additive.report.panels import dominant_cells
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.section import Section
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema


def sections_of(
    sites: Federation,
    predictor: AdditivePredictor,
    patients: np.ndarray,
    centres: np.ndarray,
    crossings: Mapping[Pair, np.ndarray],
) -> list[Section]:
    """Return the sections that explain the model.

    `patients` is by cell, `centres` by cell of the columns, and `crossings` has the patients at each pair's crossings.
    """
    # Counts are rounded even without a limit on totals, since some site may then have rules for its own rows.
    min_cell = ENOUGH_IN_CELLS.floor(min_cell_of(sites))
    return [CurvesSection(explain(sites.schema, predictor, patients, centres, crossings, min_cell))]


def explain(
    schema: Schema,
    predictor: AdditivePredictor,
    patients: np.ndarray,
    centres: np.ndarray,
    crossings: Mapping[Pair, np.ndarray],
    min_cell: int,
) -> Explanation:
    """Return the terms. Nothing of them rests on an exact count, not even their importance."""
    grid = predictor.grid
    counts = grid.by_term(ROUNDED_LEVELS.rounded(patients, min_cell).astype(int))
    values = grid.by_term(predictor.values)
    centres_by_term = grid.by_term(centres)

    curves = []
    for term, cuts in enumerate(grid.columns):
        feature = schema.design.feature(cuts.feature)
        curves.append(_curve(feature, cuts, values[term], counts[term], centres_by_term[term]))
    surfaces = []
    for term, pair in enumerate(grid.pairs, start=len(curves)):
        is_thin = ~ENOUGH_IN_CELLS.is_enough(crossings[pair], min_cell)
        surfaces.append(_surface(pair, curves, values[term], counts[term], is_thin))

    classes = list(schema.outcome.names) if schema.family.predicts_classes else []
    if len(classes) == 2:  # The one function is of the second.
        classes = classes[1:]
    curves.sort(key=lambda curve: -curve.importance)
    surfaces.sort(key=lambda surface: -surface.importance)
    return Explanation(schema.family.name, schema.outcome.column, classes, curves, surfaces, min_cell)


def _importance(values: np.ndarray, patients: np.ndarray) -> float:
    return float(patients @ np.abs(values).mean(axis=1) / max(patients.sum(), 1))


def _curve(feature: Feature, cuts: Cuts, values: np.ndarray, patients: np.ndarray, centres: np.ndarray) -> Curve:
    cells = _cells_of_levels(feature, cuts) if cuts.is_category else _cells_of_numbers(cuts, patients, centres)
    if cuts.n_cells > len(cells):
        cells.append(Values(is_gap=True))
    return Curve(
        column=feature.name,
        is_category=cuts.is_category,
        importance=_importance(values, patients),
        cells=cells,
        patients=patients.tolist(),
        shares=values.T.tolist(),
    )


def _cells_of_levels(feature: Feature, cuts: Cuts) -> list[Values]:
    """Gaps that share a cell are not named in it, since that would tell a few of them from none."""
    levels_by_cell: list[list[str]] = [[] for _ in range(cuts.n_value_cells)]
    named_slots = feature.slots[:-1] if feature.missing_level else feature.slots
    for level, cell in zip(named_slots, cuts.cell_of_slot, strict=False):
        levels_by_cell[cell].append(level)
    return [Values(levels=tuple(levels), is_gap=not levels) for levels in levels_by_cell]


def _cells_of_numbers(cuts: Cuts, patients: np.ndarray, centres: np.ndarray) -> list[Values]:
    """A cell stands for one value if its typical one is dominant, is its edge, or follows the last edge as a code.

    No other centre is kept, since those of the outermost cells would hint at the column's extremes.
    """
    edges = cuts.edges.tolist()
    cells = []
    for above, up_to, centre in zip([None, *edges], edges, centres, strict=False):
        cells.append(Values(above, up_to, only=up_to if centre == up_to else None))
    if not edges:
        return [Values()]
    following = edges[-1] + 1
    is_a_code = cells[-1].only is not None and following.is_integer() and centres[len(edges)] == following
    cells.append(Values(above=edges[-1], only=following if is_a_code else None))
    for cell in dominant_cells(patients[: len(cells)]):
        cells[cell] = cells[cell]._replace(only=float(centres[cell]))
    return cells


def _surface(pair: Pair, curves: list[Curve], values: np.ndarray, patients: np.ndarray, is_thin: np.ndarray) -> Surface:
    first = curves[pair.first]
    second = curves[pair.second]
    return Surface(
        columns=(first.column, second.column),
        importance=_importance(values, patients),
        bands=(_bands(first, pair.first_bands), _bands(second, pair.second_bands)),
        cells=pair.cells.tolist(),
        is_thin=is_thin.tolist(),
        patients=patients.tolist(),
        shares=values.T.tolist(),
    )


def _bands(curve: Curve, band_of_cell: np.ndarray) -> list[Values]:
    bands = []
    for band in range(band_of_cell.max() + 1):
        members = [curve.cells[cell] for cell in np.flatnonzero(band_of_cell == band)]
        bands.append(_union(members))
    return bands


def _union(cells: list[Values]) -> Values:
    """Return the values of several cells, which are neighbours if they are a number's."""
    if len(cells) == 1:
        return cells[0]
    with_values = [cell for cell in cells if not cell.is_gap]
    levels = tuple(level for cell in with_values for level in cell.levels)
    return Values(with_values[0].above, with_values[-1].up_to, levels, has_gaps=len(with_values) < len(cells))
