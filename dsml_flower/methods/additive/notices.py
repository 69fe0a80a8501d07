"""What a user must be told of an additive model's columns, and would not see in its scores."""

import numpy as np

from dsml_flower.methods.additive.cells.finding import MAX_LEVELS
from dsml_flower.methods.additive.fitting.course import Terms
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design

_LOSS_OF_A_PERFECT_FIT = 0.02  # or less, as a share of the loss without any term
_DECIDING_SHARE = 0.9  # or more, of all terms' importance


def notes_on_many_levels(design: Design) -> list[Notice]:
    """Name the categories that have more levels than a term has cells."""
    names = [feature.name for feature in design.predictors if len(feature.levels or ()) > MAX_LEVELS]
    if not names:
        return []
    text = (
        f"In {listed(names)}, at most the {MAX_LEVELS} commonest levels have a value of their own, and all others "
        "share one. A column of fewer, broader levels would tell those apart."
    )
    return [Notice.general(text)]


def warnings_on_a_deciding_column(terms: Terms) -> list[Notice]:
    """Warn if one column gives the outcome away. Validation cannot show it, as held-back rows have that column too."""
    if terms.losses[-1] >= _LOSS_OF_A_PERFECT_FIT * terms.losses[0]:
        return []
    grid = terms.grid
    importances = np.add.reduceat(terms.patients * np.abs(terms.values).sum(axis=1), grid.starts[:-1])
    leading = int(importances[: len(grid.columns)].argmax())
    if importances[leading] <= _DECIDING_SHARE * importances.sum():
        return []
    text = (
        f"Column {quoted(grid.columns[leading].feature)} all but decides the outcome by itself. If it is known only "
        "with the outcome, or after it, leave it out with ⟦drop⟧."
    )
    return [Notice.general(text)]
