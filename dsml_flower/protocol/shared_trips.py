"""Running several jobs so that their messages travel in the same trips."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import ANY, QUERY
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.support import cores

Value = TypeVar("Value")


class Trip(NamedTuple):
    contents: dict[str, wire.Content]  # by site
    message_type: str
    doing: str


Exchange = Callable[[Trip], dict[str, wire.Content]]  # every site's reply, or SitesFailed


def run_together(jobs: Sequence[Callable[[Exchange], Value]], exchange: Exchange) -> list[Value]:
    """Each job runs in a thread until it needs a trip. They take turns, so memory and cores are as for one."""
    if len(jobs) == 1:
        return [jobs[0](exchange)]
    stop = threading.Event()
    with cores.using(stop=stop):
        threads = [_JobThread(job) for job in jobs]
    try:
        for thread in threads:
            thread.begin()
        while waiting := {thread: thread.trip for thread in threads if thread.trip is not None}:
            action = list(waiting.values())[-1].message_type or QUERY  # a Flower message has only one
            trips = {thread: trip for thread, trip in waiting.items() if trip.message_type in (action, ANY)}
            for thread, replies in zip(trips, _one_trip(list(trips.values()), action, exchange), strict=True):
                thread.resume(replies)
        return [thread.result.result() for thread in threads]
    finally:
        stop.set()
        for thread in threads:
            thread.abandon()


def _one_trip(trips: list[Trip], action: str, exchange: Exchange) -> list[dict[str, wire.Content]]:
    """A job's message may itself be several jobs'."""
    each = [{site: wire.unbundle(content) for site, content in trip.contents.items()} for trip in trips]
    asked: dict[str, list[wire.Content]] = {}
    for contents in each:
        for site, own in contents.items():
            asked.setdefault(site, []).extend(own)
    replies = exchange(Trip({site: wire.bundle(own) for site, own in asked.items()}, action, trips[-1].doing))
    parts = {site: wire.unbundle(content) for site, content in replies.items()}
    if short := [site for site in parts if len(parts[site]) != len(asked[site])]:
        raise SitesFailed(dict.fromkeys(short, unusable(ValueError("it does not answer each fold"))))
    return [{site: wire.bundle([parts[site].pop(0) for _ in own]) for site, own in one.items()} for one in each]


class _JobThread:
    def __init__(self, job: Callable[[Exchange], Any]) -> None:
        self.trip: Trip | None = None
        self.result: Future[Any] = Future()
        self._paused: queue.SimpleQueue[Trip | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[dict[str, wire.Content] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=(self._run, job), daemon=True)

    def begin(self) -> None:
        self._thread.start()
        self._wait()

    def resume(self, replies: dict[str, wire.Content]) -> None:
        self._replies.put(replies)
        self._wait()

    def abandon(self) -> None:
        self._replies.put(None)

    def _wait(self) -> None:
        self.trip = self._paused.get()
        if self.trip is None:
            self.result.result()  # one job's failure ends them all

    def _run(self, job: Callable[[Exchange], Any]) -> None:
        try:
            self.result.set_result(job(self._exchange))
        except BaseException as error:
            self.result.set_exception(error)
        self._paused.put(None)

    def _exchange(self, trip: Trip) -> dict[str, wire.Content]:
        self._paused.put(trip)
        if (replies := self._replies.get()) is None:
            raise KeyboardInterrupt
        return replies
