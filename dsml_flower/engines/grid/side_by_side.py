"""Running a plan's analyses so that they share trips, on any engine.

Each is a run of its own, with its own masks, workspace, audit lines and errors. One trip carries an *errand* of each:
the messages that it would have sent alone. A site must answer the errands in their order.

Where sites remember their studies, each analysis is *judged* against all before it, and the memory must not change
meanwhile. That takes three trips: the first, the census, and the one in which it is remembered. The next analysis's
first message follows in that third trip, and the others wait. So each further analysis adds two trips.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from dsml_flower.analyses.plan.engine import Ending, Finished
from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.grid.trip_grid import TripGrid
from dsml_flower.models.model import load_model
from dsml_flower.protocol import wire
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.messages import Request
from dsml_flower.protocol.study_messages import Describe
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.cohorts import Company, new_cohort_id
from dsml_flower.study.results import Results
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log, without_steps


class Errand(NamedTuple):
    grid: Grid  # the analysis's own
    messages: list[Message]
    timeout: float | None

    def asks(self, kind: type[Request]) -> bool:
        """Return whether one of its requests is of this kind."""
        requests = wire.unbundle(self.messages[0].content)
        return not _names_of(kind).isdisjoint(map(wire.type_of, requests))


def _names_of(kind: type[Request]) -> set[str]:
    """Return the names of a type of request and of its subclasses. A coordinator has no handlers to look them up in."""
    own = {kind.wire_name} if "wire_name" in vars(kind) else set()
    return own.union(*map(_names_of, kind.__subclasses__()))


Share = Callable[[Grid], Grid]  # makes a grid's trips wait for the shared one
RunOne = Callable[[Entry, Analysis, Share], Results]
Deliver = Callable[[list[Errand]], list[list[Message]]]  # makes one trip, and returns each errand's replies


def in_turn(errands: list[Errand]) -> list[list[Message]]:
    """Make the trip at sites of this process."""
    return [list(errand.grid.send_and_receive(errand.messages, timeout=errand.timeout)) for errand in errands]


def run_side_by_side(
    entries: Sequence[Entry], run_one: RunOne, finished: Finished, *, remembered: bool, deliver: Deliver = in_turn
) -> int:
    """Run the analyses, and return the number of trips. They are `remembered` if any site may keep a memory."""
    stop = threading.Event()
    schedule = _Schedule(entries, run_one, finished, remembered)
    with task_identity(), cores.using(stop=stop), cores.single_threaded_blas():
        try:
            return schedule.run(deliver)
        finally:
            stop.set()
            for runner in schedule.runners:
                runner.abandon()


class _Schedule:
    """Starts each analysis once it can, and chooses the errands of each trip."""

    def __init__(self, entries: Sequence[Entry], run_one: RunOne, finished: Finished, remembered: bool) -> None:
        self.runners: list[_Runner] = []
        self._unstarted = list(entries)
        self._run_one = run_one
        self._finished = finished
        self._remembered = remembered
        self._cohort_ids = {entry.name: new_cohort_id() for entry in entries}  # of those that have not ended
        self._failed: set[str] = set()
        self._judged: _Runner | None = None

    def run(self, deliver: Deliver) -> int:
        n_trips = 0
        self._start_those_that_can()
        while self.runners:
            travelling = self._next_trip()
            n_trips += 1
            log.info("Trip %d: %s", n_trips, ", ".join(runner.entry.name for runner in travelling))
            replies = deliver([runner.errand for runner in travelling])
            for runner, its_replies in zip(travelling, replies, strict=True):
                self._attend(runner, runner.resume(its_replies))
            self._start_those_that_can()
        return n_trips

    def _start_those_that_can(self) -> None:
        """Start every analysis but an evaluation whose fit is still running."""
        for entry in list(self._unstarted):
            fit = entry.model_of
            if fit is not None and fit.name in self._cohort_ids:
                continue
            self._unstarted.remove(entry)
            runner = _Runner(entry, partial(self._work, entry))
            self.runners.append(runner)
            self._attend(runner, runner.begin())

    def _work(self, entry: Entry, share: Share) -> Results:
        model = None
        if entry.model_of is not None:
            if entry.model_of.name in self._failed:
                raise RunError(f"it needs the model of {entry.model_of.heading}.")
            model = load_model(entry.study.model or "")

        def note_new_id(cohort_id: str) -> None:
            self._cohort_ids[entry.name] = cohort_id

        company = Company(self._cohort_ids[entry.name], self._cohort_ids.values(), entry.name, note_new_id)
        with without_steps():
            return self._run_one(entry, replace(entry.analysis(model), company=company), share)

    def _attend(self, runner: "_Runner", ending: Ending | None) -> None:
        """Hand over an analysis if it has ended."""
        if ending is None:
            return
        self.runners.remove(runner)
        del self._cohort_ids[runner.entry.name]
        if not isinstance(ending, Results):
            self._failed.add(runner.entry.name)
        self._finished(runner.entry, ending)

    def _next_trip(self) -> list["_Runner"]:
        """Return the analyses whose errands travel now, in the order in which a site is to answer them."""
        if not self._remembered:
            return list(self.runners)
        judged = self._judged
        to_be_remembered = []
        if judged is not None and judged in self.runners and not judged.errand.asks(Describe):
            if judged.errand.asks(CensusRequest):
                return [judged]
            to_be_remembered = [judged]
        self._judged = next((runner for runner in self.runners if runner.errand.asks(Describe)), None)
        if self._judged is not None:
            return [*to_be_remembered, self._judged]
        return [*to_be_remembered, *(runner for runner in self.runners if runner not in to_be_remembered)]


class _Runner:
    """An analysis in a thread that pauses at each errand. Only one thread works at a time."""

    errand: Errand  # the one that it waits for

    def __init__(self, entry: Entry, work: Callable[[Share], Results]) -> None:
        self.entry = entry
        self._news: queue.SimpleQueue[Errand | Results | BaseException] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[list[Message] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=(self._run, work), daemon=True)

    def begin(self) -> Ending | None:
        """Run it until it has an errand, or else return how it has ended."""
        self._thread.start()
        return self._wait()

    def resume(self, replies: list[Message]) -> Ending | None:
        self._replies.put(replies)
        return self._wait()

    def abandon(self) -> None:
        self._replies.put(None)

    def _wait(self) -> Ending | None:
        news = self._news.get()
        if isinstance(news, Errand):
            self.errand = news
            return None
        if isinstance(news, Results | InputError | RunError):
            return news
        if isinstance(news, MemoryError):
            return RunError("it ran out of memory. Use fewer columns, folds or imputations.")
        if isinstance(news, Exception):  # It may be a method's from outside, and must not cost the others.
            log.error("%s failed with %s.", self.entry.heading, type(news).__name__, exc_info=news)
            return RunError(f"it failed with {type(news).__name__}. ⟦verbose=True⟧ shows where.")
        raise news

    def _run(self, work: Callable[[Share], Results]) -> None:
        try:
            self._news.put(work(partial(_WaitingGrid, wait_for_replies=self._wait_for_replies)))
        except BaseException as error:
            self._news.put(error)

    def _wait_for_replies(self, errand: Errand) -> list[Message]:
        self._news.put(errand)
        replies = self._replies.get()
        if replies is None:  # It was abandoned.
            raise KeyboardInterrupt
        return replies


class _WaitingGrid(TripGrid):
    """One analysis's grid, whose messages wait for the shared trip."""

    def __init__(self, grid: Grid, wait_for_replies: Callable[[Errand], list[Message]]) -> None:
        super().__init__()
        self._grid = grid
        self._wait_for_replies = wait_for_replies
        self.set_run(grid.run)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        messages = list(messages)
        return self._wait_for_replies(Errand(self._grid, messages, timeout)) if messages else []
