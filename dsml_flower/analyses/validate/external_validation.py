"""Scoring a model on a table that took no part in its training."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.engines.local.local_sites import TEST, options_for_reading
from dsml_flower.engines.local.owner_warnings import copied_test_rows
from dsml_flower.evaluation.errors import error_measures, error_sums, is_centred
from dsml_flower.evaluation.measures import measures
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.scoring import score
from dsml_flower.models.tally import Tally, tally
from dsml_flower.report.contents import Measured
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.summary import is_positive
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.design import filled_in
from dsml_flower.tables.names import column_key, level_key, site_among
from dsml_flower.tables.reading import read_like, read_table
from dsml_flower.tables.rows.splitting import split_by_column
from dsml_flower.tables.rows.usable_rows import complete_cases, complete_rows
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

Held = list[tuple[str | None, Table]]  # rows to score, with the site whose baseline applies to them


class TestRows(NamedTuple):
    held: Held
    notes: list[str]
    warnings: dict[str, str]  # as a report gives each, and as the file's owner sees it


def is_a_site(test: Any, sources: Mapping[str, Any]) -> bool:
    if isinstance(test, str | PathLike):
        return os.path.realpath(test) in [
            os.path.realpath(s) for s in sources.values() if isinstance(s, str | PathLike)
        ]
    return any(test is source for source in sources.values())


def read_test_rows(
    test: Any, schema: Schema, study: Study, sites: list[str], training: Mapping[str, Table], sources: Mapping[str, Any]
) -> TestRows:
    schema = replace(schema, options=replace(schema.options, site=TEST))
    if schema.outcome.kind != "classes":
        return _of_another_family(test, schema, study, sites, training)
    try:
        whole = read_like(test, schema, study.file_format(TEST), labelled=True)[0]
        _require_same_condition(whole, training, schema)
        table = complete_cases(whole) if schema.options.complete_cases else whole
        y, values = schema.encode_outcome(table), listed(table.label_column().counts())
        if (y < 0).all():
            raise InputError(
                f"none of its labels is a class of the sites': {listed(schema.outcome.names)}.", f"It holds {values}."
            )
    except InputError as error:
        raise error.at(_place_of(test)) from None
    notes, warnings = filled_in(schema.design, table) + table.origin.left_out(), copied_test_rows(table, training)
    if strangers := int(np.sum(y < 0)):
        warnings.append(
            f"the class of {counted(strangers, 'row')} is at no site, and they count as wrong. If "
            f"{quoted(schema.outcome.column)} is coded differently there, use ⟦recode={TEST}:COL:OLD=NEW⟧."
        )
    warnings += _odd_labels(table, y, schema, training)
    if study.group is not None and training:
        warnings += _shared_patients(test, schema, study, sources)
    baselines = study.to_settings().get("site-intercepts")
    held: Held = [(None, table)]
    if baselines and study.site_column is not None:
        owners = _owners(test, schema, study, sites)[complete_rows(whole) if schema.options.complete_cases else ...]
        held = [(site, table.take(np.flatnonzero(owners == site))) for site in dict.fromkeys(owners)]
    if baselines and (unplaced := sum(rows.rows for site, rows in held if site is None)):
        notes.append(f"{counted(unplaced, 'row')} named no site in a ⟦site_column⟧, and took the median baseline.")
    return _told(table, held, notes, warnings)


def _require_same_condition(test: Table, training: Mapping[str, Table], schema: Schema) -> None:
    """In a file with other codes or units, the study's condition would choose other patients."""
    conditions = {site: table.origin.condition for site, table in training.items()}
    if condition_problems(conditions, schema.options):
        return  # the sites differ among themselves, which the study itself will report
    name = TEST if TEST not in conditions else f"{TEST} file"
    if problems := condition_problems(conditions | {name: test.origin.condition}, schema.options):
        raise InputError(" ".join(problems))


def _place_of(test: Any) -> str:
    return "The test file" + (f" ({fspath(test)})" if isinstance(test, str | PathLike) else "")


def _of_another_family(
    test: Any, schema: Schema, study: Study, sites: list[str], training: Mapping[str, Table]
) -> TestRows:
    """They need the outcome, its time and its exposure too, so they are read as a site's are."""
    plain, design = [one for one in schema.design.predictors if one.source is None], schema.for_prediction().design
    options = replace(
        options_for_reading(study),
        **dict.fromkeys(("weights", "group", "against", "cohort")),  # type: ignore[arg-type]
        site=TEST,
        recode=schema.model_options().recode,
        columns=tuple(design.columns),
        numeric=tuple(one.name for one in plain if one.levels is None),
    )
    options = replace(
        options, categorical=(*options.categorical, *(one.name for one in plain if one.levels is not None))
    )
    try:
        table = read_table(test, options, study.file_format(TEST))
        _require_same_condition(table, training, schema)
        notes = filled_in(schema.design, table) + table.origin.left_out()
    except InputError as error:
        raise error.at(_place_of(test)) from None
    if study.group is not None:  # the test file was read without it, and the advice to give it would be idle
        table = replace(table, findings=tuple(finding for finding in table.findings if finding.kind != "patient"))
    column = next((name for name in table.columns if column_key(name) == column_key(study.site_column or "")), None)
    by_site = {None: table} if column is None else split_by_column(table, column, options)
    held = [(site and site_among(site, sites), rows) for site, rows in by_site.items()]
    if study.to_settings().get("site-intercepts") and any(site is None for site, _ in held):
        notes.append("Rows that named no site in a ⟦site_column⟧ took the median baseline.")
    return _told(table, held, notes, copied_test_rows(table, training))


