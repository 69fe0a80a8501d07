"""One study's lines of the audit log, as a page."""

from pathlib import Path

from dsml_flower.report.page import audit_page
from dsml_flower.site import audit
from dsml_flower.site.approvals.request_details import in_full
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.support.files import write_atomically


def write_page(log: Path, run: str, page: Path) -> None:
    """Write a page with the run's lines, the approvals that they were sent under, and any faults of the log."""
    lines = [line for line in audit.read(log, run) if isinstance(line, audit.Line)]
    approval_ids = {line.approval for line in lines}
    cohorts = [line.cohort for line in lines if line.cohort]
    cohort_fact = {"Cohort": cohorts[0]} if cohorts else {}
    analyses = {line.analysis for line in lines}
    approvals = []
    for approval in Approvals(log.parent, True).all():
        if approval.id in approval_ids:
            run_under = [study for study in approval.studies() if study.name in analyses]
            approvals += [(study, cohort_fact | in_full(study)) for study in run_under or approval.studies()]
    html = audit_page(lines, approvals, audit.faults_in(log))
    write_atomically({page: html.encode(errors="replace")})
