"""The warnings about tables that one person holds, which may therefore quote cells and compare rows."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dsml_flower.support.log import log
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, sites_named
from dsml_flower.tables.checks.codings import same_rows
from dsml_flower.tables.checks.copies import shared_rows
from dsml_flower.tables.checks.findings import FOR_THE_OPERATOR, file_warnings, leaving, site_warnings
from dsml_flower.tables.names import column_key, natural_order, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Table


@dataclass(frozen=True)
class OwnerWarnings:
    """What the owner of all tables can be told, beyond the warnings of the study itself."""

    beyond_sites: list[str]  # The warnings that the first trip cannot find.
    in_full: dict[str, str]  # The owner's wording of each warning that a report gives without its cells.

    def before(self, study_warnings: list[str]) -> list[str]:
        """Return these warnings and then the study's, none of them twice."""
        return list(dict.fromkeys([*self.beyond_sites, *study_warnings]))

    def for_owner(self, warnings: list[str]) -> list[str]:
        return [self.in_full.get(warning, warning) for warning in warnings]

    @contextmanager
    def logged_in_full(self) -> Iterator[None]:
        """Have each warning logged only once, and in the owner's wording."""
        logged: set[str] = set()
        in_full = {spelled(public): spelled(private) for public, private in self.in_full.items()}

        def reword(record: logging.LogRecord) -> bool:
            if record.levelno != logging.WARNING:
                return True
            text = record.getMessage()
            if text in logged:
                return False
            logged.add(text)
            record.msg = "%s"
            record.args = (in_full.get(text, text),)
            return True

        log.addFilter(reword)
        try:
            yield
        finally:
            log.removeFilter(reword)


def owner_warnings(given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions) -> OwnerWarnings:
    """Return the warnings about the tables as they were `given`. `sites` is `given`, unless one table was split."""
    if sites is given:
        return OwnerWarnings(copied_sites(sites), _site_warnings_in_full(sites))
    findings = [finding for table in given.values() for finding in table.findings]
    public = file_warnings(finding.public() for finding in findings)
    beyond_sites = [*public, *_warnings_of_emptied_sites(given, sites, options), *copied_sites(sites)]
    return OwnerWarnings(beyond_sites, dict(zip(public, file_warnings(findings), strict=True)))


def _site_warnings_in_full(sites: Mapping[str, Table]) -> dict[str, str]:
    """Return the owner's wording of each warning that the sites will send."""
    public = {}
    private = {}
    for site in sorted(sites):
        findings = sites[site].findings
        public[site] = leaving(findings)
        private[site] = [finding for finding in findings if finding.kind not in FOR_THE_OPERATOR]
    return dict(zip(site_warnings(public), site_warnings(private), strict=True))


def _warnings_of_emptied_sites(
    given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions
) -> list[str]:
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
    return [f"No row is left of {sites_named(emptied)}: each lacks its label or a value, or is outside ⟦where⟧."]


def copied_sites(sites: Mapping[str, Table]) -> list[str]:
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
