"""A source's columns by name, without its index and its empty columns, and with its label set apart."""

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
from dsml_flower.tables.names import column_key, folded_key, level_key, site_among, tidy
from dsml_flower.tables.options import USUAL_MISSING, ColumnOptions, FileFormat, Guard
from dsml_flower.tables.read.pairs import given_labels, repeats_labels
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.sources import read_raw
from dsml_flower.tables.rows.chosen_rows import RowChoice
from dsml_flower.tables.table import Column, Origin
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks, spelling
from dsml_flower.tables.typing.recodes import Recode, parse_recodes
from dsml_flower.tables.typing.recodes_by_code import by_label
from dsml_flower.tables.typing.recoding import recoded
from dsml_flower.tables.typing.screening import counts_up

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")


def numbered(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


class Sheet:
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
        self.options, self._decimal, self._guard = options, file_format.decimal, guard
        self._may_be_emptied = may_be_emptied
        self._given_labels: Any
        source, self._given_labels = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
        label = [options.label] if options.label and self._given_labels is None else []
        self._source, self._used = source, {column_key(name) for _, name in options.used_columns()}
        expected = [*expected, *(name for _, name in options.used_columns())]
        as_text = [*label * options.has_classes, *as_text, *filter(None, [options.group, options.site_column])]
        request = ReadRequest(
            options=options if label else replace(options, label=None),
            expected=frozenset(map(column_key, [*label, *expected] if guard is None else guard.own_columns)),
            as_text=frozenset(map(column_key, as_text)),
            spelled=frozenset(column_key(recode.column) for recode in options.recodes()),
            numbering=numbering,
        )
        self.raw = read_raw(source, file_format, request)
        self._file_format, self._request = file_format, request
        self.positions = np.arange(len(self.raw.cells[0]) if self.raw.cells else 0)  # in the file, of the rows left
        self.declared_patients: np.ndarray | None = None  # as in `Table`, for all rows of the file
        self.cells: dict[str, Cells] = {}
        self.faults: dict[str, InputError] = {}  # they matter only if the column is used
        for at, (name, series) in enumerate(zip(self.raw.names, self.raw.cells, strict=True)):
            self._add(at + 1, self._cells(name, series))
            if at in self.raw.faults:
                self.faults[column_key(name)] = self.raw.faults[at]
        self.keys = set(self.cells)
        self.as_written = {key: cells.series for key, cells in self.cells.items()}
        self.label: Cells | None = None
        self.left_out: dict[str, dict[str, int]] = {}
        self.rows_left_out: dict[str, int] = {}
        self.matched: dict[Recode, np.ndarray] = {}  # the positions of the cells that each has changed
        self.choice: RowChoice | None = None  # under a policy, where rows are left out only at the end
        self.emptied = ""  # why no row is left
        self.recodes_by_label: dict[str, tuple[str, str]] = {}  # as in `Origin`
        if self._given_labels is not None:  # the recodes of the label are for y, not for a column of X
            self._set_apart_given_labels()
        self._recode(parse_recodes(options.site_recode), by_code=False)
        self._recode(parse_recodes(options.recode), by_code=for_training)

    @property
    def guarded(self) -> bool:
        """Whether it is read for somebody else's study."""
        return self._guard is not None

    def as_for_any_study(self) -> RawTable:
        """The file's cells. They are read again where the study's settings have had a say in them."""
        words_taken_for_gaps = bool(self.options.missing) and bool(self.raw.swallowed - USUAL_MISSING)
        if not (words_taken_for_gaps or self.raw.codes or self.raw.codebooks):
            return self.raw
        options = ColumnOptions(site_missing=self.options.site_missing)
        request = replace(self._request, options=options, as_text=frozenset(), spelled=frozenset())
        return read_raw(self._source, self._file_format, request)

    def is_dropped_by_site(self, name: str) -> bool:
        own = map(column_key, self._guard.own_columns if self._guard else ())
        return self.options.lists("drop", name) and column_key(name) in own

    def is_read(self, name: str) -> bool:
        label = self.options.label if self.label is None else self.label.name
        return column_key(name) in (*self._used, column_key(label or "")) or self.options.is_variable(name)

    def _recode(self, recodes: Sequence[Recode], by_code: bool) -> None:
        def applied(cells: Cells) -> Cells:
            own = [recode for recode in recodes if column_key(recode.column) == column_key(cells.name)]
            if not own or not (self.is_read(cells.name) or self.options.is_group(cells.name)):
                return cells
            labelled = by_label(own, cells.codes) if by_code else {}
            distinct = self.options.lists("distinct_levels", cells.name)
            series, matched = recoded(cells, own, self._rows_of, distinct, labelled)
            self.matched |= matched
            for recode in sorted(matched.keys() & labelled.keys(), key=str):
                self.recodes_by_label[str(recode)] = labelled[recode].old, labelled[recode].new
            return self._cells(cells.name, series)

        if recodes:
            sites = column_key(self.options.site_column or "")
            for key in sorted(self.cells, key=lambda key: key != sites):  # the others depend on the sites' names
                self.cells[key] = applied(self.cells[key])
            self.label = self.label and applied(self.label)

    def codebook(self, name: str) -> dict[str, str]:
        """A label follows its code through the recodes. A code that others were merged into has none."""
        book, distinct = self.raw.codebooks.get(name, {}), self.options.lists("distinct_levels", name)
        if not book:
            return {}
        codes = pd.Series(list(book), dtype=object)
        for entries in (self.options.site_recode, self.options.recode):
            own = [recode for recode in parse_recodes(entries) if column_key(recode.column) == column_key(name)]
            codes = recoded(self._cells(name, codes), own, lambda site: self._rows_of(site) is True, distinct, {})[0]
        digests = list(book.values())
        return {spelling(code): digests[at] for at, code in codes.dropna().drop_duplicates(keep=False).items()}

    @property
    def site_cells(self) -> Cells | None:
        return None if self.options.site_column is None else self.cells.get(column_key(self.options.site_column))

    def may_be_site(self, site: str) -> bool:
        return bool(np.any(self._rows_of(site)))

    def _rows_of(self, site: str) -> np.ndarray | bool:
        if self.options.site is not None and site_among(site, [self.options.site]):
            return True
        if (cells := self.site_cells) is None:
            return False
        key = str if self.options.lists("distinct_levels", cells.name) else folded_key
        return np.array([*(key(name) == key(site) for name in cells.spellings), False])[cells.text.values]

    def _cells(self, name: str, series: pd.Series) -> Cells:
        return Cells(name, series, self.options.missing_in(name), self.raw.place, self.raw.codes.get(name, {}))

    def _add(self, number: int, cells: Cells) -> None:
        if _UNNAMED.fullmatch(cells.name):
            name = f"column {number}"
            if not self.options.lists("drop", name) and (not cells.spellings or self._is_index(cells)):
                return
            cells = self._cells(name, cells.series)
            if cells.spellings:
                self.faults[column_key(name)] = InputError(
                    f"{name} holds values, as on {cells.where(cells.text.values >= 0)}, but has no name. "
                    f"Name it, or use ⟦drop={name}⟧."
                )
        key = column_key(cells.name)
        if self.cells.setdefault(key, cells) is not cells:
            self.faults[key] = InputError(
                f"the header ({self.raw.form}) names {quoted(cells.name)} twice, the second time in column {number}. "
                "Rename one, or leave both out with ⟦drop⟧."
            )

    def _is_index(self, cells: Cells) -> bool:
        """Whether an unnamed column is the index that pandas and R write, and not a measurement."""
        if cells.name.startswith("__index") or self.cells:
            return cells.name.startswith("__index")
        if not cells.stored_as_numbers:
            measured = cells.marks_shown and cells.share(numbers.is_number) > 0.9
            return not measured and 2 * len(cells.spellings) > len(cells.series)
        values = cells.series.to_numpy(np.float64, na_value=np.nan)
        # Sites' frames that were joined and shuffled repeat their numbers, but still start near 0.
        whole, repeats = not np.any(values % 1), len(values) / len(np.unique(values))
        return whole and (repeats == 1 or counts_up(values) or (repeats < 10 and values.min() <= 1))

    def find(self, name: str, option: str) -> Cells:
        key = column_key(name)
        if key in self.faults:
            raise self.faults[key]
        if key in self.cells:
            return self.cells[key]
        if self.label is not None and key == column_key(self.label.name):
            return self.label
        names = [cells.name for cells in self.cells.values()]
        if self.raw.positional:
            raise InputError(f"the columns have no names, so {option} takes a number from 1 to {len(names)}.")
        advice = "" if len(names) > 1 else " The table has one column only; is its separator one of , ; | or tab?"
        if self._guard is not None and not self.raw.in_memory and self.raw.form != "Parquet":
            advice += (
                " If the wrong line or sheet was taken for the header, the site's operator can name the right one."
            )
        raise InputError(
            f"there is no column {quoted(name)}. Correct {option}.{advice}",
            f"The columns are {listed(names)}.{nearest(name, names)}",
        )

    def marks(self, numeric: Iterable[Cells] = ()) -> Marks:
        if self._decimal:
            return Marks(frozenset(self._decimal))
        shown, witnesses = set(self.raw.marks), self.raw.witnesses
        for cells in numeric:
            with suppress(InputError):  # it is raised again when the column is typed
                shown |= cells.marks_shown
                witnesses += bool(cells.marks_shown)
        return Marks(frozenset(shown), self.raw.point_in_doubt, max(witnesses, len(shown)), self.raw.commas_separate)

    def admit(self, labelled: bool) -> list[str]:
        """The columns that the study reads, which a guard may refuse before any cell is looked at."""
        if labelled and self.label is None:
            if self.options.label is None:
                raise InputError("no label column was named. Use ⟦label⟧.")
            source = "⟦label⟧"
            if self.options.formulas().outcome:
                source = "the file, since the model needs it" if self.options.columns else "⟦formula⟧"
            self.find(self.options.label, source)
        label = self.label or (self.cells.get(column_key(self.options.label or "")) if labelled else None)
        used = [one.name for one in self.cells.values() if one is not label and self.is_read(one.name)]
        used = list(dict.fromkeys([*used, *filter(None, [self.options.group, label.name if label else None])]))
        if self._guard is not None and (labelled or self.options.describing):
            self._guard.admit(used)
        return used

    def note_no_row_is_left(self, error: InputError) -> None:
        """A study goes on without such a site. A table that is needed by itself is refused."""
        if not self._may_be_emptied:
            raise error
        if self.choice is None:  # under a policy, none must look like a few
            self.emptied = self.emptied or error.unspelled_public

    def are_few(self, rows: np.ndarray) -> bool:
        """Whether no row is flagged or, under a policy, only those of a few patients."""
        return not rows.any() if self.choice is None else self.choice.are_few(self.positions[rows])

    def of_chosen_rows(self) -> "Sheet":
        if self.choice is None or self.options.where is None:
            return self
        chosen = copy.copy(self)
        chosen.keep_only(self.choice.is_chosen(self.positions))
        return chosen

    def blank(self, key: str, rows: np.ndarray) -> None:
        self.cells[key] = self._cells(self.cells[key].name, self.cells[key].series.mask(rows))

    def leave_out(self, rows: Mapping[str, np.ndarray]) -> None:
        """By the name of `Origin`'s count."""
        if self.choice is not None:
            for why, own in rows.items():
                self.choice.leave_out(why, self.positions[own])
            return
        self.rows_left_out |= {why: int(own.sum()) for why, own in rows.items()}
        if not (kept := ~np.logical_or.reduce(list(rows.values()))).all():
            if sites := self.site_cells:
                self.left_out |= {why: sites.text.take(own).counts() for why, own in rows.items()}
            self.keep_only(kept)

    def keep_only(self, kept: np.ndarray) -> None:
        """The other rows are not counted anywhere."""
        self.positions = self.positions[kept]
        self.cells = {key: self._cells(old.name, old.series[kept]) for key, old in self.cells.items()}
        self.label = self.label and self._cells(self.label.name, self.label.series[kept])

    def take_labels(self, typed: Callable[[Cells, Marks], Column]) -> tuple[Column, Origin]:
        """Type the label, and remove the rows without one. Classes leave the columns, and a number stays among them."""
        cells = self.label or self.cells.pop(column_key(self.find(self.options.label or "", "⟦label⟧").name))
        self._refuse_repeated_header(cells)
        labels = typed(cells, self.marks(() if self.options.has_classes else [cells, *self.cells_read()]))
        labelled = ~labels.missing()
        if not labelled.any():
            lack = " with a label" * bool(len(labelled))
            self.note_no_row_is_left(InputError(f"the table has no rows{lack}. Export it again, or leave it out."))
        if self.options.time is not None:
            labelled &= ~self.as_numbers(self.options.time, "⟦time⟧").missing()
        kept = self._listed(cells.name, labels) & labelled if self.options.negative else labelled
        self.label = None
        self.cells |= {} if self.options.has_classes else {column_key(cells.name): cells}
        self.leave_out({"unlabelled_rows": ~labelled, "unlisted_rows": labelled & ~kept})
        if self.choice is not None:  # such rows are often notes or totals, and no study has had a say in them
            kept = ~(labels.missing() & self._is_blank_as_written(cells))
            if not kept.all():
                self.keep_only(kept)
        self.label = cells
        origin = Origin(
            form=self.raw.form,
            label=cells.name,
            positional=self.raw.positional and self.raw.in_memory and not self._used and self.options.has_classes,
            text_labels=self.raw.in_memory and bool(kept.any()) and isinstance(cells.series.iloc[np.argmax(kept)], str),
        )
        return labels.take(np.flatnonzero(kept)), origin

    def _is_blank_as_written(self, cells: Cells) -> np.ndarray:
        written = self.as_written.get(column_key(cells.name))
        series = cells.series if written is None or self._given_labels is not None else written.iloc[self.positions]
        if series.dtype.kind in "iuf":
            return series.isna().to_numpy()
        return replace(self._cells(cells.name, series), missing=USUAL_MISSING).text.missing()

    def cells_read(self) -> list[Cells]:
        return [cells for cells in self.cells.values() if self.is_read(cells.name)]

    def as_numbers(self, name: str, setting: str) -> Column:
        try:
            return self.find(name, setting).as_numbers(self.marks(self.cells_read()))
        except InputError as error:
            raise error.at(f"{setting} needs numbers") from None

    def _listed(self, label: str, labels: Column) -> np.ndarray:
        key = self.options.level_key(label)
        known = {key(tidy(value)) for value in (*self.options.positive, *self.options.negative)}
        rows = np.array([*(key(name) in known for name in labels.levels or ()), False])[labels.values]
        if self.are_few(rows) and not self.are_few(~rows & ~labels.missing()):
            hardly = "" if self.choice is None else ", or hardly any"
            raise InputError(
                f"no value of {quoted(label)} is in ⟦positive⟧ or ⟦negative⟧{hardly}. Correct them, or use ⟦recode⟧.",
                f"It holds {listed(labels.counts())}.",
            )
        return rows

    def patient_numbers(self) -> np.ndarray | None:
        """As in `Table`, for the rows that are left. It is for use before `take_groups`."""
        if self.declared_patients is not None:
            return self.declared_patients[self.positions]
        if self.options.group is None:
            return None
        return self.find(self.options.group, "⟦group⟧").text.values + 1  # a gap is refused later

    def take_groups(self) -> np.ndarray | None:
        """A number for each row's patient. The column's own values go no further."""
        if self.options.group is None:
            return None
        cells = self.cells.pop(column_key(self.find(self.options.group, "⟦group⟧").name))
        if (unnamed := cells.text.values < 0).any():
            raise cells.refusal(
                f"names no patient on {cells.where(unnamed)}, and ⟦group⟧ needs one in every row. Fill it in, also "
                "where it repeats the row above."
            )
        keys = [level_key(name) if "." in name and name.rstrip("0")[-1] == "." else name for name in cells.spellings]
        return pd.factorize(np.array(keys, object))[0][cells.text.values]

    def _set_apart_given_labels(self) -> None:
        labels = given_labels(self._source, self._given_labels, len(self.raw.cells[0]) if self.raw.cells else 0)
        self.label = self._cells(self.options.label or "label", labels)
        twin = None if self.raw.positional else self.cells.get(column_key(self.label.name))
        if twin is not None and (twin.name == self.options.label or repeats_labels(twin, labels)):
            del self.cells[column_key(twin.name)]

    def _refuse_repeated_header(self, label: Cells) -> None:
        """Exports that were joined, or printed page by page, have it."""
        if self.raw.positional or label.stored_as_numbers or label.name not in label.spellings:
            return
        rows = label.text.values == label.spellings.index(label.name)
        if all(spelling(cells.series.iloc[np.argmax(rows)]) == cells.name for cells in self.cells.values()):
            raise InputError(f"{label.where(rows)} repeats the header. Remove it.")
