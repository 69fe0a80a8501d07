"""A table's account: a private study is charged to it whole, and each noisy reply is stored before it leaves.

The charge comes with a study's first reply, so that no study runs out half-way. Nothing is ever given back: a study
that stops can be run again, and then goes on from its stored replies at no cost.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from dsml_flower.disclosure.budget import ROUNDING, WITHIN_BUDGET, Cost
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.masking import SiteKey
from dsml_flower.protocol.messages import Peer
from dsml_flower.protocol.offers import MAX_STORED_NAMED, Offer, RosterLine, StoredStudy, digest_of_roster
from dsml_flower.site import workspace
from dsml_flower.site.approvals.study_folder import grant_for
from dsml_flower.site.audit import Charge
from dsml_flower.site.keys import secret_in
from dsml_flower.site.ledger.records import Entry, Kept, entries_of, rho_of
from dsml_flower.site.ledger.sources import Source, marks_to_charge
from dsml_flower.site.ledger.store import FILE_NAME, Damaged, Ledger, LedgerFile, LedgerInMemory, Unusable
from dsml_flower.site.site import Call
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import site_log
from dsml_flower.support.serialisation.arrays import Arrays, to_npz

MAX_REPLIES_OF_A_STUDY = 1000
MAX_STUDIES_KEPT = 100  # with their replies
MAX_BYTES_KEPT = 1 << 28  # of all finished studies' replies, and of any one study's
RUNNING_SECONDS = 3600  # So long after its last reply, a study may still be running, and keeps its replies.
_DIGITS = 32  # of a nonce, a study's ID and a request's digest
_NO_FOLDER = "it has no folder to keep a privacy budget in. Give add_handlers one, with out=."


class Terms(NamedTuple):
    """What a private study asks of a site."""

    settings: str  # a digest of all that its replies depend on, which is the same when it is run again
    rho: float
    epsilon: float
    delta: float


class Drawn(NamedTuple):
    arrays: Arrays  # with their noise, and before masking
    audit_facts: dict[str, Any]


class LedgerRefusal(Refusal):
    """A refusal for the ledger's own sake, which no setting of the policy lifts."""

    def __init__(self, why: str) -> None:
        RunError.__init__(self, why)
        self.rule = "ledger"
        self.why = why


def account_of(call: Call) -> "Account":
    """Return the account of the table that a request names."""
    site = call.site
    store: LedgerFile | LedgerInMemory
    if site.out is not None:
        store = LedgerFile(site.out)
    elif site.simulated:
        # An error empties the workspace, and Ray makes the site anew for each message. So both hold the ledger.
        store = workspace.remember(
            call.run, site.name, "ledger", lambda: site.ledgers.setdefault(call.run, LedgerInMemory())
        )
    else:
        raise LedgerRefusal(_NO_FOLDER)
    source = site.source(call.header.proposal.table)
    return Account(call, store, source, source.export or f"run {call.run}")


