"""`fit` at a consortium's sites: propose, wait for a turn, run the study as anywhere else, and share the report.

A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
"""

import secrets
from contextlib import closing
from pathlib import Path

from dsml_flower.engines.consortium import certificates
from dsml_flower.engines.consortium.approved_run import RefusedAsNear, run_approved
from dsml_flower.engines.consortium.drafting import Drafter
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.petition import Item, Petition
from dsml_flower.engines.consortium.proposing import Proposer
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.relay import RelayGrid
from dsml_flower.engines.consortium.tickets import Ticket, place_in
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.site.approvals.store import account
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.course import as_one_error
from dsml_flower.study.earlier_result import at_the_earlier_sites
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log


def run_in_consortium(analysis: Analysis) -> Results:
    """Run a study at the consortium's sites. If they refuse it as near an earlier one, ask their operators again."""
    study = analysis.study
    analysis = analysis.with_study(for_real_sites(study))
    register = ready_register(study)
    purpose = stated_purpose(study) or analysis.usual_purpose()
    last_refusal = ""
    while True:
        try:
            return _propose_and_run(analysis, register, purpose)
        except RefusedAsNear as refusal:
            if refusal.text == last_refusal:  # the operators have said yes to just this
                raise RunError(refusal.text) from None
            last_refusal = refusal.text


def for_real_sites(study: Study) -> Study:
    """Refuse the settings of a simulation, and keep a study of an earlier cohort to that cohort's sites."""
    local_settings = [name for name in study.only_for_simulation() if name != "jobs"]
    if local_settings:
        what = "Files" if local_settings[0] == "files" else f"⟦{local_settings[0]}⟧"
        raise InputError(
            f"{what} cannot be combined with ⟦consortium⟧: each site's own site.toml names its file, its format and "
            "its policy."
        )
    return at_the_earlier_sites(study)


def ready_register(study: Study) -> Register:
    """Return the coordinator's folder, if it can be written, and warn of a certificate that is ending."""
    register = Register(Path(study.consortium or ""))
    register.require_writable()
    for warning in certificates.warnings(register.folder):
        log.warning("%s", warning)
    return register


def stated_purpose(study: Study) -> str:
    return " ".join((study.purpose or "").split())


def _propose_and_run(analysis: Analysis, register: Register, purpose: str) -> Results:
    """Get the sites' approval, wait for a turn, and run the study."""
    study = analysis.study
    run = secrets.randbits(63)
    ticket = Ticket(run=str(run), purpose=purpose, asker=account())
    with task_identity(), place_in(register.folder, ticket) as place, closing(Line(register, run, study.wait)) as line:
        with as_one_error():
            (draft,) = Proposer(Petition([Item(Drafter(analysis, register, ticket))]), line, place).approved()
        line.forget()
        place.wait_for_turn(draft.sites)
        grid = RelayGrid(draft.sites, run, line.carry)
        try:
            with cores.using(study.jobs or cores.available_cores()), cores.single_threaded_blas():
                return run_approved(analysis, draft, grid, grid)
        except RefusedAsNear as refusal:
            OpenRequests(register).note_nearness(draft.header, refusal.text)
            raise
