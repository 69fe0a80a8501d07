"""The settings of a study that matched no cell at any site, or too few for the sites to tell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsml_flower.support.text import printable
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.options import ColumnOptions


def with_unmatched_everywhere(summary: Summary, summaries: Mapping[str, Summary], options: ColumnOptions) -> Summary:
    """Those that surely matched nothing, also at the sites that the study goes on without."""
    origins = [other.origin for other in summaries.values()]
    if any(origin.fewer_than for origin in origins):
        unmatched: tuple[str, ...] = ()
    else:
        idle = [other.origin for other in summaries.values() if not other.rows]
        unmatched = tuple(flag for flag in summary.origin.unmatched if all(flag in other.unmatched for other in idle))
    inherited = _of_the_cohort(options)
    unmatched = tuple(flag for flag in unmatched if flag not in inherited)
    return replace(summary, origin=replace(summary.origin, unmatched=unmatched))


def seldom_matched_warnings(summaries: Mapping[str, Summary], options: ColumnOptions) -> list[str]:
    """They do not stop a strict study, since a code for missing may well be in just one cell."""
    origins = [summary.origin for summary in summaries.values()]
    fewer_than = max(origin.fewer_than for origin in origins)
    inherited = _of_the_cohort(options)
    warnings = []
    for flag, column in options.valued_settings().items():
        if flag in inherited:
            continue
        having = [origin for origin in origins if column not in origin.absent_columns]
        if fewer_than and having and all(flag in origin.unmatched for origin in having):
            warnings.append(
                f"{printable(flag)} matched no cell, or fewer than {fewer_than} at each site. Check its spelling."
            )
    return warnings


def _of_the_cohort(options: ColumnOptions) -> set[str]:
    """The settings by which the cohort was chosen. The rows that they match may be outside it for that very reason."""
    flags: set[str] = set()
    for choice in options.cohort.choices if options.cohort else ():
        entries: dict[str, Any] = {name: tuple(choice.get(name, ())) for name in ("missing", "not_missing", "recode")}
        flags.update(ColumnOptions(**entries).valued_settings())
    return flags
