"""Who took part in a study and with how many rows, as far as the report may tell.

An `Origin` is a table's account of the rows that it left out at each step; its `fewer_than` is set if a policy hides
small counts. An *idle* site had no usable rows. The *pool* is what a masked study learnt from the totals of its
columns.
"""

from collections.abc import Mapping
from typing import Any

from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS, Count
from dsml_flower.report.participation import Absentee, RowsFlow, Traffic
from dsml_flower.study.flow import flow_of
from dsml_flower.study.idle_sites import cause_of
from dsml_flower.study.session import Session
from dsml_flower.tables.table import Origin


def size_of(site: str, session: Session) -> dict[str, Any]:
    """Return a site's rows and patients. After a census they are known only if the site was asked, and told them."""
    if session.counted is None or session.pool is None:
        return {"rows": session.summaries[site].rows, "groups": session.summaries[site].groups}
    size = session.pool.totals.sizes.get(site)
    return {"rows": None, "groups": None} if size is None else size._asdict()


def withheld_by_site(session: Session) -> dict[str, list[str]]:
    """Return what each site withheld.

    Nothing is listed for a site whose rules are for the total. The levels that it did not name have since been counted
    in the totals, and the list would tell at which site those few patients are.
    """
    return {
        site: [] if session.tells_roughly(site) else list(summary.withheld)
        for site, summary in session.summaries.items()
    }


def told_step(origin: Origin, step: str) -> int | None:
    """Return the number of rows that a site left out at this step, or None if it withheld that."""
    return None if step in origin.withheld_steps else getattr(origin, step)


def absentees(session: Session, traffic: Mapping[str, Traffic]) -> list[Absentee]:
    """Return the sites that failed or refused, and those that had no usable rows."""
    absent = [Absentee(name=site, cause=why, **vars(traffic[site])) for site, why in session.link.roster.absent.items()]
    for site, summary in session.idle.items():
        rows = None if summary.origin.fewer_than else 0
        absent.append(Absentee(name=site, cause=cause_of(summary), had_no_rows=True, rows=rows, **vars(traffic[site])))
    return sorted(absent, key=lambda site: site.name)


def origins_of(session: Session) -> list[Origin]:
    """Return the accounts of left-out rows: the total's, or each site's. An idle site with a policy gives none."""
    if session.pool is not None:
        return [session.pool.left_out]
    idle = [summary for summary in session.idle.values() if not summary.origin.fewer_than]
    return [summary.origin for summary in (*session.summaries.values(), *idle)]


def rows_flow_of(session: Session, stops_at_an_unnamed_class: bool) -> RowsFlow:
    """Return the flow of rows. A fit leaves out the rows of a class that no site would name, unless it stops there."""
    sites = session.sites()
    analysed = sites.rows
    keeps_every_class = sites.schema.options.positive or stops_at_an_unnamed_class
    may_lack_a_class = sites.outcome.kind == "classes" and not keeps_every_class
    has_unnamed_labels = any(summary.unnamed_labels for summary in session.summaries.values())
    unnamed_class: Count | None
    if not (may_lack_a_class and has_unnamed_labels):
        unnamed_class = Count(0)
    elif session.pool is not None and None not in session.pool.class_counts.values():
        analysed = sum(count or 0 for count in session.pool.class_counts.values())
        unnamed_class = NO_SMALL_STEPS.count(sites.rows - analysed, session.policy)
    else:
        unnamed_class = None  # Nobody has counted those rows.
    flow = flow_of(
        origins_of(session),
        analysed,
        unnamed_class=unnamed_class,
        at_each_site=len(session.summaries) > 1 and not session.policy.on_totals,
        of_patients=any(summary.origin.has_patients for summary in session.summaries.values()),
    )
    return flow._replace(small_sites=sum(member.is_small for member in sites.members.values()))


def gaps_of(session: Session) -> Count:
    """Return the number of missing values. A site with a policy tells a few as none."""
    if session.pool is not None:
        return session.pool.gaps
    if session.masked:
        return Count(0)
    gaps = sum(
        summary.rows - column.present
        for summary in session.summaries.values()
        for column in summary.columns
        if not (column.withheld and column.kind == "number")
    )
    return Count(gaps, is_exact=not any(summary.origin.fewer_than for summary in session.summaries.values()))
