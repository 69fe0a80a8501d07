"""The files that `check` is to read: each named directly, or by a site.toml."""

from dataclasses import dataclass, replace
from pathlib import Path

from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local.local_sites import (
    TEST,
    options_for_reading,
    rehearsed_patients,
)
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.site.site_file import read_site_file
from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import named_file
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.trainers.devices import require_device

_MAX_SITES_LISTED = 30


@dataclass(frozen=True)
class Source:
    """A file to check, and how it is to be read. Only one that a site.toml names has the last four fields."""

    name: str
    path: Path
    options: ColumnOptions
    file_format: FileFormat
    patients: PatientSettings
    policy: Policy | None = None
    guard: Guard | None = None  # The columns that the site.toml names, and those that it drops.
    out: Path | None = None
    site_file: Path | None = None


def sources_of(study: Study, problems: list[Notice]) -> list[Source]:
    """Return a source for each of the study's files, and add to `problems` what is wrong with any site.toml."""
    sources: dict[str, Source] = {}
    for name, path in map(named_file, study.files):
        patients = replace(rehearsed_patients(study, policy_of(study), name), read_only=True)
        source: Source | None = Source(name, path, options_for_reading(study), study.file_format(name), patients)
        if path.suffix == ".toml":
            source = _source_in_site_file(path, study, problems)
        if source is None:
            continue
        if source.name in sources:
            problems.append(
                Notice(f"Two sites have the name {quoted(source.name)}. Give each its own, as in NAME=FILE.")
            )
        else:
            sources[source.name] = source
    if all(source.policy is None for source in sources.values()):
        study.check_format_sites([*sources, TEST])
    return list(sources.values())


def _source_in_site_file(path: Path, study: Study, problems: list[Notice]) -> Source | None:
    """Return the study's table in a site.toml, or None if that cannot be read. Add to `problems` what is wrong."""
    source = None
    try:
        site = read_site_file(path)
        data = site.table_named(study.table)
        source = Source(
            name=site.name,
            path=Path(data.file),
            options=data.options_for(options_for_reading(study)),
            file_format=data.file_format(),
            patients=site.patient_settings(study.table, read_only=True),
            policy=site.policy,
            guard=Guard(data.named_columns(), dropped=data.drop),
            out=Path(site.out),
            site_file=path,
        )
        expected = study.expected()
        if isinstance(expected, tuple) and site.name not in expected:
            names = listed(expected, _MAX_SITES_LISTED)
            problems.append(Notice(f"{path}: the study expects {names}, not {quoted(site.name)}."))
        require_writable(Path(site.out))
        require_device(site.device)
    except InputError as problem:
        problems.append(Notice(str(problem)))
    return source
