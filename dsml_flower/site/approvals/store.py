"""A site's requests and its operator's answers: one file each, so that both outlive any process."""

import getpass
import hashlib
import re
import secrets
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from dsml_flower.protocol.messages import Header, Proposal, learnt_from
from dsml_flower.site.approvals.approval import Approval, Decision, Event, State, read_approval
from dsml_flower.site.approvals.near_studies import NearStudies
from dsml_flower.site.approvals.reply_names import replies_named
from dsml_flower.site.approvals.scope import NotApproved, Scope, scope_of, with_the_settings_in_force
from dsml_flower.site.site import Call
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.support.serialisation.records import record_bytes
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import column_key

DAYS = 180
ID_DIGITS = 8
MOST_PENDING = 100
MOST_REQUEST_BYTES = 100_000
WAITING = "waiting for approval."
_DESPITE_NEARNESS = "although it comes near an earlier study."


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")  # requests are listed in this order


def shared_id(id: str) -> str:
    """A request's ID at the coordinator. A site adds `-2` if it has used that ID already."""
    return id.partition("-")[0]


def digest_of_study(header: Header) -> str:
    """Of all that must stay the same from a run's first message to its last. Who asks may differ between runs."""
    fixed = Header(options=header.options, split=header.split, proposal=replace(header.proposal, asker=""))
    return hashlib.sha256(to_json(Header, fixed).encode()).hexdigest()


