"""What a model does about cells that are missing or unknown, in words."""

from typing import TYPE_CHECKING

from dsml_flower.support.notices import UNKNOWN_LEVEL, Notice
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.tables.design import Design

_MAX_COLUMNS_NAMED = 12


class Filling:
    """What the design matrix makes of a gap. A predictor that reads the rows in another way has a subclass."""

    unknown_level_note: str | None = None  # What "none of the known categories" means to the predictor.
    keeps_gaps = False  # Whether gaps are a group of their own, if they are many, and so are not imputed.

    def expects_gaps(self, feature: Feature) -> bool:
        """Return whether training had gaps in this column too, so that a new one is worth no remark."""
        return feature.expects_gaps

    def of_gap(self, feature: Feature) -> str | None:
        """Return what a gap counts as, or None if that is none of the known categories."""
        if feature.bounds is not None:
            return f"the middle of its bounds, {feature.mean:.4g}"
        if feature.levels is None:
            return f"the training mean, {feature.mean:.4g}"
        return _stand_in(feature)


BY_THE_DESIGN = Filling()


def filled_in(design: "Design", table: Table, filling: Filling = BY_THE_DESIGN) -> list[Notice]:
    """Return a note for each column with unseen categories, and one for all the gaps where training had none."""
    notes = []
    with_gaps = []
    for feature, column in design.paired_with(table, design.predictors):
        n_unseen = 0 if feature.levels is None else int(design.unseen_in(feature, column).sum())
        if n_unseen:
            notes.append(_note_on_unseen(feature, n_unseen))
        if not column.complete and not filling.expects_gaps(feature):
            with_gaps.append((feature, int(column.missing().sum())))
    if with_gaps:
        notes.append(_note_on_gaps(with_gaps, filling))
    return notes


def _note_on_unseen(feature: Feature, n_cells: int) -> Notice:
    taken_as = _stand_in(feature) or "none of the known ones"
    text = f"{counted(n_cells, 'cell')} of {quoted(feature.name)} held an unseen category, taken as {taken_as}."
    return Notice(text, code=UNKNOWN_LEVEL if feature.stand_in is None else "")


def _note_on_gaps(with_gaps: list[tuple[Feature, int]], filling: Filling) -> Notice:
    """Return one note on these features, each of which comes with its number of gaps."""
    named = with_gaps[:_MAX_COLUMNS_NAMED]
    fillers = [filling.of_gap(feature) for feature, _ in named]
    clauses = [
        f"{n_gaps:,} of {quoted(feature.name)} as {filler or 'none of the known categories'}"
        for (feature, n_gaps), filler in zip(named, fillers, strict=True)
    ]
    if len(with_gaps) > len(named):
        clauses.append(f"and in {counted(len(with_gaps) - len(named), 'more column')}")
    return Notice(f"Imputed missing values: {'; '.join(clauses)}.", code=UNKNOWN_LEVEL if None in fillers else "")


def _stand_in(feature: Feature) -> str | None:
    return None if feature.stand_in is None else f"the level {quoted(feature.stand_in)}"
