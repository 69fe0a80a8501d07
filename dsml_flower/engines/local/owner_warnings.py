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
    beyond_sites: list[str]  # what the first trip cannot find
    in_full: dict[str, str]  # the owner's wording of each warning that a report gives without its cells

    def before(self, agreed: list[str]) -> list[str]:
        """With the first trip's warnings, none of them twice."""
        return list(dict.fromkeys([*self.beyond_sites, *agreed]))

    def for_owner(self, warnings: list[str]) -> list[str]:
        return [self.in_full.get(warning, warning) for warning in warnings]

    @contextmanager
    def logged_in_full(self) -> Iterator[None]:
        """Each warning is logged once, in the owner's wording."""
        told: set[str] = set()
        in_full = {spelled(public): spelled(whole) for public, whole in self.in_full.items()}

        def reword(record: logging.LogRecord) -> bool:
            if record.levelno != logging.WARNING:
                return True
            text = record.getMessage()
            record.msg, record.args, new = "%s", (in_full.get(text, text),), text not in told
            told.add(text)
            return new

        log.addFilter(reword)
        try:
            yield
        finally:
            log.removeFilter(reword)


def owner_warnings(given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions) -> OwnerWarnings:
    """`sites` is `given`, unless one table was split."""
    if sites is given:
        public = site_warnings({site: leaving(table.findings) for site, table in sorted(sites.items())})
        owners = site_warnings(
            {
                site: [f for f in table.findings if f.kind not in FOR_THE_OPERATOR]
                for site, table in sorted(sites.items())
            }
        )
        return OwnerWarnings(copied_sites(sites), dict(zip(public, owners, strict=True)))
    findings = [finding for table in given.values() for finding in table.findings]
    public = file_warnings(finding.public() for finding in findings)
    beyond_sites = [*public, *_emptied_sites(given, sites, options), *copied_sites(sites)]
    return OwnerWarnings(beyond_sites, dict(zip(public, file_warnings(findings), strict=True)))


def _emptied_sites(given: Mapping[str, Table], sites: Mapping[str, Table], options: ColumnOptions) -> list[str]:
    """The sites that a file names, and of which no row is analysed. A condition on the site's name means to do that."""
    column = options.site_column or ""
    key = options.level_key(column)
    chosen_by_name = column_key(column) in map(column_key, options.condition_columns())
    named = {
        without_zero_fraction(site)
        for table in given.values()
        for why, counts in table.left_out.items()
        if not (chosen_by_name and why == "outside_rows")
        for site in counts
    }
    staying = set(map(key, sites))
    emptied = sorted((site for site in named if key(site) not in staying), key=natural_order)
    if not emptied:
        return []
    return [f"No row is left of {sites_named(emptied)}: each lacks its label or a value, or is outside ⟦where⟧."]


def copied_sites(sites: Mapping[str, Table]) -> list[str]:
    sites = {site: table for site, table in sites.items() if table.rows}
    if not sites or any(table.origin.dealt for table in sites.values()):
        return []
    twins: dict[str, list[str]] = {}  # each site's list is shared with its twins
    partly = []
    for one, other, rows in shared_rows(sites):
        if rows == sites[one].rows == sites[other].rows:
            twins[other] = twins.setdefault(one, [one])
            twins[one].append(other)
        else:
            partly.append(same_rows(sorted([one, other]), f"{counted(rows, 'row')} in common"))
    return [*dict.fromkeys(same_rows(sorted(set(alike)), "the same rows") for alike in twins.values()), *partly]


def copied_test_rows(test: Table, given: Mapping[str, Table]) -> list[str]:
    rows = sum(
        shared.rows for table in given.values() if table.rows for shared in shared_rows({"site": table, "test": test})
    )
    told = f"{min(rows, test.rows):,} of its {test.rows:,} rows are training rows too, so its scores are too good."
    return [told] * bool(rows)
