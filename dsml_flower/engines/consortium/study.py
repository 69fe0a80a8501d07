"""`fit` at a consortium's sites: propose, wait for a turn, run the study as anywhere else, and share the report.

A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
`nearness` is the text with which the sites refused it for that reason, or empty.
"""

import secrets
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dsml_flower.engines.consortium import certificates
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.proposing import Proposer
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.relay import RelayGrid, opened, parcel_of
from dsml_flower.engines.consortium.tickets import Ticket, place_in
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.study_messages import Close
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import Absentee
from dsml_flower.report.sharing import shared_with
from dsml_flower.site.approvals.store import account
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.course import as_one_error, first_header
from dsml_flower.study.earlier_result import at_the_earlier_sites
from dsml_flower.study.results import Results
from dsml_flower.study.settings import FIT
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named

_TRIP_SECONDS = 3600
_SHARING_SECONDS = 30


def run_in_consortium(analysis: Analysis) -> Results:
    """Run a study at the consortium's sites. If they refuse it as near an earlier one, ask their operators again."""
    study = analysis.study
    local_settings = [name for name in study.only_for_simulation() if name != "jobs"]
    if local_settings:
        what = "Files" if local_settings[0] == "files" else f"⟦{local_settings[0]}⟧"
        raise InputError(
            f"{what} cannot be combined with ⟦consortium⟧: each site's own site.toml names its file, its format and "
            "its policy."
        )
    analysis = analysis.with_study(at_the_earlier_sites(study))
    register = Register(Path(study.consortium or ""))
    register.require_writable()
    for warning in certificates.warnings(register.folder):
        log.warning("%s", warning)
    purpose = " ".join((study.purpose or "").split()) or analysis.usual_purpose()
    nearness = ""
    while True:
        try:
            return _propose_and_run(analysis, register, purpose, nearness)
        except _RefusedAsNear as refusal:
            if refusal.text == nearness:  # the operators have said yes to just this
                raise RunError(refusal.text) from None
            nearness = refusal.text


class _RefusedAsNear(RunError):
    """The study comes near an earlier one, so it becomes a new request."""


def _propose_and_run(analysis: Analysis, register: Register, purpose: str, nearness: str) -> Results:
    """Get the sites' approval, wait for a turn, run the study, and send each site the report."""
    study = analysis.study
    run = secrets.randbits(63)
    ticket = Ticket(run=str(run), purpose=purpose, asker=account())
    with task_identity(), place_in(register.folder, ticket) as place, closing(Line(register, run, study.wait)) as line:
        with as_one_error():
            proposal, absent, notes = Proposer(analysis, line, place, nearness).approved()
        line.forget()
        names = [fellow.name for fellow in proposal.fellows]
        place.wait_for_turn(names)
        grid = RelayGrid(names, run, line.carry)
        analysis = analysis.having(masked=proposal.masked, timeout=study.timeout or _TRIP_SECONDS)
        try:
            with cores.using(study.jobs or cores.available_cores()), cores.single_threaded_blas():
                results = run_on_grid(grid, analysis, grid.names, proposal)
        except RunError as failure:
            if grid.last_errors == {wire.ErrorCode.NEAR}:
                raise _RefusedAsNear(failure.text) from None
            raise
        report = results._contents
        report.run = str(run)
        report.notes[:0] = notes
        report.absent += [Absentee(name=name, cause=cause) for name, cause in sorted(absent.items())]
        _share(report, line, first_header(study, proposal), has_model=study.analysis == FIT)
    return results


def _share(report: Report, line: Line, header: Header, has_model: bool) -> None:
    """Send each site its copy of the report. The study stands even if this fails, and the report notes it."""
    participants = [site.name for site in report.sites]
    parcels = []
    for site in participants:
        shared = replace(shared_with(report, site), settings=header.proposal.settings)
        content = wire.encode_requests({site: (Close(report=shared), header)})[site]
        parcels.append(parcel_of(content, QUERY, site, line.run))
    replies = line.carry(parcels, _SHARING_SECONDS)
    missed = []
    for parcel in parcels:
        reply = opened(parcel.site, replies.get(parcel.id, ""))
        if not isinstance(reply, wire.Content):
            missed.append(parcel.site)
    if missed:
        note = f"The report did not reach {sites_named(missed)}."
        if has_model:
            note += " The model did."
        report.notes.append(Notice.about(missed, note))
