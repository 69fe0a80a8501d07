"""Scoring a model on a table that took no part in its training."""

import os
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.engines.local_sites import TEST
from dsml_flower.errors import InputError
from dsml_flower.models.model import Model
from dsml_flower.models.scoring import score
from dsml_flower.models.tally import Tally, tally
from dsml_flower.study.settings import Study
from dsml_flower.tables.names import folded_key
from dsml_flower.tables.reading import read_like
from dsml_flower.tables.schema import Schema, unseen_lines
from dsml_flower.tables.table import Table
from dsml_flower.text import counted, listed

Held = list[tuple[str | None, Table]]  # rows to score, with the site whose baseline applies to them


class TestRows(NamedTuple):
    held: Held
    notes: list[str]
    warnings: list[str]


def is_a_site(test: Any, sources: Mapping[str, Any]) -> bool:
    if isinstance(test, str | PathLike):
        return os.path.realpath(test) in [
            os.path.realpath(s) for s in sources.values() if isinstance(s, str | PathLike)
        ]
    return any(test is source for source in sources.values())


def read_test_rows(test: Any, schema: Schema, study: Study, sites: list[str]) -> TestRows:
    try:
        table = read_like(test, schema, study.file_format(TEST), labelled=True)[0]
        y, values = schema.encode_labels(table), listed(table.label_column().counts())
        if (y < 0).all():
            raise InputError(
                f"none of its labels is a class of the sites': {listed(schema.classes)}.", f"It holds {values}."
            )
    except InputError as error:
        raise error.at("The test file" + (f" ({fspath(test)})" if isinstance(test, str | PathLike) else "")) from None
    notes, warnings = unseen_lines(schema.encode(table)[1]) + table.origin.left_out(), []
    if strangers := int(np.sum(y < 0)):
        warnings.append(f"the class of {counted(strangers, 'row')} is at no site, and they count as wrong.")
    if schema.options.positive and not y.any():
        warnings.append(f"--positive matches none of its labels, which are {values}.")
    held: Held = _by_site(test, table, schema, study, sites) if study.site_intercepts else [(None, table)]
    if study.site_intercepts and (unplaced := sum(rows.rows for site, rows in held if site is None)):
        notes.append(f"{counted(unplaced, 'row')} named no site in a --site-column, and took the median baseline.")
    return TestRows(held, *([f"The test file: {line}" for line in lines] for lines in (notes, warnings)))


def _by_site(test: Any, table: Table, schema: Schema, study: Study, sites: list[str]) -> Held:
    if study.site_column is None:
        return [(None, table)]
    try:
        _, kept = read_like(test, schema, study.file_format(TEST), labelled=True, keep=(study.site_column,))
    except InputError:  # the rest of the file has been read already, so it only lacks that column
        return [(None, table)]
    known = {folded_key(site): site for site in sites} | {site: site for site in sites}
    owners = [known.get(cell.strip()) or known.get(folded_key(cell.strip())) for cell in kept[study.site_column]]
    return [(site, table.take(np.flatnonzero(np.array(owners, object) == site))) for site in dict.fromkeys(owners)]


def tallies_of(model: Model, held: Held, classes: tuple[str, ...]) -> list[Tally]:
    schema, predictor = model._schema, model._predictor
    probabilities = predictor.gives_probabilities
    return [
        tally(*score(predictor.at_site(site), schema, rows, classes), probabilities=probabilities)
        for site, rows in held
    ]
