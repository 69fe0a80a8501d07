"""The *idle* sites: those at which a study leaves no usable row, and that it goes on without.

A site whose `origin.fewer_than` is set has a policy, and does not tell no patients from a few.
"""

from collections.abc import Mapping

from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted, sites_named
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.options import ColumnOptions


def is_idle(reply: Introduction) -> bool:
    """Return whether the site takes no part for want of rows.

    If its rules are for the masked total, a site with a few patients also reports 0 rows, but does take part. It is
    idle only if its offer says that it stands aside.
    """
    return reply.summary.rows == 0 and (reply.offer is None or reply.offer.peer.stands_aside)


def require_same_condition(summaries: Mapping[str, Summary], options: ColumnOptions) -> None:
    """Raise if the sites code a column of ⟦where⟧ differently, which may be just why one of them has no row."""
    if all(summary.origin.dealt for summary in summaries.values()):
        return  # The sites are random parts of one file, so they cannot differ in coding.
    conditions = {site: summary.origin.condition for site, summary in summaries.items()}
    problems = condition_problems(conditions, options)
    if problems:
        raise InputError.joined([InputError(problem) for problem in problems])


def cause_of(summary: Summary) -> str:
    """Return why the site has no usable row, as far as it has said."""
    return summary.origin.emptied or FEW_LOOK_LIKE_NONE.why_aside(max(summary.origin.fewer_than, 1))


def no_site_has_rows(idle: Mapping[str, Summary]) -> InputError:
    """Return the error for a study at which every site is idle."""
    by_cause: dict[str, list[str]] = {}
    for site, summary in idle.items():
        by_cause.setdefault(cause_of(summary), []).append(site)
    if all(summary.origin.fewer_than for summary in idle.values()):
        return InputError(
            f"No site can take part. At each, {next(iter(by_cause))} Choose more rows (⟦where⟧), or leave out a "
            "column that has many gaps."
        )
    causes = [InputError(f"At {sites_named(sites)}: {cause}") for cause, sites in by_cause.items()]
    return InputError.joined([InputError("No site has a usable row."), *causes])


def warnings_about_idle_sites(idle: Mapping[str, Summary]) -> list[Notice]:
    """Return the warnings that the study goes on without these sites."""
    if not idle:
        return []
    if all(summary.origin.fewer_than for summary in idle.values()):
        return [
            Notice.about([site], f"Going on without site {quoted(site)}: {cause_of(summary)}")
            for site, summary in idle.items()
        ]
    return [
        Notice.about(
            idle, f"No row is left of {sites_named(idle)}: each lacks its label or a value, or is outside ⟦where⟧."
        )
    ]
