"""Choosing a study's sites, and waiting until each has said yes."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from dsml_flower.analyses.validate.evaluating import Evaluator
from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.protocol import Presence
from dsml_flower.engines.consortium.relay import opened, parcel_of
from dsml_flower.engines.consortium.tickets import Place
from dsml_flower.engines.grid.nodes import cause_of
from dsml_flower.methods.base import Method
from dsml_flower.protocol import wire
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.protocol.messages import QUERY, Fellow, Proposal
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.study_messages import Propose, Standing
from dsml_flower.site.approvals.reply_names import name_of
from dsml_flower.site.site_file import DEFAULT_TABLE
from dsml_flower.study.course import first_header
from dsml_flower.study.replies import replies_of
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log, log_reported
from dsml_flower.support.text import counted, listed, nearest, printable, quoted, sites_named

_OWN = (
    "out",
    "consortium",
    "wait",
    "timeout",
    "strict",
    "jobs",
    "min_sites",
    "expected_sites",
    "model",
    "columns",
)  # no site's concern


class Approved(NamedTuple):
    proposal: Proposal
    absent: dict[str, str]  # the cause, by name
    notes: list[str]


class _Asked(NamedTuple):
    proposal: Proposal
    revision: str
    id: str


class Proposer:
    def __init__(self, study: Study, method: Method, line: Line, place: Place, nearness: str = "") -> None:
        """`nearness` is the sites' refusal of a run of this study, for coming near an earlier one."""
        self.study, self.method, self.line, self.place, self.register = study, method, line, place, line.register
        self._asked: dict[str, _Asked] = {}
        self._answers: dict[str, Standing | str] = {}  # by site, to its latest asking
        self._absent: dict[str, str] = {}
        self._notes: list[str] = []
        self._requests = OpenRequests(self.register)
        self._proposed: Proposal | None = None
        self._id = ""  # of the request for what was last proposed
        self._nearness = nearness
        self._has_told_nearness = False

    def approved(self) -> Approved:
        """Under `min_sites` it goes on without those that fail, which makes it a new request to the others."""
        self.line.receive(0)  # so that the port is open
        began = time.monotonic()
        while True:
            names, told = self._sites()
            proposal = self._proposal(names, told) if all(name in told for name in names) else None
            if proposal and proposal != self._proposed:
                self._open_request(proposal)
            if self._requests.is_withdrawn(self._id):
                raise RunError(f"Request {self._id} was withdrawn. Running this command again makes a new one.")
            waits = {name: wait for name in names if (wait := self._pursue(name, proposal, told.get(name)))}
            if proposal and not waits:
                self._requests.close(self._id)
                return Approved(proposal, self._absent, self._notes)
            # However short the wait, a site has a moment to connect and to say how it stands.
            unheard = any(name not in self._answers for name in waits)
            late = time.monotonic() - began > max(self.study.wait, protocol.BEAT_SECONDS * unheard)
            if causes := {name: why for name, wait in waits.items() if (why := self._failure(name, wait, late))}:
                if unheard and not late and time.monotonic() - began < 1:  # so that one error tells of all
                    self._listen()
                    continue
                self.register.require_writable()  # or the sites would get the blame
                if len(names) - len(causes) < (self.study.min_sites or len(names)):
                    raise self._error(causes)
                for name, cause in causes.items():
                    log_reported(f"Going on without site {quoted(name)}: {cause}")
                self._absent |= causes
                began = time.monotonic()
                continue
            self._tell_nearness_once()
            by_wait = {wait: [name for name in waits if waits[name] == wait] for wait in waits.values()}
            doing = "; ".join(wait.format(sites_named(who)) for wait, who in by_wait.items())
            if proposal:
                doing += f" (ID {self._id})"
            self.place.tell(doing[0].upper() + doing[1:], names)
            self._listen()

    def _open_request(self, proposal: Proposal) -> None:
        request = self._requests.request_for(first_header(self.study, proposal), self._nearness)
        self._proposed, self._id, self._nearness = proposal, request.id, request.nearness

    def _tell_nearness_once(self) -> None:
        """Not while the sites may yet answer that their operators have said yes."""
        is_pending = any(
            isinstance(answer, Standing) and answer.state == "pending" for answer in self._answers.values()
        )
        if self._nearness and self.study.wait and is_pending and not self._has_told_nearness:
            log.warning("%s", self._why_asked_again())
            self._has_told_nearness = True

    def _why_asked_again(self) -> str:
        return (
            f"{self._nearness}\nSo every site's operator is asked for a yes of their own, as request {self._id}. The "
            "usual answer is no."
        )

    def _error(self, causes: dict[str, str]) -> RunError:
        failure = SitesFailed(causes)
        if not self._nearness:
            return failure
        if self._has_told_nearness:
            return RunError(f"The study comes near an earlier one, as the warning says.\n{failure.text}")
        return RunError(f"{self._why_asked_again()}\n{failure.text}")

    def _sites(self) -> tuple[list[str], dict[str, Presence]]:
        members, now = self.register.members(), datetime.now(UTC)
        invited = {name: one for name, one in self.register.invited().items() if name not in members}
        told = {name: seen.presence for name in members if (seen := self.register.seen(name))}
        known, expected = sorted([*members, *invited]), self.study.expected()
        if isinstance(expected, tuple):
            if unknown := [name for name in expected if name not in known]:
                raise InputError(f"The consortium has no site {quoted(unknown[0])}.{nearest(unknown[0], known)}")
            names, self._notes = sorted(expected), []
        else:
            table = self._table(told)
            why = {name: "its invitation expired unused" for name, one in invited.items() if one.expires < now}
            why |= {name: f"it has no table {quoted(table)}" for name in told if table not in told[name].tables}
            names = [name for name in known if name not in why]
            self._notes = [f"Site {quoted(name)} was not asked: {cause}." for name, cause in sorted(why.items())]
            if not names:
                lacking = f"No site has the table {quoted(table)}" if told else "The consortium has no site yet"
                raise InputError(f"{lacking}. See: dsml-flower consortium status {self.register.folder}")
            if expected not in (None, len(names)):
                raise InputError(f"The study would have {sites_named(names)}. Name its sites in ⟦expected_sites⟧.")
        if (self.study.min_sites or 0) > len(names):
            raise InputError(f"⟦min_sites⟧ is {self.study.min_sites}, but the study has {counted(len(names), 'site')}.")
        names = [name for name in names if name not in self._absent]
        return names, {name: told[name] for name in names if name in told}

    def _table(self, told: Mapping[str, Presence]) -> str:
        tables = sorted({table for one in told.values() for table in one.tables})
        if self.study.table is None and len(tables) > 1 and DEFAULT_TABLE not in tables:
            raise InputError(f"The sites have the tables {listed(tables)}. Choose one with ⟦table⟧.")
        return self.study.table or (tables[0] if len(tables) == 1 else DEFAULT_TABLE)

    def _proposal(self, names: list[str], told: Mapping[str, Presence]) -> Proposal:
        """What no approval could mend is refused here, before any operator is troubled."""
        study, table, members = self.study, self._table(told), self.register.members()
        if lacking := [name for name in names if table not in told[name].tables]:
            raise InputError(f"There is no table {quoted(table)} at {sites_named(lacking)}. Check ⟦table⟧.")
        if wanting := [name for name in names if told[name].min_sites_in_total > len(names)]:
            raise RunError(
                f"The policy of {sites_named(wanting)} (min-sites-in-total) lets a sum leave only masked among "
                f"{told[wanting[0]].min_sites_in_total} sites, and the study has {len(names)}. Add sites, or ask the "
                "operators."
            )
        if "rows" in kinds_of(*self.method.replies()) and (wary := [n for n in names if not told[n].allow_rows]):
            raise RunError(
                f"{study.strategy} sends training rows, which the policy of {sites_named(wary)} refuses (allow-rows = "
                "false). Use ⟦strategy=newton⟧, ⟦strategy=landmark-svm⟧, or ⟦row_free=True⟧ with dsvm or ensemble-svm."
            )
        study.check_recode_sites([*names, *self._absent])
        masked = study.masked or any(one.min_sites_in_total > 1 for one in told.values())
        return Proposal(
            purpose=self.place.ticket.purpose,
            asker=self.place.ticket.asker,
            table=table,
            fellows=tuple(Fellow(name, members[name].fingerprint) for name in names),
            masked=masked,
            replies=tuple(map(name_of, replies_of(self.method, study, masked))),
            settings=replace(study.without(*_OWN), masked=masked, table=table).to_settings()
            | ({"model": self.method.in_words()} if isinstance(self.method, Evaluator) else {}),
        )

    def _pursue(self, site: str, proposal: Proposal | None, told: Presence | None) -> str | None:
        """Ask it, if it has not been asked this or may have changed its mind. Return what it is waited for."""
        if told is None:
            return "waiting for {} to join"
        if proposal is None:
            return None
        asked, answer, online = self._asked.get(site), self._answers.get(site), self.register.is_online(site)
        if online and told.release != protocol.release():
            self._answers[site] = (
                f"it has dsml-flower {quoted(told.release)}, and the coordinator {quoted(protocol.release())}. "
                "Install the same release at both."
            )
            return "waiting for {}"
        waiting = isinstance(answer, Standing) and answer.state == "pending"
        if asked is None or asked.proposal != proposal or (waiting and asked.revision != told.revision):
            request = Propose(id=self._id, near=bool(self._nearness))
            (content,) = wire.encode_requests({site: (request, first_header(self.study, proposal))}).values()
            parcel = parcel_of(content, QUERY, site, self.line.run)
            # On disk too, since a site that looks online may have just gone.
            parcel = parcel._replace(id=self._requests.leave_for(site, self._id, parcel.body))
            self.line.send(parcel)
            self._asked[site] = _Asked(proposal, told.revision, parcel.id)
            if not (waiting and asked and asked.proposal == proposal):
                self._answers.pop(site, None)
        if (answer := self._answers.get(site)) is None:
            return "waiting for {} to read the request" if online else "waiting for {} to connect"
        return None if isinstance(answer, Standing) and answer.state == "approved" else "waiting for approval at {}"

    def _listen(self) -> None:
        sites, seconds = {asked.id: site for site, asked in self._asked.items()}, 0.25
        while heard := self.line.receive(seconds):
            for id in heard.keys() & sites.keys():
                self._answers[sites[id]] = _standing(sites[id], heard[id])
            seconds = 0

    def _failure(self, site: str, wait: str, late: bool) -> str | None:
        answer, within = self._answers.get(site), f"within {self.study.wait:g} s (⟦wait⟧)"
        if isinstance(answer, str):
            return answer
        if answer and answer.state != "pending":
            what = "rejected the request" if answer.state == "rejected" else "revoked the approval"
            reason = f": {printable(answer.reason[:1000])}" if answer.reason else "."
            again = "\nOnly that operator can approve it again, with `site approve`." * (answer.state == "revoked")
            return f"its operator {what} {printable(answer.id)}{reason}{again}"
        if not late:
            return None
        if answer:
            return (
                f"still waiting for approval. Request {printable(answer.id)} stays there: once it is approved, run "
                "this command again."
            )
        if (seen := self.register.seen(site)) and (cause := protocol.why_stopped(seen.presence)):
            return f"{cause}. Tell its operator, and run this command again."
        if wait.endswith("join"):
            return f"it did not join {within}. Leave it out with ⟦expected_sites⟧, or send it a new invitation."
        if self.register.is_online(site):
            return (
                f"it is online, but did not answer {within}. It may still be reading its table: run this command "
                "again, with a longer wait if need be."
            )
        return f"it did not connect and answer {within}. It gets the request when it does; then run this command again."


def _standing(site: str, reply: bytes | str) -> Standing | str:
    if not isinstance(content := opened(site, reply), wire.Content):
        return cause_of(content)
    try:
        return wire.decode(Standing, content)
    except ValueError as error:
        return unusable(error)
