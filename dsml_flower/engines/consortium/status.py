"""What `consortium status` and `site status` show."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from dsml_flower.engines.consortium import certificates, protocol
from dsml_flower.engines.consortium.connection import Membership
from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.request_view import assessed_entry_of, entry_of, request_list, request_summary
from dsml_flower.engines.consortium.site_loop import LOCK, settings_of
from dsml_flower.engines.consortium.tickets import tickets
from dsml_flower.protocol.masking import SiteKey, key_fingerprint
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.report.words import Grid
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.keys import secret_in
from dsml_flower.support import locks
from dsml_flower.support.text import counted, listed, quoted, quoted_phrase

_MOST_CLOSED = 20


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
        "pending": [assessed_entry_of(request, approvals, known, folder) for request in pending],
        "approved": [entry for entry in entries.values() if entry["state"] == "approved"],
        "closed": [entry for entry in entries.values() if entry["state"] not in ("approved", "pending")],
    }


def of_request(folder: Path, id: str) -> dict[str, Any]:
    site = settings_of(folder, Membership.read(folder))
    approvals = Approvals(Path(site.out), site.auto_approve)
    return assessed_entry_of(approvals.named(id), approvals, approvals.all(), folder)


def site_summary(status: dict[str, Any], folder: str, verbose: bool = False) -> Iterator[RenderableType]:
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
    pending = status["pending"]
    if verbose or not pending:
        yield from _answered(status)
    elif status["approved"]:  # what waits must fit on one screen
        yield line(f"In force: {counted(len(status['approved']), 'approval')}, which --verbose lists.")

    if len(pending) > 1 and not verbose:
        yield from request_list(pending, folder)
    else:
        for entry in [*status["approved"], *pending] if verbose else pending:
            yield from request_summary(entry, folder, verbose)
    if not pending:
        yield line("\nNo request is waiting.")


def _answered(status: dict[str, Any]) -> Iterator[RenderableType]:
    answered = status["closed"][-_MOST_CLOSED:] + status["approved"]
    if answered:
        rows = [[entry["id"], _standing(entry), entry["purpose"], entry["history"][-1]["reason"]] for entry in answered]
        yield line("")
        yield table(Grid(["request", "state", "purpose", "reason"], rows), range(4))


def _standing(entry: dict[str, Any]) -> str:
    return f"approved until {entry['last_day']}" if entry["state"] == "approved" else entry["state"]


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
