"""The settings of a study that matched no cell at any site, or too few for the sites to tell.

These are the settings that name a value, such as a code for missing or a recode. One that matches nothing is probably
misspelt. Each is known by its *flag*, such as ⟦missing=-99⟧. A site whose `origin.fewer_than` is set has a policy, and
reports a few matching cells as none.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import printable
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.typing.recodes import sites_of_setting


def with_unmatched_everywhere(summary: Summary, summaries: Mapping[str, Summary], options: ColumnOptions) -> Summary:
    """Return one site's summary, calling a setting unmatched only where that is sure.

    The setting must also have matched nothing at each site that reports no rows. If any site has a policy, no
    setting is sure, and `seldom_matched_warnings` warns instead. `summaries` has those of all sites.
    """
    unmatched: tuple[str, ...] = ()
    a_few_look_like_none = any(other.origin.fewer_than for other in summaries.values())
    if not a_few_look_like_none:
        flags = set(summary.origin.unmatched) - _flags_of_the_cohort(options)
        for other in summaries.values():
            if not other.rows:
                flags &= set(other.origin.unmatched)
        unmatched = tuple(flag for flag in summary.origin.unmatched if flag in flags)
    return replace(summary, origin=replace(summary.origin, unmatched=unmatched))


def seldom_matched_warnings(summaries: Mapping[str, Summary], options: ColumnOptions) -> list[Notice]:
    """Warn of each setting that matched at most a few cells at every site.

    These warnings do not stop a strict study, since a code for missing may well be in just one cell.
    """
    origins = [summary.origin for summary in summaries.values()]
    fewer_than = max(origin.fewer_than for origin in origins)
    inherited = _flags_of_the_cohort(options)
    warnings = []
    for flag, column in options.valued_settings().items():
        if flag in inherited:
            continue
        with_column = [origin for origin in origins if column not in origin.absent_columns]
        if fewer_than and with_column and all(flag in origin.unmatched for origin in with_column):
            warnings.append(
                Notice.about(
                    sites_of_setting(flag, options.recode),
                    f"{printable(flag)} matched no cell, or fewer than {fewer_than} at each site. Check its spelling.",
                )
            )
    return warnings


def _flags_of_the_cohort(options: ColumnOptions) -> set[str]:
    """Return the settings that chose the cohort. The rows that they match may be outside it for that very reason."""
    flags: set[str] = set()
    if options.cohort is None:
        return flags
    for choice in options.cohort.choices:
        entries: dict[str, Any] = {name: tuple(choice.get(name, ())) for name in ("missing", "not_missing", "recode")}
        flags.update(ColumnOptions(**entries).valued_settings())
    return flags
