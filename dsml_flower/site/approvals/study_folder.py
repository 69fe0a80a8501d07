"""The folder that each approved study leaves at a site. It also ties the study's run to one approval."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.scope import NotApproved, Scope, with_the_settings_in_force
from dsml_flower.site.approvals.store import WAITING, Approvals, digest_of_study
from dsml_flower.site.site import Call
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes

MODEL, OWN_RESULTS, RUN = "model.npz", "own-results.json", "run.json"


@dataclass(frozen=True)
class _Run:
    run: str
    approval: str
    study: str
    folder: str


class Grant(NamedTuple):
    approval: Approval
    folder: Path


def grant_for(call: Call) -> Grant:
    """Raise unless the run is within a live approval, and is still the study that it was in its first message."""
    out = call.site.out or Path()
    approvals = Approvals(out, call.site.auto_approve)
    if (known := _known(out, call.run)) is None:
        if (one := approvals.standing(call, ask=False)) is None:
            raise NotApproved(WAITING)
        approvals.require_live(one.id, call.run)
        known = _begin(out, call, one)
    if known.study != digest_of_study(call.header):
        raise NotApproved("the study changed after its first message.")
    approval = approvals.require_live(known.approval, call.run)
    approval.scope.check_fellows(call.header)
    return Grant(approval, out / "studies" / known.folder)


def note_refusal_as_near(call: Call, earlier_runs: Collection[str]) -> None:
    """Outside a consortium there is nobody to ask, and the refusal stands."""
    if call.site.needs_approval and call.site.out is not None:
        Approvals(call.site.out, call.site.auto_approve).note_nearness(call.header, earlier_runs)


def folder_of(out: Path, run: int) -> Path | None:
    return out / "studies" / known.folder if (known := _known(out, run)) else None


def scope_of_run(out: Path, run: int) -> Scope | None:
    """That of the approval which it ran under."""
    known = _known(out, run)
    if known is None or not (out / "approvals" / f"{known.approval}.json").exists():
        return None
    return Approvals(out, auto_approve=False).named(known.approval).scope


def has_ended(folder: Path) -> bool:
    return (folder / MODEL).exists() or (folder / "report.json").exists()


def run_in(folder: Path) -> str:
    return read_record(_Run, folder / RUN, "the record of a run").run


def _known(out: Path, run: int) -> _Run | None:
    path = out / "approvals" / "runs" / f"{run}.json"
    return read_record(_Run, path, "the record of a run") if path.exists() else None


def _begin(out: Path, call: Call, approval: Approval) -> _Run:
    words = "-".join(re.findall(r"[^\W_]+", approval.scope.purpose.lower()))[:50].strip("-") or "study"
    names = (f"{date.today()}-{words}" + f"-{number}" * (number > 1) for number in count(1))
    name = next(name for name in names if not (out / "studies" / name).exists())
    known, folder = _Run(str(call.run), approval.id, digest_of_study(call.header), name), out / "studies" / name
    settings = with_the_settings_in_force(call.header).settings
    write_atomically(
        {
            folder / "study.toml": tomli_w.dumps({"format-version": 1, **settings}).encode(),
            folder / RUN: record_bytes(known),
            out / "approvals" / "runs" / f"{call.run}.json": record_bytes(known),
        }
    )
    return known


def add_own_results(folder: Path, results: dict[str, Any]) -> None:
    """Figures of this site alone, which need not have left it."""
    path = folder / OWN_RESULTS
    earlier = json.loads(path.read_text("utf-8")) if path.exists() else {}
    write_atomically({path: json.dumps(earlier | results, indent=1).encode() + b"\n"})
