"""A model and new rows: what is done to them, and what their owner should know."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.models.predictors import Linear, Predictor
from dsml_flower.support.text import counted, listed, nearest, printable, quoted
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.design import filled_in
from dsml_flower.tables.names import column_key, site_among
from dsml_flower.tables.options import ColumnOptions, FileFormat
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing.recodes import sites_in

MEDIAN = "The sites' median baseline was used. Choose one site's with ⟦site⟧."


class Prepared(NamedTuple):
    predictor: Predictor  # with the site's baseline
    X: np.ndarray
    kept: dict[str, list[str]]
    notes: list[str]
    warnings: list[str]
    exposure: np.ndarray | None


def baselines_of(predictor: Predictor) -> list[str]:
    return list(plain.site_intercepts) if isinstance(plain := predictor.plain, Linear) else []


def amounts(schema: Schema, rows: Prepared) -> dict[str, np.ndarray]:
    """The `prediction` of a model without classes, and what it is made of."""
    return schema.family.predictions(rows.predictor.decision(rows.X), rows.exposure)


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
    """`own` has this file's `missing`, `not_missing` and `recode`."""
    from dsml_flower.tables.reading import read_like  # a site that only stores the model needs no pandas

    options, own = schema.options, own or ColumnOptions()
    baselines = baselines_of(predictor)
    recoded = [name for name in sites_in(options.recode) if name != "test"] if options.site is None else []
    notes = [MEDIAN] * bool(baselines and site is None)
    if site is not None and (baselines or sites_in(options.recode)):
        site = site_among(site, baselines) or site
        options = replace(options, site=site, site_column=None)
    predictor = predictor.at_site(site)
    both = replace(
        options,
        missing=options.missing + own.missing,
        not_missing=options.not_missing + own.not_missing,
        site_recode=options.site_recode + own.recode,
    )
    table, kept = read_like(source, replace(schema, options=both), file_format, keep=keep)
    if site is None and recoded and not table.origin.by_site:
        notes.append(f"The recodes of {listed(recoded)} were not applied. For the file of such a site, use ⟦site⟧.")
    asked = own.valued_settings()
    needed = {column_key(name) for name in ("", *schema.for_prediction().design.columns)}
    idle = [
        flag for flag, column in asked.items() if flag in table.origin.unmatched or column_key(column) not in needed
    ]
    warnings = file_warnings(table.findings) + [f"{printable(flag)} matched no cell." for flag in idle]
    if site is not None and recoded and not baselines and site_among(site, recoded) is None:
        meant = nearest(site, recoded)
        (warnings if meant else notes).append(
            f"The model has recodes for {listed(recoded)}, and none for {quoted(site)}.{meant}"
        )
    if isinstance(plain := predictor.plain, Linear) and plain.guessed and not plain.site_intercepts:
        warnings.append(
            f"Site {quoted(plain.guessed[0])} lacked an outcome in training, so its baseline is not estimable, and "
            "these risks rest on a guess."
        )
    if isinstance(plain, Linear) and plain.withheld and not plain.site_intercepts:
        notes.append(
            f"Site {quoted(plain.withheld[0])} withheld its baseline, so a new site's was used. The site's own copy of "
            "the model has its own."
        )
    exposure = None if options.exposure is None else table.column(options.exposure).values
    if exposure is not None and (unusable := int(np.sum(~(exposure >= 0)))):
        warnings.append(f"{counted(unusable, 'row')} got no expected count: the exposure is missing or negative.")
        exposure = np.where(exposure >= 0, exposure, np.nan)
    if options.where is not None:
        notes.append(f"The model was fitted to the rows where {printable(options.where)}. Every row here is predicted.")
    notes += (filled := filled_in(schema.design, table))
    if isinstance(plain, Linear) and schema.design.terms and any("none of the known" in one for one in filled):
        notes.append(
            "To a regression without a penalty, none of the known categories is the same as the reference level."
        )
    return Prepared(predictor, schema.design.encode(table)[0], kept, notes, warnings, exposure)
