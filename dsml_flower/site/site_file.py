"""site.toml: an institution's name, tables, output folder and policy."""

import hashlib
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib.metadata import version
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.site.cohorts.memory import memory_in
from dsml_flower.site.cohorts.recall import settings_at_site
from dsml_flower.site.ledger.sources import Source, source_among
from dsml_flower.site.site import CACHE_NAME, Loaded, Reading, Site
from dsml_flower.support.cores import available_cores
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import digest_of, write_atomically
from dsml_flower.support.serialisation.arrays import text_array, to_npz
from dsml_flower.support.serialisation.toml import read_settings, settings_from
from dsml_flower.support.text import check_site_name, listed, quoted
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.patients.settings import PatientColumn, PatientSettings, require_patient_column
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.recodes import sites_in

FORMAT_VERSION = 1
DEFAULT_TABLE = "data"


@dataclass(frozen=True, kw_only=True)
class DataFile(FileFormat):
    """The settings of one table: `[data]` or `[tables.NAME]`."""

    file: str
    patient: PatientColumn = None  # every rule counts by it, whatever a study asks
    drop: tuple[str, ...] = ()  # never read, whatever a study asks
    missing: tuple[str, ...] = ()  # this file's own codes
    recode: tuple[str, ...] = ()  # COL:OLD=NEW

    def __post_init__(self) -> None:
        super().__post_init__()
        require_patient_column(self.patient)
        if sites_in(self.recode):
            raise InputError("recode in a site.toml is the site's own, so it takes COL:OLD=NEW, with no site.")

    def file_format(self) -> FileFormat:
        """Return just the settings that say how the file is parsed."""
        return FileFormat(**{field.name: getattr(self, field.name) for field in fields(FileFormat)})

    def options_for(self, study: ColumnOptions) -> ColumnOptions:
        """Return the study's options with the site's own added. Raise if the study needs a column that is dropped."""
        options = replace(study, drop=(*study.drop, *self.drop), site_missing=self.missing, site_recode=self.recode)
        site_options = ColumnOptions(drop=self.drop)
        needed_columns = [("⟦label⟧", study.label), ("⟦group⟧", study.group), *study.used_columns()]
        needed_columns.append(("⟦formula⟧", study.grouping_column))
        for flag, column in needed_columns:
            if column is not None and site_options.lists("drop", column):
                raise InputError(f"its site.toml drops the column {quoted(column)}. Correct {flag}.")
        return options

    def named_columns(self) -> list[str]:
        """Return the columns that these settings name."""
        return ColumnOptions(drop=self.drop, missing=self.missing, recode=self.recode).named_columns()


@dataclass(frozen=True, kw_only=True)
class SiteFile:
    """The contents of a site.toml."""

    name: str
    out: str
    data: DataFile | None = None
    tables: dict[str, DataFile] = field(default_factory=dict)
    policy: Policy = Policy()
    jobs: int | None = None
    device: str = "cpu"
    auto_approve: bool = False
    keep_copies: bool = False

    @property
    def all_tables(self) -> dict[str, DataFile]:
        """Every table's settings by its name, with `[data]` under `DEFAULT_TABLE`."""
        if self.data is None:
            return dict(self.tables)
        return {DEFAULT_TABLE: self.data} | self.tables

    def table_named(self, name: str | None) -> DataFile:
        """Return the settings of a table. A study that names none means `[data]`, or the only table."""
        tables = self.all_tables
        if name is None and len(tables) == 1:
            return next(iter(tables.values()))
        if (name or DEFAULT_TABLE) not in tables:
            cause = f"it has no table {quoted(name)}" if name else "it has several tables"
            raise InputError(f"{cause}. Name one with ⟦table⟧.", f"Its tables are {listed(tables)}.")
        return tables[name or DEFAULT_TABLE]

    def source(self, table: str | None) -> Source:
        """Return a table as the privacy ledger knows it."""
        data = self.table_named(table)
        name = next(name for name, other in self.all_tables.items() if other is data)
        return source_among(name, {name: other.file for name, other in self.all_tables.items()}, data)

    def patient_settings(self, table: str | None, *, read_only: bool = False) -> PatientSettings:
        """Return how that table's patients are known, and where the site remembers them."""
        data = self.table_named(table)
        name = next(name for name, other in self.all_tables.items() if other is data)
        settings = settings_at_site(data.patient, Path(self.out), self.policy, name)
        return replace(settings, read_only=read_only)

    def load(self, reading: Reading, cache: Path | None) -> Loaded:
        """Return the typed table: from the run's workspace, from the `cache` file, or else from the data file."""
        data = self.table_named(reading.table)
        try:
            file_digest = digest_of(data.file)
        except OSError as error:
            raise InputError(
                f"its data file cannot be read: {error.strerror}. Its operator should run dsml-flower check.",
                f"The file is {data.file}.",
            ) from None
        inputs = (file_digest, data, reading.options, self.policy, version("dsml-flower"))
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
        patients = self.patient_settings(reading.table)

        def load_from_disk() -> Loaded:
            table = _read_cache(cache, digest)
            if table is None:
                table = _read_data_file(data, patients, self.policy, reading)
                _write_cache(cache, digest, table)
            return Loaded(table, digest, file_digest)

        return reading.remember(digest, load_from_disk)


