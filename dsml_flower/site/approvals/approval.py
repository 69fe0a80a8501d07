"""One request for approval, what became of it, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dsml_flower.protocol.messages import Proposal
from dsml_flower.report.participation import Learnt
from dsml_flower.site.approvals.reply_names import without_our_module
from dsml_flower.site.approvals.scope import EACH_SITE_IN_TURN, Scope, is_set
from dsml_flower.support.serialisation.records import read_record
from dsml_flower.support.text import quoted

FORMAT_VERSION = 2  # a reader of format 1 would overlook `near` and the scope's `own_results`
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

    @property
    def latest(self) -> Event:
        return self.history[-1]

    @property
    def refused(self) -> bool:
        last_answer = next(event for event in reversed(self.history) if event.decision != "void")
        return last_answer.decision in ("rejected", "revoked")

    @property
    def is_near(self) -> bool:
        return self.near is not None

    def yes_to_near(self, cohorts: Sequence[str]) -> str:
        """Return the audit log's sentence on a yes to a near study. `cohorts` name the earlier studies."""
        earlier = " and ".join(f"cohort {cohort}" for cohort in cohorts) or "an earlier study at another site"
        return (
            f"On {self.latest.time}, {quoted(self.latest.by)} said yes to request {self.id}, although it comes near "
            f"{earlier}."
        )

    def covers(self, request: "Approval") -> bool:
        """Whether a yes to this one is a yes to that one."""
        if not self.scope.covers(request.scope):
            return False
        if (self.once or self.is_near) and not self.is_same_study(request):
            return False
        if request.near is None:
            return True
        return self.near is not None and set(request.near) <= set(self.near)

    def repeats(self, request: "Approval") -> bool:
        """Return whether the request asks again for what this one asked for."""
        return self.is_same_study(request) and self.scope.covers(request.scope) and self.near == request.near

    def is_same_study(self, request: "Approval") -> bool:
        """The digest changes with a release that adds a setting or a reply, so the settings themselves count too."""
        return self.study == request.study or _terms(self.proposal) == _terms(request.proposal)


def _terms(proposal: Proposal) -> tuple[Any, ...]:
    """Return what makes two proposals the same study."""
    settings = {key: value for key, value in proposal.settings.items() if is_set(value)}
    return proposal.purpose, proposal.table, proposal.fellows, settings


def read_approval(path: Path) -> Approval:
    approval = read_record(Approval, path, "a request for approval", FORMAT_VERSION)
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