class Approvals:
    def __init__(self, out: Path, auto_approve: bool) -> None:
        self.folder, self.auto_approve = out / "approvals", auto_approve
        self.near_studies = NearStudies(self.folder / "near")

    def all(self) -> list[Approval]:
        found = map(read_approval, self.folder.glob("*.json"))
        return sorted(found, key=lambda one: (one.history[0].time, one.id))

    def named(self, id: str) -> Approval:
        if not (re.fullmatch(r"[\w-]+", id) and (path := self.folder / f"{id}.json").is_file()):
            known = listed(one.id for one in self.all()) or "none"
            raise InputError(f"There is no request {quoted(id)} at this site. It has {known}.")
        return read_approval(path)

    def state_of(self, one: Approval) -> State:
        if one.latest.decision != "approved":
            return one.latest.decision
        if (one.last_day or date.min) < date.today() or (one.automatic and not self.auto_approve):
            return "expired"
        return "used" if one.once and self._claim(one).exists() else "approved"

    def standing(self, call: Call, ask: bool, id: str | None = None) -> Approval | None:
        """The request that decides this study. With `ask`, a study that none decides becomes a new one, under `id`."""
        asked = self._as_request(call)
        states = [(self.state_of(request), request) for request in reversed(self.all())]
        # After a no, only a person's yes counts for that outcome, however the next request is worded.
        after_a_no = any(request.refused and _subject(request.scope) == _subject(asked.scope) for _, request in states)
        for state, request in states:
            if state == "approved" and request.covers(asked) and not (request.automatic and after_a_no):
                return request

        same = {state: request for state, request in states if request.repeats(asked)}
        if "rejected" in same:
            return same["rejected"]
        # A revocation answers for all that it covered, or the answer would tell which columns the table has.
        for state, request in states:
            if state == "revoked" and request.covers(replace(asked, near=None)):
                return request
        if not ask:
            return None

        request = same.get("pending") or self._add(asked, id)
        if self.auto_approve and not after_a_no and not request.is_near:
            return self._decide(replace(request, automatic=True, last_day=_usual_last_day()), "approved", "site.toml")
        return request

    def note_nearness(self, header: Header, earlier_runs: Collection[str]) -> None:
        """From now on, that study needs a yes that was given in the knowledge of it."""
        self.near_studies.note(digest_of_study(header), earlier_runs)

    def _as_request(self, call: Call) -> Approval:
        """It has no ID or history yet."""
        proposal, study = with_the_settings_in_force(call.header), digest_of_study(call.header)
        return Approval(
            id="",
            proposal=proposal,
            study=study,
            scope=scope_of(call),
            learnt=learnt_from(replies_named(proposal.replies), proposal.masked),
            history=(),
            near=self.near_studies.earlier_runs(study),
        )

    def _add(self, asked: Approval, id: str | None) -> Approval:
        if len(to_json(Proposal, asked.proposal)) + len(str(asked.scope.rows)) > MOST_REQUEST_BYTES:
            raise RunError(f"it takes no request of more than {MOST_REQUEST_BYTES:,} bytes.")
        for stale in self.all():
            if stale.latest.decision == "pending" and stale.is_same_study(asked):
                change = "the table's columns have" if stale.scope.columns != asked.scope.columns else "its terms have"
                self._decide(stale, "void", "dsml-flower", f"{change} changed since.")
        if len(self.pending()) >= MOST_PENDING:
            raise RunError(f"{MOST_PENDING} requests are waiting there already. Its operator should answer them.")
        return self._decide(replace(asked, id=self._unused_id(id)), "pending", asked.proposal.asker)

    def _unused_id(self, proposed: str | None) -> str:
        """An ID never changes its meaning, or an operator could read one request and approve another."""
        id = first = proposed or secrets.token_hex(ID_DIGITS // 2)
        number = 1
        while (self.folder / f"{id}.json").exists():
            number += 1
            id = f"{first}-{number}"
        return id

    def pending(self) -> list[Approval]:
        """Without those that the approval of another covers."""
        states = [(self.state_of(one), one) for one in self.all()]
        settled = [one for state, one in states if state == "approved" and not one.automatic]
        waiting = [one for state, one in states if state == "pending"]
        return [request for request in waiting if not any(approval.covers(request) for approval in settled)]

    def approve(self, id: str, once: bool, until: date | None) -> Approval:
        if (one := self.named(id)).latest.decision == "void":
            raise InputError(f"Request {id} is void: {one.latest.reason} The coordinator must ask again.")
        if until is not None and until < date.today():
            raise InputError(f"The last day, {until}, is in the past.")
        self._claim(one).unlink(missing_ok=True)
        approved = replace(one, once=once, automatic=False, last_day=until or _usual_last_day())
        return self._decide(approved, "approved", reason=_DESPITE_NEARNESS if one.is_near else "")

    def reject(self, id: str, reason: str) -> Approval:
        if (state := self.state_of(one := self.named(id))) not in ("pending", "rejected"):
            raise InputError(f"Request {id} is {state}, and not waiting. To withdraw an approval, use revoke.")
        return self._decide(one, "rejected", reason=reason)

    def revoke(self, id: str, reason: str) -> Approval:
        if (one := self.named(id)).latest.decision not in ("approved", "revoked"):
            raise InputError(f"Request {id} is {one.latest.decision}, and not approved. To say no to it, use reject.")
        return self._decide(one, "revoked", reason=reason)

    def void(self, fingerprints: set[str]) -> list[Approval]:
        """An approval names keys, so it ends with any of them."""
        voided = []
        for one in self.all():
            gone = [fellow.name for fellow in one.scope.fellows if fellow.fingerprint in fingerprints]
            if gone and one.latest.decision != "void":
                voided.append(self._decide(one, "void", "dsml-flower", f"the key of {listed(gone)} was withdrawn."))
        return voided

    def withdraw(self, ids: Collection[str]) -> list[Approval]:
        """At the coordinator's word. A no stays, so that withdrawing cannot clear it."""
        live = [one for one in self.all() if one.id in ids and one.latest.decision in ("pending", "approved")]
        return [self._decide(one, "void", "dsml-flower", "it was withdrawn by the coordinator.") for one in live]

    def require_live(self, id: str, run: int) -> Approval:
        """For each message of a run. Its first one uses up an approval that was given once."""
        one = self.named(id)
        if one.once and self.state_of(one) == "approved":
            write_atomically({self._claim(one): str(run).encode()})
        state = self.state_of(one)
        if state != "approved" and not (state == "used" and self._claim(one).read_text() == str(run)):
            raise NotApproved(f"its approval {id} is {state}.")
        return one

    def _claim(self, one: Approval) -> Path:
        """A file of its own, so that the serving process never writes over an operator's decision."""
        return self.folder / f"{one.id}.used"

    def _decide(self, one: Approval, decision: Decision, by: str | None = None, reason: str = "") -> Approval:
        one = replace(one, history=(*one.history, Event(now(), decision, account() if by is None else by, reason)))
        write_atomically({self.folder / f"{one.id}.json": record_bytes(one)})
        return one


def _subject(scope: Scope) -> tuple[str | None, str]:
    return scope.table, column_key(str(scope.rows.get("label")))


def account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "an account without a name"


def _usual_last_day() -> date:
    return date.today() + timedelta(DAYS)
