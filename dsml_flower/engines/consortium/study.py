"""`fit` at a consortium's sites: propose, wait for a turn, run the study as anywhere else, and share the report."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsml_flower.analyses.describe import NAME
from dsml_flower.engines.consortium import certificates
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.proposing import Proposer
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.relay import RelayGrid, opened, parcel_of
from dsml_flower.engines.consortium.tickets import Ticket, place_in
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.methods.base import Method
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.study_messages import Close
from dsml_flower.report.contents import Absentee, Figures, Heterogeneity, Report
from dsml_flower.site.approvals.store import account
from dsml_flower.study.course import as_one_error, first_header, results_on_grid
from dsml_flower.study.earlier_result import at_the_earlier_sites
from dsml_flower.study.run import Results
from dsml_flower.study.settings import EVALUATE, Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted, sites_named

_TRIP_SECONDS, _SHARING_SECONDS = 3600, 30


def run_in_consortium(study: Study, method: Method) -> Results:
    if local := [name for name in study.only_for_simulation() if name != "jobs"]:
        what = "Files" if local[0] == "files" else f"⟦{local[0]}⟧"
        raise InputError(
            f"{what} cannot be combined with ⟦consortium⟧: each site's own site.toml names its file, its format and "
            "its policy."
        )
    study = at_the_earlier_sites(study)
    register = Register(Path(study.consortium or ""))
    register.require_writable()
    for warning in certificates.warnings(register.folder):
        log.warning("%s", warning)
    usual = "A description of the patients" if study.describing else f"A model of {quoted(study.label or '')}"
    usual = f"Validating a model of {quoted(study.label or '')}" if study.evaluating else usual
    purpose = " ".join((study.purpose or "").split()) or usual
    nearness = ""
    while True:
        try:
            return _propose_and_run(study, method, register, purpose, nearness)
        except _RefusedAsNear as refusal:
            if refusal.text == nearness:  # the operators have said yes to just this
                raise RunError(refusal.text) from None
            nearness = refusal.text


class _RefusedAsNear(RunError):
    """The study comes near an earlier one, so it becomes a new request."""


def _propose_and_run(study: Study, method: Method, register: Register, purpose: str, nearness: str) -> Results:
    run = secrets.randbits(63)
    ticket = Ticket(run=str(run), purpose=purpose, asker=account())
    with task_identity(), place_in(register.folder, ticket) as place, closing(Line(register, run, study.wait)) as line:
        with as_one_error():
            proposal, absent, notes = Proposer(study, method, line, place, nearness).approved()
        line.forget()
        place.wait_for_turn(names := [fellow.name for fellow in proposal.fellows])
        grid = RelayGrid(names, run, line.carry)
        study = replace(study, masked=proposal.masked, timeout=study.timeout or _TRIP_SECONDS)
        try:
            with cores.using(study.jobs or cores.available_cores()), cores.single_threaded_blas():
                done = results_on_grid(grid, method, study, grid.names, proposal)
        except RunError as failure:
            if grid.last_errors == {wire.ErrorCode.NEAR}:
                raise _RefusedAsNear(failure.text) from None
            raise
        report = done._contents
        report.run, report.notes[:0] = str(run), notes
        report.absent += [Absentee(name=name, cause=cause) for name, cause in sorted(absent.items())]
        _share(report, line, first_header(study, proposal))
    return done


def _share(report: Report, line: Line, header: Header) -> None:
    """The study stands even if this fails."""
    names, parcels = [site.name for site in report.sites], []
    for site in names:
        shared = replace(
            shared_with(report, site, [*names, *(one.name for one in report.absent)]), settings=header.proposal.settings
        )
        (content,) = wire.encode_requests({site: (Close(report=shared), header)}).values()
        parcels.append(parcel_of(content, QUERY, site, line.run))
    replies = line.carry(parcels, _SHARING_SECONDS)
    if missed := [p.site for p in parcels if not isinstance(opened(p.site, replies.get(p.id, "")), wire.Content)]:
        report.notes.append(
            f"The report did not reach {sites_named(missed)}."
            + " The model did." * (report.strategy not in (NAME, EVALUATE))
        )


def shared_with(report: Report, site: str, names: Sequence[str]) -> Report:
    """What was learnt about another site alone is not passed on, but for its rows and what the model holds."""
    others = [quoted(name) for name in names if name != site]
    unknown: dict[str, Any] = dict.fromkeys(("unlabelled_rows", "unlisted_rows", "controls", "incomplete_rows"))

    def general(sentences: list[str]) -> list[str]:
        return [one for one in sentences if not any(name in one for name in others)]

    return replace(
        report,
        sites=[
            one
            if one.name == site
            else replace(one, class_counts=dict.fromkeys(one.class_counts), withheld=[], **unknown)
            for one in report.sites
        ],
        absent=[replace(one, cause="it did not take part.") for one in report.absent],
        validation=report.validation
        and report.validation._replace(sites=[one for one in report.validation.sites if one.name == site]),
        vote=None,
        estimates=report.estimates
        and report.estimates._replace(
            by_site=report.estimates.by_site
            and [one if one.site == site else one._replace(figures=Figures()) for one in report.estimates.by_site],
            # Among few sites, Q would give another's estimate away.
            heterogeneity=report.estimates.heterogeneity
            and [one if one.sites > 2 else Heterogeneity(*one[:3]) for one in report.estimates.heterogeneity],
        ),
        notes=general(report.notes),
        warnings=general(report.warnings),
    )