@dataclass(frozen=True)
class Account:
    call: Call
    store: LedgerFile | LedgerInMemory
    source: Source
    export: str

    @property
    def key(self) -> SiteKey:
        """The site's key. A simulated site with a folder keeps one there too, so that its studies can be repeated."""
        site = self.call.site
        if site.secret is not None and (site.out is None or not site.simulated):
            return SiteKey(site.secret)
        if site.out is None:
            raise LedgerRefusal(_NO_FOLDER)
        return SiteKey(secret_in(site.out))

    def offer(self, terms: Terms) -> Offer:
        """Say which like studies are stored, and whether the budget allows a new one. This spends nothing."""
        with self._opened() as ledger:
            entries = list(ledger.entries.values())
        kept = [entry.kept for entry in reversed(entries) if entry.kept is not None]
        alike = [study for study in kept if (study.settings, study.export) == (terms.settings, self.export)]
        stored = tuple(StoredStudy(study.roster, study.nonce) for study in alike[:MAX_STORED_NAMED])
        refusal = self._refusal_of_a_new_study(terms, entries)
        if refusal is not None and not stored:
            raise refusal
        return Offer(self._new_nonce(terms, entries), stored, "" if refusal is None else refusal.text)

    def draw(
        self,
        terms: Terms,
        roster: Sequence[Peer | RosterLine],
        request: str | bytes,
        rho: float,
        compute: Callable[[], Arrays],
    ) -> Drawn:
        """Return the stored reply to a request. If there is none, pay `rho` for what `compute` gives, and store it."""
        lines = [RosterLine(peer.name, peer.key, peer.nonce, peer.adds_whole_noise) for peer in roster]
        digest = _digest(request.hex() if isinstance(request, bytes) else request)
        with self._opened() as ledger:
            entry, kept = self._study(ledger, terms, lines)
            if digest in kept.requests:
                return _drawn(ledger.reply(entry.charge.study, digest), entry)
            _require_paid_for(entry, kept, rho)

        # Other processes may use the ledger while this one computes, so everything is judged again afterwards.
        arrays = compute()
        archive = to_npz(arrays)
        with self._opened(writing=True) as ledger:
            entry, kept = self._study(ledger, terms, lines)
            if digest in kept.requests:
                return _drawn(ledger.reply(entry.charge.study, digest), entry)
            _require_paid_for(entry, kept, rho)
            kept = replace(kept, requests=(*kept.requests, digest), size=kept.size + len(archive), used=time.time())
            if kept.size > MAX_BYTES_KEPT:
                raise LedgerRefusal("the study's replies are too large for it to store. Use fewer columns.")
            charge = replace(entry.charge, replies=len(kept.requests))
            entry = replace(entry, charge=charge, drawn=entry.drawn + rho, kept=kept)
            ledger.put(entry)
            ledger.put_reply(charge.study, digest, archive)
            _drop_old_replies(ledger)
        return _drawn(arrays, entry)

    def _study(self, ledger: Ledger, terms: Terms, roster: Sequence[RosterLine]) -> tuple[Entry, Kept]:
        """Return the study's entry, or a new one if the budget allows that."""
        roster_digest = digest_of_roster(roster)
        study = _digest(f"{terms.settings} {terms.rho!r} {roster_digest}")
        entry = ledger.entries.get(study)
        if entry is not None:
            if entry.kept is None:  # To draw again would put new noise under old masks.
                raise LedgerRefusal("it no longer has this study's replies. Run the study again.")
            if entry.kept.export != self.export:
                raise LedgerRefusal("its file was exported anew during the study. Run the study again.")
            return entry, entry.kept

        entries = list(ledger.entries.values())
        nonce = self._new_nonce(terms, entries)
        if [line.nonce for line in roster if line.name == self.call.site.name] != [nonce]:
            raise LedgerRefusal("it has stored no study among these sites with these settings. Run the study again.")
        refusal = self._refusal_of_a_new_study(terms, entries)
        if refusal is not None:
            raise refusal
        approval, yes = self._yes()
        marks = marks_to_charge(self.source, (frozenset(earlier.charge.marks) for earlier in entries))
        charge = Charge(
            study=study,
            table=self.source.name,
            marks=tuple(sorted(marks)),
            rho=terms.rho,
            epsilon=terms.epsilon,
            delta=terms.delta,
            replies=0,
            ledger_rho=rho_of(entries) + terms.rho,
            approval=approval,
            yes=yes,
        )
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entry = Entry(charge=charge, time=now, purpose=self.call.header.proposal.purpose)
        return entry, Kept(settings=terms.settings, export=self.export, roster=roster_digest, nonce=nonce)

    def _refusal_of_a_new_study(self, terms: Terms, entries: Sequence[Entry]) -> Refusal | None:
        """Refuse a study that the budget does not allow, or whose yes has paid for one already."""
        cost = Cost(rho_of(entries_of(self.source, entries)), terms.rho, terms.delta)
        refusal = WITHIN_BUDGET.judge(cost, self.call.site.policy)
        if refusal is not None:
            return refusal
        approval, yes = self._yes()
        if yes and any((entry.charge.approval, entry.charge.yes) == (approval, yes) for entry in entries):
            return LedgerRefusal(
                "its operator's yes has paid for one run, which cannot be repeated from stored replies, as after a "
                f"new export at any site. To pay for another, its operator runs: dsml-flower site approve FOLDER "
                f"{approval}"
            )
        return None

    def _yes(self) -> tuple[str, str]:
        """Return the approval that the run is under, and when a person last said yes to it."""
        if not self.call.site.needs_approval:
            return "", ""
        approval = grant_for(self.call).approval
        return approval.id, "" if approval.automatic else approval.latest.time

    def _new_nonce(self, terms: Terms, entries: Sequence[Entry]) -> str:
        # A rebuilt ledger may know earlier studies only by their sum. Under its old nonce, one would pass for new, and
        # get new noise under its old masks.
        forgotten = " ".join(entry.charge.study for entry in entries if not entry.charge.marks)
        return self.key.nonce(f"private study {self.call.run} {terms.settings}{forgotten}")[:_DIGITS]

    @contextmanager
    def _opened(self, writing: bool = False) -> Iterator[Ledger]:
        """Open the ledger, or refuse. Only the site's own log is given a path or the system's words."""
        try:
            with self.store.opened(writing) as ledger:
                yield ledger
        except Damaged as error:
            raise LedgerRefusal(
                f"its privacy ledger ({FILE_NAME}) {error}, so it answers no private study. Its operator should run "
                "dsml-flower audit on its audit log, which says how to go on."
            ) from None
        except Unusable as error:
            site_log.error("The privacy ledger in %s %s.", self.call.site.out, error)
            raise LedgerRefusal(
                f"its privacy ledger ({FILE_NAME}) cannot be read or written, so nothing was sent. Its operator should "
                "check the output folder and its disk. The cause is in the site's own log."
            ) from None


def _require_paid_for(entry: Entry, kept: Kept, rho: float) -> None:
    if not 0 < rho <= entry.charge.rho * (1 + ROUNDING) - entry.drawn:
        raise LedgerRefusal("the study asks for more than its ⟦epsilon⟧ pays for.")
    if len(kept.requests) >= MAX_REPLIES_OF_A_STUDY:
        raise LedgerRefusal(f"it gives one study at most {MAX_REPLIES_OF_A_STUDY:,} noisy replies.")


def _drop_old_replies(ledger: Ledger) -> None:
    """Keep the replies of only the latest studies. To repeat an older one then costs as much as a new one."""
    with_replies = [(entry.kept, entry) for entry in ledger.entries.values() if entry.kept is not None]
    with_replies.sort(key=lambda pair: -pair[0].used)
    size = 0
    for number, (kept, entry) in enumerate(with_replies, 1):
        size += kept.size
        is_beyond_limits = number > MAX_STUDIES_KEPT or size > MAX_BYTES_KEPT
        if is_beyond_limits and time.time() - kept.used > RUNNING_SECONDS:
            ledger.put(replace(entry, kept=None))


def _drawn(arrays: Arrays, entry: Entry) -> Drawn:
    return Drawn(arrays, {"budget": vars(entry.charge)})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
