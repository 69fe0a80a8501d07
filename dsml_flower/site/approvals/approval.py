"""One request for approval, what became of it, and its file.

A plan's request has several *analyses*, each with a scope of its own, and one history. Its own scope allows nothing, so
no study can be put together from parts of two analyses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dsml_flower.families import DEFAULT_FOR_MEASUREMENTS
from dsml_flower.protocol.messages import Proposal
from dsml_flower.report.participation import Learnt
from dsml_flower.site.approvals.reply_names import without_our_module
from dsml_flower.site.approvals.scope import EACH_SITE_IN_TURN, Scope, is_set
from dsml_flower.support.serialisation.records import read_record
from dsml_flower.support.text import quoted

FORMAT_VERSION = 2  # a reader of format 1 would overlook `near` and the scope's `own_results`
FORMAT_VERSION_OF_A_PLAN = 3  # a reader of format 2 would show a request without its `analyses`
Decision = Literal["pending", "approved", "rejected", "revoked", "void"]
State = Decision | Literal["expired", "used"]

# The results of a site alone that there were in format 1, by the type of reply that asked for each.
_OWN_RESULTS_IN_FORMAT_1 = {
    "SiteEstimates": "SiteEstimates",
    "SiteIntercept": "SiteIntercept",
    "OwnFigures": "OwnFigures",
    "Accuracies": "Accuracies",
    "LocalSVM": "LocalSVM",
    "SVMOverRows": "LocalSVM",
    "SVMOverMeans": "LocalSVM",
}
# The settings of an evaluation that come from its model, and so are not known before that is fitted.
_FROM_THE_MODEL = ("model", "categorical", "numeric", "drop")


class Event(NamedTuple):
    time: str
    decision: Decision
    by: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Approval:
    format_version: int = FORMAT_VERSION
    id: str
    proposal: Proposal
    study: str  # a digest of that very study
    scope: Scope
    learnt: Learnt
    history: tuple[Event, ...]
    last_day: date | None = None
    once: bool = False
    automatic: bool = False
    # The runs of the earlier studies that it comes near. It is empty if only another site found it near any.
    near: tuple[str, ...] | None = None
    analyses: tuple["Approval", ...] = ()  # of a plan. As stored, they have no ID or history: see `studies`
    # The rest is for an analysis of a plan.
    name: str = ""
    model_of: str | None = None  # the plan's fit whose model it scores
    always_required: tuple[str, ...] = ()  # those of ⟦required⟧ that no model has, so that they only choose rows
    approved_by: str | None = None  # the earlier request that had approved it, so that this one only mentions it

    def studies(self) -> list["Approval"]:
        """Return the request itself or, for a plan, each analysis that it asks for as a request with its decisions."""
        if not self.analyses:
            return [self]
        return [
            replace(
                analysis,
                id=self.id,
                history=self.history,
                last_day=self.last_day,
                once=self.once,
                automatic=self.automatic,
            )
            for analysis in self.analyses
            if analysis.approved_by is None
        ]

    def study_named(self, name: str) -> "Approval":
        """Return a plan's analysis. The only study of any other request has an empty name."""
        return next(study for study in self.studies() if study.name == name)

    @property
    def latest(self) -> Event:
        return self.history[-1]

    @property
    def refused(self) -> bool:
        last_answer = next(event for event in reversed(self.history) if event.decision != "void")
        return last_answer.decision in ("rejected", "revoked")

    @property
    def is_near(self) -> bool:
        return any(study.near is not None for study in self.studies())

    @property
    def is_private(self) -> bool:
        """Whether it is one study that adds noise."""
        return "epsilon" in self.scope.rows

    def yes_to_near(self, cohorts: Sequence[str]) -> str:
        """Return the audit log's sentence on a yes to a near study. `cohorts` name the earlier studies."""
        earlier = " and ".join(f"cohort {cohort}" for cohort in cohorts) or "an earlier study at another site"
        return (
            f"On {self.latest.time}, {quoted(self.latest.by)} said yes to request {self.id}, although it comes near "
            f"{earlier}."
        )

    def covers(self, request: "Approval") -> bool:
        """Whether a yes to this one is a yes to that one."""
        if self.analyses or request.analyses:
            return all(any(study.covers(asked) for study in self.studies()) for asked in request.studies())
        is_planned = bool(self.name) and not self.is_near
        if is_planned:
            return request.near is None and self._is_planned_as(request)
        if not self.scope.covers(request.scope):
            return False
        if (self.once or self.is_near or self.is_private) and not self.is_same_study(request):
            return False
        if request.near is None:
            return True
        return self.near is not None and set(request.near) <= set(self.near)

    def _is_planned_as(self, request: "Approval") -> bool:
        """Return whether a study is this analysis of a plan, but for what the plan could not know or has left out."""
        planned = _settings_of(self.proposal)
        asked = _settings_of(request.proposal)
        left_open = ["required", *(_FROM_THE_MODEL if self.model_of else ())]
        if "family" not in planned and asked.get("family") == DEFAULT_FOR_MEASUREMENTS:
            left_open.append("family")  # A site has found that the label is a measurement.
        if _without(planned, left_open) != _without(asked, left_open):
            return False
        # A plan with fewer analyses requires a value in fewer columns.
        if not set(self.always_required) <= set(asked.get("required", ())) <= set(planned.get("required", ())):
            return False
        scope = replace(self.scope, rows=_without(self.scope.rows, ["required"]))
        return scope.covers(replace(request.scope, rows=_without(request.scope.rows, ["required"])))

    def repeats(self, request: "Approval") -> bool:
        """Return whether the request asks again for what this one asked for."""
        if self.analyses or request.analyses:
            are_both_plans = bool(self.analyses and request.analyses)
            return are_both_plans and self.covers(request) and request.covers(self)
        return self.is_same_study(request) and self.scope.covers(request.scope) and self.near == request.near

    def is_same_study(self, request: "Approval") -> bool:
        """The digest changes with a release that adds a setting or a reply, so the settings themselves count too."""
        return self.study == request.study or _terms(self.proposal) == _terms(request.proposal)


def _terms(proposal: Proposal) -> tuple[Any, ...]:
    """Return what makes two proposals the same study."""
    return proposal.purpose, proposal.table, proposal.fellows, _settings_of(proposal)


def _settings_of(proposal: Proposal) -> dict[str, Any]:
    return {key: value for key, value in proposal.settings.items() if is_set(value)}


def _without(settings: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def read_approval(path: Path) -> Approval:
    approval = read_record(Approval, path, "a request for approval", FORMAT_VERSION_OF_A_PLAN)
    return _from_format_1(approval) if approval.format_version == 1 else approval


def _from_format_1(approval: Approval) -> Approval:
    """A yes in that format was to any result of the site alone. It still is, but for the site's own estimates."""
    replies = map(without_our_module, approval.proposal.replies)
    own_results = {_OWN_RESULTS_IN_FORMAT_1[name] for name in replies if name in _OWN_RESULTS_IN_FORMAT_1}
    if approval.proposal.settings.get("cv") == "sites":
        own_results.add(EACH_SITE_IN_TURN)
    was_approved = any(event.decision == "approved" for event in approval.history)
    if was_approved and "results" in approval.scope.in_the_clear:
        own_results |= set(_OWN_RESULTS_IN_FORMAT_1.values()) - {"SiteEstimates"}
        if not approval.scope.masked:  # a masked study could not leave out each site in turn
            own_results.add(EACH_SITE_IN_TURN)
    scope = replace(approval.scope, own_results=tuple(sorted(own_results)))
    return replace(approval, format_version=FORMAT_VERSION, scope=scope)
