"""A source's columns by name, without its index and its empty columns, and with its label set apart.

A column's key is its name in the form in which names are compared, and a gap is a missing value. There is a guard if
a site reads the file for somebody else's study. Under a policy there is a `choice`, in which rows are only marked as
left out, so that no error depends on which rows a study has chosen.
"""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, quoted
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.lacking import near_name
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, folded_key, site_among
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.read.pairs import given_labels, repeats_labels
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.sources import read_raw
from dsml_flower.tables.rows.chosen_rows import RowChoice
from dsml_flower.tables.table import Column
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks, spelling
from dsml_flower.tables.typing.recodes import Recode, parse_recodes
from dsml_flower.tables.typing.recodes_by_code import by_label
from dsml_flower.tables.typing.recoding import recoded
from dsml_flower.tables.typing.screening import counts_up

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")  # As pandas, Arrow and R write it.
_MEASUREMENT_SHARE = 0.9  # A column of text is a measurement if a larger share of its cells are numbers.
_MAX_INDEX_REPEATS = 10  # the rows for each number, on average, in an index of frames that were joined


def numbered(count: int) -> list[str]:
    """Return the names "1", "2" and so on, for columns without a header."""
    return [str(number + 1) for number in range(count)]


def _read_request(
    options: ColumnOptions,
    label: str | None,
    expected: Iterable[str],
    as_text: Iterable[str],
    numbering: Callable[[int], list[str]],
    guard: Guard | None,
) -> ReadRequest:
    """Tell the reader which columns to expect and which to keep as text. `label` is None unless the source has it."""
    expected_names = [*expected, *(name for _, name in options.used_columns())]
    text_names = [*as_text, *(name for name in (options.group, options.grouping_column, options.site_column) if name)]
    if label:
        expected_names.append(label)
        if options.has_classes:
            text_names.append(label)
    if guard is not None:  # Somebody else's study has no say in which line or sheet holds the header.
        expected_names = list(guard.own_columns)
    return ReadRequest(
        options=options if label else replace(options, label=None),
        expected=frozenset(map(column_key, expected_names)),
        as_text=frozenset(map(column_key, text_names)),
        spelled=frozenset(column_key(recode.column) for recode in options.recodes()),
        numbering=numbering,
    )


def _recodes_of(name: str, recodes: Iterable[Recode]) -> list[Recode]:
    return [recode for recode in recodes if column_key(recode.column) == column_key(name)]


def _looks_like_row_names(cells: Cells) -> bool:
    """Return whether a column's values could be the index that pandas and R write, and not a measurement."""
    if not cells.stored_as_numbers:
        is_measurement = cells.marks_shown and cells.share(numbers.is_number) > _MEASUREMENT_SHARE
        mostly_distinct = 2 * len(cells.spellings) > len(cells.series)
        return not is_measurement and mostly_distinct
    values = cells.series.to_numpy(np.float64, na_value=np.nan)
    if np.any(values % 1):
        return False
    mean_repeats = len(values) / len(np.unique(values))
    if mean_repeats == 1 or counts_up(values):
        return True
    # Sites' frames that were joined and shuffled repeat their numbers, but still start near 0.
    return mean_repeats < _MAX_INDEX_REPEATS and values.min() <= 1


