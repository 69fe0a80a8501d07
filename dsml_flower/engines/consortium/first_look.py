"""The first trip of an approved plan, in which every analysis has the sites tell only their names.

A fault that this shows, such as an unknown column, then stops the plan before a figure of any analysis has left. Each
analysis is run on the replies just as it later will be, and is cut short where it would ask for more.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from flwr.app import Message

from dsml_flower.engines.consortium.approved_run import CLOSING_SECONDS, TRIP_SECONDS, NotingLink
from dsml_flower.engines.consortium.petition import Draft
from dsml_flower.engines.consortium.plan_items import lacks_its_model
from dsml_flower.engines.consortium.plan_line import PlanLine
from dsml_flower.engines.grid.side_by_side import Errand
from dsml_flower.engines.grid.trip_grid import TripGrid, answered, with_ids
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Request
from dsml_flower.protocol.stop_messages import Stop, StopAtMeasurement
from dsml_flower.protocol.study_messages import Describe
from dsml_flower.study.course import as_one_error, run_analysis
from dsml_flower.study.replies import opening
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.log import log, silenced

Fault = InputError | RunError


class Look(NamedTuple):
    """An approved analysis, and the run in which the sites are asked about it."""

    draft: Draft
    run: int


def faults_in_names(looks: Sequence[Look], line: PlanLine) -> dict[str, Fault]:
    """Return what stops each analysis that cannot run, by its name."""
    log.info("Checking the columns of every analysis")
    errands = [_errand(look, _names_only(look.draft), line) for look in looks]
    faults = {}
    for look, errand, replies in zip(looks, errands, line.deliver(errands), strict=True):
        error_codes = {reply.error.code for reply in replies if reply.has_error()}
        if error_codes == {wire.ErrorCode.NEAR}:  # Its own run will hear the same, and then ask the operators again.
            continue
        try:
            with suppress(_AsksForMore), silenced(), as_one_error():
                _run_on(_Replay(errand.messages, replies), look.draft)
        except (InputError, RunError) as fault:
            faults[look.draft.item.name] = fault
    return faults


def stop(looks: Sequence[Look], faults: Mapping[str, Fault], line: PlanLine) -> None:
    """Tell the sites that these runs go no further, so that their audit logs do not show them as interrupted."""
    errands = []
    for look in looks:
        is_measurement = isinstance(faults.get(look.draft.item.name), LabelIsMeasurement)
        errand = _errand(look, StopAtMeasurement() if is_measurement else Stop(), line)
        errands.append(errand._replace(timeout=CLOSING_SECONDS))
    if errands:
        line.deliver(errands)


def _names_only(draft: Draft) -> Describe:
    return opening(draft.item.drafter.analysis.needs(), masked=True)


def _errand(look: Look, request: Request, line: PlanLine) -> Errand:
    grid = line.grid_of(look.draft.sites, look.run)
    header = replace(look.draft.header, in_plan=look.draft.item.name)
    contents = wire.encode_requests(dict.fromkeys(look.draft.sites, (request, header)))
    messages = [Message(contents[site], node, QUERY) for node, site in grid.names.items()]
    return Errand(grid, messages, look.draft.item.drafter.study.timeout or TRIP_SECONDS)


def _run_on(replay: "_Replay", draft: Draft) -> None:
    """Run an analysis as far as the replies go."""
    analysis = draft.item.drafter.analysis.having(masked=True)
    names = dict(zip(replay.get_node_ids(), draft.sites, strict=True))
    link = NotingLink(replay, analysis.study, names, draft)
    if lacks_its_model(draft.item) or len(names) == 1:  # With nothing to agree, only a site's own error counts.
        link.introduce(_names_only(draft), draft.header)
    else:
        run_analysis(analysis, link, None, link.began)


class _AsksForMore(Exception):
    """The analysis has found no fault in the sites' names."""


class _Replay(TripGrid):
    """A grid that answers one trip, with the replies that came to the same question before."""

    def __init__(self, sent: list[Message], replies: list[Message]) -> None:
        super().__init__()
        self._nodes = [message.metadata.dst_node_id for message in sent]
        self._by_node = {reply.metadata.src_node_id: reply for reply in replies}
        self._has_answered = False

    def get_node_ids(self) -> list[int]:
        return self._nodes

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        if self._has_answered:
            raise _AsksForMore
        self._has_answered = True
        messages = with_ids(messages)
        answerable = [message for message in messages if message.metadata.dst_node_id in self._by_node]
        return [answered(message, self._by_node[message.metadata.dst_node_id]) for message in answerable]
