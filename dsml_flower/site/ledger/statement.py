"""What each table has spent and has left, for the site's own operator. Reading it changes nothing."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsml_flower.disclosure.budget import epsilon_spent, largest_epsilon
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.privacy.library import require_opendp
from dsml_flower.site.ledger.records import Entry, entries_of, rho_of
from dsml_flower.site.ledger.sources import Source, linked
from dsml_flower.site.ledger.store import Damaged, LedgerFile, Unusable
from dsml_flower.site.site_file import SiteFile
from dsml_flower.support.errors import InputError

_NO_LIMIT = "No limit is set on what private studies spend. To set one, write max-epsilon under [policy]."
_NOT_COVERED = (
    "This site also answers exact studies. The budget does not cover those, and they can show who is in a table. To "
    "refuse them, write require-noise = true under [policy]."
)


@dataclass(frozen=True)
class Statement:
    """A site's ledger, by table."""

    policy: Policy | None  # None if only the site's folder is at hand
    tables: dict[str, list[Entry]]  # each table's studies, the oldest first
    fault: str = ""  # why the site answers no private study, and how to go on

    @property
    def is_in_use(self) -> bool:
        """Whether the site has anything to do with differential privacy."""
        has_limits = self.policy is not None and (self.policy.has_budget or self.policy.require_noise)
        return has_limits or bool(self.fault) or any(self.tables.values())

    @property
    def cautions(self) -> list[str]:
        """What its operator should not take the budget to cover."""
        cautions = []
        if self.policy is not None and not self.policy.has_budget:
            cautions.append(_NO_LIMIT)
        if self.policy is not None and not self.policy.require_noise:
            cautions.append(_NOT_COVERED)
        return cautions

    def as_dict(self) -> dict[str, Any]:
        """Return it as `site status --json` prints it."""
        policy = self.policy or Policy()
        return {
            "max_epsilon": policy.max_epsilon if policy.has_budget else None,
            "max_delta": policy.max_delta,
            "require_noise": policy.require_noise,
            "fault": self.fault or None,
            "cautions": self.cautions,
            "tables": [_table_as_dict(name, entries, policy) for name, entries in self.tables.items()],
        }


def statement_of(site: SiteFile) -> Statement:
    entries, fault = _read(Path(site.out), needs_opendp=site.policy.has_budget or site.policy.require_noise)
    if fault:
        return Statement(site.policy, {}, fault)
    return Statement(site.policy, {name: entries_of(site.source(name), entries) for name in site.all_tables})


def statement_in(folder: Path) -> Statement:
    """Return the statement of a folder whose site.toml is not at hand. A table has the name that it last had."""
    entries, fault = _read(folder, needs_opendp=False)
    groups = {frozenset(entry.charge.marks) for entry in entries}
    names = {linked(frozenset(entry.charge.marks), groups): entry.charge.table for entry in entries}
    tables = {name: entries_of(Source(name, marks), entries) for marks, name in names.items() if marks}
    return Statement(None, tables, fault)


def _read(folder: Path, needs_opendp: bool) -> tuple[list[Entry], str]:
    """Return the ledger's entries, or else the fault that keeps the site from answering private studies."""
    file = LedgerFile(folder)
    try:
        with file.opened() as ledger:
            ledger.check_replies()
            entries = list(ledger.entries.values())
        if entries or needs_opendp:
            require_opendp()
    except Damaged as error:
        return [], (
            f"The privacy ledger {file.path} {error}, so the site answers no private study. To make a new one that "
            f"shows no less than has left, run: dsml-flower audit {shlex.quote(str(folder))} --rebuild-ledger"
        )
    except Unusable as error:
        return [], f"The privacy ledger {file.path} {error}. The site answers no private study until it can be read."
    except InputError as error:
        return [], f"The site can answer no private study. {error}"
    return entries, ""


def _table_as_dict(name: str, entries: Sequence[Entry], policy: Policy) -> dict[str, Any]:
    rho = rho_of(entries)
    return {
        "table": name,
        "rho": rho,
        "epsilon_spent": epsilon_spent(rho, policy),
        "largest_epsilon_left": largest_epsilon(rho, policy.max_delta, policy) if policy.has_budget else None,
        "studies": [
            {
                "time": entry.time,
                "purpose": entry.purpose,
                "approval": entry.charge.approval or None,
                "epsilon": entry.charge.epsilon or None,
                "delta": entry.charge.delta or None,
                "rho": entry.charge.rho,
                "replies": entry.charge.replies,
                "repeatable": entry.kept is not None,
            }
            for entry in entries
        ],
    }
