"""A plan's request as its site's operator sees it, with what a rehearsal of each analysis finds.

The analyses are rehearsed in their order against a copy of the site's *memory* of earlier studies. Each is added to
that copy, so that a later one which is near it is found too.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dsml_flower.engines.consortium.assessing import assess, earlier_studies_in
from dsml_flower.engines.local.rehearsal import copy_memory
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.plan_words import (
    columns_of,
    plan_in_brief,
    plan_in_full,
    title_of_plan,
    what_to_note_in_plan,
)
from dsml_flower.site.approvals.request_words import Assessment, title_of
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted


def plan_entry(plan: Approval, known: Sequence[Approval]) -> dict[str, Any]:
    """Return what a plan's entry in `site status` has, beyond or in place of a study's."""
    tables = {analysis.scope.table for analysis in plan.studies()}
    return {
        "table": tables.pop() if len(tables) == 1 else None,
        "columns": columns_of(plan),
        "analyses": [_entry_of(analysis) for analysis in plan.analyses],
        "in_words": plan_in_full(plan, known),
    }


def _entry_of(analysis: Approval) -> dict[str, Any]:
    return {
        "name": analysis.name,
        "study": title_of(analysis),
        "table": analysis.scope.table,
        "columns": list(analysis.scope.columns),
        "settings": analysis.proposal.settings,
        "near": analysis.near is not None,
        "approved_by": analysis.approved_by,
    }


def assessed_plan_entry(plan: Approval, known: Sequence[Approval], site_file: Path, out: Path) -> dict[str, Any]:
    """Return what the rehearsals add to a plan's entry. Each problem, doubt and warning opens with an analysis."""
    assessments = _assess_in_turn(plan, site_file, out)
    problems = []
    doubts = []
    warnings = []
    for name, assessment in assessments.items():
        problems += [f"{quoted(name)}: {problem}" for problem in assessment.problems]
        warnings += [f"{quoted(name)}: {warning}" for warning in assessment.warnings]
        if assessment.doubt:
            doubts.append(f"{quoted(name)}: {assessment.doubt}")
    counts = [assessment.patients for assessment in assessments.values() if assessment.patients is not None]
    near = {near.study.id: near for assessment in assessments.values() for near in assessment.near}
    return {
        "patients": max(counts, default=None),
        "earlier_studies": earlier_studies_in(near.values()),
        "can_serve": not problems,
        "depends_on_other_sites": "\n".join(doubts) or None,
        "problems": problems,
        "warnings": warnings,
        "in_brief": plan_in_brief(plan, assessments, known),
        "study": title_of_plan(plan),
        "to_note": what_to_note_in_plan(plan, assessments),
    }


def _assess_in_turn(plan: Approval, site_file: Path, out: Path) -> dict[str, Assessment]:
    """Rehearse each analysis that the plan asks for, after those that were approved before but may not have run."""
    approved_before = [analysis for analysis in plan.analyses if analysis.approved_by is not None]
    assessments = {}
    with TemporaryDirectory() as folder:
        try:
            memory = copy_memory(Memory(out), Path(folder))
        except InputError as error:  # the memory is damaged
            return {analysis.name: Assessment(problems=(str(error),)) for analysis in plan.studies()}
        earlier_runs = _runs_in(memory)
        names_by_run: dict[str, str] = {}
        for analysis in [*approved_before, *plan.studies()]:
            assessment = assess(analysis, site_file, out, memory)
            near = dict.fromkeys(name for run, name in names_by_run.items() if run in assessment.near_runs)
            assessments[analysis.name] = replace(assessment, near_in_plan=tuple(near))
            for run in _runs_in(memory) - earlier_runs:
                names_by_run.setdefault(run, analysis.name)
    return {analysis.name: assessments[analysis.name] for analysis in plan.studies()}


def _runs_in(memory: Memory) -> set[str]:
    with replace(memory, read_only=True).opened() as ledger:
        return {record.study.run for record in ledger.studies().values()}
