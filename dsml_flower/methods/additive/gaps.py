"""What an additive model takes a gap for, in words."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.methods.additive.grid import Cuts, Grid
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.filling import Filling

_MAX_LEVELS_NAMED = 3


@dataclass(frozen=True)
class GapsInCells(Filling):
    """A gap has a cell of its own if enough training rows had one, and otherwise joins a cell of values."""

    grid: Grid

    keeps_gaps = True
    unknown_level_note = "To an additive model, none of the known categories counts as the column's average."

    def expects_gaps(self, feature: Feature) -> bool:
        cuts = self._cuts_of(feature)
        return feature.expects_gaps or (cuts is not None and cuts.gap_cell == cuts.n_value_cells)

    def of_gap(self, feature: Feature) -> str:
        cuts = self._cuts_of(feature)
        if cuts is None or cuts.n_cells == 1:
            return "any value, since the column has no effect"
        if cuts.is_category:
            levels = [feature.slots[slot] for slot in np.flatnonzero(cuts.cell_of_slot == cuts.gap_cell)]
            return f"the {'level' if len(levels) == 1 else 'levels'} {listed(levels, _MAX_LEVELS_NAMED)}"
        bounds = []
        if cuts.gap_cell > 0:
            bounds.append(f"above {cuts.edges[cuts.gap_cell - 1]:.6g}")
        if cuts.gap_cell < len(cuts.edges):
            bounds.append(f"up to {cuts.edges[cuts.gap_cell]:.6g}")
        return f"a value {' and '.join(bounds)}"

    def _cuts_of(self, feature: Feature) -> Cuts | None:
        return next((cuts for cuts in self.grid.columns if cuts.feature == feature.name), None)
