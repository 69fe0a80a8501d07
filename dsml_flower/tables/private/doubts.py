"""What a table's owner should know of its reading in a private study. None of it may leave the site."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsml_flower.support.text import counted, listed, printable, quoted
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.cells import GAP, UNLISTED, Cells
from dsml_flower.tables.private.columns import Columns
from dsml_flower.tables.private.patients import may_name_patients
from dsml_flower.tables.private.settings import Bounds
from dsml_flower.tables.typing.numbers import marks_shown

MANY = 0.01  # of the rows
_EXAMPLES = 3
_MOST_LEFT_OUT = 0.5  # of the chosen rows
_MIN_PATIENTS = 8
_MAX_ROWS_PER_PATIENT = 100  # on average; a value that more rows share names a place or a class


def doubts_on_cells(
    columns: Columns, names: Sequence[str], options: ColumnOptions, is_chosen: np.ndarray
) -> Iterator[str]:
    """Yield a sentence for each way in which many of a column's cells are not used as they are written."""
    for name in names:
        cells = columns[name]
        bounds = options.bounds_of(name)
        if bounds is not None:
            yield from _on_numbers(cells, bounds, is_chosen)
            yield from _on_decimal_marks(cells)
        elif options.levels_of(name):
            yield from _on_levels(cells, options, is_chosen)


def doubts_on_rows(columns: Columns, options: ColumnOptions, is_chosen: np.ndarray, n_kept: int) -> Iterator[str]:
    n_chosen = int(is_chosen.sum())
    if options.where is not None and columns.n_rows and not n_chosen:
        yield "No row meets ⟦where⟧. If a column is coded otherwise here, use ⟦recode⟧."
    elif not n_kept:
        yield "No row is usable, so this table adds only noise."
    elif n_kept < _MOST_LEFT_OUT * n_chosen:
        yield f"Only {n_kept:,} of {counted(n_chosen, 'row')} are usable. The others lack an outcome or a value."
    if options.positive and options.label is not None and n_chosen:
        cells = columns[options.label]
        if not (cells.places_among([value.strip() for value in options.positive]) >= 0).any():
            yield f"⟦positive⟧ matches no cell of {quoted(cells.name)}, which holds {_examples(cells, ~cells.blank())}."


def doubts_on_patients(
    columns: Columns, patient: str | None, numbers: np.ndarray | None, options: ColumnOptions
) -> Iterator[str]:
    """Yield a sentence for each column that seems to name patients whose rows are not kept together."""
    if patient is not None and numbers is not None and columns.n_rows:
        n_patients = int(numbers.max()) + 1
        if columns.n_rows > _MAX_ROWS_PER_PATIENT * n_patients:
            yield (
                f"By the column {quoted(patient)}, the {columns.n_rows:,} rows are those of only "
                f"{counted(n_patients, 'patient')}, and each patient counts once. If it does not name the patient, "
                "say which does, with patient in site.toml or with ⟦group⟧."
            )
    for name in columns.names:
        is_stated = options.bounds_of(name) is not None or options.levels_of(name)
        if column_key(name) == column_key(patient or "") or is_stated or not may_name_patients(name):
            continue
        if _divides_patients(columns.without_the_study(name), numbers):
            yield (
                f"Column {quoted(name)} looks like an identifier, and rows with one value of it count as several "
                "patients. If it names the patient, the guarantee holds only for a part of a patient's rows: set "
                f'patient = "{printable(name)}" in site.toml, or use ⟦group={printable(name)}⟧.'
            )


def _divides_patients(cells: Cells, numbers: np.ndarray | None) -> bool:
    """Return whether a column has about a value for each person, and some value's rows count as several patients."""
    _, places = cells.names()
    rows = np.flatnonzero(places != GAP)
    n_values = len(np.unique(places[rows]))
    if n_values < max(_MIN_PATIENTS, len(rows) / _MAX_ROWS_PER_PATIENT):
        return False
    patients = rows if numbers is None else numbers[rows]
    return len(np.unique(places[rows].astype(np.int64) * len(places) + patients)) > n_values


def _on_numbers(cells: Cells, bounds: Bounds, is_chosen: np.ndarray) -> Iterator[str]:
    values = cells.numbers()
    is_unreadable = np.isnan(values) & ~cells.blank() & is_chosen
    if _are_many(is_unreadable, is_chosen):
        yield (
            f"{_opening(cells, is_unreadable, is_chosen)} no number and count as missing, such as "
            f"{_examples(cells, is_unreadable)}. Correct them, give them values with ⟦recode⟧, or declare them with "
            "⟦missing⟧."
        )
    is_clipped = ((values < bounds.low) | (values > bounds.high)) & is_chosen
    if _are_many(is_clipped, is_chosen):
        yield (
            f"{_opening(cells, is_clipped, is_chosen)} a number outside {bounds} and are clipped, such as "
            f"{_examples(cells, is_clipped)}. Is the unit another, or does a code stand for missing (⟦missing⟧)?"
        )


def _on_decimal_marks(cells: Cells) -> Iterator[str]:
    """Yield a doubt if a number such as 1,234 was read with a mark that the column's other cells do not bear out."""
    if cells.rules.decimal is not None or isinstance(cells.values, np.ndarray):
        return
    texts = [value for value in cells.values if isinstance(value, str)]
    if not cells.rules.point_in_doubt and not any("," in text for text in texts):
        return
    shown = marks_shown(texts)
    for text in texts:
        mark = cells.rules.mark_in_doubt(text)
        if mark is not None and shown != {mark}:
            yield (
                f"Column {quoted(cells.name)} holds numbers such as {quoted(text)}, which is read as "
                f"{cells.rules.number(text):g}. To be sure of it, use ⟦decimal=comma⟧ or ⟦decimal=point⟧."
            )
            return


def _on_levels(cells: Cells, options: ColumnOptions, is_chosen: np.ndarray) -> Iterator[str]:
    is_unlisted = (cells.places_among(options.levels_of(cells.name)) == UNLISTED) & is_chosen
    if not _are_many(is_unlisted, is_chosen):
        return
    is_outcome = options.has_outcome and column_key(cells.name) == column_key(options.label or "")
    is_site = column_key(cells.name) == column_key(options.site_column or "")
    fate = "their rows are left out" if is_outcome or is_site or options.complete_cases else "count as '(other)'"
    yield (
        f"{_opening(cells, is_unlisted, is_chosen)} none of its ⟦levels⟧, such as {_examples(cells, is_unlisted)}, and "
        f"{fate}. If they mean a listed level, use ⟦recode⟧."
    )


def _are_many(flags: np.ndarray, is_chosen: np.ndarray) -> bool:
    return bool(flags.sum() > MANY * is_chosen.sum())


def _opening(cells: Cells, flags: np.ndarray, is_chosen: np.ndarray) -> str:
    return f"In column {quoted(cells.name)}, {flags.sum():,} of {counted(int(is_chosen.sum()), 'cell')} hold"


def _examples(cells: Cells, flags: np.ndarray) -> str:
    """Return the commonest spellings among the flagged rows."""
    counts = np.bincount(cells.index[flags], minlength=1)
    commonest = np.argsort(-counts, kind="stable")[:_EXAMPLES]
    return listed([cells.spelled(place) for place in commonest if counts[place]]) or "nothing"
