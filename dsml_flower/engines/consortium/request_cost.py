"""What a request would cost of the site's privacy budget, for its operator."""

from pathlib import Path

from dsml_flower.disclosure.privacy.library import require_opendp
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.ledger.statement import Statement, statement_of
from dsml_flower.site.ledger.words import EXACT_REQUEST, Price, cost_in_words, refusal_in_words
from dsml_flower.site.site_file import SiteFile, read_site_file
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed

HEADING = "Privacy cost"


def cost_of(request: Approval, site_file: Path) -> dict[str, str]:
    """Return the summary's heading on the budget, unless neither the request nor the site has to do with one."""
    private = [study for study in request.studies() if study.is_private]
    exact = [study for study in request.studies() if not study.is_private]
    try:
        site = read_site_file(site_file)
        statement = statement_of(site)
        paragraphs = _costs(private, site, statement) if private else []
    except InputError as error:
        return {HEADING: f"Not known. {error}"} if private else {}
    if exact and (private or statement.is_in_use):
        subject = f"Each of {listed(study.name for study in exact)}" if request.analyses else "This study"
        paragraphs.append(f"{subject} {EXACT_REQUEST}")
    return {HEADING: "\n".join(paragraphs)} if paragraphs else {}


def refusal_by_the_ledger(study: Approval, site: SiteFile) -> str:
    """Say why the site's ledger would stop a private study. A rehearsal has a ledger of its own, and cannot tell."""
    statement = statement_of(site)
    if _is_paid(study, statement):
        return ""
    return refusal_in_words(_price_of(study), site.source(study.scope.table).name, statement)


def _costs(studies: list[Approval], site: SiteFile, statement: Statement) -> list[str]:
    """Return a paragraph for each table that is still to be charged."""
    if statement.fault:
        return [f"Not known. {statement.fault}"]
    require_opendp()
    prices: dict[str, list[Price]] = {}
    for study in studies:
        if not _is_paid(study, statement):
            prices.setdefault(site.source(study.scope.table).name, []).append(_price_of(study))
    if not prices:
        return ["It has been charged. A further yes pays for a further run."]
    return [cost_in_words(prices[table], table, statement.tables[table], site.policy) for table in prices]


def _is_paid(study: Approval, statement: Statement) -> bool:
    """Return whether the latest yes to this study has been charged."""
    charges = (entry.charge for entries in statement.tables.values() for entry in entries)
    return any((charge.approval, charge.yes) == (study.id, study.mark_of_yes) for charge in charges)


def _price_of(study: Approval) -> Price:
    return Price(float(study.scope.rows["epsilon"]), float(study.scope.rows["delta"]))