def _read_data_file(data: DataFile, patients: PatientSettings, policy: Policy, reading: Reading) -> Table:
    """Read and type the table, with the study's options and the site's own."""
    from dsml_flower.tables.reading import read_table

    # The guard checks the columns' names before any cell is examined.
    guard = Guard(data.named_columns(), reading.admit, data.drop)
    options = data.options_for(reading.options)
    for_a_site = FAULTS_OF_THE_FILE.reading(policy)
    return read_table(Path(data.file), options, data.file_format(), guard, patients, for_a_site)


def _read_cache(cache: Path | None, digest: str) -> Table | None:
    """Return the cached table, unless it is missing, damaged, or was made from other inputs."""
    if cache is None:
        return None
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cache) as stored:
        if stored["digest"].tobytes() == digest.encode():
            return Table.from_arrays(stored)
    return None


def _write_cache(cache: Path | None, digest: str, table: Table) -> None:
    """Store the typed table with the digest of its inputs, where only the site's own account can read it."""
    if cache is None:
        return
    with suppress(InputError):  # The audit log will report a folder that cannot be written.
        contents = to_npz({"digest": text_array(digest), **table.to_arrays()})
        write_atomically({cache: contents}, 0o600)


def heading_of(table: str | None) -> str:
    """Return the heading under which site.toml has that table's settings."""
    if table in (None, DEFAULT_TABLE):
        return "[data]"
    return f'[tables."{table}"]' if "." in str(table) else f"[tables.{table}]"


def read_site_file(path: Path) -> SiteFile:
    """Read and check a site.toml. Relative paths in it start from its own folder."""
    site: SiteFile = settings_from(SiteFile, read_settings(path, FORMAT_VERSION), path)
    check_site_name(site.name)
    if site.jobs is not None and site.jobs < 1:
        raise InputError(f"{path}: jobs must be at least 1.")
    if not site.all_tables:
        raise InputError(f"{path}: 'data' is missing. Name the file under [data], or under [tables.NAME].")
    if site.data and DEFAULT_TABLE in site.tables:
        raise InputError(f"{path}: [data] is the table '{DEFAULT_TABLE}', so [tables.data] needs another name.")

    def with_full_path(data: DataFile) -> DataFile:
        return replace(data, file=str(path.parent / expanduser(data.file)))

    return replace(
        site,
        data=site.data and with_full_path(site.data),
        tables={name: with_full_path(data) for name, data in site.tables.items()},
        out=str(path.parent / expanduser(site.out)),
    )


def read_policy(path: Path) -> Policy:
    """Return the policy of a site.toml, whose other settings need not be there."""
    settings = read_settings(path, FORMAT_VERSION)
    other_settings = {field.name for field in fields(SiteFile)} - {"policy"}
    policy_and_unknown = {key: settings[key] for key in settings if key.replace("-", "_") not in other_settings}
    return settings_from(_PolicyOnly, policy_and_unknown, path).policy


def read_patient_column(path: Path) -> PatientColumn:
    """Return the patient column of a site.toml's [data], whose other settings need not be there."""
    data = read_settings(path, FORMAT_VERSION).get("data")
    column = data.get("patient") if isinstance(data, dict) else None
    try:
        require_patient_column(column)
    except InputError as error:
        raise error.at(str(path)) from None
    return column


@dataclass(frozen=True)
class _PolicyOnly:
    """A site.toml without its other settings. Reading into it still reports a key that is unknown."""

    policy: Policy = Policy()


def site_of_node(node_config: Mapping[str, Any]) -> Site:
    """Return a SuperNode's site. Only the node's own config is read, since the run's config is the coordinator's."""
    if "site-config" not in node_config:
        raise InputError("its SuperNode was started without --node-config 'site-config=\"/path/to/site.toml\"'.")
    return site_from(Path(node_config["site-config"]), in_consortium=False)


def site_from(path: Path, in_consortium: bool) -> Site:
    """Return the site that a site.toml describes."""
    try:
        site = read_site_file(path)
    except InputError as error:
        raise InputError(
            "its site.toml cannot be used. Its operator should run dsml-flower check.", str(error)
        ) from None
    # Stock Flower starts a process for each message, so there the table waits on disk until the run ends.
    cache = None if in_consortium else Path(site.out) / CACHE_NAME
    return Site(
        name=site.name,
        load=partial(site.load, cache=cache),
        options_for=lambda study, table: site.table_named(table).options_for(study),
        source=site.source,
        policy=site.policy,
        settings=digest_of(path),
        out=Path(site.out),
        memory=memory_in(Path(site.out), site.policy),
        jobs=site.jobs or available_cores(),
        device=site.device,
        needs_approval=in_consortium,
        auto_approve=site.auto_approve,
        keep_copies=site.keep_copies,
    )
