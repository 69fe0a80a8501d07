"""A site's requests and its operator's answers: one file each, so that both outlive any process."""

import getpass
import hashlib
import re
import secrets
from collections.abc import Collection, Sequence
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
MAX_PENDING = 100
MAX_REQUEST_BYTES = 100_000
MAX_PLAN_BYTES = 1_000_000
WAITING = "waiting for approval."
_DESPITE_NEARNESS = "although it comes near an earlier study."


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")  # requests are listed in this order


def shared_id(id: str) -> str:
    """Return a request's ID at the coordinator. A site adds `-2` if it has used that ID already."""
    return id.partition("-")[0]


def digest_of_study(header: Header) -> str:
    """Return a digest of all that must stay the same throughout a run. Who asks may differ between runs."""
    split = header.split.at_its_plainest()  # To give up held-back parts only shows less.
    fixed = Header(options=header.options, split=split, proposal=replace(header.proposal, asker=""))
    return hashlib.sha256(to_json(Header, fixed).encode()).hexdigest()


class Approvals:
    def __init__(self, out: Path, auto_approve: bool) -> None:
        self.folder = out / "approvals"
        self.auto_approve = auto_approve
        self.near_studies = NearStudies(self.folder / "near")

    def all(self) -> list[Approval]:
        """Return every request, the oldest first."""
        requests = map(read_approval, self.folder.glob("*.json"))
        return sorted(requests, key=lambda request: (request.history[0].time, request.id))

    def named(self, id: str) -> Approval:
        path = self.folder / f"{id}.json"
        if not (re.fullmatch(r"[\w-]+", id) and path.is_file()):
            known = listed(request.id for request in self.all()) or "none"
            raise InputError(f"There is no request {quoted(id)} at this site. It has {known}.")
        return read_approval(path)

    def state_of(self, request: Approval) -> State:
        """Return the latest decision, unless that is a yes which has expired or been used up."""
        if request.latest.decision != "approved":
            return request.latest.decision
        if (request.last_day or date.min) < date.today() or (request.automatic and not self.auto_approve):
            return "expired"
        is_used = request.once and all(self._claim(study).exists() for study in request.studies())
        return "used" if is_used else "approved"

    def standing(self, call: Call, ask: bool, id: str | None = None) -> Approval | None:
        """The request that decides this study. With `ask`, a study that none decides becomes a new one, under `id`."""
        asked = self.as_request(call)
        decisive = self.answer_to(asked, self.all(), call.header.in_plan)
        if decisive is not None or not ask:
            return decisive
        return self.ask_for(asked, id)

    def answer_to(self, asked: Approval, known: Sequence[Approval], name: str = "") -> Approval | None:
        """Return the yes or the no, among the `known` requests, that decides one study. It may be a plan's analysis.

        A plan's analyses can look alike, as the evaluations of two like fits do. Each takes the one of its `name`.
        """
        studies = [study for request in reversed(known) for study in request.studies()]
        if name:
            studies.sort(key=lambda study: study.name != name)
        after_a_no = _follows_a_no(asked, known)
        for study in studies:
            if self.state_of(study) == "approved" and study.covers(asked) and not (study.automatic and after_a_no):
                return study
        # A no to a plan may have been meant for just one of its analyses, so it decides none of them alone.
        for request in known:
            if request.latest.decision == "rejected" and request.repeats(asked):
                return request
        # A revocation answers for all that it covered, or the answer would tell which columns the table has.
        for study in studies:
            if study.latest.decision == "revoked" and study.covers(replace(asked, near=None)):
                return study
        return None

    def ask_for(self, asked: Approval, id: str | None) -> Approval:
        """Return the request for a study or a plan that nothing decides, which is made under `id` if none waits."""
        known = self.all()
        waiting = (request for request in known if request.latest.decision == "pending" and _asks_for(request, asked))
        request = next(waiting, None) or self._add(asked, id)
        if self.auto_approve and not _follows_a_no(request, known) and not request.is_near:
            return self._decide(replace(request, automatic=True, last_day=_usual_last_day()), "approved", "site.toml")
        return request

    def note_nearness(self, header: Header, earlier_runs: Collection[str]) -> None:
        """Record that the study comes near earlier ones. It then needs a yes that is given in that knowledge."""
        self.near_studies.note(digest_of_study(header), earlier_runs)

    def as_request(self, call: Call) -> Approval:
        """Return the request that this call would make. It has no ID or history yet."""
        proposal = with_the_settings_in_force(call.header)
        study = digest_of_study(call.header)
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
        """Store a new request, and void those that still wait for the same study."""
        most_bytes = MAX_PLAN_BYTES if asked.analyses else MAX_REQUEST_BYTES
        held = (asked, *asked.analyses)
        if sum(len(to_json(Proposal, study.proposal)) + len(str(study.scope.rows)) for study in held) > most_bytes:
            raise RunError(f"it takes no request of more than {most_bytes:,} bytes.")
        for stale in self.all():
            if stale.latest.decision == "pending" and _gives_way_to(stale, asked):
                self._decide(stale, "void", "dsml-flower", f"{_what_has_changed(stale, asked)} changed since.")
        if len(self.pending()) >= MAX_PENDING:
            raise RunError(f"{MAX_PENDING} requests are waiting there already. Its operator should answer them.")
        return self._decide(replace(asked, id=self._unused_id(id)), "pending", asked.proposal.asker)

    def _unused_id(self, proposed: str | None) -> str:
        """An ID never changes its meaning, or an operator could read one request and approve another."""
        first = proposed or secrets.token_hex(ID_DIGITS // 2)
        id = first
        number = 1
        while (self.folder / f"{id}.json").exists():
            number += 1
            id = f"{first}-{number}"
        return id

    def pending(self) -> list[Approval]:
        """Return the waiting requests, without those that a person's yes to another already covers."""
        states = [(self.state_of(request), request) for request in self.all()]
        by_a_person = [study for _, request in states if not request.automatic for study in request.studies()]
        settled = [study for study in by_a_person if self.state_of(study) == "approved"]

        def is_settled(request: Approval) -> bool:
            return all(any(approval.covers(study) for approval in settled) for study in request.studies())

        return [request for state, request in states if state == "pending" and not is_settled(request)]

    def approve(self, id: str, once: bool, until: date | None) -> Approval:
        request = self.named(id)
        if request.latest.decision == "void":
            raise InputError(f"Request {id} is void: {request.latest.reason} The coordinator must ask again.")
        if until is not None and until < date.today():
            raise InputError(f"The last day, {until}, is in the past.")
        for study in request.studies():
            self._claim(study).unlink(missing_ok=True)
        approved = replace(request, once=once, automatic=False, last_day=until or _usual_last_day())
        return self._decide(approved, "approved", reason=_DESPITE_NEARNESS if request.is_near else "")

    def reject(self, id: str, reason: str) -> Approval:
        request = self.named(id)
        state = self.state_of(request)
        if state not in ("pending", "rejected"):
            raise InputError(f"Request {id} is {state}, and not waiting. To withdraw an approval, use revoke.")
        return self._decide(request, "rejected", reason=reason)

    def revoke(self, id: str, reason: str) -> Approval:
        request = self.named(id)
        if request.latest.decision not in ("approved", "revoked"):
            raise InputError(
                f"Request {id} is {request.latest.decision}, and not approved. To say no to it, use reject."
            )
        return self._decide(request, "revoked", reason=reason)

    def void(self, fingerprints: set[str]) -> list[Approval]:
        """Void every request that names one of these keys, and return those requests."""
        voided = []
        for request in self.all():
            gone = [fellow.name for fellow in request.scope.fellows if fellow.fingerprint in fingerprints]
            if gone and request.latest.decision != "void":
                voided.append(self._decide(request, "void", "dsml-flower", f"the key of {listed(gone)} was withdrawn."))
        return voided

    def withdraw(self, ids: Collection[str]) -> list[Approval]:
        """Void requests at the coordinator's word. A no stays, so that withdrawing cannot clear it."""
        live = [
            request
            for request in self.all()
            if request.id in ids and request.latest.decision in ("pending", "approved")
        ]
        return [
            self._decide(request, "void", "dsml-flower", "it was withdrawn by the coordinator.") for request in live
        ]

    def void_replaced(self, ids: Collection[str], successor: str) -> None:
        """Void the requests for a plan's earlier edits, if they still wait. A yes or a no stays."""
        for request in self.all():
            if shared_id(request.id) in ids and request.id != successor and request.latest.decision == "pending":
                self._decide(request, "void", "dsml-flower", f"the plan was edited since. See request {successor}.")

    def require_live(self, id: str, run: int, analysis: str = "", tells_only_names: bool = False) -> Approval:
        """Return the approval, or that of a plan's `analysis`. Raise if this run may not use it.

        A run's first message uses up a single-use one. But a plan first has every analysis tell only its names, and a
        fault in one must not cost the others their approval.
        """
        request = self.named(id).study_named(analysis)
        uses_it_up = request.once and not (analysis and tells_only_names)
        if uses_it_up and self.state_of(request) == "approved":
            write_atomically({self._claim(request): str(run).encode()})
        state = self.state_of(request)
        if state != "approved" and not (state == "used" and self._claim(request).read_text() == str(run)):
            raise NotApproved(f"its approval {id} is {state}.")
        return request

    def _claim(self, request: Approval) -> Path:
        """Return the file that names the run which used up a single-use approval.

        It is a file of its own, so that the serving process never writes over an operator's decision.
        """
        if not request.name:
            return self.folder / f"{request.id}.used"
        analysis = hashlib.sha256(request.name.encode()).hexdigest()[:16]  # Its name is the coordinator's text.
        return self.folder / f"{request.id}.{analysis}.used"

    def _decide(self, request: Approval, decision: Decision, by: str | None = None, reason: str = "") -> Approval:
        """Add a decision to a request's history, and store it."""
        event = Event(now(), decision, account() if by is None else by, reason)
        decided = replace(request, history=(*request.history, event))
        write_atomically({self.folder / f"{decided.id}.json": record_bytes(decided)})
        return decided


def _asks_for(waiting: Approval, asked: Approval) -> bool:
    """Return whether a waiting request serves for another. A plan's does for the same plan with fewer analyses."""
    if waiting.analyses and asked.analyses:
        return waiting.covers(asked)
    return waiting.repeats(asked)


def _gives_way_to(waiting: Approval, asked: Approval) -> bool:
    """Return whether a new request is for every study of a waiting one."""
    if bool(waiting.analyses) != bool(asked.analyses):
        return False
    successors = asked.studies()
    return all(
        any(study.is_same_study(new) or (new.name and new.covers(study)) for new in successors)
        for study in waiting.studies()
    )


def _what_has_changed(stale: Approval, asked: Approval) -> str:
    if asked.analyses:
        return "the plan or the table has"
    return "the table's columns have" if stale.scope.columns != asked.scope.columns else "its terms have"


def _follows_a_no(asked: Approval, known: Sequence[Approval]) -> bool:
    """After a no, only a person's yes counts for that outcome, however the next request is worded."""
    refused = {_subject(study.scope) for request in known if request.refused for study in request.studies()}
    return any(_subject(study.scope) in refused for study in asked.studies())


def _subject(scope: Scope) -> tuple[str | None, str]:
    """Return the table and the outcome, which are what a no is remembered for."""
    return scope.table, column_key(str(scope.rows.get("label")))


def account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "an account without a name"


def _usual_last_day() -> date:
    return date.today() + timedelta(DAYS)
