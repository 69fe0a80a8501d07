"""Reading the simulated sites' tables. One person owns them all, so errors here may quote cells."""

import secrets
from collections.abc import Iterable, Mapping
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
from dsml_flower.support.text import check_site_name, listed, nearest, quoted
from dsml_flower.tables.agreement.columns import Agreement, agree
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import MAX_SITES, dealt_to_the_first, split_at_random, split_by_column
from dsml_flower.tables.table import Table

TEST = "test"  # the test file's name in SITE=VALUE
POLICY_FROM_PYTHON = "(a Policy was given in Python)"  # in the place of a file's name


def named_sources(sites: Any) -> dict[str, Any]:
    """From a mapping, a list of files or tables, or one table that is to be split."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(sites, Mapping):
        pairs = sites.items()
    else:
        sources = sites if isinstance(sites, list) else [sites]
        pairs = [
            named_file(fspath(source))
            if isinstance(source, str | PathLike)
            else (f"site-{at + 1:0{len(str(len(sources)))}}", source)
            for at, source in enumerate(sources)
        ]
    named: dict[str, Any] = {}
    for name, source in pairs:
        check_site_name(name := str(name))
        if name in named:
            raise InputError(f"Two sites have the name {quoted(name)}. Give each its own, as in NAME=FILE.")
        named[name] = source
    if not named:
        raise InputError("There is no site. Give one file for each site, or one file with ⟦sites=N⟧.")
    return named


def with_names(source: Any, model: Model) -> Any:
    """The columns of a bare `(X, y)` are the model's, in their order."""
    if not (isinstance(source, tuple) and len(source) == 2 and np.ndim(source[0]) == 2) or hasattr(
        source[0], "columns"
    ):
        return source
    if (count := np.shape(source[0])[1]) != len(model._schema.design.order):
        raise InputError(
            f"The array has {count} columns without names. Give a data frame with {listed(model.columns)}."
        )
    return pd.DataFrame(source[0], columns=model.columns).infer_objects(), source[1]


def place_of(site: str, source: Any) -> str:
    return f"Site {quoted(site)}" + (f" ({fspath(source)})" if isinstance(source, str | PathLike) else "")


def _place_of_whole(source: Any) -> str:
    return f"The file {fspath(source)}" if isinstance(source, str | PathLike) else "The table"


def options_for_reading(study: Study) -> ColumnOptions:
    """The site column is read as a category, and is taken out when the table is split."""
    options = study.column_options()
    if study.site_column is None:
        return options
    drop = tuple(name for name in options.drop if column_key(name) != column_key(study.site_column))
    return replace(options, categorical=(*options.categorical, study.site_column), drop=drop)


def rehearsed_patients(study: Study, policy: Policy, site: str) -> PatientSettings:
    """A rehearsal takes the patient column from the file that has its policy, and remembers under ⟦audit⟧."""
    if policy is UNRESTRICTED:
        return PatientSettings()
    is_split = study.sites is not None or study.site_column is not None
    has_file = study.policy is not None and study.policy != POLICY_FROM_PYTHON
    return PatientSettings(
        column=read_patient_column(Path(study.policy or "")) if has_file else None,
        protected=True,
        memory=Path(study.audit) if study.audit and memory_in(Path(study.audit), policy) else None,
        recall=recall_in_rehearsal(study, None if is_split else site),
        table="" if is_split else site,
    )


def read_sites(
    sources: Mapping[str, Any], study: Study, policy: Policy = UNRESTRICTED, *, as_sites: bool = False
) -> dict[str, Table]:
    """The tables as they were given, before any split. `as_sites`, each is read as a site with the policy reads it."""
    to_split = study.sites is not None or study.site_column is not None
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
        source, settings = sources[site], patients[site]
        try:
            return (
                source
                if isinstance(source, Table)
                else read_table(
                    source, replace(options, site=site), study.file_format(site), None, settings, for_a_site
                )
            )
        except InputError as problem:
            return problem.at(_place_of_whole(source) if to_split else place_of(site, source))

    with cores.using(study.jobs or cores.available_cores()):
        # A file's reader has threads of its own.
        in_memory = not any(isinstance(source, str | PathLike) for source in sources.values())
        found = dict(
            zip(sorted(sources), (cores.parallel_map if in_memory else map)(read, sorted(sources)), strict=True)
        )
    if problems := [one for one in found.values() if isinstance(one, InputError)]:
        measured = any(isinstance(problem, LabelIsMeasurement) for problem in problems)
        raise (LabelIsMeasurement if measured else InputError).joined(problems)
    return {site: one for site, one in found.items() if isinstance(one, Table)}


def split_sites(tables: dict[str, Table], study: Study, *, with_emptied: bool = False) -> dict[str, Table]:
    if study.sites is None and study.site_column is None:
        return tables
    (table,) = tables.values()
    if study.sites is None:
        column, options = _column(table, study.site_column or "", "site_column"), study.column_options()
        return split_by_column(table, column, options, _emptied_sites(table, options) if with_emptied else ())
    if table.origin.kinds_in_file and table.patients() < study.sites <= MAX_SITES:  # none must look like a few
        return dealt_to_the_first(table, study.sites)
    by = study.skew_by or "label"
    if by != "quantity" and column_key(by) == column_key(study.label or "") and table.labels is not None:
        by = "label"
    strata = by if by in ("label", "quantity") else table.columns[_column(table, by, "skew_by")]
    return split_at_random(table, study.sites, study.skew_used, study.seed, strata)


def _emptied_sites(table: Table, options: ColumnOptions) -> list[str]:
    """The sites of which rows were left out. A condition on the site's name means to do without the others.

    Under a policy every site stays, as it would in a consortium.
    """
    chosen_by_name = column_key(options.site_column or "") in map(column_key, options.condition_columns())
    is_meant = chosen_by_name and not table.origin.kinds_in_file
    return [site for why, sites in table.left_out.items() if not (is_meant and why == "outside_rows") for site in sites]


def _column(table: Table, name: str, setting: str) -> str:
    names = {column_key(one): one for one in table.columns}
    if (key := column_key(name)) not in names:
        raise InputError(f"There is no column {quoted(name)} for ⟦{setting}⟧.{nearest(key, table.columns)}")
    return names[key]


def agreement_of(tables: Mapping[str, Table], study: Study) -> Agreement:
    """What the first trip would find, where all tables are at hand."""
    options = study.column_options()
    return agree({site: summarise(table, options) for site, table in tables.items() if table.rows}, options)


def class_totals(agreement: Agreement) -> dict[str, int]:
    """The rows of each class over all sites."""
    by_site = agreement.class_counts.values()
    return {name: sum(counts[name] or 0 for counts in by_site) for name in next(iter(by_site))}


def simulated_sites(tables: Mapping[str, Table], policy: Policy, audit: str | None = None) -> list[Site]:
    """The largest first, so that no core ends up waiting for it."""
    names = sorted(tables, key=lambda name: -tables[name].rows)
    return [
        simulated_site(name, partial(tables.__getitem__, name), policy, audit, secrets.token_bytes(32))
        for name in names
    ]
