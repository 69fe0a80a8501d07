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
    """One request to each site. `doing` is for the progress line."""

    contents: dict[str, wire.Content]  # by site
    message_type: str
    doing: str


Exchange = Callable[[Trip], dict[str, wire.Content]]  # every site's reply, or SitesFailed


def run_together(jobs: Sequence[Callable[[Exchange], Value]], exchange: Exchange) -> list[Value]:
    """Run the jobs so that they share trips, and return their results in order.

    Each job runs in a thread until it needs a trip. They take turns, so memory and cores are as for one.
    """
    if len(jobs) == 1:
        return [jobs[0](exchange)]
    stop = threading.Event()  # It tells a job that is still computing to give up.
    with cores.using(stop=stop):
        threads = [_JobThread(job) for job in jobs]
    try:
        for thread in threads:
            thread.begin()
        while any(thread.trip is not None for thread in threads):
            _serve_waiting_jobs(threads, exchange)
        return [thread.result.result() for thread in threads]
    finally:
        stop.set()
        for thread in threads:
            thread.abandon()


def _serve_waiting_jobs(threads: list["_JobThread"], exchange: Exchange) -> None:
    """Make one trip for all the waiting jobs that can share it, and run each of them until it needs another."""
    waiting = {thread: thread.trip for thread in threads if thread.trip is not None}
    # A Flower message has only one type, so a job that needs another waits for a later trip. The last job's type is
    # taken. A request of the type ANY, which is the empty string, can travel under either.
    last_trip = list(waiting.values())[-1]
    message_type = last_trip.message_type or QUERY
    sharing = {thread: trip for thread, trip in waiting.items() if trip.message_type in (message_type, ANY)}
    replies_by_job = _one_trip(list(sharing.values()), message_type, exchange)
    for thread, replies in zip(sharing, replies_by_job, strict=True):
        thread.resume(replies)


def _one_trip(trips: list[Trip], message_type: str, exchange: Exchange) -> list[dict[str, wire.Content]]:
    """Send several jobs' trips as one, and return each job's replies by site.

    A job's message may itself be a bundle of several jobs' messages.
    """
    requests_by_job = []
    requests_by_site: dict[str, list[wire.Content]] = {}
    for trip in trips:
        job_requests = {site: wire.unbundle(content) for site, content in trip.contents.items()}
        requests_by_job.append(job_requests)
        for site, requests in job_requests.items():
            requests_by_site.setdefault(site, []).extend(requests)

    bundles = {site: wire.bundle(requests) for site, requests in requests_by_site.items()}
    reply_bundles = exchange(Trip(bundles, message_type, trips[-1].doing))
    replies_by_site = {site: wire.unbundle(content) for site, content in reply_bundles.items()}
    incomplete = [site for site, replies in replies_by_site.items() if len(replies) != len(requests_by_site[site])]
    if incomplete:
        raise SitesFailed(dict.fromkeys(incomplete, unusable(ValueError("it does not answer each fold"))))

    # A site's replies are in the order of its requests, so each job takes its own from the front.
    replies_by_job = []
    for job_requests in requests_by_job:
        job_replies = {}
        for site, requests in job_requests.items():
            job_replies[site] = wire.bundle([replies_by_site[site].pop(0) for _ in requests])
        replies_by_job.append(job_replies)
    return replies_by_job


class _JobThread:
    """A job that pauses whenever it needs a trip. `trip` is the one that it waits for, or None once it has ended."""

    def __init__(self, job: Callable[[Exchange], Any]) -> None:
        self.trip: Trip | None = None
        self.result: Future[Any] = Future()
        self._paused: queue.SimpleQueue[Trip | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[dict[str, wire.Content] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=(self._run, job), daemon=True)

    def begin(self) -> None:
        """Run the job until it first needs a trip, or ends."""
        self._thread.start()
        self._wait()

    def resume(self, replies: dict[str, wire.Content]) -> None:
        """Give the job its replies, and run it until it needs another trip, or ends."""
        self._replies.put(replies)
        self._wait()

    def abandon(self) -> None:
        """Make a job that is waiting for replies end."""
        self._replies.put(None)

    def _wait(self) -> None:
        """Block until the job needs a trip or has ended."""
        self.trip = self._paused.get()
        if self.trip is None:
            self.result.result()  # one job's failure ends them all

    def _run(self, job: Callable[[Exchange], Any]) -> None:
        """Run the job in its own thread, keep its result or its error, and tell the main thread that it has ended."""
        try:
            self.result.set_result(job(self._exchange))
        except BaseException as error:
            self.result.set_exception(error)
        self._paused.put(None)

    def _exchange(self, trip: Trip) -> dict[str, wire.Content]:
        """Hand a trip to the main thread, and wait for its replies. This runs in the job's thread."""
        self._paused.put(trip)
        replies = self._replies.get()
        if replies is None:  # The job was abandoned.
            raise KeyboardInterrupt
        return replies
