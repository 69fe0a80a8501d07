"""The numbers of rows in a report that scores whole sites, where the rules on small numbers are for the total.

The large sites' figures tell their rows and events. A count over all sites would then tell the others' by difference.
"""

from dataclasses import fields

from dsml_flower.report.contents import Report
from dsml_flower.report.participation import Absentee, Traffic
from dsml_flower.report.scores import Validation

_WHY_LEFT_OUT = "it has none of these patients, or the total, less the other sites' figures, would have shown them."


def keep_to_the_scored_rows(report: Report, validation: Validation) -> None:
    """Give no site's size but what its own scores tell."""
    rows_by_site = {site.name: site.scores.rows for site in validation.sites if site.scores is not None}
    for site in report.sites:
        site.rows = rows_by_site.get(site.name)
        site.groups = None


def make_unscored_sites_absent(report: Report, validation: Validation) -> None:
    """List the sites that are in no figure as absent, and withhold every count that includes their rows."""
    if not validation.left_out:
        return
    for site in report.sites:
        if site.name in validation.left_out:
            traffic = {field.name: getattr(site, field.name) for field in fields(Traffic)}
            report.absent.append(Absentee(name=site.name, cause=_WHY_LEFT_OUT, had_no_rows=True, **traffic))
    report.sites = [site for site in report.sites if site.name not in validation.left_out]
    report.class_counts = dict.fromkeys(report.class_counts)
    report.rows_flow = None
    report.groups = None
    if report.follow_up is not None:
        report.follow_up = report.follow_up._replace(rows=None, patients=None, events=None)
