"""The numbers of rows in a report on whole sites, under rules for the total.

The large sites' figures tell their rows and events. A count over all sites would then tell the others' by difference.
"""

from dataclasses import fields

from dsml_flower.report.contents import Absentee, Report, Traffic, Validation

_WHY_LEFT_OUT = "the total, less the other sites' figures, would have shown its patients."


def keep_to_the_scored_rows(report: Report, validation: Validation, is_evaluation: bool) -> None:
    scored = {site.name: site.scores.rows for site in validation.sites if site.scores is not None}
    for site in report.sites:
        site.rows, site.groups = scored.get(site.name), None
    if not (is_evaluation and validation.left_out):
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
