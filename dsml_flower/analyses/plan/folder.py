"""A plan's folder: which results in it still hold, and saving new ones without losing anything else."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.analyses.plan.record import (
    FOLDER,
    Record,
    claim_of,
    digest_of_settings,
    records_in,
    report_in,
    with_results,
    write_record,
)
from dsml_flower.report.contents import Report
from dsml_flower.study.results import Results
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import digest_of, require_writable, write_atomically
from dsml_flower.support.serialisation.records import FORMAT_VERSION
from dsml_flower.support.text import listed, quoted

MANUSCRIPT = "manuscript.docx"
_OF_THE_WHOLE = (MANUSCRIPT, "report.html", "report.json")
_WRITTEN = "_manuscript.json"  # It has the digest of the manuscript as it was written. No analysis has this name.
_REPORT = "report.json"
_STUDY_FILE = "study.toml"  # A user may have edited it.


class PlanFolder:
    def __init__(self, plan: Plan, data: str, afresh: bool) -> None:
        """`data` is the engine's digest. To begin `afresh` is to keep no earlier result."""
        self.path = Path(plan.place.out or "")
        self._plan = plan
        self._data = data
        self._afresh = afresh
        self.records = records_in(self.path)
        self.unusable: dict[
            str, str
        ] = {}  # why each result is not kept, though neither its settings nor the data differ

    # What it holds.

    def reports_that_hold(self) -> dict[str, Report]:
        """Return the report of each analysis that is finished, with the plan's present settings and data."""
        reports: dict[str, Report] = {}
        for entry in self._plan.entries:
            record = self.records.get(entry.name)
            has_its_model = entry.model_of is None or self._scored_the_present_model(entry, reports)
            if self._afresh or record is None or not has_its_model or not self._holds(record, entry):
                continue
            lost = [name for name in record.files if not (self.path / entry.name / name).is_file()]
            report = report_in(record)
            if lost:
                self.unusable[entry.name] = f"its folder has lost {listed(lost)}"
            elif report is not None:
                reports[entry.name] = report
            elif record.report is not None:
                self.unusable[entry.name] = "another release, or an extension that is not installed, saved its result"
        return reports

    def _holds(self, record: Record, entry: Entry) -> bool:
        is_the_same = record.settings == digest_of_settings(entry) and record.data == self._data
        return is_the_same and not self._was_replaced(entry.name)

    def with_other_settings(self) -> list[str]:
        """Return the finished analyses whose settings are no longer those that they ran with."""
        return [
            entry.name
            for entry in self._plan.entries
            if entry.name in self.records
            and self.records[entry.name].report is not None
            and self.records[entry.name].settings != digest_of_settings(entry)
        ]

    def _scored_the_present_model(self, entry: Entry, reports: dict[str, Report]) -> bool:
        assert entry.model_of is not None
        fit = entry.model_of.name
        return fit in reports and entry.name in self.records and self.records[fit].time <= self.records[entry.name].time

    def _was_replaced(self, name: str) -> bool:
        """Return whether another command has saved its results over the plan's."""
        path = self.path / name / _REPORT
        digest = self.records[name].files.get(_REPORT)
        return digest is not None and path.is_file() and digest_of(path) != digest

    def of_other_data(self) -> list[str]:
        """Return the analyses whose results are of other files, or of another policy."""
        finished = [entry.name for entry in self._plan.entries if entry.name in self.records]
        return [name for name in finished if self.records[name].data not in ("", self._data) and self._data]

    def no_longer_planned(self) -> list[str]:
        planned = {entry.name for entry in self._plan.entries}
        return [name for name in self.records if name not in planned and (self.path / name).is_dir()]

    # Whether it may be written to.

    def problems(self, pending: list[Entry]) -> list[str]:
        """Return why the results of these analyses, or the manuscript, cannot be saved here."""
        try:
            require_writable(self.path, MANUSCRIPT, "report.html")
        except InputError as error:
            return [error.text]
        is_a_plans = (self.path / FOLDER).is_dir()
        if not is_a_plans and any((self.path / name).exists() for name in _OF_THE_WHOLE):
            return [f"{self.path} holds other results. Give the plan a folder of its own, with ⟦out⟧."]
        others = sorted({record.plan for record in self.records.values()} - {self._plan.path.name})
        if others and pending and not self._afresh:
            return [
                f"{self.path} holds the results of the plan {quoted(others[0])}. Give this one another ⟦out⟧, or "
                "replace them with --afresh."
            ]
        reasons = {entry.heading: self._why_not_saved(entry) for entry in pending}
        return [f"{heading}: {reason}" for heading, reason in reasons.items() if reason]

    def _why_not_saved(self, entry: Entry) -> str | None:
        folder = self.path / entry.name
        try:
            require_writable(folder, _REPORT, "report.html")
        except InputError as error:
            return error.text
        record = self.records.get(entry.name)
        is_taken = folder.is_dir() and any(folder.iterdir()) if record is None else self._was_replaced(entry.name)
        if is_taken:
            return f"{folder} holds files that the plan did not save. Move them, or rename the analysis."
        if record is not None and record.in_a_consortium and not entry.study.consortium and not self._afresh:
            return f"{folder} holds a consortium's results, which a run on files is not to replace. Use another ⟦out⟧."
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep any other command out of the folder."""
        lock = locks.take(self.path / FOLDER / "_lock")
        if lock is None:
            raise InputError(f"Another command is running a plan in {self.path}. Wait for it to end.")
        with lock:
            yield

    # Writing to it.

    def forget(self, pending: list[Entry]) -> None:
        """Mark these analyses as unfinished, so that --afresh, once interrupted, goes on without their old results."""
        for entry in pending:
            record = self.records.get(entry.name)
            if record is not None and self._afresh:
                self._write(entry.name, replace(record, report=None, sections=[]))

    def save(self, entry: Entry, results: Results) -> None:
        folder = self.path / entry.name
        earlier = self.records.get(entry.name)
        earlier_files = [name for name in earlier.files if Path(name).name == name] if earlier else []
        claim = claim_of(entry, self._plan.path, self._data)
        self._write(entry.name, claim)
        if earlier is not None and earlier.kind != entry.kind:  # Its report would be kept under another name.
            _remove(folder, [_REPORT, "report.html"])
        files = results._save(folder)
        _remove(folder, [name for name in earlier_files if name not in (*files, _STUDY_FILE)])
        self._write(entry.name, with_results(claim, results._contents, folder, files))

    def adopt(self) -> None:
        """Make the records this plan's, whose file may have been renamed."""
        for name, record in list(self.records.items()):
            if record.plan != self._plan.path.name:
                self._write(name, replace(record, plan=self._plan.path.name))

    def _write(self, name: str, record: Record) -> None:
        write_record(self.path, name, record)
        self.records[name] = record

    def set_an_edited_manuscript_aside(self) -> str | None:
        """Rename the manuscript if it is not as it was written, and return its new name."""
        path = self.path / MANUSCRIPT
        if not path.is_file():
            return None
        with suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads((self.path / FOLDER / _WRITTEN).read_bytes())["digest"] == digest_of(path):
                return None
        names = (f"manuscript.edited-{number}.docx" for number in count(1))
        name = next(name for name in names if not (self.path / name).exists())
        path.rename(self.path / name)
        return name

    def note_the_manuscript(self) -> None:
        path = self.path / MANUSCRIPT
        if path.is_file():
            written = {"format_version": FORMAT_VERSION, "digest": digest_of(path)}
            write_atomically({self.path / FOLDER / _WRITTEN: json.dumps(written).encode() + b"\n"})


def _remove(folder: Path, names: list[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
