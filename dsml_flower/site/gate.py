"""The one way out of a site: every message is decoded, handled, held to the policy and logged here."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.consent import ALLOWED_COLUMNS
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import Undeclared, kinds_of
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import ANY, Reply, Request, Sums, kinds_sent, learnt_from
from dsml_flower.protocol.study_messages import Close, Deliver, Describe, Introduction, Standing
from dsml_flower.protocol.total_messages import ColumnTotals
from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.report.words import size as size_in_words
from dsml_flower.site import audit, copies, workspace
from dsml_flower.site.admission import admit
from dsml_flower.site.answers.turns import as_zeros, require_may_be_left_out
from dsml_flower.site.approvals.earlier_studies import cohorts_of
from dsml_flower.site.approvals.scope import NotApproved, Scope, check_schemas
from dsml_flower.site.approvals.study_folder import grant_for, has_ended, note_refusal_as_near
from dsml_flower.site.cohorts.progress import note_sent
from dsml_flower.site.handlers import handler_for
from dsml_flower.site.masked_replies import as_sent
from dsml_flower.site.objecting import Objector
from dsml_flower.site.release import release
from dsml_flower.site.site import CACHE_NAME, Call, Loaded, Rows, Site
from dsml_flower.site.withholding import withhold
from dsml_flower.site.without_rows import adds_only_zeros, taking_part, zeros_for
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.log import site_log


def answer(
    content: wire.Content, message_type: str, run: int, open_site: Callable[[], Site], most_bytes: int | None = None
) -> wire.Outgoing:
    """Every reply to a study is what this returns. Flower can always encode it, or a SuperNode would wedge.

    `most_bytes` is the largest reply that the engine can carry. A larger one must not be logged as sent.
    """
    try:
        site = open_site()
    except Exception as error:
        return _as_error(error, "")
    visit, line = _Visit(site, run, message_type), dict[str, Any](outcome="sent")
    outgoing: wire.Outgoing
    try:
        workspace.keep_open(run, site.name)
        with cores.using(site.jobs, site.device), cores.single_threaded_blas():
            outgoing = wire.bundle([visit.serve(part) for part in wire.unbundle(content)])
        if most_bytes is not None and wire.size_of(outgoing) > most_bytes:
            raise RunError(f"its reply would be over {size_in_words(most_bytes)}. Use fewer columns or folds.")
        if site.out is not None or not site.simulated:  # the digest encodes the reply, so that can fail here
            line = audit.sent(outgoing, kinds_of(*visit.replies), int(visit.disclosed.sum())) | visit.described
            line |= learnt_from(visit.replies, visit.masked)._asdict()
            line |= kinds_sent(visit.replies, visit.masked)._asdict()
        site.witness.answered(site.name, visit.types, visit.described.get("withheld", ()))
    except Exception as error:
        site.witness.failed(site.name, error)
        outgoing, visit.over = _as_error(error, site.name), True
        line = audit.not_sent(outgoing, error.rule if isinstance(error, Refusal) else None)
    if visit.over:
        workspace.release(run, site.name)
    try:
        if site.out is not None:
            if visit.over and visit.named:
                (site.out / CACHE_NAME).unlink(missing_ok=True)
            if site.keep_copies and line["outcome"] == "sent":
                line["copy"] = copies.keep(site.out, run, line["digest"], visit.sent)
            audit.append(site.out, site.name, run, visit.types, line | visit.study)
    except (OSError, InputError) as error:
        site_log.error("Cannot write the audit log: %s", error)
        cause = "its audit log cannot be written, so nothing was sent. Its operator should check the output folder."
        outgoing = wire.encode_error(ErrorCode.FAILED, site.name, cause)
    return outgoing


class _NotNamed(Refusal):
    def __init__(self) -> None:
        RunError.__init__(self, "the study does not name it, so it told only its name.")
        self.rule = "not named"


class _Visit:
    """One Flower message, which holds a request for each job that shares the trip."""

    def __init__(self, site: Site, run: int, message_type: str) -> None:
        self.site, self.run, self.message_type = site, run, message_type
        self.types: list[str] = []
        self.replies: list[type[Reply]] = []
        self.disclosed = np.zeros(0, bool)  # by row of the table
        self.masked = False
        self.described: dict[str, Any] = {}
        self.study: dict[str, Any] = {}  # for the audit line
        self.sent: list[copies.Sent] = []
        self.over, self.named = False, True  # whether the run has ended here, and whether it concerns this site
        self._loaded: dict[Any, Loaded] = {}
        self._objector = Objector()

    def serve(self, content: wire.Content) -> wire.Content:
        try:
            kind, handle = handler_for(wire.type_of(content))
            request, header = wire.decode(kind, content), wire.header_of(content)
            if kind.message_type not in (self.message_type, ANY):  # or it could pass by the mods of the right action
                raise ValueError("it came under the wrong action")
        except ValueError as error:
            raise RunError(f"it cannot read the coordinator's request: {error}.") from None
        self.types.append(kind.wire_name)
        self.study |= audit.proposed(header)
        self.over |= isinstance(request, Deliver | Close)
        if isinstance(request, Describe) and request.among and self.site.name not in request.among:
            self.named = False
            raise _NotNamed
        call = Call(self.site, self.run, header)
        if not kind.reads_table:
            return self._without_table(handle(request, call))
        rows, scope = self._rows(call, request)
        rows = taking_part(request, rows)
        try:
            admit(request, rows)
            if self.site.name in header.left_out:
                require_may_be_left_out(request, rows)
            self.site.witness.admitted(self.site.name, request)
            if adds_only_zeros(request, rows):
                handle = zeros_for
            if not isinstance(reply := handle(request, rows), Reply):
                raise RunError(f"the handler of {kind.wire_name} returned {type(reply).__name__}, not a Reply.")
            if self.site.name in header.left_out:
                reply = as_zeros(reply)
            if scope is not None:
                scope.check_reply(type(reply), bool(header.peers))
            reply = withhold(reply, rows)
            disclosed = self._newly_disclosed(release(reply, rows), rows)
        except NearEarlierStudy as refusal:
            note_refusal_as_near(call, refusal.earlier)
            raise
        except MemoryError:
            size = "" if header.schema is None else f" {rows.design.size_in_words(rows.table.rows)}"
            raise RunError(f"it ran out of memory.{size}") from None
        except Undeclared as error:
            raise Refusal("undeclared", str(error)) from None
        self.replies.append(type(reply))
        if len(self.replies) > 1 and self.masked != bool(header.peers):
            raise RunError("it was asked for masked and plain replies in one message.")
        self.masked = bool(header.peers)
        if isinstance(reply, Introduction):
            self.described = audit.described(reply.summary)
        elif isinstance(reply, ColumnTotals):
            self.described = {"masked_with": [f"{one.name}: {key_fingerprint(one.key)}" for one in header.peers]}
        true_reply = as_sent(reply, request, rows) if isinstance(reply, Sums) else reply
        sent = self._objector.to_send(true_reply, reply, request, rows)
        if sent is true_reply:
            note_sent(request, rows, self._objector.has_given_a_verdict)
        self.sent += [copies.Sent(kind.wire_name, header.fold, sent, reply)] * self.site.keep_copies
        return wire.encode_reply(sent, wire.Stamp(self.site.name, disclosed))

    def _without_table(self, reply: Reply) -> wire.Content:
        if isinstance(reply, Standing):
            self.study["approval"] = reply.id
            self.described = {"sentence": f"{reply.state}. {reply.reason}".strip()}
            self.over |= reply.state != "approved"
        self.replies.append(type(reply))
        self.sent += [copies.Sent(self.types[-1], None, reply, reply)] * self.site.keep_copies
        return wire.encode_reply(reply, wire.Stamp(self.site.name, 0))

    def _rows(self, call: Call, request: Request) -> tuple[Rows, Scope | None]:
        """In a consortium, nothing is said of the table, not even in an error, until the run is found approved."""
        header, scope, folder = call.header, None, None
        accepted_near = frozenset[str]()
        if self.site.needs_approval:
            approval, folder = grant_for(call)
            scope, self.study["approval"] = approval.scope, approval.id
            if approval.near is not None:
                accepted_near = frozenset(approval.near)
                self.study["yes_to_near"] = approval.yes_to_near(cohorts_of(self.site.out or Path(), approval.near))
            scope.check_reply(request.answer, bool(header.peers))
            check_schemas(header, request)
            if has_ended(folder) and not isinstance(request, Deliver):
                raise NotApproved("that study has ended.")

        def admit_columns(columns: Sequence[str]) -> None:
            if scope is not None:
                scope.check_columns(columns)
            ALLOWED_COLUMNS.require(columns, self.site.policy)

        if (key := (header.options, header.proposal.table)) not in self._loaded:
            self._loaded[key] = call.load(admit_columns)
        table, digest, self.study["data_digest"] = self._loaded[key]
        fingerprint = hashlib.sha256(f"{self.run} {digest}".encode()).hexdigest()
        if header.schema is not None and header.fingerprint != fingerprint:
            raise RunError("its data changed during the run. It must give the same rows throughout; run again.")
        return Rows(self.site, self.run, header, table, fingerprint, folder, accepted_near=accepted_near), scope

    def _newly_disclosed(self, found: np.ndarray, rows: Rows) -> int:
        """A row counts once in a message, however many of its replies hold it."""
        if not found.size:
            return 0
        if len(self.disclosed) != rows.table.rows:
            self.disclosed = np.zeros(rows.table.rows, bool)
        new = int(np.sum(~self.disclosed[found]))
        self.disclosed[found] = True
        return new


def _as_error(error: Exception, site: str) -> Any:
    """Only text that we wrote leaves: a library's message may quote a cell."""
    if isinstance(error, _NotNamed):
        return wire.encode_error(ErrorCode.NOT_NAMED, site, error.text)
    if isinstance(error, LabelIsMeasurement):  # no fault of the site's, and its operator has nothing to do
        site_log.info("The study asks for classes, but %s", error)
    elif isinstance(error, InputError | RunError):
        site_log.error("%s", error)
    else:
        site_log.error("A handler failed", exc_info=error)
    if isinstance(error, LabelIsMeasurement):
        return wire.encode_error(ErrorCode.MEASUREMENT, site, error.unspelled_public)
    if isinstance(error, NearEarlierStudy):
        return wire.encode_error(ErrorCode.NEAR, site, error.text)
    if isinstance(error, InputError):
        return wire.encode_error(ErrorCode.BAD_INPUT, site, error.unspelled_public)
    if isinstance(error, RunError):
        return wire.encode_error(
            ErrorCode.REFUSED if isinstance(error, Refusal) else ErrorCode.FAILED, site, error.text
        )
    what = "it ran out of memory" if isinstance(error, MemoryError) else f"it failed with {type(error).__name__}"
    return wire.encode_error(
        ErrorCode.FAILED,
        site,
        f"{what}. The details are in its own log; ⟦verbose=True⟧ shows that of a simulated site.",
    )
