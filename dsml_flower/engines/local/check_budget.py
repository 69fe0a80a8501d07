"""What `check` says of a site's privacy budget. A rehearsal has a ledger of its own, so it cannot tell what is left."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dsml_flower.disclosure.privacy.library import require_opendp
from dsml_flower.engines.local.check_findings import CheckFindings
from dsml_flower.engines.local.check_sources import Source
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.site.ledger.sources import ONLY_TABLE
from dsml_flower.site.ledger.statement import Statement, statement_in, statement_of
from dsml_flower.site.ledger.words import Price, balances, cost_in_words, refusal_in_words
from dsml_flower.site.site import simulated_folder
from dsml_flower.site.site_file import read_site_file
from dsml_flower.study.settings import Study
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted


def note_budgets(study: Study, sources: Sequence[Source], names: Iterable[str], findings: CheckFindings) -> None:
    """Add what each site has spent or what this study would cost it, and whatever in its ledger would stop it."""
    options = study.column_options()
    price = None
    if options.epsilon is not None and options.delta is not None:
        require_opendp()
        price = Price(options.epsilon, options.delta)
    for site, table, statement in _statements(study, sources, names):
        opening = f"Site {quoted(site)}: "
        if price is None and statement.fault:
            findings.warnings.append(Notice.about([site], opening + statement.fault))
            continue
        refusal = "" if price is None else refusal_in_words(price, table, statement)
        if refusal and not findings.problems:  # The rehearsal has refused a study that is over the whole budget.
            findings.problems.append(Notice.about([site], opening + refusal))
        if not refusal and (price is not None or statement.is_in_use):
            findings.notes.append(Notice.about([site], opening + " ".join(_sentences(statement, table, price))))


def _statements(study: Study, sources: Sequence[Source], names: Iterable[str]) -> Iterator[tuple[str, str, Statement]]:
    """Yield each site that has a ledger, with the name of the study's table there."""
    site_files = [read_site_file(source.site_file) for source in sources if source.site_file is not None]
    for site in site_files:
        yield site.name, site.source(study.table).name, statement_of(site)
    if study.audit and not site_files:
        for name in names:
            statement = statement_in(simulated_folder(study.audit, name))
            tables = {ONLY_TABLE.name: [], **statement.tables}
            if any(tables.values()) or statement.fault or study.epsilon is not None:
                yield name, ONLY_TABLE.name, replace(statement, policy=policy_of(study), tables=tables)


def _sentences(statement: Statement, table: str, price: Price | None) -> Iterator[str]:
    assert statement.policy is not None
    if price is None:
        yield from balances(statement.as_dict())
    else:
        yield cost_in_words(price, table, statement.tables[table], statement.policy)
    yield from statement.cautions
