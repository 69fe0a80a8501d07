"""What `consortium status` and `site status` show.

A *request* asks a site's operator to approve a study, and a *ticket* is a study's entry in the coordinator's queue.
A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from dsml_flower.engines.consortium import certificates, protocol
from dsml_flower.engines.consortium.connection import Membership
from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.register import Invited, Member, Register, Seen
from dsml_flower.engines.consortium.request_view import (
    assessed_entry_of,
    entry_of,
    request_list,
    request_summary,
    table_of_text,
)
from dsml_flower.engines.consortium.site_loop import LOCK, settings_of
from dsml_flower.engines.consortium.tickets import tickets
from dsml_flower.protocol.masking import SiteKey, key_fingerprint
from dsml_flower.report.terminal import line, remark
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.keys import secret_in
from dsml_flower.site.ledger.statement import statement_of
from dsml_flower.site.ledger.view import budget_summary
from dsml_flower.support import locks
from dsml_flower.support.text import counted, listed, quoted, quoted_phrase

# A summary lists only the latest of each kind.
_MAX_CLOSED = 20
_MAX_OPEN = 20
_MAX_APPROVALS_OF_A_SITE = 10


def consortium_status(register: Register) -> dict[str, Any]:
    """Return the consortium's status, as `consortium status --json` prints it."""
    members = register.members()
    invited = register.invited()
    sites = [
        _site_entry(name, members.get(name), invited.get(name), register.seen(name))
        for name in sorted({*members, *invited})
    ]
    warnings = _consortium_warnings(register, sites)
    return {
        "name": register.settings.name,
        "address": register.settings.address,
        "fingerprint": certificates.fingerprint_of(certificates.public_authority(register.folder)),
        "serving": locks.is_held(register.port_lock),
        "certificate_ends": f"{certificates.end_of(register.folder):%Y-%m-%d}",
        "sites": sites,
        "studies": [
            _fields(ticket, "run", "purpose", "asker", "sites", "doing") for ticket in tickets(register.folder)
        ],
        "requests": [
            _fields(request, "id", "purpose", "asker", "sites", "asked") for request in OpenRequests(register).all()
        ],
        "warnings": warnings,
    }


