"""Proposing a study or a plan to its sites, and waiting until each has said yes.

A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
Its *revision* changes when the operator decides or edits site.toml, so a site that said "pending" is then asked again.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
The `line` carries messages to the sites, and the `place` is the study's entry in the queue, which shows its progress.
"""

import time
from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.petition import Draft, Petition, nearness_of, proposing
from dsml_flower.engines.consortium.protocol import Presence
from dsml_flower.engines.consortium.relay import opened, parcel_of
from dsml_flower.engines.consortium.tickets import Place
from dsml_flower.engines.grid.nodes import cause_of
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.study_messages import Standing
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log, log_reported
from dsml_flower.support.text import printable, quoted, sites_named

_GATHER_FAILURES_SECONDS = 1  # A first failure waits so long for the sites that have not yet answered.
_MAX_REASON_CHARACTERS = 1000


class _Wait(Enum):
    """What a site is waited for. The value is the progress line, with a place for the sites' names."""

    TO_JOIN = "waiting for {} to join"
    TO_CONNECT = "waiting for {} to connect"
    TO_READ = "waiting for {} to read the request"
    FOR_APPROVAL = "waiting for approval at {}"
    FOR_SAME_RELEASE = "waiting for {}"


class _Asked(NamedTuple):
    """The latest proposal sent to a site, the site's revision at the time, and the message's ID."""

    drafts: list[Draft]
    revision: str
    id: str


