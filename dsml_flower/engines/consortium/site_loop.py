"""A site at work: it calls its coordinator, and gives each request to the gate. It fetches no code.

A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
Each such call is a *beat*. The answer is the *news*: which runs go on, and which keys and requests were withdrawn.
"""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.connection import Connection, Membership, NoContact
from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.protocol import PRESENCE, PULL, PUSH, Decided, News, Presence
from dsml_flower.engines.consortium.relay import reply_to
from dsml_flower.engines.consortium.shared_parcels import is_shared, packed, unpacked
from dsml_flower.protocol import wire
from dsml_flower.protocol.masking import SiteKey
from dsml_flower.site import audit, gate, workspace
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.approvals.study_folder import folder_of, has_ended
from dsml_flower.site.audit_page import write_page
from dsml_flower.site.handlers import load_all, load_on_demand
from dsml_flower.site.keys import secret_in
from dsml_flower.site.site import Site
from dsml_flower.site.site_file import SiteFile, read_site_file, site_from
from dsml_flower.study.setting_list import outside_any_scope
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import cause_in_words, digest_of, why_unwritable
from dsml_flower.support.log import site_log
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import quoted

SETTINGS = "site.toml"
LOCK = "serve.lock"
_RETRY_SECONDS = 1.0
_MAX_REQUESTS_IN_PRESENCE = 100
_MAX_REPLY_BYTES = 10**9  # of its content. With Flower's wrapping, it is within what the coordinator takes.
_WRITTEN = ("approvals", "approvals/runs", "studies", audit.FILE_NAME, audit.HEAD_NAME)  # in the site's `out`


def settings_of(folder: Path, membership: Membership) -> SiteFile:
    """Read the folder's site.toml, which must have the name that the site was invited under."""
    site = read_site_file(folder / SETTINGS)
    if site.name != membership.site:
        raise InputError(
            f"{folder / SETTINGS} has the name {quoted(site.name)}, but the site was invited as "
            f"{quoted(membership.site)}. Change it back."
        )
    return site


def presence_of(folder: Path, site: SiteFile, leaving: bool = False) -> Presence:
    """Return what the site tells its coordinator unasked: its tables, its limits, and how each request stands."""
    approvals = Approvals(Path(site.out), site.auto_approve)
    requests = [
        Decided(request.id, request.scope.purpose, approvals.state_of(request), request.last_day)
        for request in approvals.all()
    ]
    decided = [request for request in requests if request.state != "pending"]
    # The revision changes with site.toml and with each decision, which tells a waiting study to ask again.
    # It is salted, or the coordinator could test guesses at the file.
    revision = SiteKey(secret_in(Path(site.out))).nonce(repr((digest_of(folder / SETTINGS), decided)))
    waiting_ids = {request.id for request in approvals.pending()}
    reported = [request for request in requests if request.state != "pending" or request.id in waiting_ids]
    return Presence(
        release=protocol.release(),
        tables=tuple(site.all_tables),
        min_sites_in_total=site.policy.min_sites_in_total,
        allow_rows=site.policy.allow_rows,
        approvals=tuple(reported[-_MAX_REQUESTS_IN_PRESENCE:]),
        revision=revision,
        leaving=leaving,
    )


