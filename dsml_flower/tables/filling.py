"""What a design does about cells that are missing or unknown, in words."""

from typing import TYPE_CHECKING

from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.feature import MISSING_LEVEL, Feature
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.tables.design import Design

_MAX_COLUMNS_NAMED = 12


def filled_in(design: "Design", table: Table) -> list[str]:
    """Return a sentence for each column with unseen categories, and one for all the gaps that are imputed."""
    sentences = []
    imputed = []
    for feature, column in design.paired_with(table, design.predictors):
        name = quoted(feature.name)
        n_unseen = 0 if feature.levels is None else int(design.unseen_in(feature, column).sum())
        if n_unseen:
            taken_as = _stand_in(feature) or "none of the known ones"
            sentences.append(f"{counted(n_unseen, 'cell')} of {name} held an unseen category, taken as {taken_as}.")
        n_gaps = column.missing().sum()
        if n_gaps:
            imputed.append(f"{n_gaps:,} of {name} as {_gap_filler(feature)}")
    if imputed:
        clauses = imputed[:_MAX_COLUMNS_NAMED]
        if len(imputed) > _MAX_COLUMNS_NAMED:
            clauses.append(f"and in {counted(len(imputed) - _MAX_COLUMNS_NAMED, 'more column')}")
        sentences.append(f"Imputed missing values: {'; '.join(clauses)}.")
    return sentences


def _stand_in(feature: Feature) -> str | None:
    return None if feature.stand_in is None else f"the level {quoted(feature.stand_in)}"


def _gap_filler(feature: Feature) -> str:
    if feature.levels is None:
        return f"the training mean, {feature.mean:.4g}"
    if feature.missing_level:
        return f"the level {quoted(MISSING_LEVEL)}"
    return _stand_in(feature) or "none of the known categories"