class Proposer:
    """Proposes a petition's studies to their sites, and follows their answers until all have approved."""

    def __init__(self, petition: Petition, line: Line, place: Place) -> None:
        self.petition = petition
        self.line = line
        self.place = place
        self.register = line.register
        self._asked: dict[str, _Asked] = {}
        self._answers: dict[str, Standing | str] = {}  # By site: how the request stands, or why that is unknown.
        self._requests = OpenRequests(self.register)
        self._proposed: list[Draft] = []
        self._id = ""  # of the request for what was last proposed
        self._replaces: tuple[str, ...] = ()
        self._nearness = ""
        self._has_told_nearness = False

    def approved(self) -> list[Draft]:
        """Wait until every site has approved, and return what they approved.

        Under `min_sites` the study goes on without the sites that fail, which makes it a new request to the others.
        """
        self.line.receive(0)  # This opens the port, if no process holds it.
        began = time.monotonic()
        while True:
            names, presences = self.petition.sites()
            drafts = self._current_drafts(names, presences)
            waits = self._pursue_all(names, drafts, presences)
            if drafts and not waits:
                self._requests.close(self._id)
                return drafts

            some_unheard = any(name not in self._answers for name in waits)
            allowed_seconds = self.petition.wait
            if some_unheard:  # However short the wait, a site has a moment to connect and to say how it stands.
                allowed_seconds = max(allowed_seconds, protocol.BEAT_SECONDS)
            is_late = time.monotonic() - began > allowed_seconds
            causes = self._failures(waits, is_late=False)
            # Without a site that has said no it is another request, which the others may have approved already.
            if is_late and not (causes and self.petition.can_do_without(causes)):
                causes = self._failures(waits, is_late=True)
            if not causes:
                self._tell_nearness_once()
                self.place.tell(self._progress_line(waits, drafts), names)
                self._listen()
            elif some_unheard and not is_late and time.monotonic() - began < _GATHER_FAILURES_SECONDS:
                self._listen()  # The others may fail too, and one error should tell of all.
            else:
                self._go_on_without(causes)
                began = time.monotonic()

    def _current_drafts(self, names: list[str], presences: Mapping[str, Presence]) -> list[Draft]:
        """Return what these sites are to approve, and keep a request open for it. It is empty until all have joined."""
        drafts = []
        if all(name in presences for name in names):
            drafts = self.petition.drafts(presences)
            if drafts != self._proposed:
                self._open_request(drafts)
        if self._requests.is_withdrawn(self._id):
            raise RunError(f"Request {self._id} was withdrawn. Running this command again makes a new one.")
        return drafts

    def _go_on_without(self, causes: dict[str, str]) -> None:
        """Drop the sites that have failed, or raise if too few would remain."""
        self.register.require_writable()  # or the sites would get the blame
        if not self.petition.can_do_without(causes):
            raise self._error(causes)
        for name, cause in causes.items():
            log_reported(f"Going on without site {quoted(name)}: {cause}")
        self.petition.go_on_without(causes)

    def _progress_line(self, waits: Mapping[str, _Wait], drafts: list[Draft]) -> str:
        sites_by_wait: dict[_Wait, list[str]] = {}
        for site, wait in waits.items():
            sites_by_wait.setdefault(wait, []).append(site)
        text = "; ".join(wait.value.format(sites_named(sites)) for wait, sites in sites_by_wait.items())
        if drafts:
            text += f" (ID {self._id})"
        return text[0].upper() + text[1:]

    def _open_request(self, drafts: list[Draft]) -> None:
        """Find or make the request for these drafts. One from an earlier command keeps its ID and its nearness."""
        request = self._requests.request_for(
            [draft.header for draft in drafts], nearness_of(drafts), self.petition.plan
        )
        self._proposed = drafts
        self._id = request.id
        self._replaces = request.replaces
        self._nearness = request.nearness

    def _tell_nearness_once(self) -> None:
        """Warn that the study is near an earlier one, but not while the sites may yet answer that it is approved."""
        is_pending = any(_has_state(answer, "pending") for answer in self._answers.values())
        if self._nearness and self.petition.wait and is_pending and not self._has_told_nearness:
            log.warning("%s", self._why_asked_again())
            self._has_told_nearness = True

    def _why_asked_again(self) -> str:
        return (
            f"{self._nearness}\nSo every site's operator is asked for a yes of their own, as request {self._id}. The "
            "usual answer is no."
        )

    def _error(self, causes: dict[str, str]) -> RunError:
        """Return the error that ends the wait. It says so if the study was near an earlier one."""
        failure = SitesFailed(causes)
        if not self._nearness:
            return failure
        if self._has_told_nearness:
            return RunError(f"The study comes near an earlier one, as the warning says.\n{failure.text}")
        return RunError(f"{self._why_asked_again()}\n{failure.text}")

    def _pursue_all(self, names: list[str], drafts: list[Draft], presences: Mapping[str, Presence]) -> dict[str, _Wait]:
        """Return what each site is waited for, having asked those that need asking."""
        waits = {}
        for name in names:
            if name not in presences:
                waits[name] = _Wait.TO_JOIN
            elif drafts:
                wait = self._pursue(name, drafts, presences[name])
                if wait is not None:
                    waits[name] = wait
        return waits

    def _pursue(self, site: str, drafts: list[Draft], presence: Presence) -> _Wait | None:
        """Ask a site, if it has not been asked this or may have changed its mind. Return what it is waited for."""
        is_online = self.register.is_online(site)
        if is_online and presence.release != protocol.release():
            self._answers[site] = (
                f"it has dsml-flower {quoted(presence.release)}, and the coordinator {quoted(protocol.release())}. "
                "Install the same release at both."
            )
            return _Wait.FOR_SAME_RELEASE
        asked = self._asked.get(site)
        if asked is None or asked.drafts != drafts:
            self._ask(site, drafts, presence.revision)
            self._answers.pop(site, None)
        elif _has_state(self._answers.get(site), "pending") and asked.revision != presence.revision:
            self._ask(site, drafts, presence.revision)
        answer = self._answers.get(site)
        if answer is None:
            return _Wait.TO_READ if is_online else _Wait.TO_CONNECT
        if _has_state(answer, "approved"):
            return None
        return _Wait.FOR_APPROVAL

    def _ask(self, site: str, drafts: list[Draft], revision: str) -> None:
        content = wire.encode_requests({site: proposing(drafts, site, self._id, self._replaces)})[site]
        parcel = parcel_of(content, QUERY, site, self.line.run)
        # The proposal goes on disk too, since a site that looks online may have just gone.
        message_id = self._requests.leave_for(site, self._id, parcel.body)
        self.line.send(parcel._replace(id=message_id))
        self._asked[site] = _Asked(drafts, revision, message_id)

    def _listen(self) -> None:
        """Wait a moment for an answer, and record all that have come."""
        site_by_id = {asked.id: site for site, asked in self._asked.items()}
        seconds = 0.25
        while replies := self.line.receive(seconds):
            for id, reply in replies.items():
                if id in site_by_id:
                    site = site_by_id[id]
                    self._answers[site] = _standing(site, reply)
            seconds = 0

    def _failures(self, waits: Mapping[str, _Wait], is_late: bool) -> dict[str, str]:
        """Return the cause for each site that has said no or failed, or whose time has run out."""
        causes = {}
        for site, wait in waits.items():
            answer = self._answers.get(site)
            if isinstance(answer, str):
                if answer:
                    causes[site] = answer
            elif answer is not None and answer.state != "pending":
                causes[site] = _why_declined(answer)
            elif is_late:
                causes[site] = self._why_late(site, wait, answer)
        return causes

    def _why_late(self, site: str, wait: _Wait, answer: Standing | None) -> str:
        """Explain why a site has not approved in time, and say what to do."""
        if answer is not None:
            return (
                f"still waiting for approval. Request {printable(answer.id)} stays there: once it is approved, run "
                "this command again."
            )
        cause = self.register.why_stopped(site)
        if cause:
            return f"{cause}. Tell its operator, and run this command again."
        within = f"within {self.petition.wait:g} s (⟦wait⟧)"
        if wait is _Wait.TO_JOIN:
            return f"it did not join {within}. Leave it out with ⟦expected_sites⟧, or send it a new invitation."
        if self.register.is_online(site):
            return (
                f"it is online, but did not answer {within}. It may still be reading its table: run this command "
                "again, with a longer wait if need be."
            )
        return f"it did not connect and answer {within}. It gets the request when it does; then run this command again."


def _has_state(answer: Standing | str | None, state: str) -> bool:
    return isinstance(answer, Standing) and answer.state == state


def _why_declined(answer: Standing) -> str:
    action = "rejected the request" if answer.state == "rejected" else "revoked the approval"
    reason = f": {printable(answer.reason[:_MAX_REASON_CHARACTERS])}" if answer.reason else "."
    cause = f"its operator {action} {printable(answer.id)}{reason}"
    if answer.state == "revoked":
        cause += "\nOnly that operator can approve it again, with `site approve`."
    return cause


def _standing(site: str, reply: bytes | str) -> Standing | str:
    """Return how the request stands at a site, or the cause if its reply does not say."""
    content = opened(site, reply)
    if not isinstance(content, wire.Content):
        return cause_of(content)
    try:
        return wire.decode(Standing, content)
    except ValueError as error:
        return unusable(error)
