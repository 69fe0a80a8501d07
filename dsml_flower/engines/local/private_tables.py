"""The simulated sites' tables in a private study. Which sites there are must not depend on the rows either."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local.local_sites import read_sites, split_sites
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.support.text import check_site_name, listed, printable, quoted
from dsml_flower.tables.names import column_key
from dsml_flower.tables.private.schema import public_schema
from dsml_flower.tables.rows.splitting import MAX_SITES, dealt
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


def private_tables(sources: Mapping[str, Any], study: Study, policy: Policy) -> dict[str, Table]:
    """Return each site's table. Any may be empty."""
    if study.sites is not None and not 1 <= study.sites <= MAX_SITES:
        raise InputError(f"⟦sites⟧ must be between 1 and {MAX_SITES:,}.")
    names = () if study.site_column is None else _stated_sites(study, study.site_column)
    given = read_sites(sources, study, policy)
    if study.sites is None and study.site_column is None:
        return given
    (table,) = given.values()
    if study.sites is None:
        return _split_by_column(table, study, names)
    if study.skew_used is not None and table.patients() >= study.sites:
        return split_sites(given, study)
    return _dealt_in_turn(table, study.sites)


def warn_of_doubts(given: Mapping[str, Table]) -> None:
    """Tell whoever holds the files which of them are doubtful. It is in no report, and has no cell and no count."""
    doubtful = [name for name, table in given.items() if table.doubts]
    if doubtful:
        log.warning(
            "The reading of %s is in doubt: many cells may be outside ⟦bounds⟧ or ⟦levels⟧, few rows usable, or a "
            "patient's rows not kept together. For the details, run dsml-flower check with the same settings.",
            listed(doubtful),
        )


def schema_of(tables: Mapping[str, Table], study: Study) -> Schema:
    """Return the schema that the study will have, where all tables are at hand."""
    names = {column_key(name): name for table in tables.values() for name in table.origin.offered}
    return public_schema(study.column_options(), list(names.values()))


def _stated_sites(study: Study, column: str) -> tuple[str, ...]:
    options = study.column_options()
    if options.names_as_variable(column):
        raise InputError(f"With ⟦epsilon⟧, the ⟦site_column⟧ {quoted(column)} cannot be in ⟦formula⟧, or be ⟦by⟧.")
    names = options.levels_of(column)
    if not names:
        raise InputError(
            "With ⟦epsilon⟧, the sites' names cannot be taken from the rows. List them, as in "
            f"⟦levels={printable(column)}=leeds,bern⟧."
        )
    for name in names:
        check_site_name(name)
    return names


def _split_by_column(table: Table, study: Study, sites: tuple[str, ...]) -> dict[str, Table]:
    """Return a table for each of the stated sites. A row that names none of them is left out."""
    name = study.site_column or ""
    column = table.column(name)
    key = study.column_options().level_key(name)
    others = {other: values for other, values in table.columns.items() if column_key(other) != column_key(name)}
    table = replace(table, columns=others)
    tables = {}
    for site in sites:
        codes = [code for code, level in enumerate(column.levels or ()) if key(level) == key(site)]
        tables[site] = table.take(np.flatnonzero(np.isin(column.values, codes)))
    return tables


def _dealt_in_turn(table: Table, n_sites: int) -> dict[str, Table]:
    """Deal whole patients to the sites. Only totals over all sites are seen, and no way of dealing changes those."""
    patients = np.arange(table.n_rows) if table.patient_numbers is None else table.patient_numbers
    return dealt(table, patients % n_sites, n_sites)
