"""What a request would cost of the site's privacy budget, for its operator."""

from pathlib import Path

from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.ledger.statement import Statement, statement_of
from dsml_flower.site.ledger.words import EXACT_REQUEST, Price, cost_in_words, refusal_in_words
from dsml_flower.site.site_file import SiteFile, read_site_file
from dsml_flower.support.errors import InputError

HEADING = "Privacy cost"


def cost_of(request: Approval, site_file: Path) -> dict[str, str]:
    """Return the summary's heading on the budget, unless neither the request nor the site has to do with one."""
    site = read_site_file(site_file)
    statement = statement_of(site)
    if not request.is_private:
        return {HEADING: EXACT_REQUEST} if statement.is_in_use else {}
    if statement.fault:
        return {HEADING: "Not known, since your site can answer no private study just now."}
    if _is_paid(request, statement):
        return {HEADING: "It has been charged. To approve it again pays for another run."}
    try:
        table = site.source(request.scope.table).name
        return {HEADING: cost_in_words(_price_of(request), table, statement.tables[table], site.policy)}
    except InputError as error:  # The site has no such table, or lacks OpenDP.
        return {HEADING: f"Not known: {error}"}


def refusal_by_the_ledger(request: Approval, site: SiteFile) -> str:
    """Say why the site's ledger would stop a private study. A rehearsal has a ledger of its own, and cannot tell."""
    statement = statement_of(site)
    if _is_paid(request, statement):
        return ""
    return refusal_in_words(_price_of(request), site.source(request.scope.table).name, statement)


def _is_paid(request: Approval, statement: Statement) -> bool:
    """Return whether the latest yes to this request has been charged."""
    charges = (entry.charge for entries in statement.tables.values() for entry in entries)
    return any((charge.approval, charge.yes) == (request.id, request.latest.time) for charge in charges)


def _price_of(request: Approval) -> Price:
    return Price(float(request.scope.rows["epsilon"]), float(request.scope.rows["delta"]))