class Sheet:
    """A source's recoded but untyped columns, from which the steps of reading take columns and leave out rows."""

    def __init__(
        self,
        source: Any,
        options: ColumnOptions,
        file_format: FileFormat,
        *,
        expected: Iterable[str] = (),
        as_text: Iterable[str] = (),
        numbering: Callable[[int], list[str]] = numbered,
        guard: Guard | None = None,
        for_training: bool = False,
        may_be_emptied: bool = False,
    ) -> None:
        """Read a path, a data frame, an array or a pair `(X, y)`, and apply the site's and the study's recodes.

        The `expected` names help to find the header, and `numbering` names the columns if there is none. Only
        `for_training` may a recode name a labelled value by its code. A table that is one of a study's several
        `may_be_emptied` of all its rows.
        """
        self.options = options
        self._file_format = file_format
        self._guard = guard
        self._may_be_emptied = may_be_emptied
        self._source = source
        self._given_labels: Any = None
        if isinstance(source, tuple) and len(source) == 2:
            self._source, self._given_labels = source
        self.used_keys = {column_key(name) for _, name in options.used_columns()}  # Those that settings use.
        label_in_source = options.label if self._given_labels is None else None
        self._request = _read_request(options, label_in_source, expected, as_text, numbering, guard)
        self.raw = read_raw(self._source, file_format, self._request)

        n_rows = len(self.raw.cells[0]) if self.raw.cells else 0
        self.positions = np.arange(n_rows)  # Where the remaining rows are in the file.
        self.cells: dict[str, Cells] = {}  # By the column's key.
        self.faults: dict[str, InputError] = {}  # A fault matters only if its column is used.
        for index, (name, series) in enumerate(zip(self.raw.names, self.raw.cells, strict=True)):
            self._add_column(index + 1, self.make_cells(name, series))
            if index in self.raw.faults:
                self.faults[column_key(name)] = self.raw.faults[index]
        self.keys = set(self.cells)  # Those of the file's own columns.
        self.lacking: list[str] = []  # The columns that stand here empty, since only other sites have them.
        if for_training and not self.raw.positional:
            self._add_lacking_columns(n_rows)
        self.as_written = {key: cells.series for key, cells in self.cells.items()}  # Before any recode.

        self.label: Cells | None = None
        self.left_out: dict[str, dict[str, int]] = {}  # The number of rows left out, by reason and site.
        self.rows_left_out: dict[str, int] = {}  # The number of rows left out, by reason.
        self.matched: dict[Recode, np.ndarray] = {}  # The positions of the cells that each recode has changed.
        self.choice: RowChoice | None = None  # Under a policy, where rows are left out only at the end.
        self.emptied = ""  # Why no row is left.
        self.recodes_by_label: dict[str, tuple[str, str]] = {}  # As in `Origin`.
        if self._given_labels is not None:  # The recodes of the label are for y, not for a column of X.
            self._set_apart_given_labels(n_rows)
        self._recode(parse_recodes(options.site_recode), by_code=False)
        self._recode(parse_recodes(options.recode), by_code=for_training)

    def make_cells(self, name: str, series: pd.Series) -> Cells:
        """Return a series as the column of that name, with its words for missing and its value labels."""
        return Cells(name, series, self.options.missing_in(name), self.raw.place, self.raw.codes.get(name, {}))

    def _add_column(self, number: int, cells: Cells) -> None:
        """Add a column, unless it is unnamed and either empty or an index. Note a fault if its name is unusable."""
        if _UNNAMED.fullmatch(cells.name):
            name = f"column {number}"
            if not self.options.lists("drop", name) and (not cells.spellings or self._is_index(cells)):
                return
            cells = self.make_cells(name, cells.series)
            if cells.spellings:
                self.faults[column_key(name)] = InputError(
                    f"{name} holds values, as on {cells.where(cells.text.values >= 0)}, but has no name. "
                    f"Name it, or use ⟦drop={name}⟧."
                )
        key = column_key(cells.name)
        if key in self.cells:
            self.faults[key] = InputError(
                f"the header ({self.raw.form}) names {quoted(cells.name)} twice, the second time in column {number}. "
                "Rename one, or leave both out with ⟦drop⟧."
            )
        else:
            self.cells[key] = cells

    def _add_lacking_columns(self, n_rows: int) -> None:
        """Add an empty column for each that the study lets a site lack, unless the file may spell it otherwise."""
        unused = [cells.name for key, cells in self.cells.items() if key not in self.used_keys]
        unused = [name for name in unused if not self.options.lists("drop", name)]
        for name in self.options.may_be_lacking():
            if column_key(name) in self.cells or len(self.keys) <= 1:  # One column means a wrong separator.
                continue
            similar = near_name(name, unused)
            if similar is not None:
                raise InputError(
                    f"there is no column {quoted(name)}, but one has nearly that name. If the study misspells it, "
                    "correct that. If it is the same, give it one name everywhere; if not, leave it out with ⟦drop⟧.",
                    f"That one is {quoted(similar)}.",
                )
            empty = pd.Series(np.full(n_rows, np.nan), self.raw.cells[0].index)
            self.cells[column_key(name)] = self.make_cells(name, empty)
            self.lacking.append(name)

    def _is_index(self, cells: Cells) -> bool:
        """Return whether an unnamed column is an index: Arrow's, or a first column that looks like row names."""
        if cells.name.startswith("__index"):
            return True
        return not self.cells and _looks_like_row_names(cells)

    def _set_apart_given_labels(self, n_rows: int) -> None:
        """Take y as the label, and remove the column of X that it was made from, if there is one."""
        labels = given_labels(self._source, self._given_labels, n_rows)
        self.label = self.make_cells(self.options.label or "label", labels)
        namesake = None if self.raw.positional else self.cells.get(column_key(self.label.name))
        if namesake is not None and (namesake.name == self.options.label or repeats_labels(namesake, labels)):
            del self.cells[column_key(namesake.name)]

    def _recode(self, recodes: Sequence[Recode], by_code: bool) -> None:
        """Apply recodes to all columns. With `by_code`, a recode may name a labelled value by its code."""
        if not recodes:
            return
        site_key = column_key(self.options.site_column or "")
        # The column of sites comes first, since the other recodes depend on the sites' names.
        for key in sorted(self.cells, key=lambda key: key != site_key):
            self.cells[key] = self._recode_column(self.cells[key], recodes, by_code)
        if self.label is not None:
            self.label = self._recode_column(self.label, recodes, by_code)

    def _recode_column(self, cells: Cells, recodes: Sequence[Recode], by_code: bool) -> Cells:
        """Return a column after its recodes, and note which cells each of them matched."""
        recodes = _recodes_of(cells.name, recodes)
        if not recodes or not (self.is_read(cells.name) or self.options.holds_labels_of_groups(cells.name)):
            return cells
        labelled = by_label(recodes, cells.codes) if by_code else {}
        distinct = self.options.lists("distinct_levels", cells.name)
        series, matched = recoded(cells, recodes, self._rows_of_site, distinct, labelled)
        self.matched |= matched
        for recode in sorted(matched.keys() & labelled.keys(), key=str):
            self.recodes_by_label[str(recode)] = (labelled[recode].old, labelled[recode].new)
        return self.make_cells(cells.name, series)

    def codebook(self, name: str) -> dict[str, str]:
        """Return the digest of each code's label, after the recodes. A code that others were merged into has none."""
        codebook = self.raw.codebooks.get(name, {})
        if not codebook:
            return {}

        def is_whole_table(site: str) -> bool:
            return self._rows_of_site(site) is True

        distinct = self.options.lists("distinct_levels", name)
        codes = pd.Series(list(codebook), dtype=object)
        for entries in (self.options.site_recode, self.options.recode):
            recodes = _recodes_of(name, parse_recodes(entries))
            codes, _ = recoded(self.make_cells(name, codes), recodes, is_whole_table, distinct, {})
        digests = list(codebook.values())
        unmerged = codes.dropna().drop_duplicates(keep=False)
        return {spelling(code): digests[index] for index, code in unmerged.items()}

    @property
    def guarded(self) -> bool:
        """Whether the sheet is read for somebody else's study."""
        return self._guard is not None

    def raw_without_study_settings(self) -> RawTable:
        """Return the file's cells. They are read again if the study's settings have had a say in them."""
        words_taken_for_gaps = bool(self.options.missing) and bool(self.raw.swallowed - USUAL_MISSING)
        if not (words_taken_for_gaps or self.raw.codes or self.raw.codebooks):
            return self.raw
        options = ColumnOptions(site_missing=self.options.site_missing)
        request = replace(self._request, options=options, as_text=frozenset(), spelled=frozenset())
        return read_raw(self._source, self._file_format, request)

    def is_dropped_by_site(self, name: str) -> bool:
        """Return whether a column is dropped, and is one that the site's own settings name."""
        if self._guard is None:
            return False
        return self.options.lists("drop", name) and column_key(name) in map(column_key, self._guard.own_columns)

    def is_read(self, name: str) -> bool:
        """Return whether the study uses a column: as its label, as a variable, or in a setting."""
        label = self.options.label if self.label is None else self.label.name
        key = column_key(name)
        return key in self.used_keys or key == column_key(label or "") or self.options.is_variable(name)

    def cells_read(self) -> list[Cells]:
        return [cells for cells in self.cells.values() if self.is_read(cells.name)]

    @property
    def site_cells(self) -> Cells | None:
        """The column that names each row's site, where one file holds several."""
        if self.options.site_column is None:
            return None
        return self.cells.get(column_key(self.options.site_column))

    def may_be_site(self, site: str) -> bool:
        """Return whether the table is this site's, or has rows of it."""
        return bool(np.any(self._rows_of_site(site)))

    def _rows_of_site(self, site: str) -> np.ndarray | bool:
        """Flag a site's rows. A single True or False stands for the whole table."""
        if self.options.site is not None and site_among(site, [self.options.site]):
            return True
        cells = self.site_cells
        if cells is None:
            return False
        key = str if self.options.lists("distinct_levels", cells.name) else folded_key
        is_site = [key(name) == key(site) for name in cells.spellings]
        return np.array([*is_site, False])[cells.text.values]  # A missing cell has the code -1.

    def find(self, name: str, option: str) -> Cells:
        """Return the column that the setting `option` names, or refuse if it is faulty or absent."""
        key = column_key(name)
        if key in self.faults:
            raise self.faults[key]
        if key in self.cells:
            return self.cells[key]
        if self.label is not None and key == column_key(self.label.name):
            return self.label
        raise self._no_such_column(name, option)

    def _no_such_column(self, name: str, option: str) -> InputError:
        names = [cells.name for cells in self.cells.values()]
        if self.raw.positional:
            return InputError(f"the columns have no names, so {option} takes a number from 1 to {len(names)}.")
        advice = ""
        if len(names) <= 1:
            advice += " The table has one column only; is its separator one of , ; | or tab?"
        if self.guarded and not self.raw.in_memory and self.raw.form != "Parquet":
            advice += (
                " If the wrong line or sheet was taken for the header, the site's operator can name the right one."
            )
        if self._could_be_imputed(name):
            advice += " If only this site lacks it, ⟦impute=20⟧ imputes it from the others."
        return InputError(
            f"there is no column {quoted(name)}. Correct {option}.{advice}",
            f"The columns are {listed(names)}.{nearest(name, names)}",
        )

    def _could_be_imputed(self, name: str) -> bool:
        """Return whether the file is one of several, in a study that would do without this column under ⟦impute⟧."""
        if not self._may_be_emptied or self.options.allows_lacking_columns:
            return False
        return name in replace(self.options, impute=2).may_be_lacking()

    def pop_column(self, name: str, option: str) -> Cells:
        """Remove and return the column that the setting `option` names."""
        return self.cells.pop(column_key(self.find(name, option).name))

    def marks(self, numeric: Iterable[Cells] = ()) -> Marks:
        """Return the decimal mark that the user gave, or else those that the reader and the `numeric` columns show."""
        if self._file_format.decimal:
            return Marks(frozenset(self._file_format.decimal))
        shown = set(self.raw.marks)
        n_witnesses = self.raw.witnesses
        for cells in numeric:
            with suppress(InputError):  # It is raised again when the column is typed.
                if cells.marks_shown:
                    shown |= cells.marks_shown
                    n_witnesses += 1
        return Marks(frozenset(shown), self.raw.point_in_doubt, max(n_witnesses, len(shown)), self.raw.commas_separate)

    def as_numbers(self, name: str, setting: str) -> Column:
        """Return the column that a setting names, typed as numbers."""
        try:
            return self.find(name, setting).as_numbers(self.marks(self.cells_read()))
        except InputError as error:
            raise error.at(f"{setting} needs numbers") from None

    def admit(self, labelled: bool) -> list[str]:
        """Return the columns that the study reads, which a guard may refuse before any cell is looked at."""
        label = self.label
        if labelled and label is None:
            label = self._find_label()
        names = [cells.name for cells in self.cells.values() if cells is not label and self.is_read(cells.name)]
        names = [name for name in names if name not in self.lacking]
        names += filter(None, (self.options.group, self.options.grouping_column))
        if label is not None:
            names.append(label.name)
        names = list(dict.fromkeys(names))
        if self._guard is not None and (labelled or not self.options.has_outcome):
            self._guard.admit(names)
        return names

    def _find_label(self) -> Cells:
        """Return the label's column, or refuse with the setting that would have to be corrected."""
        if self.options.label is None:
            raise InputError("no label column was named. Use ⟦label⟧.")
        to_correct = "⟦label⟧"
        if self.options.formulas().outcome:
            to_correct = "the file, since the model needs it" if self.options.columns else "⟦formula⟧"
        return self.find(self.options.label, to_correct)

    def note_no_row_is_left(self, error: InputError) -> None:
        """Note why a site has no row, so that its study goes on without it. A table that stands alone is refused."""
        if not self._may_be_emptied:
            raise error
        if self.choice is None and not self.emptied:  # Under a policy, no patient must look the same as a few.
            self.emptied = error.unspelled_public

    def are_few(self, rows: np.ndarray) -> bool:
        """Return whether no row is flagged or, under a policy, only those of a few patients."""
        if self.choice is None:
            return not rows.any()
        return self.choice.are_few(self.positions[rows])

    def of_chosen_rows(self) -> "Sheet":
        """Return the sheet with only the chosen rows. Under a policy, this one still has the others too."""
        if self.choice is None or self.options.where is None:
            return self
        chosen = copy.copy(self)
        chosen.keep_only(self.choice.is_chosen(self.positions))
        return chosen

    def blank(self, key: str, rows: np.ndarray) -> None:
        """Make a column's cells missing in the flagged rows."""
        cells = self.cells[key]
        self.cells[key] = self.make_cells(cells.name, cells.series.mask(rows))

    def leave_out(self, flags_by_reason: Mapping[str, np.ndarray]) -> None:
        """Count and remove the flagged rows or, under a policy, only mark them. A reason names a count of `Origin`."""
        if self.choice is not None:
            for reason, flags in flags_by_reason.items():
                self.choice.leave_out(reason, self.positions[flags])
            return
        self.rows_left_out |= {reason: int(flags.sum()) for reason, flags in flags_by_reason.items()}
        kept = ~np.logical_or.reduce(list(flags_by_reason.values()))
        if kept.all():
            return
        sites = self.site_cells
        if sites is not None:
            self.left_out |= {reason: sites.text.take(flags).counts() for reason, flags in flags_by_reason.items()}
        self.keep_only(kept)

    def keep_only(self, kept: np.ndarray) -> None:
        """Remove all other rows, without counting them anywhere."""
        self.positions = self.positions[kept]
        self.cells = {key: self.make_cells(cells.name, cells.series[kept]) for key, cells in self.cells.items()}
        if self.label is not None:
            self.label = self.make_cells(self.label.name, self.label.series[kept])

    def is_blank_as_written(self, cells: Cells) -> np.ndarray:
        """Flag the cells that were missing in the file, before the study's recodes and words for missing."""
        written = self.as_written.get(column_key(cells.name))
        series = cells.series
        if written is not None and self._given_labels is None:
            series = written.iloc[self.positions]
        if series.dtype.kind in "iuf":
            return series.isna().to_numpy()
        return replace(self.make_cells(cells.name, series), missing=USUAL_MISSING).text.missing()
