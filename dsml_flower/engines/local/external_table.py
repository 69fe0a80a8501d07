"""Reading a test file for a model, and saying what is doubtful in it. `fit` and `compare` both read theirs here.

A site's *baseline* is its own intercept, in a model that has one for each site. The study's *condition* is its `where`,
and its *group* is the column that names the patient.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.analyses.validate.external_validation import SiteTable
from dsml_flower.engines.local.local_sites import TEST, options_for_reading
from dsml_flower.engines.local.owner_warnings import copied_test_rows
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice, as_notices
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.summary import is_positive
from dsml_flower.tables.checks.findings import file_notices
from dsml_flower.tables.filling import BY_THE_DESIGN, Filling, filled_in
from dsml_flower.tables.names import column_key, level_key, site_among
from dsml_flower.tables.new_rows import read_like
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import split_by_column
from dsml_flower.tables.rows.usable_rows import complete_cases, complete_rows
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class ExternalRows(NamedTuple):
    """A test file, ready to be scored."""

    by_site: list[SiteTable]
    notes: list[Notice]
    warnings: list[Notice]


def is_a_site(test: Any, sources: Mapping[str, Any]) -> bool:
    """Return whether the test file or table is also one of the sites'."""
    if not isinstance(test, str | PathLike):
        return any(test is source for source in sources.values())
    paths = [os.path.realpath(source) for source in sources.values() if isinstance(source, str | PathLike)]
    return os.path.realpath(test) in paths


def read_test_rows(
    test: Any,
    schema: Schema,
    study: Study,
    sites: list[str],
    training: Mapping[str, Table],
    sources: Mapping[str, Any],
    filling: Filling = BY_THE_DESIGN,
) -> ExternalRows:
    """Read a labelled table for a model with this schema. `training` has the tables that it should not overlap."""
    reader_class = _ClassesReader if schema.outcome.kind == "classes" else _Reader
    reader = reader_class(test, _for_site(schema, TEST), study, sites, training, sources)
    try:
        table = reader.read()
        notes = filled_in(schema.design, table, filling) + as_notices(table.origin.left_out())
    except InputError as error:
        place = f"The test file ({fspath(test)})" if isinstance(test, str | PathLike) else "The test file"
        raise error.at(place) from None

    doubts = copied_test_rows(table, training) + reader.warnings(table)
    warnings = dict.fromkeys([*file_notices(table.findings), *as_notices(doubts)])

    by_site = reader.split(table)
    n_unplaced = sum(rows.table.n_rows for rows in by_site if rows.site is None)
    if reader.has_baselines and n_unplaced:
        notes.append(Notice(reader.note_on_unplaced(n_unplaced)))
    return ExternalRows(by_site, list(map(_about_test, notes)), list(map(_about_test, warnings)))


def matched_in_test(tables: Mapping[str, Table], test: ExternalRows) -> dict[str, Table]:
    """Return the tables, which no longer list as unmatched a setting that only the test file needs."""
    unmatched_in_test = set(test.by_site[0].table.origin.unmatched)
    matched = {}
    for site, table in tables.items():
        unmatched = tuple(unmatched_in_test & set(table.origin.unmatched))
        matched[site] = replace(table, origin=replace(table.origin, unmatched=unmatched))
    return matched


def _about_test(notice: Notice) -> Notice:
    return notice.opened_by("The test file: ")


def _for_site(schema: Schema, site: str) -> Schema:
    """Return the schema with which that site's recodes apply."""
    return replace(schema, options=replace(schema.options, site=site))


@dataclass
class _Reader:
    """Reads a test file as a site reads its table, so with the outcome's time and exposure too."""

    source: Any
    schema: Schema
    study: Study
    sites: list[str]
    training: Mapping[str, Table]
    training_sources: Mapping[str, Any]

    @property
    def has_baselines(self) -> bool:
        """Whether the model has an intercept for each site."""
        settings = self.study.to_settings()
        has_random_sites = any(term.column is None for term in self.schema.options.formulas().random)
        return bool(settings.get("site-intercepts") or (has_random_sites and settings.get("by-site")))

    def read(self) -> Table:
        """Return the rows to score."""
        table = read_table(self.source, self._options(), self.study.file_format(TEST))
        self.require_same_condition(table)
        if not self.schema.options.has_clusters:
            return table
        # The test file was read without the group, so the advice to give one would be idle.
        return replace(table, findings=tuple(finding for finding in table.findings if finding.kind != "patient"))

    def warnings(self, table: Table) -> list[str]:
        """Return the warnings that reading did not leave among the table's findings."""
        return []

    def split(self, table: Table) -> list[SiteTable]:
        """Return the rows by the site that the study's site column names, if the file has that column."""
        site_key = column_key(self.study.site_column or "")
        column = next((name for name in table.columns if column_key(name) == site_key), None)
        if column is None:
            return [SiteTable(None, table)]
        tables = split_by_column(table, column, self._options())
        return [SiteTable(site_among(name, self.sites), rows) for name, rows in tables.items()]

    def note_on_unplaced(self, n_rows: int) -> str:
        return "Rows that named no site in a ⟦site_column⟧ took a typical site's baseline."

    def require_same_condition(self, table: Table) -> None:
        """Refuse a file with other codes or units, in which the study's condition would choose other patients."""
        conditions = {site: rows.origin.condition for site, rows in self.training.items()}
        if condition_problems(conditions, self.schema.options):
            return  # The sites differ among themselves, which the study itself will report.
        name = f"{TEST} file" if TEST in conditions else TEST
        problems = condition_problems(conditions | {name: table.origin.condition}, self.schema.options)
        if problems:
            raise InputError(" ".join(problems))

    def _options(self) -> ColumnOptions:
        """Return the study's options for just the model's columns, each with the type that the model gave it."""
        options = options_for_reading(self.study)
        features = [feature for feature in self.schema.design.predictors if feature.source is None]
        return replace(
            options,
            weights=None,
            group=None,
            against=None,
            cohort=None,
            site=TEST,
            recode=self.schema.model_options().recode,
            bounds=self.schema.model_bounds(),
            columns=tuple(self.schema.for_prediction().design.columns),
            numeric=tuple(feature.name for feature in features if feature.levels is None),
            categorical=(*options.categorical, *(feature.name for feature in features if feature.levels is not None)),
        )


