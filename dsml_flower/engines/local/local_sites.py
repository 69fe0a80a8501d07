"""Reading the simulated sites' tables. One person owns them all, so errors here may quote cells.

A table's `origin.kinds_in_file` is filled in only if it was read under a policy, which is how that is told below.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.local.local_cohort import recall_in_rehearsal
from dsml_flower.models.model import Model
from dsml_flower.site.cohorts.memory import memory_in
from dsml_flower.site.site import Site, simulated_site
from dsml_flower.site.site_file import read_patient_column
from dsml_flower.study.earlier_result import require_same_sites
from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import named_file
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.support.text import check_site_name, listed, nearest, quoted, sites_named
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import MAX_SITES, deal_all_to_first_site, split_at_random, split_by_column
from dsml_flower.tables.table import Table

TEST = "test"  # The test file's name in SITE=VALUE.
POLICY_FROM_PYTHON = "(a Policy was given in Python)"  # It stands in the place of a file's name.
_SECRET_BYTES = 32


def named_sources(sites: Any) -> dict[str, Any]:
    """Return each site's file or table by name, from a mapping, a list, or one table that is to be split."""
    named: dict[str, Any] = {}
    for key, source in _with_site_names(sites):
        name = str(key)
        check_site_name(name)
        if name in named:
            raise InputError(f"Two sites have the name {quoted(name)}. Give each its own, as in NAME=FILE.")
        named[name] = source
    if not named:
        raise InputError("There is no site. Give one file for each site, or one file with ⟦sites=N⟧.")
    return named


def _with_site_names(sites: Any) -> Iterable[tuple[Any, Any]]:
    """Pair each source with a name. In a list, a file is named as on the command line, and a table is numbered."""
    if isinstance(sites, Mapping):
        return sites.items()
    sources = sites if isinstance(sites, list) else [sites]
    n_digits = len(str(len(sources)))
    pairs: list[tuple[Any, Any]] = []
    for number, source in enumerate(sources, 1):
        if _is_a_file(source):
            pairs.append(named_file(fspath(source)))
        else:
            pairs.append((f"site-{number:0{n_digits}}", source))
    return pairs


