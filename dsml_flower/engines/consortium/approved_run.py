"""Running one approved study at a consortium's sites, alone or as an analysis of a plan, and sharing its report."""

from dataclasses import replace

from flwr.app import Message
from flwr.serverapp import Grid

from dsml_flower.engines.consortium.known_columns import KnownColumns
from dsml_flower.engines.consortium.petition import Draft
from dsml_flower.engines.consortium.relay import RelayGrid
from dsml_flower.engines.grid.nodes import pair_up
from dsml_flower.engines.grid.running import StudyLink
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.study_messages import Close, Describe, Introduction
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import Absentee
from dsml_flower.report.sharing import shared_with
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.course import run_analysis
from dsml_flower.study.results import Results
from dsml_flower.study.settings import FIT, Study
from dsml_flower.support.errors import RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named

TRIP_SECONDS = 3600
CLOSING_SECONDS = 30


class RefusedAsNear(RunError):
    """The study's patients differ by only a few from an earlier one's, so it becomes a new request."""


class NotingLink(StudyLink):
    """A link that keeps the names of the sites' columns in the coordinator's folder."""

    def __init__(self, grid: Grid, study: Study, names: dict[int, str], draft: Draft) -> None:
        super().__init__(grid, study, names)
        self._draft = draft

    def introduce(self, request: Describe, header: Header) -> dict[str, Introduction]:
        introductions = super().introduce(request, header)
        summaries = {site: introduction.summary for site, introduction in introductions.items()}
        KnownColumns(self._draft.item.drafter.register).note(self._draft.header, summaries)
        return introductions


def run_approved(analysis: Analysis, draft: Draft, relay: RelayGrid, grid: Grid) -> Results:
    """Run the study, and send each site the report. `grid` is the `relay`, or one that shares its trips."""
    study = analysis.study
    proposal = draft.header.proposal
    analysis = analysis.having(masked=proposal.masked, timeout=study.timeout or TRIP_SECONDS)
    try:
        link = NotingLink(grid, analysis.study, relay.names, draft)
        results = run_analysis(analysis, link, proposal, link.began)
    except RunError as failure:
        if relay.last_errors == {wire.ErrorCode.NEAR}:
            raise RefusedAsNear(failure.text) from None
        raise
    drafter = draft.item.drafter
    report = results._contents
    report.run = str(relay.run.run_id)
    report.notes[:0] = drafter.notes
    report.absent += [Absentee(name=name, cause=cause) for name, cause in sorted(drafter.absent.items())]
    _share(report, grid, relay.names, draft.header, has_model=study.analysis == FIT)
    return results


def _share(report: Report, grid: Grid, names: dict[int, str], header: Header, has_model: bool) -> None:
    """Send each site its copy of the report. The study stands even if this fails, and the report notes it."""
    nodes = {site: node for node, site in names.items()}
    participants = [site.name for site in report.sites]
    messages = []
    for site in participants:
        shared = replace(shared_with(report, site), settings=header.proposal.settings)
        content = wire.encode_requests({site: (Close(report=shared), header)})[site]
        messages.append(Message(content, nodes[site], QUERY))
    replies = pair_up(messages, grid.send_and_receive(messages, timeout=CLOSING_SECONDS))
    missed = [site for site, reply in zip(participants, replies, strict=True) if reply is None or reply.has_error()]
    if missed:
        note = f"The report did not reach {sites_named(missed)}."
        if has_model:
            note += " The model did."
        report.notes.append(Notice.about(missed, note))
