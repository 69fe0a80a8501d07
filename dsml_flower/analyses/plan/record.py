"""What a plan's folder remembers of each analysis, by which the plan goes on from where it stopped.

`.plan/NAME.json` is written twice. Before the results are saved it only *claims* their folder, and afterwards it also
holds the report. So a command that is killed between the two leaves a folder that is known to be the plan's, and is
known to be unfinished.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.report.contents import Report
from dsml_flower.report.register import section_named
from dsml_flower.report.section import Section
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import digest_of, write_atomically
from dsml_flower.support.serialisation.json import adapter_for, from_json
from dsml_flower.support.serialisation.records import read_record, record_bytes

FOLDER = ".plan"
# No result depends on these, or the digest of the data stands for them.
_WITHOUT_BEARING = ("files", "out", "policy", "audit", "engine", "jobs", "purpose", "wait", "timeout")
_FILES_OF_ITS_OWN = ("test", "model")


@dataclass(frozen=True, kw_only=True)
class Record:
    """One analysis's."""

    plan: str  # the name of the plan's file
    kind: str
    settings: str  # a digest
    data: str  # a digest; empty in a consortium
    time: str
    in_a_consortium: bool
    files: dict[str, str] = field(default_factory=dict)  # the digest of each that was saved, by name
    report: dict[str, Any] | None = None  # without its sections
    sections: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # each one's name and fields


def claim_of(entry: Entry, plan: Path, data: str) -> Record:
    """Return the record of an analysis that has no results yet."""
    return Record(
        plan=plan.name,
        kind=entry.kind,
        settings=digest_of_settings(entry),
        data=data,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        in_a_consortium=bool(entry.study.consortium),
    )


def digest_of_settings(entry: Entry) -> str:
    """Return a digest of all that the analysis's results follow from, but for the sites' data."""
    settings = entry.study.to_settings()
    for name in _WITHOUT_BEARING:
        settings.pop(name, None)
    if entry.model_of is not None:
        settings["model"] = digest_of_settings(entry.model_of)
    for name in _FILES_OF_ITS_OWN:
        if name in settings and Path(settings[name]).is_file():
            settings[name] = digest_of(settings[name])
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def with_results(claim: Record, report: Report, folder: Path, files: list[str]) -> Record:
    return replace(
        claim,
        files={name: digest_of(folder / name) for name in files},
        report=_as_plain(Report, replace(report, sections=[])),
        sections=[(section.wire_name, _as_plain(type(section), section)) for section in report.sections],
    )


def _as_plain(kind: type, value: Any) -> dict[str, Any]:
    """Return its fields in JSON's types. Unlike on the wire, an infinite number stays one."""
    return dict(adapter_for(kind).dump_python(value, mode="json"))


def report_in(record: Record) -> Report | None:
    """Return the report, or None if there is none that this installation can read."""
    if record.report is None:
        return None
    try:
        report: Report = from_json(Report, json.dumps(record.report))
        report.sections = [_section(name, fields) for name, fields in record.sections]
    except ValueError:
        return None
    return report


def _section(name: str, fields: dict[str, Any]) -> Section:
    kind = section_named(name)
    if kind is None:
        raise ValueError(f"nothing defines the section {name}")
    section: Section = from_json(kind, json.dumps(fields))
    return section


def write_record(out: Path, name: str, record: Record) -> None:
    write_atomically({out / FOLDER / f"{name}.json": record_bytes(record)})


def records_in(out: Path) -> dict[str, Record]:
    """Return the folder's records, by the names of their analyses."""
    records = {}
    for path in sorted((out / FOLDER).glob("[!_.]*.json")):
        try:
            records[path.stem] = read_record(Record, path, "a plan's record")
        except InputError as error:
            raise InputError(
                f"{error.text} Or delete it, with the folder {out / path.stem}, to run that again."
            ) from None
    return records
