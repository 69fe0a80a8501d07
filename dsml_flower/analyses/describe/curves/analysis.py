"""What a description with a time adds to Table 1: a curve for each group, and a test of their difference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.log_rank import compare_groups
from dsml_flower.analyses.describe.curves.messages import ExamineEpisodes
from dsml_flower.analyses.describe.curves.survival import Curves, Plan
from dsml_flower.analyses.describe.layout import stated_follow_up
from dsml_flower.analyses.describe.report.contents import Comparison, Statistic, Survival
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice


class SurvivalFindings(NamedTuple):
    curves: list[Survival]
    drawn: list[Survival]
    comparison: Comparison | None  # None without groups to compare
    lines: list[Statistic]  # of the table
    notes: list[Notice]
    warnings: list[Notice]
    counts_copies: bool  # The numbers at risk and of events are sums of frequency weights.


def survival_analysis(
    sites: Federation, counts: Counts, times: Sequence[float], scale: Scale | None
) -> SurvivalFindings:
    """Find which groups the rules allow, and then draw and compare them in shared trips."""
    plan = _plan(sites, counts, scale)
    groups = plan.groups
    jobs: list[Callable[[Federation], Any]] = [partial(Curves, counts=counts, plan=plan, times=times)]
    if len(groups) > 1:
        jobs.append(partial(compare_groups, counts=counts, plan=plan))
    curves, *comparisons = sites.together([(sites.schema, job) for job in jobs])
    return SurvivalFindings(
        curves=curves.curves,
        drawn=curves.drawn,
        comparison=comparisons[0] if comparisons else None,
        lines=list(curves.statistics()),
        notes=list(curves.remarks.notes(curves.curves)),
        warnings=list(curves.remarks.warnings(curves.curves, list(map(counts.name, groups)))),
        counts_copies=curves.counts_copies,
    )


def comparison_alone(
    sites: Federation, counts: Counts, times: Sequence[float], scale: Scale | None
) -> SurvivalFindings:
    """Stand in for `survival_analysis`, with nothing that is summed by time."""
    plan = _plan(sites, counts, scale)
    comparison = compare_groups(sites, counts=counts, plan=plan) if len(plan.groups) > 1 else None
    return SurvivalFindings([], [], comparison, [], [], [], counts_copies=False)


def _plan(sites: Federation, counts: Counts, scale: Scale | None) -> Plan:
    episodes = sites.total(ExamineEpisodes(gaps_join=counts.gaps_join))
    groups = counts.compared if counts.groups else [counts.overall]
    stated = stated_follow_up(sites.schema, counts.sizes, counts.tables)
    # `repeats` says whether any patient has over 1, 2, 4... spells.
    spells_of_a_patient = 2 ** np.count_nonzero(episodes.repeats, axis=0)
    step = WHOLE_STEPS.step(spells_of_a_patient[groups], counts.policy)
    allowed = groups
    if WHOLE_STEPS.applies(counts.policy):
        may_have_curve = WHOLE_STEPS.may_have_curves(stated, step)
        allowed = [group for group in groups if may_have_curve[group]]
    if scale is not None:
        allowed = [group for group in allowed if group not in scale.hidden_groups]
    return Plan(groups, allowed, stated, step, rows_are_dependent=bool(episodes.dependent[0]), scale=scale)
