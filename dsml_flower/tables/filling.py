"""What a design does about cells that are missing or unknown, in words."""

from typing import TYPE_CHECKING

from dsml_flower.support.notices import UNKNOWN_LEVEL, Notice
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.feature import MISSING_LEVEL, Feature
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.tables.design import Design

_MAX_COLUMNS_NAMED = 12


def filled_in(design: "Design", table: Table) -> list[Notice]:
    """Return a note for each column with unseen categories, and one for all the gaps that are imputed."""
    notes = []
    with_gaps = []
    for feature, column in design.paired_with(table, design.predictors):
        n_unseen = 0 if feature.levels is None else int(design.unseen_in(feature, column).sum())
        if n_unseen:
            notes.append(_note_on_unseen(feature, n_unseen))
        n_gaps = int(column.missing().sum())
        if n_gaps:
            with_gaps.append((feature, n_gaps))
    if with_gaps:
        notes.append(_note_on_gaps(with_gaps))
    return notes


def _note_on_unseen(feature: Feature, n_cells: int) -> Notice:
    taken_as = _stand_in(feature) or "none of the known ones"
    text = f"{counted(n_cells, 'cell')} of {quoted(feature.name)} held an unseen category, taken as {taken_as}."
    return Notice(text, code=UNKNOWN_LEVEL if feature.stand_in is None else "")


def _note_on_gaps(with_gaps: list[tuple[Feature, int]]) -> Notice:
    """Return one note on these features, each of which comes with its number of gaps."""
    named = with_gaps[:_MAX_COLUMNS_NAMED]
    clauses = [f"{n_gaps:,} of {quoted(feature.name)} as {_gap_filler(feature)}" for feature, n_gaps in named]
    if len(with_gaps) > len(named):
        clauses.append(f"and in {counted(len(with_gaps) - len(named), 'more column')}")
    has_unknown_level = any(_gaps_take_no_level(feature) for feature, _ in named)
    return Notice(f"Imputed missing values: {'; '.join(clauses)}.", code=UNKNOWN_LEVEL if has_unknown_level else "")


def _gaps_take_no_level(feature: Feature) -> bool:
    return feature.levels is not None and not feature.missing_level and feature.stand_in is None


def _stand_in(feature: Feature) -> str | None:
    return None if feature.stand_in is None else f"the level {quoted(feature.stand_in)}"


def _gap_filler(feature: Feature) -> str:
    if feature.levels is None:
        return f"the training mean, {feature.mean:.4g}"
    if feature.missing_level:
        return f"the level {quoted(MISSING_LEVEL)}"
    return _stand_in(feature) or "none of the known categories"
