"""Making a new ledger from the audit log and what can be read of the old one. It shows no less than has left."""

import math
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from dsml_flower.disclosure.budget import ROUNDING
from dsml_flower.site import audit
from dsml_flower.site.ledger.logged import Bookmark, logged_since
from dsml_flower.site.ledger.records import Entry
from dsml_flower.site.ledger.store import Damaged, Ledger, LedgerFile, Unusable, blank, readable_entries
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import write_atomically

OF_AN_EARLIER_LOG = "studies of an earlier audit log"


def rebuild(folder: Path) -> str:
    """Replace a ledger that is damaged, missing or behind the log. Return what was done, in words."""
    file = LedgerFile(folder)
    try:
        with file.opened() as ledger:
            ledger.check_replies()
        return "The ledger is whole, and was left as it is."
    except Damaged:
        pass
    except Unusable as error:
        raise RunError(f"The ledger {file.path} {error}. It was left as it is.") from None

    with file.locked():
        entries = _with_earlier_logs(_merged([*readable_entries(file.path), *_logged_entries(file)]))
        with closing(blank()) as database:
            ledger = Ledger(database)
            for entry in entries:
                # No study goes on: a reply that was lost would be drawn anew, under the masks of the old one.
                ledger.put(replace(entry, kept=None))
            contents = database.serialize()
        evidence = _keep_as_evidence(file.path)
        Path(f"{file.path}-journal").unlink(missing_ok=True)  # It would be played back into the new file.
        write_atomically({file.path: contents}, 0o600)
    return f"Rebuilt {file.path} from the audit log. To repeat an earlier study now costs anew.{evidence}"


def _logged_entries(file: LedgerFile) -> list[Entry]:
    """Return the private studies of the log, or raise if it cannot be trusted to have them all."""
    if not audit.has_head(file.log) or not file.log.exists() or audit.faults_in(file.log):
        raise InputError(
            f"The ledger cannot be rebuilt, since lines of {file.log} may be missing or changed. Restore the log and "
            f"{audit.HEAD_NAME}, or the ledger, from the latest backup."
        )
    entries = list(logged_since(file.log, Bookmark()).entries.values())
    if not entries:
        raise InputError(
            f"The ledger cannot be rebuilt, since {file.log} has no private study. If the site had an earlier log, "
            f"restore the ledger from the latest backup. If not, nothing was spent: move {file.path.name} away."
        )
    return entries


def _merged(entries: list[Entry]) -> list[Entry]:
    """Return each study once, with the most replies that any account of it has, in the order of their charges."""
    by_study: dict[str, Entry] = {}
    for entry in entries:
        known = by_study.get(entry.charge.study)
        if known is None or known.charge.replies < entry.charge.replies:
            by_study[entry.charge.study] = entry
    return sorted(by_study.values(), key=lambda entry: entry.charge.ledger_rho)


def _with_earlier_logs(entries: list[Entry]) -> list[Entry]:
    """Add an entry for what the ledger held and the log does not. Its table is not known, so it counts against all."""
    last = entries[-1]
    unexplained = last.charge.ledger_rho - math.fsum(entry.charge.rho for entry in entries)
    if unexplained <= last.charge.ledger_rho * ROUNDING:
        return entries
    charge = audit.Charge(
        study=f"before {last.charge.study} {len(entries)}",
        table="",
        marks=(),
        rho=unexplained,
        epsilon=0.0,
        delta=0.0,
        replies=0,
        ledger_rho=unexplained,
    )
    return [Entry(charge=charge, time=entries[0].time, purpose=OF_AN_EARLIER_LOG), *entries]


def _keep_as_evidence(path: Path) -> str:
    if not path.exists():
        return ""
    copy = path.with_name(f"{path.stem}-damaged-{datetime.now(UTC):%Y%m%dT%H%M%S}{path.suffix}")
    write_atomically({copy: path.read_bytes()}, 0o600)
    return f" The old file is kept as {copy.name}."
