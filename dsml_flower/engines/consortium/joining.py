"""`site join`: from an invitation and a file to a folder that can serve.

A site has two keys: one signs its calls and is kept in its membership, and one masks its sums and is kept in `out`.
`NoContact.why` is the coordinator's refusal, and is empty if the coordinator was not reached at all.
"""

import logging
import secrets
import ssl
import tempfile
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from dsml_flower.engines.consortium import connection, protocol
from dsml_flower.engines.consortium.connection import Connection, Membership, NoContact
from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.protocol import Invitation, Presence
from dsml_flower.engines.consortium.site_loop import LOCK, SETTINGS, presence_of, settings_of
from dsml_flower.engines.local.check import check_files
from dsml_flower.engines.local.check_findings import CheckFindings
from dsml_flower.protocol.masking import SiteKey, key_fingerprint
from dsml_flower.site import keys
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.site_file import DEFAULT_TABLE, read_site_file
from dsml_flower.study.settings import Study
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.log import flower_lines
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.support.serialisation.records import read_record
from dsml_flower.support.text import quoted

Findings = dict[str, CheckFindings]  # By table.


def read_invitation(path: Path) -> Invitation:
    invitation = read_record(Invitation, path, "an invitation")
    try:
        protocol.host_and_port(invitation.address)
        protocol.require_name(invitation.site, "site")
        ssl.create_default_context(cadata=invitation.authority or "none")
    except (ValueError, TypeError, ssl.SSLError):
        raise InputError(f"{path} is not an invitation, or it is damaged.") from None
    return invitation


def prepare(invitation: Invitation, folder: Path, tables: Mapping[str, dict[str, Any]]) -> Findings:
    """Test the tables and write site.toml. A folder that has one keeps it."""
    path = folder / SETTINGS
    if path.exists():
        _require_same_site(path, invitation, tables)
        return _check_tables(path)
    if not tables:
        raise InputError("The site needs a table: give its file with --data.")
    text = _site_file_text(invitation.site, tables).encode()
    with tempfile.TemporaryDirectory() as scratch:  # so that a wrong file leaves nothing behind
        Path(scratch, SETTINGS).write_bytes(text)
        findings = _check_tables(Path(scratch, SETTINGS))
    if not folder.exists():
        folder.mkdir(0o700, parents=True)
    write_atomically({path: text})
    return findings


def _require_same_site(path: Path, invitation: Invitation, tables: Mapping[str, dict[str, Any]]) -> None:
    """Refuse an existing site.toml that names another site, or other files than `tables`."""
    site = read_site_file(path)
    if site.name != invitation.site:
        raise InputError(f"{path} is of the site {quoted(site.name)}, not {quoted(invitation.site)}. Use a new folder.")
    existing_files = {name: Path(table.file).resolve() for name, table in site.all_tables.items()}
    for name, table in tables.items():
        if existing_files.get(name) != Path(table["file"]).resolve():
            raise InputError(f"{path} exists, and names other files. Edit it, and join without --data.")


def _site_file_text(site: str, tables: Mapping[str, dict[str, Any]]) -> str:
    sections: dict[str, Any] = {}
    if DEFAULT_TABLE in tables:
        sections["data"] = tables[DEFAULT_TABLE]
    named_tables = {name: table for name, table in tables.items() if name != DEFAULT_TABLE}
    if named_tables:
        sections["tables"] = named_tables
    template = files("dsml_flower.engines.consortium").joinpath("site.toml.template").read_text("utf-8")
    return template.format(name=tomli_w.dumps({"name": site}).strip(), tables=tomli_w.dumps(sections))


def _check_tables(path: Path) -> Findings:
    """Run `check` on each table of a site.toml, and refuse any that cannot be read.

    A column that cannot be typed is no obstacle, since a study may leave it out.
    """
    findings = {}
    with flower_lines(logging.NOTSET):
        for name in read_site_file(path).all_tables:
            findings[name] = check_files(Study(files=(str(path),), table=name), with_study=False)
    problems = []
    for finding in findings.values():
        if not finding.files:
            problems += [problem.text for problem in finding.problems]
    if problems:
        raise InputError("\n".join(problems))
    return findings


def join(invitation: Invitation, folder: Path) -> str:
    """Join the consortium, and return the fingerprint of the site's key.

    The same invitation keeps the keys, and another one makes new ones.
    """
    earlier = Membership.read(folder) if (folder / connection.FILE_NAME).exists() else None
    if earlier and earlier.authority != invitation.authority:
        raise InputError(f"{folder} belongs to another consortium, {quoted(earlier.consortium)}. Use a new folder.")
    renewing = earlier is not None and earlier.token != invitation.token
    if renewing and locks.is_held(folder / LOCK):
        raise InputError(f"Stop the process that is serving {folder} before the site gets a new key.")
    membership = _membership(invitation, None if renewing else earlier)
    site = settings_of(folder, membership)
    out = Path(site.out)
    secret = secrets.token_bytes(32) if renewing else keys.secret_in(out)
    if earlier is None:
        membership.write(folder)  # so that `site serve` can finish, if the coordinator cannot be reached now
    with closing(Connection(membership)) as coordinator:
        try:
            coordinator.join(SiteKey(secret))
            if renewing:  # The keys are replaced only after the call, so that a failure leaves those that work.
                old_fingerprint = key_fingerprint(SiteKey(keys.secret_in(out)).public)
                Approvals(out, site.auto_approve).void({old_fingerprint})
                keys.keep(out, secret)
            coordinator.membership.write(folder)
            Contact().write(folder)
            if not locks.is_held(folder / LOCK):
                presence = presence_of(folder, site, leaving=True)
                coordinator.call(protocol.PRESENCE, to_json(Presence, presence).encode())
        except NoContact as failure:
            if failure.why and earlier is None and not coordinator.membership.joined:
                (folder / connection.FILE_NAME).unlink()  # or the folder would pass for a member's
            raise _join_error(failure, folder, renewing) from None
    return key_fingerprint(SiteKey(secret).public)


def _membership(invitation: Invitation, begun: Membership | None) -> Membership:
    """Return the membership to join with. `begun` is one that this same invitation made before."""
    if begun is None and invitation.expires < datetime.now(UTC):
        raise InputError(
            f"The invitation expired on {invitation.expires:%Y-%m-%d %H:%M} UTC, by this machine's clock. Ask the "
            "coordinator for a new one."
        )
    return Membership(
        consortium=invitation.consortium,
        site=invitation.site,
        address=invitation.address,
        authority=invitation.authority,
        signing_secret=secrets.token_hex(32) if begun is None else begun.signing_secret,
        token=invitation.token,
    )


def _join_error(failure: NoContact, folder: Path, renewing: bool) -> RunError:
    if failure.why or renewing:
        return RunError(str(failure))
    return RunError(f"{failure}\n{folder} is ready, and `dsml-flower site serve` will join as soon as it can.")
