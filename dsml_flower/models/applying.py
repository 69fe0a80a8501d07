"""A model and new rows: what is done to them, and what their owner should know."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.models.predictors import Predictor
from dsml_flower.models.shares import Shares
from dsml_flower.models.site_effects import MixedLinear
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import UNKNOWN_LEVEL
from dsml_flower.support.text import counted, listed, nearest, printable, quoted
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.filling import filled_in
from dsml_flower.tables.formula.strata import strata_of
from dsml_flower.tables.names import column_key, site_among
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.recodes import sites_in


class Prepared(NamedTuple):
    """New rows that are ready to be predicted."""

    predictor: Predictor  # It has the chosen site's baseline.
    X: np.ndarray
    kept: dict[str, list[str]]  # The cells of the columns that are copied to the output.
    notes: list[str]
    warnings: list[str]
    exposure: np.ndarray | None
    strata: np.ndarray


class Remarks:
    """The notes and warnings that are gathered for the user of a model."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []


def baselines_of(predictor: Predictor) -> list[str]:
    """Return the sites for which the predictor has a baseline."""
    return predictor.plain.baseline_sites


def note_without_site(predictor: Predictor) -> str:
    """Say what stands in for a site's own baseline, where none was chosen."""
    if isinstance(predictor.plain, MixedLinear):
        return "The random effects were set to 0, as for a typical site. Choose one site's with ⟦site⟧."
    return "The sites' median baseline was used. Choose one site's with ⟦site⟧."


def sites_with_recodes(options: ColumnOptions) -> list[str]:
    """Return the sites that have recodes of their own. The study's test file is no site."""
    return [name for name in sites_in(options.recode) if name != "test"]


def amounts(schema: Schema, rows: Prepared) -> dict[str, np.ndarray]:
    """Return the `prediction` of a model without classes, and what it is made of."""
    return schema.family.predictions(rows.predictor.decision(rows.X), rows.exposure)


def shares_of(schema: Schema, rows: Prepared) -> Shares:
    """Return each column's share of each row's score. Refuse a model whose score is no sum over its columns."""
    plain = rows.predictor.plain
    shares = plain.column_shares(schema.design, rows.X)
    if shares is None:
        raise InputError(
            f"The score of this {plain.noun}, of the kind {quoted(plain.kind)}, is no sum over its columns, so they "
            "have no shares. Those of ⟦strategy=additive⟧ and of a linear model have."
        )
    return shares


def prepare(
    schema: Schema,
    predictor: Predictor,
    source: Any,
    file_format: FileFormat,
    *,
    site: str | None,
    keep: tuple[str, ...] = (),
    own: ColumnOptions | None = None,
) -> Prepared:
    """Read and encode new rows as the training rows were.

    `own` has the `missing`, `not_missing` and `recode` that were given for this file alone.
    """
    from dsml_flower.tables.new_rows import read_like  # A site that only stores the model needs no pandas.

    file_options = own or ColumnOptions()
    options = schema.options
    baselines = baselines_of(predictor)
    if site is not None and (baselines or sites_in(options.recode)):
        site = site_among(site, baselines) or site
        options = replace(options.with_plain_site_terms(), site=site, site_column=None)
    predictor = predictor.at_site(site)
    reading_schema = replace(schema, options=_with_file_options(options, file_options))
    table, kept = read_like(source, reading_schema, file_format, keep=keep)

    remarks = Remarks()
    remarks.warnings += file_warnings(table.findings)
    remarks.warnings += _unused_setting_warnings(file_options, schema, table)
    if baselines and site is None:
        remarks.notes.append(note_without_site(predictor))
    _remark_on_site(remarks, schema.options, table, site, has_baselines=bool(baselines))
    _remark_on_baseline(remarks, predictor.plain)
    exposure = _usable_exposure(remarks, options, table)
    _remark_on_rows(remarks, schema, predictor.plain, table)
    X = predictor.matrix_of(schema.design, table)
    return Prepared(predictor, X, kept, remarks.notes, remarks.warnings, exposure, strata_of(table, schema))