class SiteLoop:
    """A serving site. One thread answers, and another keeps in touch, so that a busy site does not look lost."""

    def __init__(self, folder: Path, announce: Callable[[Approval], None]) -> None:
        """`announce` shows the operator each new request that needs a decision."""
        self.folder = folder
        self.announce = announce
        self.connection = Connection(Membership.read(folder))
        self.site = settings_of(folder, self.connection.membership)
        self._in_touch = threading.Event()
        self._stopped = threading.Event()
        self._runs: dict[int, float] = {}  # that it has served and not yet tidied up, with the time of the last message
        self._plans: dict[int, int] = {}  # by run, the plan's run that stands for it at the coordinator
        self._announced: set[str] = set()
        self._last_presence: Presence | None = None
        self._presence_stamp: object = None  # the day and the files' times when that presence was made
        self._trouble: str | None = ""  # It is None while all is well, and empty before the first call.
        self._voided_keys: tuple[str, ...] = ()
        self._crash: BaseException | None = None  # of the thread that keeps in touch

    def serve(self) -> None:
        """Answer requests until `stop`, or until the process is stopped."""
        self._require_writable()
        lock = locks.take(self.folder / LOCK)
        if lock is None:
            raise InputError(f"Another process is already serving {self.folder}. Two would take each other's messages.")
        with lock:
            load_on_demand(SITE_HALVES)
            load_all()
            heartbeat = threading.Thread(target=self._keep_in_touch, daemon=True)
            heartbeat.start()
            stopped_by: Literal["error"] | None = None
            try:
                while not self._stopped.is_set():
                    if self._in_touch.wait(1):
                        self._answer_one()
                if self._crash is not None:
                    raise RuntimeError("the site can no longer call its coordinator") from self._crash
            except Exception:
                stopped_by = "error"
                raise
            finally:
                self.stop()
                heartbeat.join(2)
                if self._in_touch.is_set():
                    self._take_leave(stopped_by)

    def _require_writable(self) -> None:
        out = Path(self.site.out)
        cause = why_unwritable(self.folder, self.folder / LOCK, out, *(out / name for name in _WRITTEN))
        if cause:
            with suppress(OSError):
                if not locks.is_held(self.folder / LOCK):
                    self._take_leave("folder")
            raise InputError(
                f"The site cannot write its folder, so it cannot serve. {cause}. Check its disk, and that this "
                "account owns all of it."
            )

    def _take_leave(self, stopped_by: Literal["folder", "error"] | None) -> None:
        """Tell the coordinator, if it can be reached, that the site is stopping and why."""
        presence = Presence(release=protocol.release(), tables=tuple(self.site.all_tables))
        with suppress(InputError, OSError):
            presence = presence_of(self.folder, self.site)
        with suppress(NoContact):
            last_words = replace(presence, leaving=True, stopped_by=stopped_by)
            self.connection.call(PRESENCE, to_json(Presence, last_words).encode())

    def stop(self) -> None:
        self._stopped.set()

    def _answer_one(self) -> None:
        """Fetch one request, if there is any, and deliver the reply."""
        try:
            request, id = self.connection.call(PULL)
            if not request or self._stopped.is_set():
                return
            if not re.fullmatch("[0-9a-f]{32}", id):
                raise ValueError("it has no id")
            self.connection.call(PUSH, self._reply_to(request), id)
        except NoContact as failure:
            if failure.why == "twice":  # Another process is serving as this site.
                site_log.warning("%s", failure)
                self._stopped.wait(protocol.PULL_SECONDS)
            elif failure.why != "unasked":  # That one only means that the study no longer waits for the reply.
                self._in_touch.clear()  # the other thread says why, once, and tries again
        except ValueError as error:
            site_log.error("A request from the coordinator was ignored: %s.", error)
            self._stopped.wait(_RETRY_SECONDS)

    def _reply_to(self, request: bytes) -> bytes:
        """Answer one run's message, or those of a plan's runs in their order."""
        if not is_shared(request):
            return reply_to(request, self._answer)
        plan, messages = unpacked(request)
        replies: list[bytes] = []
        for message in messages:
            room = _MAX_REPLY_BYTES - sum(map(len, replies))
            replies.append(reply_to(message, partial(self._answer, plan=plan, room=room)))
        return packed(plan, replies)

    def _answer(
        self, content: wire.Content, action: str, run: int, plan: int | None = None, room: int | None = None
    ) -> wire.Outgoing:
        self._runs[run] = float("inf")  # The other thread must not tidy a run away while it is being answered.
        if plan is not None:
            self._plans[run] = plan
        outgoing = gate.answer(content, action, run, self._open_site, _MAX_REPLY_BYTES if room is None else room)
        self._runs[run] = time.monotonic()
        return outgoing

    def _open_site(self) -> Site:
        site = site_from(self.folder / SETTINGS, in_consortium=True)
        if site.name != self.site.name:
            raise InputError("its site.toml has another name than it joined under. Its operator should change it back.")
        return replace(site, settings_that_vary=outside_any_scope())

    def _keep_in_touch(self) -> None:
        try:
            self._beat_until_stopped()
        except BaseException as error:  # A thread that ends by SystemExit prints nothing.
            self._crash = error
            self.stop()

    def _beat_until_stopped(self) -> None:
        """Send the presence at every beat, and at once when it changes."""
        sent_presence = None
        sent_at = -float("inf")
        while not self._stopped.is_set():
            presence = self._presence()
            now = time.monotonic()
            pause = protocol.BEAT_SECONDS if self._in_touch.is_set() else _RETRY_SECONDS
            if presence != sent_presence or now - sent_at >= pause:
                sent_presence = presence
                sent_at = now
                running = self._beat(presence)
                self._tidy(running, sent_at)
            self._stopped.wait(0.25)

    def _presence(self) -> Presence:
        """Return the site's presence. Its files are read only when they have changed, so an idle site costs nothing."""
        approvals_folder = Path(self.site.out, "approvals")
        stamp = (time.strftime("%F"), _changed_at(self.folder / SETTINGS), _changed_at(approvals_folder))
        previous = self._last_presence
        if previous is not None and stamp == self._presence_stamp:
            return previous
        presence = previous or Presence(release=protocol.release())
        try:
            self.site = settings_of(self.folder, self.connection.membership)
            presence = presence_of(self.folder, self.site)
            self._announce_new_requests()
        except (InputError, OSError) as error:
            site_log.error("%s", error)
        if previous is not None:
            _log_decisions(previous, presence)
        self._presence_stamp = stamp
        self._last_presence = presence
        return presence

    def _announce_new_requests(self) -> None:
        for request in Approvals(Path(self.site.out), self.site.auto_approve).pending():
            needs_a_person = request.is_near or not self.site.auto_approve
            if needs_a_person and request.id not in self._announced:
                self._announced.add(request.id)
                self.announce(request)

    def _beat(self, presence: Presence) -> tuple[int, ...]:
        """Send the presence, and return the runs that go on. Without a coordinator, none does."""
        running: tuple[int, ...] = ()
        trouble = None
        removed = False
        try:
            news = self._exchange_news(presence)
            self._void(news)
            running = news.running
        except NoContact as failure:
            if not failure.why and self.connection.is_transferring():
                return tuple(self._runs)  # The line is full, and not dead.
            trouble = str(failure)
            removed = failure.why == "key"  # The coordinator no longer accepts this site's key.
        except (InputError, OSError) as error:
            trouble = f"This site cannot use its folder. {cause_in_words(error)}."
        except ValueError:
            trouble = "The coordinator's answer cannot be read. Install the same release of dsml-flower at both."
        if trouble is None:
            self._in_touch.set()
        else:
            self._in_touch.clear()
        if trouble != self._trouble:
            self._record_contact(trouble, removed)
        return running

    def _exchange_news(self, presence: Presence) -> News:
        """Send the presence and return the coordinator's news, after joining if `site join` could not."""
        if not self.connection.membership.joined:
            self.connection.join(SiteKey(secret_in(Path(self.site.out))))
            self.connection.membership.write(self.folder)
        body, _ = self.connection.call(PRESENCE, to_json(Presence, presence).encode())
        news: News = from_json(News, body)
        if news.release != presence.release:
            raise NoContact(
                f"The coordinator has dsml-flower {quoted(news.release)}, and this site "
                f"{quoted(presence.release)}. Install the same release at both."
            )
        return news

    def _record_contact(self, trouble: str | None, removed: bool) -> None:
        """Store and log a change in how the site stands with its coordinator."""
        self._trouble = trouble
        if removed or trouble is None or not Contact.read(self.folder).removed:  # A lost line undoes no removal.
            Contact(trouble=trouble, removed=removed).write(self.folder)
        if trouble is None:
            membership = self.connection.membership
            site_log.info("Connected to %s as %s", quoted(membership.consortium), quoted(membership.site))
        else:
            site_log.warning("%s This site keeps trying.", trouble)

    def _void(self, news: News) -> None:
        """End the approvals that name a withdrawn key, and the requests that the coordinator has withdrawn."""
        approvals = Approvals(Path(self.site.out), self.site.auto_approve)
        voided = []
        if self._voided_keys != news.withdrawn:
            voided += approvals.void(set(news.withdrawn))
            self._voided_keys = news.withdrawn
        if news.withdrawn_requests:
            voided += approvals.withdraw(news.withdrawn_requests)
        for request in voided:
            site_log.warning("Request %s is void: %s", request.id, request.latest.reason)

    def _tidy(self, running: tuple[int, ...], as_of: float) -> None:
        """Free what the site held for the runs that are over, however they ended, and write their audit pages.

        `running` was asked for at the time `as_of`, so it says nothing of a run that has sent a message since.
        """
        runs = list(self._runs.items())  # a copy, since the answering thread adds to them
        quiet = [run for run, last_message_at in runs if last_message_at < as_of]
        ended = [run for run in quiet if run not in running and self._plans.get(run) not in running]
        for run in ended:
            del self._runs[run]
            self._plans.pop(run, None)
            workspace.release(run, self.site.name)
            with suppress(InputError, OSError):
                folder = folder_of(Path(self.site.out), run)
                if folder:
                    write_page(Path(self.site.out, audit.FILE_NAME), str(run), folder / "audit.html")
                    ending = "is done" if has_ended(folder) else "ended without a model"
                    site_log.info("A study %s. See %s", ending, folder)


def _log_decisions(before: Presence, after: Presence) -> None:
    for request in set(after.approvals) - set(before.approvals):
        if request.state not in ("pending", "void"):
            site_log.info("Request %s is %s.", request.id, request.state)


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
