"""What a rehearsal of a requested study finds. It runs through the site's gate, on its own table, and sends nothing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dsml_flower.disclosure.fellows import KNOWN_KEYS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.consortium.request_cost import refusal_by_the_ledger
from dsml_flower.engines.local.check import check_files
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.earlier_studies import NearStudy, near_studies
from dsml_flower.site.approvals.request_words import Assessment
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.site.site_file import read_site_file
from dsml_flower.study.keywords import study_from_settings
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import silenced
from dsml_flower.support.setting_names import spelled


def assess(request: Approval, site_file: Path, out: Path, scratch: Memory | None = None) -> Assessment:
    """Rehearse one study on the site's own table with `check`, which runs the gate.

    `scratch` is a copy of the site's memory, to be used in its place. The study is then added to it.
    """
    try:
        with silenced():  # a rehearsal's remarks on the table are no part of the request
            study = _study_of(request, site_file)
            findings = check_files(study, with_study=True, each_strategy=False, scratch=scratch)
        site = read_site_file(site_file)
        by_the_ledger = refusal_by_the_ledger(request, site) if request.is_private else ""
    except InputError as error:
        return Assessment(problems=(str(error),))

    verdict = findings.verdict_if_accepted or findings.verdict  # Nearness is for the operator to judge.
    problems = [problem.text for problem in findings.problems]
    reason = ""
    if verdict is not None:
        reason = verdict.why if verdict.refusal is None else f"under {verdict.refusal.rule}, {verdict.refusal.why}"
        problems = [reason] if verdict.answer == "no" else []
    if by_the_ledger:  # It knows what was spent, which the rehearsal does not.
        problems = [by_the_ledger]
    fellows = {fellow.name: fellow.fingerprint for fellow in request.scope.fellows if fellow.name != site.name}
    if request.scope.masked:  # The rehearsal had stand-ins for the other sites' keys.
        refusal = KNOWN_KEYS.judge(fellows, site.policy)
        if refusal:
            problems.append(refusal.why)
    patients = findings.files[0].patients if findings.files else None
    identities = findings.files[0].identities if findings.files else None
    try:
        near = near_studies(out, request.near or findings.near, identities)
    except InputError as error:  # the memory is damaged
        near = []
        problems.append(str(error))
    return Assessment(
        patients=patients,
        fewer_than=None if request.is_private else _bound_on_a_small_number(patients, site.policy),
        near=tuple(near),
        near_runs=findings.near,
        unmatched=any(file.unmatched for file in findings.files),
        problems=tuple(map(spelled, problems)),
        doubt=spelled(reason) if verdict and verdict.answer == "depends" else "",
        warnings=tuple(spelled(warning.text) for warning in findings.warnings),
        lacking=tuple(findings.lacking),
    )


def earlier_studies_in(near: Iterable[NearStudy]) -> list[dict[str, Any]]:
    """Return the studies that a request comes near, as `site status` lists them."""
    return [
        {"cohort": one.study.id, "about": one.study.about, "run": one.study.run, "folder": one.folder} for one in near
    ]


def _study_of(request: Approval, site_file: Path) -> Study:
    """Return the requested study, set to run on this site alone."""
    names = [*names_in("columns", "method", "prediction", "validation", "description"), "columns"]
    settings = {key: value for key, value in request.proposal.settings.items() if key.replace("-", "_") in names}
    study = study_from_settings(settings, "The request")
    return study.having(files=(str(site_file.absolute()),), table=request.scope.table)


def _bound_on_a_small_number(patients: int | None, policy: Policy) -> int | None:
    """Return the N of "fewer than N", or None if the site has enough patients to tell their number.

    The limits are those of the rule `FewLookLikeNone`, which keeps a few patients from being told apart from none.
    """
    if policy.on_totals:  # The site hides in the masked total, and tells only a rough size.
        min_cell = policy.min_group_rows
    else:  # No total hides it, so it acts as if it had no patients, but only when it is below both limits.
        min_cell = min(policy.min_group_rows, policy.min_rows)
    if patients is not None and patients < min_cell and min_cell > 1:
        return min_cell
    return None
