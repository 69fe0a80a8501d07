"""A site at work: it calls its coordinator, and gives each request to the gate. It fetches no code."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.connection import Connection, Membership, NoContact
from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.protocol import PRESENCE, PULL, PUSH, Decided, News, Presence
from dsml_flower.engines.consortium.relay import reply_to
from dsml_flower.methods.catalogue import SITE_HALVES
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
from dsml_flower.study.settings import outside_any_scope
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import cause_in_words, digest_of, why_unwritable
from dsml_flower.support.log import site_log
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import quoted

SETTINGS, LOCK = "site.toml", "serve.lock"
_RETRY_SECONDS, _MOST_TOLD = 1.0, 100
_MOST_REPLY_BYTES = 10**9  # of its content. With Flower's wrapping, it is within what the coordinator takes.
_WRITTEN = ("approvals", "approvals/runs", "studies", audit.FILE_NAME, audit.HEAD_NAME)  # in the site's `out`


def settings_of(folder: Path, membership: Membership) -> SiteFile:
    site = read_site_file(folder / SETTINGS)
    if site.name != membership.site:
        raise InputError(
            f"{folder / SETTINGS} has the name {quoted(site.name)}, but the site was invited as "
            f"{quoted(membership.site)}. Change it back."
        )
    return site


def presence_of(folder: Path, site: SiteFile, leaving: bool = False) -> Presence:
    approvals = Approvals(Path(site.out), site.auto_approve)
    states = [Decided(one.id, one.scope.purpose, approvals.state_of(one), one.last_day) for one in approvals.all()]
    decided = [one for one in states if one.state != "pending"]
    # Salted, or the coordinator could test guesses at the file.
    revision = SiteKey(secret_in(Path(site.out))).nonce(repr((digest_of(folder / SETTINGS), decided)))
    waiting = {one.id for one in approvals.pending()}
    return Presence(
        release=protocol.release(),
        tables=tuple(site.all_tables),
        min_sites_in_total=site.policy.min_sites_in_total,
        allow_rows=site.policy.allow_rows,
        approvals=tuple([one for one in states if one.state != "pending" or one.id in waiting][-_MOST_TOLD:]),
        revision=revision,
        leaving=leaving,
    )


class SiteLoop:
    """One thread answers. Another keeps in touch, so that a site that is busy does not look lost."""

    def __init__(self, folder: Path, announce: Callable[[Approval], None]) -> None:
        self.folder, self.announce = folder, announce
        self.connection = Connection(Membership.read(folder))
        self.site = settings_of(folder, self.connection.membership)
        self._in_touch, self._stopped = threading.Event(), threading.Event()
        self._runs: dict[int, float] = {}  # that it has served and not yet tidied up, with the time of the last message
        self._announced: set[str] = set()
        self._told: tuple[object, Presence] | None = None
        self._trouble: str | None = ""
        self._voided: tuple[str, ...] = ()
        self._crash: BaseException | None = None  # of the thread that keeps in touch

    def serve(self) -> None:
        """Until `stop`, or until the process is stopped."""
        self._require_writable()
        if (lock := locks.take(self.folder / LOCK)) is None:
            raise InputError(f"Another process is already serving {self.folder}. Two would take each other's messages.")
        with lock:
            load_on_demand(SITE_HALVES)
            load_all()
            (toucher := threading.Thread(target=self._keep_in_touch, daemon=True)).start()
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
                toucher.join(2)
                if self._in_touch.is_set():
                    self._take_leave(stopped_by)

    def _require_writable(self) -> None:
        out = Path(self.site.out)
        if cause := why_unwritable(self.folder, self.folder / LOCK, out, *(out / name for name in _WRITTEN)):
            with suppress(OSError):
                if not locks.is_held(self.folder / LOCK):
                    self._take_leave("folder")
            raise InputError(
                f"The site cannot write its folder, so it cannot serve. {cause}. Check its disk, and that this "
                "account owns all of it."
            )

    def _take_leave(self, stopped_by: Literal["folder", "error"] | None) -> None:
        presence = Presence(release=protocol.release(), tables=tuple(self.site.all_tables))
        with suppress(InputError, OSError):
            presence = presence_of(self.folder, self.site)
        with suppress(NoContact):
            last_words = replace(presence, leaving=True, stopped_by=stopped_by)
            self.connection.call(PRESENCE, to_json(Presence, last_words).encode())

    def stop(self) -> None:
        self._stopped.set()

    def _answer_one(self) -> None:
        try:
            request, id = self.connection.call(PULL)
            if not request or self._stopped.is_set():
                return
            if not re.fullmatch("[0-9a-f]{32}", id):
                raise ValueError("it has no id")
            self.connection.call(PUSH, reply_to(request, self._answer), id)
        except NoContact as failure:
            if failure.why == "twice":
                site_log.warning("%s", failure)
                self._stopped.wait(protocol.PULL_SECONDS)
            elif failure.why != "unasked":
                self._in_touch.clear()  # the other thread says why, once, and tries again
        except ValueError as error:
            site_log.error("A request from the coordinator was ignored: %s.", error)
            self._stopped.wait(_RETRY_SECONDS)

    def _answer(self, content: wire.Content, action: str, run: int) -> wire.Outgoing:
        self._runs[run] = float("inf")
        outgoing = gate.answer(content, action, run, self._open_site, _MOST_REPLY_BYTES)
        self._runs[run] = time.monotonic()
        return outgoing

    def _open_site(self) -> Site:
        if (site := site_from(self.folder / SETTINGS, in_consortium=True)).name != self.site.name:
            raise InputError("its site.toml has another name than it joined under. Its operator should change it back.")
        return replace(site, settings_that_vary=outside_any_scope())

    def _keep_in_touch(self) -> None:
        try:
            self._beat_until_stopped()
        except BaseException as error:  # A thread that ends by SystemExit prints nothing.
            self._crash = error
            self.stop()

    def _beat_until_stopped(self) -> None:
        last, sent = -float("inf"), None
        while not self._stopped.is_set():
            presence, began = self._presence(), time.monotonic()
            pause = protocol.BEAT_SECONDS if self._in_touch.is_set() else _RETRY_SECONDS
            if presence != sent or began - last >= pause:
                last, sent = began, presence
                self._tidy(self._beat(presence), began)
            self._stopped.wait(0.25)

    def _presence(self) -> Presence:
        """The files are read again only when they have changed, so that an idle site costs nothing."""
        approvals = Path(self.site.out, "approvals")
        state = [time.strftime("%F"), *map(_changed_at, (self.folder / SETTINGS, approvals))]
        if self._told is None or self._told[0] != state:
            presence = self._told[1] if self._told else Presence(release=protocol.release())
            try:
                self.site = settings_of(self.folder, self.connection.membership)
                presence = presence_of(self.folder, self.site)
                for request in Approvals(Path(self.site.out), self.site.auto_approve).pending():
                    needs_a_person = request.is_near or not self.site.auto_approve
                    if needs_a_person and request.id not in self._announced:
                        self._announced.add(request.id)
                        self.announce(request)
            except (InputError, OSError) as error:
                site_log.error("%s", error)
            for one in set(presence.approvals) - set(self._told[1].approvals) if self._told else ():
                if one.state not in ("pending", "void"):
                    site_log.info("Request %s is %s.", one.id, one.state)
            self._told = state, presence
        return self._told[1]

    def _beat(self, presence: Presence) -> tuple[int, ...]:
        """The runs that go on. Without a coordinator, none does."""
        membership, trouble, running = self.connection.membership, None, tuple[int, ...]()
        removed = False
        try:
            if not membership.joined:
                self.connection.join(SiteKey(secret_in(Path(self.site.out))))
                self.connection.membership.write(self.folder)
            news: News = from_json(News, self.connection.call(PRESENCE, to_json(Presence, presence).encode())[0])
            if news.release != presence.release:
                raise NoContact(
                    f"The coordinator has dsml-flower {quoted(news.release)}, and this site "
                    f"{quoted(presence.release)}. Install the same release at both."
                )
            self._void(news)
            running = news.running
        except NoContact as failure:
            if not failure.why and self.connection.is_transferring():
                return tuple(self._runs)  # The line is full, and not dead.
            trouble, removed = str(failure), failure.why == "key"
        except (InputError, OSError) as error:
            trouble = f"This site cannot use its folder. {cause_in_words(error)}."
        except ValueError:
            trouble = "The coordinator's answer cannot be read. Install the same release of dsml-flower at both."
        (self._in_touch.set if trouble is None else self._in_touch.clear)()
        if trouble != self._trouble:
            self._trouble = trouble
            if removed or trouble is None or not Contact.read(self.folder).removed:  # A lost line undoes no removal.
                Contact(trouble=trouble, removed=removed).write(self.folder)
            if trouble is None:
                site_log.info("Connected to %s as %s", quoted(membership.consortium), quoted(membership.site))
            else:
                site_log.warning("%s This site keeps trying.", trouble)
        return running

    def _void(self, news: News) -> None:
        approvals, voided = Approvals(Path(self.site.out), self.site.auto_approve), []
        if self._voided != news.withdrawn:
            voided += approvals.void(set(news.withdrawn))
            self._voided = news.withdrawn
        if news.withdrawn_requests:
            voided += approvals.withdraw(news.withdrawn_requests)
        for one in voided:
            site_log.warning("Request %s is void: %s", one.id, one.latest.reason)

    def _tidy(self, running: tuple[int, ...], as_of: float) -> None:
        """Free what it held for the runs that are over, however they ended."""
        for run in [run for run, last in list(self._runs.items()) if run not in running and last < as_of]:
            del self._runs[run]
            workspace.release(run, self.site.name)
            with suppress(InputError, OSError):
                if folder := folder_of(Path(self.site.out), run):
                    write_page(Path(self.site.out, audit.FILE_NAME), str(run), folder / "audit.html")
                    ending = "is done" if has_ended(folder) else "ended without a model"
                    site_log.info("A study %s. See %s", ending, folder)


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
