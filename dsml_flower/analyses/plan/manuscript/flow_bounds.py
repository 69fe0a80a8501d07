"""A paper's flows of patients stand side by side, so one must not give the number that another withholds.

An imputed analysis may leave out "fewer than 5" patients without an outcome. An analysis of complete cases leaves out
those and more. Its exact numbers, less the patients of the first, would be the few.
"""

from collections.abc import Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import RowsFlow


def with_like_bounds(paper: Paper) -> Paper:
    reports = [part.report for part in paper.parts]
    parts = [replace(part, report=_bounded(part.report, reports)) for part in paper.parts]
    return replace(paper, parts=tuple(parts))


def _bounded(report: Report, others: Sequence[Report]) -> Report:
    """Return the report with only those incomplete rows counted that a wider analysis of the same rows kept."""
    flow = report.rows_flow
    if flow is None or not flow.incomplete:
        return report
    for other in others:
        wider = other.rows_flow
        if wider is None or wider.withheld is None or not _start_alike(report, other):
            continue
        if wider.incomplete is None and wider.analysed > flow.analysed:
            incomplete = wider.withheld.at_least["incomplete"] + wider.analysed - flow.analysed
            if incomplete <= flow.incomplete and _other_steps(wider) == _other_steps(flow):
                withheld = wider.withheld._replace(at_least=wider.withheld.at_least | {"incomplete": incomplete})
                return replace(report, rows_flow=flow._replace(read=None, incomplete=None, withheld=withheld))
    return report


def _start_alike(first: Report, second: Report) -> bool:
    has_same_sites = [site.name for site in first.sites] == [site.name for site in second.sites]
    return has_same_sites and all(first.settings.get(key) == second.settings.get(key) for key in ("where", "table"))


def _other_steps(flow: RowsFlow) -> tuple[int | None, ...]:
    return flow.outside_where, flow.without_outcome, flow.zero_weight, flow.unnamed_class