def _told(table: Table, held: Held, notes: list[str], warnings: list[str]) -> TestRows:
    public, in_full = file_warnings(finding.public() for finding in table.findings), file_warnings(table.findings)
    told = zip([*public, *warnings], [*in_full, *warnings], strict=True)
    return TestRows(held, list(map(_about_test, notes)), {_about_test(a): _about_test(b) for a, b in told})


def matched_in_test(tables: Mapping[str, Table], rows: TestRows) -> dict[str, Table]:
    """A setting that only the test file needs has not been given in vain."""
    idle = rows.held[0][1].origin.unmatched
    origins = {
        site: replace(one.origin, unmatched=tuple(set(idle) & set(one.origin.unmatched)))
        for site, one in tables.items()
    }
    return {site: replace(table, origin=origins[site]) for site, table in tables.items()}


def _shared_patients(test: Any, schema: Schema, study: Study, sources: Mapping[str, Any]) -> list[str]:
    kept = tuple(filter(None, [study.group, study.site_column]))

    def patients(site: str, source: Any) -> set[tuple[str, ...]]:
        own = replace(schema, options=replace(schema.options, site=site))
        with suppress(InputError):  # a test file need not name its patients
            cells = read_like(source, own, study.file_format(site), labelled=True, keep=kept)[1].values()
            return {tuple(map(level_key, row)) for row in zip(*cells, strict=True)}
        return set()

    tested = patients(TEST, test)
    shared = tested and tested & set().union(*starmap(patients, sources.items()))
    told = (
        f"{len(shared):,} of its {len(tested):,} values of {quoted(kept[0])} are in the training rows too. If they "
        "are the same patients, its scores are too good."
    )
    return [told] * bool(shared)


def _about_test(sentence: str) -> str:
    return f"The test file: {sentence}"


def _odd_labels(table: Table, y: np.ndarray, schema: Schema, training: Mapping[str, Table]) -> list[str]:
    """--positive makes a control of any value, so a test file's other coding would pass unseen."""
    options, key, values = (
        schema.options,
        schema.options.level_key(schema.outcome.column),
        table.label_column().counts(),
    )
    if not options.positive:
        return []
    if not y.any():
        return [f"⟦positive⟧ matches none of its labels, which are {listed(values)}."]
    known = {key(name) for one in training.values() for name in one.label_column().counts()}
    new = [name for name in values if key(name) not in known and not is_positive(name, options, schema.outcome.column)]
    remedy = f"Use ⟦recode={TEST}:COL:OLD=NEW⟧, or ⟦negative⟧."
    told = f"no site has {listed(new)} in {quoted(schema.outcome.column)}, and those rows were made controls. {remedy}"
    return [told] * bool(new and known and not options.negative)


def _owners(test: Any, schema: Schema, study: Study, sites: list[str]) -> np.ndarray:
    column = study.site_column or ""
    try:
        _, kept = read_like(test, schema, study.file_format(TEST), labelled=True, keep=(column,))
    except InputError:  # the rest of the file has been read already, so it only lacks that column
        return np.full(read_like(test, schema, study.file_format(TEST), labelled=True)[0].rows, None)
    known = {cell: site_among(cell.strip(), sites) for cell in set(kept[column])}
    return np.array([known[cell] for cell in kept[column]], object)


def tallies_of(model: Model, held: Held, classes: tuple[str, ...]) -> list[Tally]:
    schema, predictor = model._schema, model._predictor
    probabilities = predictor.gives_probabilities
    return [
        tally(*score(predictor.at_site(site), schema, rows, classes), probabilities=probabilities)
        for site, rows in held
    ]


def measured_on(model: Model, held: Held, event: int) -> Measured:
    schema, predictor = model._schema, model._predictor
    if schema.outcome.kind == "classes":
        scores = measures(tallies := tallies_of(model, held, schema.outcome.names), cut_of(predictor), event)
        return scores if len(tallies) > 1 else replace(scores, auc_within_sites=None)
    linear = [(rows, predictor.at_site(site).decision(schema.design.encode(rows)[0])) for site, rows in held]
    count = sum(rows.rows for _, rows in held)
    centre = float(schema.encode_outcome(held[0][1]).mean()) if is_centred(schema.family) else 0.0
    unit = (centre, 1.0)
    return error_measures(schema.family, error_sums(schema, linear, unit), count, unit, False)
