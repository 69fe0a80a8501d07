"""The steps of `check` that are those of a private study. It has no columns to agree, and needs no file."""

from collections.abc import Mapping
from typing import NamedTuple

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.engines.local.private_tables import private_tables
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.private.opening import shared_columns
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.schema import public_schema
from dsml_flower.tables.private.settings import parse_bounds
from dsml_flower.tables.rows.splitting import MAX_SITES
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class Planned(NamedTuple):
    """A private study that could run, with its size as far as the files and the settings tell it."""

    analysis: Analysis
    schema: Schema
    n_patients: int
    n_sites: int | None


def doubts_about(tables: Mapping[str, Table]) -> list[Notice]:
    """Return what the reading has to tell each table's owner. In the study itself, none of it leaves the site."""
    return [
        Notice.about([site], f"Site {quoted(site)}: {doubt}")
        for site, table in tables.items()
        for doubt in table.doubts
    ]


def tables_of_sites(given: dict[str, Table], study: Study, has_site_files: bool) -> dict[str, Table]:
    """Return `given` itself, unless it is one plain file that is to be split."""
    if len(given) != 1 or has_site_files or (study.sites is None and study.site_column is None):
        return given
    return private_tables(given, study, policy_of(study))


def planned(study: Study, tables: Mapping[str, Table], has_site_files: bool) -> Planned:
    """Return the study with its schema, or raise with all the bounds and levels that it lacks."""
    if study.sites is not None and not 1 <= study.sites <= MAX_SITES:
        raise InputError(f"⟦sites⟧ must be between 1 and {MAX_SITES:,}.")
    options = study.column_options()
    names = shared_columns({site: table.origin.offered for site, table in tables.items()}) or _named_columns(options)
    expected = study.expected()
    n_sites = len(expected) if isinstance(expected, tuple) else expected
    if n_sites is None and len(tables) > int(has_site_files):  # One site.toml says nothing of the others.
        n_sites = len(tables)
    if n_sites is None and study.site_column is not None:
        n_sites = len(options.levels_of(study.site_column)) or None
    n_patients = sum(table.patients() for table in tables.values())
    return Planned(analysis_of(study), public_schema(options, names), n_patients, n_sites)


def _named_columns(options: ColumnOptions) -> list[str]:
    """Return the columns that the settings name, which stand for a file's where there is none."""
    names = [options.label, *(name for _, name in options.used_columns()), *options.named_columns()]
    names += parse_bounds(options.bounds)
    return list({column_key(name): name for name in names if name}.values())
