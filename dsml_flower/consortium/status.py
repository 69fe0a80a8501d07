"""What `consortium status` and `site status` show."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from dsml_flower.consortium import certificates, protocol
from dsml_flower.consortium.connection import Membership
from dsml_flower.consortium.contact import Contact
from dsml_flower.consortium.open_requests import OpenRequests
from dsml_flower.consortium.register import Register
from dsml_flower.consortium.site_loop import LOCK, SETTINGS, settings_of
from dsml_flower.consortium.tickets import tickets
from dsml_flower.federation.masking import SiteKey, key_fingerprint
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.report.words import Grid
from dsml_flower.serialisation.toml import settings_from
from dsml_flower.site.approvals import Approval, Approvals
from dsml_flower.site.keys import secret_in
from dsml_flower.site.request_words import described
from dsml_flower.system import locks
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.settings import spelled
from dsml_flower.wording.text import listed, quoted, quoted_phrase


def of_consortium(register: Register) -> dict[str, Any]:
    members, invited, sites = register.members(), register.invited(), list[dict[str, Any]]()
    for name in sorted({*members, *invited}):
        seen = register.seen(name)
        sites.append(
            {
                "name": name,
                "joined": name in members,
                "online": bool(seen and seen.online),
                "last_seen": seen and datetime.fromtimestamp(seen.time, UTC).isoformat(timespec="seconds"),
                "stopped": seen and protocol.why_stopped(seen.presence),
                "version": seen and seen.presence.release,
                "fingerprint": members[name].fingerprint if name in members else None,
                "tables": list(seen.presence.tables) if seen else [],
                "approvals": [one._asdict() for one in seen.presence.approvals] if seen else [],
                "invitation_expires": invited[name].expires.isoformat() if name in invited else None,
            }
        )
    other = [site["name"] for site in sites if site["version"] not in (None, protocol.release())]
    warnings = certificates.warnings(register.folder)
    if fault := register.folder_fault():
        warnings.append(fault)
    if other:
        warnings.append(f"The release at {listed(other)} is not the coordinator's, {protocol.release()}.")
    warnings += [f"Site {quoted(site['name'])}: {site['stopped']}." for site in sites if site["stopped"]]
    return {
        "name": register.settings.name,
        "address": register.settings.address,
        "fingerprint": certificates.fingerprint_of(certificates.public_authority(register.folder)),
        "serving": locks.is_held(register.port_lock),
        "certificate_ends": f"{certificates.end_of(register.folder):%Y-%m-%d}",
        "sites": sites,
        "studies": [
            {key: asdict(one)[key] for key in ("run", "purpose", "asker", "sites", "doing")}
            for one in tickets(register.folder)
        ],
        "requests": [
            {key: asdict(request)[key] for key in ("id", "purpose", "asker", "sites", "asked")}
            for request in OpenRequests(register).all()
        ],
        "warnings": warnings,
    }


def consortium_summary(status: dict[str, Any]) -> Iterator[RenderableType]:
    serving = "serving" if status["serving"] else "not serving"
    yield line(f"Consortium {quoted(status['name'])} at {status['address']}: {serving}", "bold")
    yield line(f"Its fingerprint is {status['fingerprint']}. Its certificate ends on {status['certificate_ends']}.\n")
    rows = [
        [
            one["name"],
            _state(one),
            (one["version"] or "").partition(" ")[0],
            one["fingerprint"] or "",
            ", ".join(one["tables"]),
        ]
        for one in status["sites"]
    ]
    yield (
        table(Grid(["site", "state", "version", "fingerprint", "tables"], rows), range(5))
        if rows
        else line("No site is invited.")
    )
    approvals = [
        [site["name"], one["id"], one["state"], str(one["last_day"]) * (one["state"] == "approved"), one["purpose"]]
        for site in status["sites"]
        for one in site["approvals"][-10:]
    ]
    if approvals:
        yield from (line(""), table(Grid(["site", "request", "state", "last day", "purpose"], approvals), range(5)))
    if requests := [[one["id"], f"{one['asked']:%F}", one["asker"], one["purpose"]] for one in status["requests"]]:
        yield from (line(""), table(Grid(["open request", "asked on", "by", "purpose"], requests[-20:]), range(4)))
    for study in status["studies"]:
        yield line(f"\nThe study {quoted_phrase(study['purpose'], 500)} of {quoted(study['asker'])}: {study['doing']}.")
    yield from (remark("Warning", warning) for warning in status["warnings"])


def _state(site: dict[str, Any]) -> str:
    if site["joined"]:
        return "online" if site["online"] else f"offline, last seen {site['last_seen'] or 'never'}"
    expires = datetime.fromisoformat(site["invitation_expires"])
    return f"invited, until {expires:%Y-%m-%d}" if expires.timestamp() > time.time() else "its invitation has expired"


def of_site(folder: Path) -> dict[str, Any]:
    membership = Membership.read(folder)
    site = settings_of(folder, membership)
    approvals = Approvals(Path(site.out), site.auto_approve)
    known, pending = approvals.all(), approvals.pending()
    entries = {one.id: entry_of(one, approvals, known) for one in known}
    contact, running = Contact.read(folder), locks.is_held(folder / LOCK)
    return {
        "name": site.name,
        "fingerprint": key_fingerprint(SiteKey(secret_in(Path(site.out))).public),
        "consortium": membership.consortium,
        "address": membership.address,
        "consortium_fingerprint": certificates.fingerprint_of(membership.authority),
        "joined": membership.joined,
        "serving": running and not contact.removed,
        "removed": contact.removed,
        "trouble": contact.trouble if running or contact.removed else None,
        "tables": list(site.all_tables),
        "pending": [entries[one.id] | serviceable(folder, one) for one in pending],
        "approved": [entry for entry in entries.values() if entry["state"] == "approved"],
        "closed": [entry for entry in entries.values() if entry["state"] not in ("approved", "pending")],
    }


def entry_of(one: Approval, approvals: Approvals, known: list[Approval]) -> dict[str, Any]:
    return {
        "id": one.id,
        "state": approvals.state_of(one),
        "purpose": one.scope.purpose,
        "asked_by": one.proposal.asker,
        "table": one.scope.table,
        "columns": list(one.scope.columns),
        "sites": [fellow._asdict() for fellow in one.scope.fellows],
        **one.learnt._asdict(),
        "last_day": one.last_day,
        "once": one.once,
        "history": [event._asdict() for event in one.history],
        "in_words": described(one, known),
    }


def serviceable(folder: Path, one: Approval) -> dict[str, Any]:
    """Whether the site's file and policy can serve the study, by the checks of `check`. This may quote cells."""
    from dsml_flower.simulation.check import inspect
    from dsml_flower.study.settings import Study, names_in

    taken = {
        name.replace("_", "-")
        for name in (*names_in("columns", "method", "prediction", "validation", "description"), "columns")
    }
    try:
        study = settings_from(Study, {k: v for k, v in one.proposal.settings.items() if k in taken}, "The request")
        found = inspect(
            study.having(files=(str(folder.absolute() / SETTINGS),), table=one.scope.table), with_study=True
        )
    except InputError as error:
        found = {"problems": [error.text], "warnings": []}
    return {
        "can_serve": not found["problems"],
        **{key: list(map(spelled, found[key])) for key in ("problems", "warnings")},
    }


