"""The one way out of a site: every message is decoded, handled, held to the policy and logged here.

In a consortium, a study also needs its operator's approval. A study is *near* an earlier one if their sets of patients
differ by so few that subtracting the results would reveal those. It is refused unless the operator accepts that.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.budget import NOISE_REQUIRED
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.consent import ALLOWED_COLUMNS
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import Undeclared, kinds_of
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import ANY, Header, Reply, Request, Sums, kinds_sent, learnt_from
from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.protocol.study_messages import Describe, Introduction, Standing
from dsml_flower.protocol.total_messages import ColumnTotals
from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.report.formats import size as size_in_words
from dsml_flower.site import audit, copies, workspace
from dsml_flower.site.admission import admit
from dsml_flower.site.answers.turns import as_zeros, require_may_be_left_out
from dsml_flower.site.approvals.earlier_studies import cohorts_of
from dsml_flower.site.approvals.scope import NotApproved, Scope, check_schemas
from dsml_flower.site.approvals.study_folder import grant_for, has_ended, note_refusal_as_near
from dsml_flower.site.cohorts.progress import note_sent
from dsml_flower.site.derived_rows import derived
from dsml_flower.site.handlers import handler_for
from dsml_flower.site.masked_replies import as_sent
from dsml_flower.site.objecting import Objector
from dsml_flower.site.private.admission import admit_privately, proposes_a_private_study, require_of_its_study
from dsml_flower.site.private.failures import cause_withheld
from dsml_flower.site.private.heading import Heading
from dsml_flower.site.private.noisy_replies import noisy_reply
from dsml_flower.site.public_errors import NotNamed, as_error
from dsml_flower.site.release import release
from dsml_flower.site.site import CACHE_NAME, Call, Loaded, Rows, Site
from dsml_flower.site.withholding import withhold
from dsml_flower.site.without_rows import adds_only_zeros, taking_part, zeros_for
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import site_log
from dsml_flower.tables.lacking import with_agreed_columns
from dsml_flower.tables.options import ColumnOptions


def answer(
    content: wire.Content, message_type: str, run: int, open_site: Callable[[], Site], most_bytes: int | None = None
) -> wire.Outgoing:
    """Return the site's reply to a message, or an error in its place, after writing either to the audit log.

    Flower can always encode the result, or a SuperNode would wedge. `most_bytes` is the largest reply that the engine
    can carry. A larger one must not be logged as sent.
    """
    try:
        site = open_site()
    except Exception as error:
        return as_error(error, "")

    visit = _Visit(site, run, message_type)
    outgoing: wire.Outgoing
    try:
        outgoing = visit.serve_all(content, most_bytes)
        audit_facts = visit.audit_facts(outgoing)
        site.witness.answered(site.name, visit.request_types, visit.reply_facts.get("withheld", ()))
    except Exception as error:
        site.witness.failed(site.name, error)
        outgoing = as_error(error, site.name)
        visit.run_has_ended = True
        audit_facts = audit.not_sent(outgoing, error.rule if isinstance(error, Refusal) else None)
    if visit.run_has_ended:
        workspace.release(run, site.name)

    try:
        visit.write_records(audit_facts)
    except (OSError, InputError) as error:
        site_log.error("Cannot write the audit log: %s", error)
        cause = "its audit log cannot be written, so nothing was sent. Its operator should check the output folder."
        return wire.encode_error(ErrorCode.FAILED, site.name, cause)
    return outgoing


class _Grant(NamedTuple):
    """What an operator has approved for a run. Outside a consortium it is empty, and only the policy binds."""

    scope: Scope | None = None  # the columns and the types of reply that are allowed
    study_folder: Path | None = None
    accepted_near: frozenset[str] = frozenset()  # the earlier runs that this study may be near


class _Visit:
    """One Flower message, which holds a request for each job that shares the trip."""

    def __init__(self, site: Site, run: int, message_type: str) -> None:
        self.site = site
        self.run = run
        self.message_type = message_type
        self.run_has_ended = False
        self.study_names_site = True

        # These are gathered for the audit log.
        self.request_types: list[str] = []
        self.reply_types: list[type[Reply]] = []
        self.is_masked = False
        self.row_is_disclosed = np.zeros(0, bool)
        self.study_facts: dict[str, Any] = {}  # logged whatever the outcome
        self.reply_facts: dict[str, Any] = {}  # logged only if the reply is sent
        self.copies: list[copies.Sent] = []

        self._tables: dict[tuple[ColumnOptions, str | None], Loaded] = {}
        self._objector = Objector()
        self._noisy_header: Header | None = None

    def serve_all(self, content: wire.Content, most_bytes: int | None) -> wire.Content:
        """Answer each request of the message in turn, and bundle the replies."""
        workspace.keep_open(self.run, self.site.name)
        with cores.using(self.site.jobs, self.site.device), cores.single_threaded_blas():
            outgoing = wire.bundle([self._serve(part) for part in wire.unbundle(content)])
        if most_bytes is not None and wire.size_of(outgoing) > most_bytes:
            raise RunError(f"its reply would be over {size_in_words(most_bytes)}. Use fewer columns or folds.")
        return outgoing

    def audit_facts(self, outgoing: wire.Content) -> dict[str, Any]:
        """Return what the audit log says of a reply that is sent.

        Its digest encodes the reply. So a real site takes it even without a log, to fail here if that cannot be done.
        """
        if self.site.simulated and self.site.out is None:
            return {"outcome": "sent"}
        facts = audit.sent(outgoing, kinds_of(*self.reply_types), int(self.row_is_disclosed.sum()))
        facts |= self.reply_facts
        facts |= learnt_from(self.reply_types, self.is_masked)._asdict()
        facts |= kinds_sent(self.reply_types, self.is_masked)._asdict()
        return facts

    def write_records(self, audit_facts: dict[str, Any]) -> None:
        """Bring the site's folder up to date: its cached table, its copy of the reply, and its audit log."""
        folder = self.site.out
        if folder is None:
            return
        if self.run_has_ended and self.study_names_site:
            (folder / CACHE_NAME).unlink(missing_ok=True)
        if self.site.keep_copies and audit_facts["outcome"] == "sent":
            copy_path = copies.keep(folder, self.run, audit_facts["digest"], self.copies)
            audit_facts = audit_facts | {"copy": copy_path}
        audit.append(folder, self.site.name, self.run, self.request_types, audit_facts | self.study_facts)

    def _serve(self, content: wire.Content) -> wire.Content:
        """Answer one request."""
        request, header, handler = self._decode(content)
        self.request_types.append(request.wire_name)
        self.study_facts |= audit.proposed(header)
        if request.ends_run:
            self.run_has_ended = True
        if not request.is_for(self.site.name):
            self.study_names_site = False
            raise NotNamed
        require_of_its_study(request, header)
        call = Call(self.site, self.run, header)
        if request.is_private:
            return self._serve_privately(request, call, handler)
        if request.reads_table:
            return self._serve_from_table(request, call, handler)
        if proposes_a_private_study(request, header):  # That too reads the table for its columns.
            with cause_withheld(but_for=(InputError, RunError)):
                return self._serve_without_table(request, call, handler)
        return self._serve_without_table(request, call, handler)

    def _decode(self, content: wire.Content) -> tuple[Request, Header, Callable[..., Reply]]:
        """Return the request, its header, and the function that handles its type."""
        try:
            request_type, handler = handler_for(wire.type_of(content))
            request = wire.decode(request_type, content)
            header = wire.header_of(content)
            # Flower's mods (its middleware) are chosen by the message's type, which is called its action. Under
            # another action, a request could pass by the mods that guard its own.
            if request_type.message_type not in (self.message_type, ANY):
                raise ValueError("it came under the wrong action")
        except ValueError as error:
            cause = str(error).removesuffix(".")
            raise RunError(f"it cannot read the coordinator's request: {cause}.") from None
        return request, header, handler

    def _serve_without_table(
        self, request: Request, call: Call | Heading, handler: Callable[..., Reply]
    ) -> wire.Content:
        """Answer a request whose handler sees no rows, such as one that proposes or closes a study."""
        reply = handler(request, call)
        if isinstance(reply, Standing):  # It holds the operator's decision on a proposed study.
            self.study_facts["approval"] = reply.id
            self.reply_facts = {"sentence": f"{reply.state}. {reply.reason}".strip()}
            if reply.state != "approved":
                self.run_has_ended = True
        self.reply_types.append(type(reply))
        if self.site.keep_copies:
            self.copies.append(copies.Sent(request.wire_name, None, reply, reply))
        return wire.encode_reply(reply, wire.Stamp(self.site.name, 0))

    def _serve_privately(self, request: Request, call: Call, handler: Callable[..., Reply]) -> wire.Content:
        """Answer a request of a study with differential privacy. Only a noisy reply may depend on the rows."""
        with cause_withheld(but_for=(InputError, RunError)):  # A run's first message reads the table for its columns.
            grant = self._grant_for(request, call)
        admit_privately(request, call)

        def load() -> Loaded:
            with cause_withheld(but_for=(InputError, Refusal)):  # Those rest on the settings and the file's header.
                return self._load(call, grant)

        if isinstance(request, NoisyRequest):
            return self._serve_with_noise(request, call, load)
        if request.reads_table:
            return self._serve_without_table(request, Heading.of(call, load().table), handler)
        return self._serve_without_table(request, call, handler)

    def _serve_with_noise(self, request: NoisyRequest[Any], call: Call, load: Callable[[], Loaded]) -> wire.Content:
        """Answer a request for noisy totals, and gather what the audit log says of their cost."""
        if self._noisy_header not in (None, call.header):  # A line of the log has one charge, and must miss none.
            raise RunError("it was asked for the noisy totals of two studies in one message.")
        self._noisy_header = call.header
        self._note_masking(call.header)
        noisy = noisy_reply(request, call, load)
        self.study_facts |= noisy.ledger_facts
        self.reply_types.append(request.answer)
        self.reply_facts["noise_rho"] = self.reply_facts.get("noise_rho", 0) + noisy.rho
        if self.is_masked:
            self.reply_facts["masked_with"] = _fellows_in_words(call.header)
        if self.site.keep_copies:
            self.copies.append(copies.Sent(request.wire_name, None, noisy.sent, noisy.unmasked))
        return wire.encode_reply(noisy.sent, wire.Stamp(self.site.name, 0))

    def _serve_from_table(self, request: Request, call: Call, handler: Callable[..., Reply]) -> wire.Content:
        """Admit the request, handle it, hold the reply to the policy, and mask it."""
        NOISE_REQUIRED.require(False, self.site.policy)
        grant = self._grant_for(request, call)
        rows = derived(taking_part(request, self._rows(call, grant)))
        try:
            reply = self._admit_and_handle(request, rows, handler)
            if grant.scope is not None:
                grant.scope.check_reply(type(reply), bool(call.header.peers))
            reply = withhold(reply, rows)
            disclosed_indices = release(reply, rows)
            n_disclosed = self._count_newly_disclosed(disclosed_indices, rows)
        except NearEarlierStudy as refusal:
            note_refusal_as_near(call, refusal.earlier)
            raise
        except MemoryError:
            size = "" if call.header.schema is None else f" {rows.design.size_in_words(rows.table.n_rows)}"
            raise RunError(f"it ran out of memory.{size}") from None
        except Undeclared as error:
            raise Refusal("undeclared", str(error)) from None
        self._note_reply(reply, call.header)

        # Sums are masked here, if the study is masked. A site that has objected to the model sends noise instead, and
        # only a true reply is noted in its memory of how far the study has been answered.
        true_reply = as_sent(reply, request, rows) if isinstance(reply, Sums) else reply
        sent = self._objector.to_send(true_reply, reply, request, rows)
        if sent is true_reply:
            note_sent(request, rows, self._objector.has_given_a_verdict)
        if self.site.keep_copies:
            self.copies.append(copies.Sent(request.wire_name, call.header.fold, sent, reply))
        return wire.encode_reply(sent, wire.Stamp(self.site.name, n_disclosed))

    def _grant_for(self, request: Request, call: Call) -> _Grant:
        """Return what the operator has approved for this run, and raise if the request goes beyond it.

        In a consortium, nothing is said of the table, not even in an error, until the run is found approved.
        """
        if not self.site.needs_approval:
            return _Grant()
        approval, study_folder = grant_for(call, tells_only_names=isinstance(request, Describe) and request.masked)
        self.study_facts["approval"] = approval.id
        if approval.name:
            self.study_facts["analysis"] = approval.name
        accepted_near = frozenset[str]()
        if approval.near is not None:
            accepted_near = frozenset(approval.near)
            near_cohorts = cohorts_of(self.site.out or Path(), approval.near)
            self.study_facts["yes_to_near"] = approval.yes_to_near(near_cohorts)
        approval.scope.check_reply(request.answer, call.header.masks_sums)
        check_schemas(call.header, request)
        if has_ended(study_folder) and not request.ends_run:
            raise NotApproved("that study has ended.")
        return _Grant(approval.scope, study_folder, accepted_near)

    def _load(self, call: Call, grant: _Grant) -> Loaded:
        """Load the table, reading only columns that are allowed."""

        def admit_columns(columns: Sequence[str]) -> None:
            if grant.scope is not None:
                grant.scope.check_columns(columns)
            ALLOWED_COLUMNS.require(columns, self.site.policy)

        key = (call.header.options, call.header.proposal.table)
        if key not in self._tables:
            self._tables[key] = call.load(admit_columns)
        loaded = self._tables[key]
        self.study_facts["data_digest"] = loaded.file_digest
        return loaded

    def _rows(self, call: Call, grant: _Grant) -> Rows:
        """Load the table, and check that it is the one the run began with."""
        header = call.header
        loaded = self._load(call, grant)
        fingerprint = hashlib.sha256(f"{self.run} {loaded.digest}".encode()).hexdigest()
        if header.schema is not None and header.fingerprint != fingerprint:
            raise RunError("its data changed during the run. It must give the same rows throughout; run again.")
        return Rows(
            self.site,
            self.run,
            header,
            with_agreed_columns(loaded.table, header.schema),
            fingerprint,
            grant.study_folder,
            accepted_near=grant.accepted_near,
        )

    def _admit_and_handle(self, request: Request, rows: Rows, handler: Callable[..., Reply]) -> Reply:
        """Return the handler's reply, or zeros if the site adds nothing to this total."""
        admit(request, rows)
        is_left_out = self.site.name in rows.header.left_out
        if is_left_out:
            require_may_be_left_out(request, rows)
        self.site.witness.admitted(self.site.name, request)
        if adds_only_zeros(request, rows):
            handler = zeros_for
        reply = handler(request, rows)
        if not isinstance(reply, Reply):
            raise RunError(f"the handler of {request.wire_name} returned {type(reply).__name__}, not a Reply.")
        return as_zeros(reply) if is_left_out else reply

    def _note_reply(self, reply: Reply, header: Header) -> None:
        """Gather what the audit log says of the reply."""
        self._note_masking(header)
        self.reply_types.append(type(reply))
        if isinstance(reply, Introduction):
            self.reply_facts = audit.described(reply.summary)
        elif isinstance(reply, ColumnTotals):
            self.reply_facts = {"masked_with": _fellows_in_words(header)}

    def _note_masking(self, header: Header) -> None:
        """Note whether the reply is masked. One line of the audit log cannot describe both kinds."""
        if self.reply_types and header.masks_sums != self.is_masked:
            raise RunError("it was asked for masked and plain replies in one message.")
        self.is_masked = header.masks_sums

    def _count_newly_disclosed(self, row_indices: np.ndarray, rows: Rows) -> int:
        """Mark these rows as disclosed, and return how many no earlier reply of this message held."""
        if not row_indices.size:
            return 0
        if len(self.row_is_disclosed) != rows.table.n_rows:
            self.row_is_disclosed = np.zeros(rows.table.n_rows, bool)
        n_new = int(np.sum(~self.row_is_disclosed[row_indices]))
        self.row_is_disclosed[row_indices] = True
        return n_new


def _fellows_in_words(header: Header) -> list[str]:
    """Return each site of the roster with the fingerprint of its key, for the audit log."""
    return [f"{peer.name}: {key_fingerprint(peer.key)}" for peer in header.peers]