def _is_a_file(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def with_names(source: Any, model: Model) -> Any:
    """Return the source, with the model's names for the columns of a bare `(X, y)`."""
    is_pair = isinstance(source, tuple) and len(source) == 2 and np.ndim(source[0]) == 2
    if not is_pair or hasattr(source[0], "columns"):
        return source
    X, y = source
    n_columns = np.shape(X)[1]
    if n_columns != len(model._schema.design.order):
        raise InputError(
            f"The array has {n_columns} columns without names. Give a data frame with {listed(model.columns)}."
        )
    return pd.DataFrame(X, columns=model.columns).infer_objects(), y


def place_of(site: str, source: Any) -> str:
    """Return how an error names a site and its file."""
    if _is_a_file(source):
        return f"Site {quoted(site)} ({fspath(source)})"
    return f"Site {quoted(site)}"


def _place_of_unsplit(source: Any) -> str:
    return f"The file {fspath(source)}" if _is_a_file(source) else "The table"


def _splits_one_table(study: Study) -> bool:
    return study.sites is not None or study.site_column is not None


def options_for_reading(study: Study) -> ColumnOptions:
    """Return the study's options, with the site column read as a category. Splitting the table takes it out."""
    options = study.column_options()
    if study.site_column is None:
        return options
    drop = tuple(name for name in options.drop if column_key(name) != column_key(study.site_column))
    return replace(options, categorical=(*options.categorical, study.site_column), drop=drop)


def rehearsed_patients(study: Study, policy: Policy, site: str) -> PatientSettings:
    """A rehearsal takes the patient column from the file that has its policy, and remembers under ⟦audit⟧."""
    # Studies that share their rows by ⟦required⟧ must share their sites too, whatever their outcomes.
    dealt_by_identity = study.sites is not None and bool(study.required)
    if policy is UNRESTRICTED:
        return PatientSettings(dealt_by_identity=dealt_by_identity)
    is_split = _splits_one_table(study)
    has_file = study.policy is not None and study.policy != POLICY_FROM_PYTHON
    return PatientSettings(
        column=read_patient_column(Path(study.policy or "")) if has_file else None,
        protected=True,
        dealt_by_identity=dealt_by_identity,
        memory=Path(study.audit) if study.audit and memory_in(Path(study.audit), policy) else None,
        recall=recall_in_rehearsal(study, None if is_split else site),
        table="" if is_split else site,
    )


def read_sites(
    sources: Mapping[str, Any], study: Study, policy: Policy = UNRESTRICTED, *, as_sites: bool = False
) -> dict[str, Table]:
    """Return the tables as they were given, before any split. Raise one error with all files' problems.

    With `as_sites`, each is read as a site with the policy would read it.
    """
    to_split = _splits_one_table(study)
    if to_split and len(sources) > 1:
        raise InputError(f"⟦sites⟧ and ⟦site_column⟧ split one file, and there are {len(sources)}: {listed(sources)}.")
    study.check_format_sites([*sources, TEST])
    options = options_for_reading(study)
    if not to_split:
        require_same_sites(study, sources)
    patients = {site: rehearsed_patients(study, policy, site) for site in sources}
    # Without a policy, the owner of a single table is told at once why none of its rows is left.
    is_for_a_site = as_sites and (policy is not UNRESTRICTED or len(sources) > 1)
    for_a_site = FAULTS_OF_THE_FILE.reading(policy) if is_for_a_site else None

    def read(site: str) -> Table | InputError:
        source = sources[site]
        if isinstance(source, Table):
            return source
        try:
            site_options = replace(options, site=site)
            return read_table(source, site_options, study.file_format(site), None, patients[site], for_a_site)
        except InputError as problem:
            return problem

    with cores.using(study.jobs or cores.available_cores()):
        results = _read_all(sources, read)
    problems = {site: result for site, result in results.items() if isinstance(result, InputError)}
    if problems:
        places = {
            site: _place_of_unsplit(sources[site]) if to_split else place_of(site, sources[site]) for site in problems
        }
        raise _as_one_error(problems, places)
    return {site: result for site, result in results.items() if isinstance(result, Table)}


def _read_all(sources: Mapping[str, Any], read: Callable[[str], Table | InputError]) -> dict[str, Table | InputError]:
    """Read each site's table, in the order of their names."""
    sites = sorted(sources)
    if any(map(_is_a_file, sources.values())):  # A file's reader has threads of its own.
        results = [read(site) for site in sites]
    else:
        results = list(cores.parallel_map(read, sites))
    return dict(zip(sites, results, strict=True))


def _as_one_error(problems: Mapping[str, InputError], places: Mapping[str, str]) -> InputError:
    """Join the sites' problems. One that all of several sites have, such as a misspelt column, is said once."""
    errors = [problem.at(places[site]) for site, problem in problems.items()]
    _, *others = problems
    if len(others) > 1 and len({problem.text for problem in problems.values()}) == 1:
        errors[1:] = [InputError(f"The same holds for {sites_named(others)}.")]
    is_a_measurement = any(isinstance(problem, LabelIsMeasurement) for problem in problems.values())
    return (LabelIsMeasurement if is_a_measurement else InputError).joined(errors)


def split_sites(tables: dict[str, Table], study: Study, *, with_emptied: bool = False) -> dict[str, Table]:
    """Split the one table into sites if the study asks for that, and otherwise return `tables` itself.

    With `with_emptied`, a site that the site column names stays even if all its rows were left out.
    """
    if not _splits_one_table(study):
        return tables
    (table,) = tables.values()
    if study.sites is None:
        column = _column_named(table, study.site_column or "", "site_column")
        options = study.column_options()
        return split_by_column(table, column, options, _emptied_sites(table, options) if with_emptied else ())
    # Under a policy, a table with no patient must behave as one with a few does.
    if table.origin.kinds_in_file and table.patients() < study.sites <= MAX_SITES:
        return deal_all_to_first_site(table, study.sites)
    return split_at_random(table, study.sites, study.skew_used, study.seed, _strata(table, study))


def _strata(table: Table, study: Study) -> Any:
    """Return what a random split shares out: "label", "quantity", or the column that ⟦skew_by⟧ names."""
    by = study.skew_by or "label"
    if by in ("label", "quantity"):
        return by
    if column_key(by) == column_key(study.label or "") and table.labels is not None:
        return "label"
    return table.columns[_column_named(table, by, "skew_by")]


def _emptied_sites(table: Table, options: ColumnOptions) -> list[str]:
    """Return the sites of which rows were left out.

    A condition on the site's name means to do without the others. But under a policy every site stays, as it would in
    a consortium.
    """
    chosen_by_name = column_key(options.site_column or "") in map(column_key, options.condition_columns())
    drops_sites_on_purpose = chosen_by_name and not table.origin.kinds_in_file
    emptied: list[str] = []
    for reason, sites in table.left_out.items():
        if not (drops_sites_on_purpose and reason == "outside_rows"):
            emptied += sites
    return emptied


def _column_named(table: Table, name: str, setting: str) -> str:
    """Return the table's own spelling of a column that a setting names."""
    spellings = {column_key(column): column for column in table.columns}
    key = column_key(name)
    if key not in spellings:
        raise InputError(f"There is no column {quoted(name)} for ⟦{setting}⟧.{nearest(key, table.columns)}")
    return spellings[key]


def agreement_of(tables: Mapping[str, Table], study: Study) -> Agreement:
    """Return what the first trip would find, where all tables are at hand."""
    options = study.column_options()
    return agree({site: summarise(table, options) for site, table in tables.items() if table.n_rows}, options)


def class_totals(agreement: Agreement) -> dict[str, int]:
    """Return the number of rows of each class over all sites."""
    by_site = agreement.class_counts.values()
    return {name: sum(counts[name] or 0 for counts in by_site) for name in next(iter(by_site))}


def simulated_sites(tables: Mapping[str, Table], policy: Policy, audit: str | None = None) -> list[Site]:
    """Return a site for each table. The largest comes first, so that no core ends up waiting for it."""
    names = sorted(tables, key=lambda name: -tables[name].n_rows)
    return [
        simulated_site(name, partial(tables.__getitem__, name), policy, audit, secrets.token_bytes(_SECRET_BYTES))
        for name in names
    ]