class _ClassesReader(_Reader):
    """Reads a test file as `predict` reads new rows, with the label beside them.

    So a file without column names takes the model's, and its cells are judged against the training rows'.
    """

    _before_gaps_were_dropped: Table

    def read(self) -> Table:
        table = read_like(self.source, self.schema, self.study.file_format(TEST), labelled=True)[0]
        self.require_same_condition(table)
        self._before_gaps_were_dropped = table
        if self.schema.options.complete_cases:
            table = complete_cases(table)
        if (self.schema.encode_outcome(table) < 0).all():
            raise InputError(
                f"none of its labels is a class of the sites': {listed(self.schema.outcome.names)}.",
                f"It holds {listed(table.label_column().counts())}.",
            )
        return table

    def warnings(self, table: Table) -> list[str]:
        y = self.schema.encode_outcome(table)
        return [*self._unknown_classes(y), *self._labels_made_controls(table, y), *self._shared_patients()]

    def split(self, table: Table) -> list[SiteTable]:
        column = self.study.site_column
        if column is None or not self.has_baselines:
            return [SiteTable(None, table)]
        try:
            cells = self._cells(TEST, self.source, (column,))[column]
        except InputError:  # The rest of the file has been read already, so it only lacks that column.
            return [SiteTable(None, table)]
        site_by_cell = {cell: site_among(cell.strip(), self.sites) for cell in set(cells)}
        site_of_row = np.array([site_by_cell[cell] for cell in cells], object)
        if self.schema.options.complete_cases:
            site_of_row = site_of_row[complete_rows(self._before_gaps_were_dropped)]
        return [SiteTable(site, table.take(np.flatnonzero(site_of_row == site))) for site in dict.fromkeys(site_of_row)]

    def note_on_unplaced(self, n_rows: int) -> str:
        return f"{counted(n_rows, 'row')} named no site in a ⟦site_column⟧, and took a typical site's baseline."

    def _cells(self, site: str, source: Any, columns: tuple[str, ...]) -> dict[str, list[str]]:
        """Return the text of some columns that are not the model's, in the rows that have a label."""
        schema = _for_site(self.schema, site)
        return read_like(source, schema, self.study.file_format(site), labelled=True, keep=columns)[1]

    def _unknown_classes(self, y: np.ndarray) -> list[str]:
        """Warn of the rows whose class the model lacks, for which `y` is negative."""
        n_unknown = int(np.sum(y < 0))
        if not n_unknown:
            return []
        return [
            f"the class of {counted(n_unknown, 'row')} is at no site, and they count as wrong. If "
            f"{quoted(self.schema.outcome.column)} is coded differently there, use ⟦recode={TEST}:COL:OLD=NEW⟧."
        ]

    def _labels_made_controls(self, table: Table, y: np.ndarray) -> list[str]:
        """Warn of labels that no site has. ⟦positive⟧ makes a control of any value, so they would pass unseen."""
        options = self.schema.options
        label = self.schema.outcome.column
        if not options.positive:
            return []
        values = table.label_column().counts()
        if not y.any():
            return [f"⟦positive⟧ matches none of its labels, which are {listed(values)}."]
        key = options.level_key(label)
        known = {key(value) for rows in self.training.values() for value in rows.label_column().counts()}
        new = [value for value in values if key(value) not in known and not is_positive(value, options, label)]
        if options.negative or not known or not new:
            return []
        return [
            f"no site has {listed(new)} in {quoted(label)}, and those rows were made controls. "
            f"Use ⟦recode={TEST}:COL:OLD=NEW⟧, or ⟦negative⟧."
        ]

    def _shared_patients(self) -> list[str]:
        """Warn of values of the study's group that are both in the test file and in the training rows."""
        group = self.study.group
        if group is None or not self.training:
            return []
        tested = self._patients(TEST, self.source, group)
        if not tested:
            return []
        shared: set[tuple[str, ...]] = set()
        for site, source in self.training_sources.items():
            shared |= tested & self._patients(site, source, group)
        if not shared:
            return []
        return [
            f"{len(shared):,} of its {len(tested):,} values of {quoted(group)} are in the training rows too. If they "
            "are the same patients, its scores are too good."
        ]

    def _patients(self, site: str, source: Any, group: str) -> set[tuple[str, ...]]:
        """Return a file's patients, each as its group and, if the study has a site column, its site."""
        columns = (group, self.study.site_column) if self.study.site_column else (group,)
        try:
            cells = self._cells(site, source, columns)
        except InputError:  # A test file need not name its patients.
            return set()
        return {tuple(map(level_key, row)) for row in zip(*cells.values(), strict=True)}