def _fields(record: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _site_entry(name: str, member: Member | None, invitation: Invited | None, seen: Seen | None) -> dict[str, Any]:
    """Return what the coordinator knows of one site."""
    return {
        "name": name,
        "joined": member is not None,
        "online": seen.online if seen else False,
        "last_seen": datetime.fromtimestamp(seen.time, UTC).isoformat(timespec="seconds") if seen else None,
        "stopped": protocol.why_stopped(seen.presence) if seen else None,
        "version": seen.presence.release if seen else None,
        "fingerprint": member.fingerprint if member else None,
        "tables": list(seen.presence.tables) if seen else [],
        "approvals": [approval._asdict() for approval in seen.presence.approvals] if seen else [],
        "invitation_expires": invitation.expires.isoformat() if invitation else None,
    }


def _consortium_warnings(register: Register, sites: list[dict[str, Any]]) -> list[str]:
    warnings = certificates.warnings(register.folder)
    fault = register.folder_fault()
    if fault:
        warnings.append(fault)
    mismatched = [site["name"] for site in sites if site["version"] not in (None, protocol.release())]
    if mismatched:
        warnings.append(f"The release at {listed(mismatched)} is not the coordinator's, {protocol.release()}.")
    for site in sites:
        if site["stopped"]:
            warnings.append(f"Site {quoted(site['name'])}: {site['stopped']}.")
    return warnings


def consortium_summary(status: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield the terminal's view of what `consortium_status` returns."""
    serving = "serving" if status["serving"] else "not serving"
    yield line(f"Consortium {quoted(status['name'])} at {status['address']}: {serving}", "bold")
    yield line(f"Its fingerprint is {status['fingerprint']}. Its certificate ends on {status['certificate_ends']}.\n")
    if status["sites"]:
        rows = [_site_row(site) for site in status["sites"]]
        yield table_of_text(["site", "state", "version", "fingerprint", "tables"], rows)
    else:
        yield line("No site is invited.")
    yield from _approvals_table(status["sites"])
    yield from _open_requests_table(status["requests"])
    for study in status["studies"]:
        yield line(f"\nThe study {quoted_phrase(study['purpose'], 500)} of {quoted(study['asker'])}: {study['doing']}.")
    for warning in status["warnings"]:
        yield remark("Warning", warning)


def _site_row(site: dict[str, Any]) -> list[str]:
    version, _, _ = (site["version"] or "").partition(" ")  # The protocol's number follows the space.
    return [site["name"], _state_in_consortium(site), version, site["fingerprint"] or "", ", ".join(site["tables"])]


def _approvals_table(sites: list[dict[str, Any]]) -> Iterator[RenderableType]:
    rows = []
    for site in sites:
        for approval in site["approvals"][-_MAX_APPROVALS_OF_A_SITE:]:
            last_day = str(approval["last_day"]) if approval["state"] == "approved" else ""
            rows.append([site["name"], approval["id"], approval["state"], last_day, approval["purpose"]])
    if rows:
        yield line("")
        yield table_of_text(["site", "request", "state", "last day", "purpose"], rows)


def _open_requests_table(requests: list[dict[str, Any]]) -> Iterator[RenderableType]:
    latest = requests[-_MAX_OPEN:]
    rows = [[request["id"], f"{request['asked']:%F}", request["asker"], request["purpose"]] for request in latest]
    if rows:
        yield line("")
        yield table_of_text(["open request", "asked on", "by", "purpose"], rows)


def _state_in_consortium(site: dict[str, Any]) -> str:
    if site["joined"]:
        return "online" if site["online"] else f"offline, last seen {site['last_seen'] or 'never'}"
    expires = datetime.fromisoformat(site["invitation_expires"])
    return f"invited, until {expires:%Y-%m-%d}" if expires.timestamp() > time.time() else "its invitation has expired"


def of_site(folder: Path) -> dict[str, Any]:
    """Return a site's status, as `site status --json` prints it."""
    membership = Membership.read(folder)
    site = settings_of(folder, membership)
    approvals = Approvals(Path(site.out), site.auto_approve)
    known = approvals.all()
    pending = approvals.pending()
    entries = {request.id: entry_of(request, approvals, known) for request in known}
    contact = Contact.read(folder)
    running = locks.is_held(folder / LOCK)
    statement = statement_of(site)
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
        "budget": statement.as_dict() if statement.is_in_use else None,
        "pending": [assessed_entry_of(request, approvals, known, folder) for request in pending],
        "approved": [entry for entry in entries.values() if entry["state"] == "approved"],
        "closed": [entry for entry in entries.values() if entry["state"] not in ("approved", "pending")],
    }


def request_status(folder: Path, id: str) -> dict[str, Any]:
    """Return the entry of one request at a site, with what a rehearsal finds."""
    site = settings_of(folder, Membership.read(folder))
    approvals = Approvals(Path(site.out), site.auto_approve)
    return assessed_entry_of(approvals.named(id), approvals, approvals.all(), folder)


def site_summary(status: dict[str, Any], folder: str, verbose: bool = False) -> Iterator[RenderableType]:
    """Yield the terminal's view of what `of_site` returns."""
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
    if status["budget"]:
        yield from budget_summary(status["budget"], with_studies=verbose or not pending, verbose=verbose)
    if verbose or not pending:
        yield from _answered(status)
    elif status["approved"]:  # what waits must fit on one screen
        yield line(f"In force: {counted(len(status['approved']), 'approval')}, which --verbose lists.")

    if len(pending) > 1 and not verbose:
        yield from request_list(pending, folder)
    else:
        shown = [*status["approved"], *pending] if verbose else pending
        for entry in shown:
            yield from request_summary(entry, folder, verbose)
    if not pending:
        yield line("\nNo request is waiting.")


def _answered(status: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield a table of the requests that are closed or approved."""
    answered = status["closed"][-_MAX_CLOSED:] + status["approved"]
    if answered:
        rows = [[entry["id"], _standing(entry), entry["purpose"], entry["history"][-1]["reason"]] for entry in answered]
        yield line("")
        yield table_of_text(["request", "state", "purpose", "reason"], rows)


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