def _with_file_options(options: ColumnOptions, file_options: ColumnOptions) -> ColumnOptions:
    return replace(
        options,
        missing=options.missing + file_options.missing,
        not_missing=options.not_missing + file_options.not_missing,
        site_recode=options.site_recode + file_options.recode,
    )


def _unused_setting_warnings(file_options: ColumnOptions, schema: Schema, table: Table) -> list[str]:
    """Return a warning for each setting of this file that changed no cell that the model reads."""
    every_column = ""  # A setting that names no column holds for all.
    needed = {column_key(name) for name in (every_column, *schema.for_prediction().design.columns)}
    warnings = []
    for setting, column in file_options.valued_settings().items():
        if setting in table.origin.unmatched or column_key(column) not in needed:
            warnings.append(f"{printable(setting)} matched no cell.")
    return warnings


def _remark_on_site(
    remarks: Remarks, options: ColumnOptions, table: Table, site: str | None, *, has_baselines: bool
) -> None:
    """Say what follows from naming no site, or one for which the model has no recodes."""
    recoded = sites_with_recodes(options) if options.site is None else []
    if site is None:
        if recoded and not table.origin.by_site:
            remarks.notes.append(
                f"The recodes of {listed(recoded)} were not applied. For the file of such a site, use ⟦site⟧."
            )
    elif recoded and not has_baselines and site_among(site, recoded) is None:
        suggestion = nearest(site, recoded)
        text = f"The model has recodes for {listed(recoded)}, and none for {quoted(site)}.{suggestion}"
        if suggestion:  # The name is probably misspelt.
            remarks.warnings.append(text)
        else:
            remarks.notes.append(text)


def _remark_on_baseline(remarks: Remarks, plain: Predictor) -> None:
    """Say if the chosen site's baseline is not an estimate from that site's rows."""
    if plain.guessed_site is not None:
        remarks.warnings.append(
            f"Site {quoted(plain.guessed_site)} lacked an outcome in training, so its baseline is not estimable, and "
            "these risks rest on a guess."
        )
    if plain.withholding_site is not None:
        remarks.notes.append(
            f"Site {quoted(plain.withholding_site)} withheld its baseline, so a new site's was used. The site's own "
            "copy of the model has its own."
        )


def _usable_exposure(remarks: Remarks, options: ColumnOptions, table: Table) -> np.ndarray | None:
    """Return each row's exposure, with NaN and a warning where it is missing or negative."""
    if options.exposure is None:
        return None
    exposure = table.column(options.exposure).values
    is_usable = exposure >= 0
    n_unusable = int(np.sum(~is_usable))
    if n_unusable == 0:
        return exposure
    remarks.warnings.append(f"{counted(n_unusable, 'row')} got no expected count: the exposure is missing or negative.")
    return np.where(is_usable, exposure, np.nan)


def _remark_on_rows(remarks: Remarks, schema: Schema, plain: Predictor, table: Table) -> None:
    """Say how these rows differ from the training rows, and what was filled in."""
    where = schema.options.where
    if where is not None:
        remarks.notes.append(f"The model was fitted to the rows where {printable(where)}. Every row here is predicted.")
    filling_notes = filled_in(schema.design, table, plain.gap_filling)
    remarks.notes += [note.text for note in filling_notes]
    has_unknown_levels = any(note.code == UNKNOWN_LEVEL for note in filling_notes)
    if has_unknown_levels and plain.gap_filling.unknown_level_note is not None:
        remarks.notes.append(plain.gap_filling.unknown_level_note)
    elif has_unknown_levels and schema.options.impute is not None:
        remarks.notes.append("To this model, none of the known categories has about the mean of their main effects.")
    elif plain.is_regression and schema.design.terms and has_unknown_levels:
        remarks.notes.append(
            "To a regression without a penalty, none of the known categories is the same as the reference level."
        )
