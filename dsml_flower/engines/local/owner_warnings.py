"""The warnings about tables that one person holds, which may therefore quote cells and compare rows.

That person is the *owner*. A *finding* is a doubt about a table that arose as it was read.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dsml_flower.support.log import log, notice_of
from dsml_flower.support.notices import Notice
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, sites_named
from dsml_flower.tables.checks.codings import same_rows
from dsml_flower.tables.checks.copies import shared_rows
from dsml_flower.tables.checks.findings import FOR_THE_OPERATOR, file_notices, site_warnings
from dsml_flower.tables.names import column_key, natural_order, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Table


@dataclass(frozen=True)
class OwnerWarnings:
    """What the owner of all tables can be told, beyond the warnings of the study itself."""

    beyond_sites: list[Notice]  # The warnings that the first trip cannot find.
    from_sites: list[Notice]  # Those that it will find, here with the owner's wording, which no site sends.

    def before(self, study_warnings: list[Notice]) -> list[Notice]:
        """Return these warnings and then the study's, none of them twice, and each with the owner's wording."""
        return list(dict.fromkeys([*self.beyond_sites, *map(self._with_owner_text, study_warnings)]))

    def _with_owner_text(self, warning: Notice) -> Notice:
        """Return the owner's twin of a study's warning, if it has one. Twins differ only in the owner's wording."""
        return next((twin for twin in self.from_sites if twin == warning), warning)

    @contextmanager
    def logged_in_full(self) -> Iterator[None]:
        """Have each warning logged only once, and in the owner's wording."""
        logged: set[Notice | str] = set()

        def reword(record: logging.LogRecord) -> bool:
            if record.levelno != logging.WARNING:
                return True
            notice = notice_of(record)
            warning = notice or record.getMessage()
            if warning in logged:
                return False
            logged.add(warning)
            if notice is not None:
                record.msg = "%s"
                record.args = (spelled(self._with_owner_text(notice).for_owner().text),)
            return True

        log.addFilter(reword)
        try:
            yield
        finally:
            log.removeFilter(reword)


def owner_warnings(given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions) -> OwnerWarnings:
    """Return the warnings about the tables as they were `given`. `sites` is `given`, unless one table was split."""
    if sites is given:
        return OwnerWarnings(copied_sites(sites), _warnings_from_sites(sites))
    of_the_file = file_notices(finding for table in given.values() for finding in table.findings)
    return OwnerWarnings([*of_the_file, *_warnings_of_emptied_sites(given, sites, options), *copied_sites(sites)], [])


def _warnings_from_sites(sites: Mapping[str, Table]) -> list[Notice]:
    """Return the warnings that the sites' findings will give, with the sites in the order that a study has them."""
    findings = {}
    for site in sorted(sites, key=natural_order):
        findings[site] = [finding for finding in sites[site].findings if finding.kind not in FOR_THE_OPERATOR]
    return site_warnings(findings)


def _warnings_of_emptied_sites(
    given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions
) -> list[Notice]:
    """Warn of sites that a file names and of which no row is analysed, unless a condition on their names meant that."""
    column = options.site_column or ""
    chosen_by_name = column_key(column) in map(column_key, options.condition_columns())
    with_rows_left_out: set[str] = set()
    for table in given.values():
        for reason, rows_by_site in table.left_out.items():
            if not (chosen_by_name and reason == "outside_rows"):
                with_rows_left_out.update(map(without_zero_fraction, rows_by_site))
    key = options.level_key(column)
    staying = set(map(key, sites))
    emptied = sorted((site for site in with_rows_left_out if key(site) not in staying), key=natural_order)
    if not emptied:
        return []
    return [
        Notice.about(
            emptied,
            f"No row is left of {sites_named(emptied)}: each lacks its label or a value, or is outside ⟦where⟧.",
        )
    ]


def copied_sites(sites: Mapping[str, Table]) -> list[Notice]:
    """Warn of each set of sites that hold the same rows, and of each pair that has some rows in common."""
    sites = {site: table for site, table in sites.items() if table.n_rows}
    if not sites or any(table.origin.dealt for table in sites.values()):
        return []
    twins: dict[str, list[str]] = {}  # Sites with the same rows share one list.
    of_overlaps = []
    for first, second, n_shared in shared_rows(sites):
        if n_shared == sites[first].n_rows == sites[second].n_rows:
            twins[second] = twins.setdefault(first, [first])
            twins[first].append(second)
        else:
            of_overlaps.append(same_rows(sorted([first, second]), f"{counted(n_shared, 'row')} in common"))
    of_twins = [same_rows(sorted(set(alike)), "the same rows") for alike in twins.values()]
    return [*dict.fromkeys(of_twins), *of_overlaps]


def copied_test_rows(test: Table, given: Mapping[str, Table]) -> list[str]:
    """Warn of rows that are both in the test file and in a training table."""
    n_shared = 0
    for table in given.values():
        if table.n_rows:
            n_shared += sum(shared.rows for shared in shared_rows({"site": table, "test": test}))
    if not n_shared:
        return []
    n_shared = min(n_shared, test.n_rows)
    return [f"{n_shared:,} of its {test.n_rows:,} rows are training rows too, so its scores are too good."]