def site_summary(status: dict[str, Any], folder: str) -> Iterator[RenderableType]:
    yield line(
        f"Site {quoted(status['name'])}: {_site_state(status)}. Its key's fingerprint is {status['fingerprint']}.",
        "bold",
    )
    yield line(
        f"Its consortium is {quoted(status['consortium'])} at {status['address']}, whose fingerprint is "
        f"{status['consortium_fingerprint']}. Its tables: {listed(status['tables'], 50)}."
    )
    if status["trouble"]:
        yield remark("Warning", status["trouble"])
    if status["removed"]:
        return  # No request or approval can be used any more.
    if closed := [[one["id"], one["state"], one["purpose"], one["history"][-1]["reason"]] for one in status["closed"]]:
        yield from (line(""), table(Grid(["request", "state", "purpose", "reason"], closed[-20:]), range(4)))
    for one in (*status["approved"], *status["pending"]):
        yield from request_summary(one, folder)
    if not status["pending"]:
        yield line("\nNo request is waiting.")


def _site_state(status: dict[str, Any]) -> str:
    if status["removed"]:
        return "removed from the consortium"
    if not status["serving"]:
        state = "not serving"
    elif status["trouble"]:
        state = "trying to connect"
    else:
        state = "serving"
    return state if status["joined"] else f"{state}, and not yet joined"


def request_summary(one: dict[str, Any], folder: str) -> Iterator[RenderableType]:
    waiting, last = one["state"] == "pending", one["history"][-1]
    state = (
        "is waiting for approval"
        if waiting
        else f"was {last['decision']} by {quoted(last['by'])} on {last['time'][:10]}"
    )
    yield line(f"\nRequest {one['id']} {state}", "bold")
    told = dict(one["in_words"])
    if "can_serve" in one:
        told["This site can serve it"] = "\n".join(
            ["yes" if one["can_serve"] else "NO", *one["problems"], *one["warnings"]]
        )
    for title, text in told.items():
        yield line(
            f"  {title}: " + "\n    ".join(["", *text.split("\n")] if title.startswith("Sites") else text.split("\n"))
        )
    if waiting:
        yield line(f"  To say yes: dsml-flower site approve {folder} {one['id']}")
        yield line(f"  To say no:  dsml-flower site reject {folder} {one['id']} --reason TEXT")
