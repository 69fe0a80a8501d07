"""What `audit` says of a site's privacy ledger."""

from pathlib import Path

from dsml_flower.protocol.study_messages import Describe
from dsml_flower.report.terminal import line, remark, show
from dsml_flower.site import audit
from dsml_flower.site.ledger.statement import Statement, statement_in, statement_of
from dsml_flower.site.ledger.view import budget_summary
from dsml_flower.site.site_file import read_site_file


def statement_beside(log: Path, given: Path) -> Statement:
    """Return the ledger of the site whose log this is. A copy of a log has none. `given` is what the user named."""
    if not audit.has_head(log):
        return Statement(None, {})
    for path in (given, given / "site.toml"):
        if path.suffix == ".toml" and path.is_file():
            site = read_site_file(path)
            if Path(site.out).resolve() == log.parent.resolve():
                return statement_of(site)
    return statement_in(log.parent)


def show_ledger(statement: Statement, lines: list[audit.Line], verbose: bool) -> None:
    """Show what each table has spent, and what that does not cover."""
    if statement.fault or not statement.is_in_use:
        return
    show([line("\nPrivacy budget", "bold"), *budget_summary(statement.as_dict(), with_studies=True, verbose=verbose)])
    exact_runs = {message.run for message in lines if _is_of_an_exact_study(message)}
    if exact_runs:
        studies = "1 exact study" if len(exact_runs) == 1 else f"{len(exact_runs):,} exact studies"
        show([remark("Note", f"This log also has {studies}, which these figures do not cover.")])


def _is_of_an_exact_study(message: audit.Line) -> bool:
    """Every exact study opens by describing the columns."""
    return message.outcome == "sent" and Describe.wire_name in message.type.split("+")
