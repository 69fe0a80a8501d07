"""Taking the label out of a sheet, and leaving out the rows that have no usable outcome.

A sheet has a `choice` if a policy applies. Its rows are then only marked as left out, and go at the end of the reading.
"""

from collections.abc import Callable

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.spells import have_no_length
from dsml_flower.tables.table import Column, Origin
from dsml_flower.tables.typing.columns import Cells, Marks, spelling


def take_labels(sheet: Sheet, typed: Callable[[Cells, Marks], Column]) -> tuple[Column, Origin]:
    """Type the label, and remove the rows without one. Classes leave the columns, and a number stays among them."""
    has_classes = sheet.options.has_classes
    cells = sheet.label or sheet.pop_column(sheet.options.label or "", "⟦label⟧")
    _refuse_repeated_header(sheet, cells)
    numeric = [] if has_classes else [cells, *sheet.cells_read()]
    labels = typed(cells, sheet.marks(numeric))
    has_outcome = _rows_with_outcome(sheet, labels)
    kept = has_outcome
    if sheet.options.negative:
        kept = _rows_with_listed_class(sheet, cells.name, labels) & has_outcome
    sheet.label = None
    if not has_classes:
        sheet.cells[column_key(cells.name)] = cells
    # Studies with the same required columns have one flow of rows, so that no difference of their steps is small.
    step = "incomplete_rows" if sheet.options.required else "unlabelled_rows"
    sheet.leave_out({step: ~has_outcome, "unlisted_rows": has_outcome & ~kept})
    if sheet.choice is not None:
        # Rows with a blank label go at once: they are often notes or totals, and no study has had a say in them.
        kept = ~(labels.missing() & sheet.is_blank_as_written(cells))
        if not kept.all():
            sheet.keep_only(kept)
    sheet.label = cells
    return labels.take(np.flatnonzero(kept)), _origin(sheet, cells, kept)


def _rows_with_outcome(sheet: Sheet, labels: Column) -> np.ndarray:
    """Flag the rows that have a label and, in a study of survival, a time that is not that of their entry."""
    has_label = ~labels.missing()
    if not has_label.any():
        lacking = "rows with a label" if len(has_label) else "rows"
        sheet.note_no_row_is_left(InputError(f"the table has no {lacking}. Export it again, or leave it out."))
    if sheet.options.time is None:
        return has_label
    times = sheet.as_numbers(sheet.options.time, "⟦time⟧")
    if sheet.options.entry is not None:
        has_label &= ~have_no_length(sheet.as_numbers(sheet.options.entry, "⟦entry⟧").values, times.values)
    return has_label & ~times.missing()


def _rows_with_listed_class(sheet: Sheet, label: str, labels: Column) -> np.ndarray:
    """Flag the rows whose class is in ⟦positive⟧ or ⟦negative⟧, and refuse if these miss nearly all rows."""
    options = sheet.options
    key = options.level_key(label)
    listed_keys = {key(tidy(value)) for value in (*options.positive, *options.negative, *options.competing)}
    level_is_listed = [key(level) in listed_keys for level in labels.levels or ()]
    is_listed = np.array([*level_is_listed, False])[labels.values]  # A missing label has the code -1.
    if sheet.are_few(is_listed) and not sheet.are_few(~is_listed & ~labels.missing()):
        hardly = "" if sheet.choice is None else ", or hardly any"
        raise InputError(
            f"no value of {quoted(label)} is in ⟦positive⟧ or ⟦negative⟧{hardly}. Correct them, or use ⟦recode⟧.",
            f"It holds {listed(labels.counts())}.",
        )
    return is_listed


def _origin(sheet: Sheet, label: Cells, kept: np.ndarray) -> Origin:
    """Describe the source, and how it gave the label."""
    in_memory = sheet.raw.in_memory
    return Origin(
        form=sheet.raw.form,
        label=label.name,
        positional=in_memory and sheet.raw.positional and not sheet.used_keys and sheet.options.has_classes,
        text_labels=in_memory and bool(kept.any()) and isinstance(label.series.iloc[np.argmax(kept)], str),
    )


def _refuse_repeated_header(sheet: Sheet, label: Cells) -> None:
    """Refuse a row that repeats the header, as in exports that were joined or printed page by page."""
    if sheet.raw.positional or label.stored_as_numbers or label.name not in label.spellings:
        return
    is_repeat = label.text.values == label.spellings.index(label.name)
    first_repeat = np.argmax(is_repeat)
    if all(spelling(cells.series.iloc[first_repeat]) == cells.name for cells in sheet.cells.values()):
        raise InputError(f"{label.where(is_repeat)} repeats the header. Remove it.")
