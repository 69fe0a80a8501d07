"""A site's answer to a plan: one request, for those of its analyses that no earlier answer decides."""

import hashlib
from dataclasses import replace

from dsml_flower.protocol.messages import Proposal
from dsml_flower.protocol.study_messages import Propose
from dsml_flower.report.participation import Learnt
from dsml_flower.site import workspace
from dsml_flower.site.approvals.approval import FORMAT_VERSION_OF_A_PLAN, Approval
from dsml_flower.site.approvals.scope import Scope
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.site import Call
from dsml_flower.support.errors import RunError
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions


def standing_of_plan(request: Propose, call: Call, approvals: Approvals) -> Approval:
    """Return a no to any of the analyses, a yes if each has one, or else the request for those that have none."""
    standing = _standing(request, call, approvals)
    approvals.void_replaced(request.replaces, standing.id)
    return standing


def _standing(request: Propose, call: Call, approvals: Approvals) -> Approval:
    known = approvals.all()
    analyses = []
    approving = []
    for analysis in _analyses_in(request, call, approvals):
        answer = approvals.answer_to(analysis, known)
        if answer is None:
            analyses.append(analysis)
        elif answer.latest.decision == "approved":
            analyses.append(replace(analysis, approved_by=answer.id))
            approving.append(answer)
        else:
            return answer
    if len(approving) == len(analyses):
        return max(approving, key=lambda approval: approval.latest.time)

    plan = _as_one_request(call.header.proposal, analyses)
    for earlier in known:
        if earlier.latest.decision == "rejected" and earlier.repeats(plan):
            return earlier
    return approvals.ask_for(plan, request.id)


def _analyses_in(request: Propose, call: Call, approvals: Approvals) -> list[Approval]:
    """Return each analysis as the request that it would make alone."""
    names = {proposed.name for proposed in request.analyses}
    purposes = {proposed.header.proposal.purpose for proposed in request.analyses}
    if len(names) < len(request.analyses) or purposes != {call.header.proposal.purpose}:
        raise RunError("it takes a plan only if its analyses have different names and one purpose.")
    if any(proposed.header.options.epsilon is not None for proposed in request.analyses):
        raise RunError("it takes a private study only as a request of its own, which shows the cost.")
    workspace.release(call.run, call.site.name)  # Each analysis reads the table its own way, and none need be kept.
    modelled = {column_key(name) for proposed in request.analyses for name in _in_a_model(proposed.header.options)}
    analyses = []
    for proposed in request.analyses:
        if proposed.near:
            approvals.note_nearness(proposed.header, earlier_runs=())
        alone = approvals.as_request(call._replace(header=proposed.header))
        always = tuple(name for name in proposed.header.options.required if column_key(name) not in modelled)
        analyses.append(replace(alone, name=proposed.name, model_of=proposed.model_of, always_required=always))
    return analyses


def _in_a_model(options: ColumnOptions) -> list[str]:
    """Return the columns that an analysis may bring to its plan's ⟦required⟧."""
    formulas = options.formulas()
    of_a_score = [formulas.score.treatment, *formulas.score.columns()] if formulas.score else []
    if options.describing:
        return of_a_score
    of_the_outcome = [options.label or "", *formulas.outcome_columns(), *options.roles().values()]
    return [*of_the_outcome, *formulas.strata_columns(), *formulas.columns(), *options.columns, *of_a_score]


def _as_one_request(proposal: Proposal, analyses: list[Approval]) -> Approval:
    """Return the plan's request. Its own scope has the sites, so that a withdrawn key voids it, and no column."""
    new = [analysis for analysis in analyses if analysis.approved_by is None]
    fellows = tuple(sorted({fellow for analysis in new for fellow in analysis.scope.fellows}))
    digests = " ".join(sorted(analysis.study for analysis in new))
    as_totals = dict.fromkeys(words for analysis in new for words in analysis.learnt.only_as_totals)
    of_each_site = dict.fromkeys(words for analysis in new for words in analysis.learnt.about_each_site)
    return Approval(
        format_version=FORMAT_VERSION_OF_A_PLAN,
        id="",
        proposal=Proposal(purpose=proposal.purpose, asker=proposal.asker),
        study=hashlib.sha256(digests.encode()).hexdigest(),
        scope=Scope(
            purpose=proposal.purpose, table=None, columns=(), fellows=fellows, in_the_clear=(), masked=(), rows={}
        ),
        learnt=Learnt(list(as_totals), list(of_each_site)),
        history=(),
        analyses=tuple(analyses),
    )
