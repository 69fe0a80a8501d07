"""One study's lines of the audit log, as a page."""

from pathlib import Path

from dsml_flower.report.page import audit_page
from dsml_flower.site import audit
from dsml_flower.site.approvals.request_words import in_full
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.support.files import write_atomically


def write_page(log: Path, run: str, page: Path) -> None:
    lines = [line for line in audit.read(log, run) if isinstance(line, audit.Line)]
    ids = {line.approval for line in lines}
    cohort = next(({"Cohort": line.cohort} for line in lines if line.cohort), {})
    approvals = [(one, cohort | in_full(one)) for one in Approvals(log.parent, True).all() if one.id in ids]
    write_atomically({page: audit_page(lines, approvals, audit.faults_in(log)).encode(errors="replace")})
