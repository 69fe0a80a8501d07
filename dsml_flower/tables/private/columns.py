"""A source's columns by name, each read under the study's settings when it is first asked for."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, quoted
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, site_among
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.cells import Cells
from dsml_flower.tables.private.formats import read_source
from dsml_flower.tables.private.rules import Rules
from dsml_flower.tables.private.source import Naming
from dsml_flower.tables.read.value_labels import NO_VALUE
from dsml_flower.tables.typing.recodes import parse_recodes

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")  # As pandas, Arrow and R write it.


class Columns:
    """The named columns of a source. Its errors depend on the header and the settings alone."""

    def __init__(self, source: Any, options: ColumnOptions, file_format: FileFormat, naming: Naming) -> None:
        self.source = read_source(source, options, file_format, naming)
        self.n_rows = len(self.source.cells[0]) if self.source.cells else 0
        self._options = options
        self._stated_decimal = file_format.decimal
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.source.names):
            if not _UNNAMED.fullmatch(name):
                self._places.setdefault(column_key(name), []).append(place)
        self.names = [self.source.names[places[0]] for places in self._places.values()]
        self._read: dict[str, Cells] = {}

    def has(self, name: str) -> bool:
        return column_key(name) in self._places

    def require(self, name: str, setting: str) -> str:
        """Return the header's spelling of a column that a setting names. Refuse one that is absent, or there twice."""
        if not self.has(name):
            raise InputError(
                f"there is no column {quoted(name)}. Correct {setting}.",
                f"The columns are {listed(self.names)} ({self.source.form}).{nearest(name, self.names)}",
            )
        first, *others = self._places[column_key(name)]
        if others:
            raise InputError(f"the header names {quoted(name)} twice. Rename one, or leave both out with ⟦drop⟧.")
        return self.source.names[first]

    def __getitem__(self, name: str) -> Cells:
        """Return a column after the site's recodes, and then the study's."""
        if column_key(name) not in self._read:
            cells = self._cells(name, self._options)
            for entries in (self._options.site_recode, self._options.recode):
                cells = self._recoded(cells, entries)
            self._read[column_key(name)] = cells
        return self._read[column_key(name)]

    def without_the_study(self, name: str) -> Cells:
        """Return a column as the site's own settings read it. A study's could merge or divide its patients."""
        own = ColumnOptions(group=name, site_missing=self._options.site_missing)
        return self._recoded(self._cells(name, own), self._options.site_recode)

    def _cells(self, name: str, options: ColumnOptions) -> Cells:
        place = self._places[column_key(name)][0]
        name = self.source.names[place]
        labels = self.source.labels.get(name, {})
        real = [f"{name}={level}" for level in USUAL_MISSING.intersection(options.levels_of(name))]
        if real:  # A listed level, such as NA for North America, is a value.
            options = replace(options, not_missing=(*options.not_missing, *real))
        missing = options.missing_in(name)
        if options.bounds_of(name) is not None:  # 99 = "refused" is no age, though nobody declared it missing.
            missing |= {code for code, label in labels.items() if NO_VALUE.fullmatch(label)} - options.real_in(name)
        rules = Rules(
            missing=missing,
            bounds=options.bounds_of(name),
            decimal=self._stated_decimal,
            commas_separate=self.source.commas_separate,
            point_in_doubt=self.source.point_in_doubt,
            is_distinct=options.lists("distinct_levels", name),
            ignores_leading_zeros=options.lists("merge_levels", name),
            labels=labels,
        )
        return Cells.of(name, self.source.cells[place], rules)

    def _recoded(self, cells: Cells, entries: tuple[str, ...]) -> Cells:
        recodes = [recode for recode in parse_recodes(entries) if column_key(recode.column) == column_key(cells.name)]
        return cells.recoded(recodes, lambda site: self._rows_of_site(site, cells))

    def _rows_of_site(self, site: str, recoding: Cells) -> np.ndarray | bool:
        """Flag a site's rows. A single True or False stands for the whole table."""
        if self._options.site is not None and site_among(site, [self._options.site]):
            return True
        column = self._options.site_column
        if column is None or not self.has(column):
            return False
        sites = recoding if column_key(column) == column_key(recoding.name) else self[column]
        return sites.places_among([site]) == 0
