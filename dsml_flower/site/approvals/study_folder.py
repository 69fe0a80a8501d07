"""The folder that each approved study leaves at a site. It also ties the study's run to one approval."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.scope import NotApproved, Scope, with_the_settings_in_force
from dsml_flower.site.approvals.store import WAITING, Approvals, digest_of_study
from dsml_flower.site.site import Call
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes

MODEL = "model.npz"
OWN_RESULTS = "own-results.json"
RUN = "run.json"
_MAX_NAME_LENGTH = 50
_MAX_ANALYSIS_LENGTH = 25
_CHANGED = "the study changed after its first message."


@dataclass(frozen=True)
class _Run:
    run: str
    approval: str
    study: str
    folder: str
    analysis: str = ""  # its name, if the approval is a plan's
    awaits_its_model: bool = False  # it is a plan's evaluation that has told only names, before its model was fitted


class Grant(NamedTuple):
    approval: Approval
    folder: Path


def grant_for(call: Call, tells_only_names: bool = False) -> Grant:
    """Raise unless the run is within a live approval, and is still the study that it was in its first message.

    A plan's evaluation has its names checked before its model exists. So it may begin once more, to name that model.
    """
    out = call.site.out or Path()
    approvals = Approvals(out, call.site.auto_approve)
    record = _known(out, call.run)
    study = digest_of_study(call.header)
    if record is None or (record.awaits_its_model and tells_only_names and record.study != study):
        request = approvals.standing(call, ask=False)
        if request is None:
            raise NotApproved(WAITING)
        if record is not None and request.name != record.analysis:
            raise NotApproved(_CHANGED)
        approvals.require_live(request.id, call.run, request.name, tells_only_names)
        record = _begin(out, call, request, record, tells_only_names)
    if record.study != study:
        raise NotApproved(_CHANGED)
    if record.awaits_its_model and not tells_only_names:
        record = replace(record, awaits_its_model=False)
        write_atomically(_files_of(record, out))
    approval = approvals.require_live(record.approval, call.run, record.analysis, tells_only_names)
    approval.scope.check_fellows(call.header)
    return Grant(approval, out / "studies" / record.folder)


def note_refusal_as_near(call: Call, earlier_runs: Collection[str]) -> None:
    """Outside a consortium there is nobody to ask, and the refusal stands."""
    if call.site.needs_approval and call.site.out is not None:
        Approvals(call.site.out, call.site.auto_approve).note_nearness(call.header, earlier_runs)


def folder_of(out: Path, run: int) -> Path | None:
    record = _known(out, run)
    return None if record is None else out / "studies" / record.folder


def scope_of_run(out: Path, run: int) -> Scope | None:
    """Return the scope of the approval that a run was made under."""
    record = _known(out, run)
    if record is None or not (out / "approvals" / f"{record.approval}.json").exists():
        return None
    return Approvals(out, auto_approve=False).named(record.approval).study_named(record.analysis).scope


def has_ended(folder: Path) -> bool:
    return (folder / MODEL).exists() or (folder / "report.json").exists()


def run_in(folder: Path) -> str:
    return read_record(_Run, folder / RUN, "the record of a run").run


def _known(out: Path, run: int) -> _Run | None:
    """Return the record of a run, or None if it has not begun here."""
    path = out / "approvals" / "runs" / f"{run}.json"
    return read_record(_Run, path, "the record of a run") if path.exists() else None


def _begin(out: Path, call: Call, approval: Approval, earlier: _Run | None, tells_only_names: bool) -> _Run:
    """Make the run's folder, unless it has one from an `earlier` beginning, and record its approval."""
    if earlier is None:
        folder = _unused_folder(out / "studies", approval.scope.purpose, approval.name)
    else:
        folder = out / "studies" / earlier.folder
    awaits_its_model = earlier is None and tells_only_names and approval.model_of is not None
    record = _Run(
        str(call.run), approval.id, digest_of_study(call.header), folder.name, approval.name, awaits_its_model
    )
    settings = tomli_w.dumps({"format-version": 1, **with_the_settings_in_force(call.header).settings})
    write_atomically({folder / "study.toml": settings.encode()} | _files_of(record, out))
    return record


def _files_of(record: _Run, out: Path) -> dict[Path, bytes]:
    paths = (out / "studies" / record.folder / RUN, out / "approvals" / "runs" / f"{record.run}.json")
    return dict.fromkeys(paths, record_bytes(record))


def _unused_folder(studies: Path, purpose: str, analysis: str) -> Path:
    """Return a path that is named for the date, the purpose and a plan's analysis, with a number if that is taken."""
    name = f"{date.today()}-{_in_a_path(purpose) or 'study'}-{_in_a_path(analysis)[:_MAX_ANALYSIS_LENGTH]}".strip("-")
    folder = studies / name
    number = 1
    while folder.exists():
        number += 1
        folder = studies / f"{name}-{number}"
    return folder


def _in_a_path(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.lower())
    return "-".join(words)[:_MAX_NAME_LENGTH].strip("-")


def add_own_results(folder: Path, results: dict[str, Any]) -> None:
    """Store figures of this site alone, which need not have left it."""
    path = folder / OWN_RESULTS
    earlier = json.loads(path.read_text("utf-8")) if path.exists() else {}
    write_atomically({path: json.dumps(earlier | results, indent=1).encode() + b"\n"})
