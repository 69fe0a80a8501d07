"""`site join`: from an invitation and a file to a folder that can serve."""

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
from dsml_flower.engines.local.check import inspect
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

Findings = dict[str, dict[str, Any]]  # of `check`, by table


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
    if (path := folder / SETTINGS).exists():
        site = read_site_file(path)
        if site.name != invitation.site:
            raise InputError(
                f"{path} is of the site {quoted(site.name)}, not {quoted(invitation.site)}. Use a new folder."
            )
        have = {name: Path(one.file).resolve() for name, one in site.all_tables.items()}
        if any(have.get(name) != Path(one["file"]).resolve() for name, one in tables.items()):
            raise InputError(f"{path} exists, and names other files. Edit it, and join without --data.")
        return _tested(path)
    if not tables:
        raise InputError("The site needs a table: give its file with --data.")
    own = {name: one for name, one in tables.items() if name != DEFAULT_TABLE}
    named = ({"data": tables[DEFAULT_TABLE]} if DEFAULT_TABLE in tables else {}) | ({"tables": own} if own else {})
    template = files("dsml_flower.engines.consortium").joinpath("site.toml.template").read_text("utf-8")
    text = template.format(name=tomli_w.dumps({"name": invitation.site}).strip(), tables=tomli_w.dumps(named)).encode()
    with tempfile.TemporaryDirectory() as scratch:  # so that a wrong file leaves nothing behind
        Path(scratch, SETTINGS).write_bytes(text)
        findings = _tested(Path(scratch, SETTINGS))
    if not folder.exists():
        folder.mkdir(0o700, parents=True)
    write_atomically({path: text})
    return findings


def _tested(path: Path) -> Findings:
    """A column that cannot be typed is no obstacle, since a study may leave it out."""
    with flower_lines(logging.NOTSET):
        findings = {
            name: inspect(Study(files=(str(path),), table=name), with_study=False)
            for name in read_site_file(path).all_tables
        }
    if unread := [problem for found in findings.values() if not found["files"] for problem in found["problems"]]:
        raise InputError("\n".join(unread))
    return findings


def join(invitation: Invitation, folder: Path) -> str:
    """Return the key's fingerprint. The same invitation keeps the keys, and another one makes new ones."""
    earlier = Membership.read(folder) if (folder / connection.FILE_NAME).exists() else None
    if earlier and earlier.authority != invitation.authority:
        raise InputError(f"{folder} belongs to another consortium, {quoted(earlier.consortium)}. Use a new folder.")
    renewing = earlier is not None and earlier.token != invitation.token
    if renewing and locks.is_held(folder / LOCK):
        raise InputError(f"Stop the process that is serving {folder} before the site gets a new key.")
    if (earlier is None or renewing) and invitation.expires < datetime.now(UTC):
        raise InputError(
            f"The invitation expired on {invitation.expires:%Y-%m-%d %H:%M} UTC, by this machine's clock. Ask the "
            "coordinator for a new one."
        )
    membership = Membership(
        consortium=invitation.consortium,
        site=invitation.site,
        address=invitation.address,
        authority=invitation.authority,
        signing_secret=secrets.token_hex(32) if earlier is None or renewing else earlier.signing_secret,
        token=invitation.token,
    )
    site = settings_of(folder, membership)
    out = Path(site.out)
    secret = secrets.token_bytes(32) if renewing else keys.secret_in(out)
    if earlier is None:
        membership.write(folder)  # so that `site serve` can finish, if the coordinator cannot be reached now
    with closing(Connection(membership)) as line:
        try:
            line.join(SiteKey(secret))
            if renewing:  # only now, so that a failure leaves the keys that work
                Approvals(out, site.auto_approve).void({key_fingerprint(SiteKey(keys.secret_in(out)).public)})
                keys.keep(out, secret)
            line.membership.write(folder)
            Contact().write(folder)
            if not locks.is_held(folder / LOCK):
                line.call(protocol.PRESENCE, to_json(Presence, presence_of(folder, site, leaving=True)).encode())
        except NoContact as failure:
            if (
                failure.why and earlier is None and not line.membership.joined
            ):  # or the folder would pass for a member's
                (folder / connection.FILE_NAME).unlink()
            later = f"\n{folder} is ready, and `dsml-flower site serve` will join as soon as it can."
            raise RunError(f"{failure}{later * (not failure.why and not renewing)}") from None
    return key_fingerprint(SiteKey(secret).public)
