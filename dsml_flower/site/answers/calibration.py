"""A site sets a survival model's predicted risks against its patients' follow-up.

A site with its own rules rounds its own part of each total. With rules for the total, the coordinator rounds that.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.site_figures import SITE_FIGURES
from dsml_flower.evaluation.follow_up import Layout, Predicted
from dsml_flower.evaluation.observed_risks import ObservedRisks
from dsml_flower.protocol.calibration_messages import (
    CountFollowUp,
    CountRisks,
    FollowUpSums,
    JudgeRisks,
    OfFollowUp,
    OwnRisks,
    RiskBins,
)
from dsml_flower.protocol.messages import SumsRequest
from dsml_flower.site.answers.held_rows import HeldRows
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows


@handles(CountRisks)
def count_risks(request: CountRisks, rows: Rows) -> RiskBins:
    """Return the held patients in each bin of predicted risk, or else say why some have none."""
    held = HeldRows(request, rows)
    policy = held.policy_for_own_part
    zeros = RiskBins(**_zeros(request, rows))
    if not held.adds_to_the_total or not SITE_FIGURES.may_be_shown(held.standing, policy):
        return zeros
    if _has_repeats(held):
        return replace(zeros, sites_with_repeats=np.ones(1))
    predicted = _predicted(held)
    if not predicted.have_risks(request.ranking_time):
        return replace(zeros, sites_with_new_strata=np.ones(1))
    return replace(
        zeros,
        patients=predicted.by_risk(request.ranking_time, request.edges, policy).astype(float),
        events=np.array([held.patients(held.outcomes > 0)], float),
        rounding_sites=np.array([ROUNDED_RISKS.applies(policy)], float),
    )


@handles(CountFollowUp)
def count_follow_up(request: CountFollowUp, rows: Rows) -> FollowUpSums:
    """Return the site's part of the counts, or zeros if its rules withhold them."""
    held = HeldRows(request, rows)
    policy = held.policy_for_own_part
    if not held.adds_to_the_total or not _may_count(held, policy):
        return FollowUpSums(**_zeros(request, rows))
    counts = _predicted(held).count(_layout_of(request), policy).rounded(policy)
    return FollowUpSums(rows=rows.table.n_rows, **counts._asdict())


@handles(JudgeRisks)
def judge_risks(request: JudgeRisks, rows: Rows) -> OwnRisks:
    """Return the site's own figures. No total hides them, so they come from counts that its own rules have rounded."""
    held = HeldRows(request, rows)
    policy = rows.site.policy
    if not held.parts or not _may_count(held, policy) or held.is_small:
        return OwnRisks()
    layout = _layout_of(request)
    counts = _predicted(held).count(layout, policy).rounded(policy)
    risks = ObservedRisks(counts, layout, rows.schema.options.entry is not None, policy)
    return OwnRisks(risks=tuple(risks.overall(time) for time in request.times), rows=held.count)


def _may_count(held: HeldRows, policy: Policy) -> bool:
    """Return whether the held rows meet the rules. A step of rows must be as many patients."""
    return SITE_FIGURES.may_be_shown(held.standing, policy) and not _has_repeats(held)


def _has_repeats(held: HeldRows) -> bool:
    return held.standing.patients < held.count


def _predicted(held: HeldRows) -> Predicted:
    return Predicted([(part.schema, part.table, part.model) for part in held.parts])


def _layout_of(request: OfFollowUp) -> Layout:
    return Layout(request.ranking_time, request.edges, request.points, request.risk_times)


def _zeros(request: SumsRequest, rows: Rows) -> dict[str, Any]:
    return {"rows": rows.table.n_rows} | {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
