"""Comparing the columns of a study's condition between the sites.

A predictor that is coded unlike the others shows in the table of estimates. A column that only chooses rows shows
nowhere, so a doubt about it stops the study.
"""

from collections.abc import Iterable, Mapping

from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.condition_columns import ConditionColumn, are_answer_codes
from dsml_flower.tables.checks.codings import (
    MAX_WITH_STRAYS,
    Coding,
    codebook_warnings,
    overlap_warnings,
    stray_warnings,
)
from dsml_flower.tables.checks.units import advice_on_units, unit_difference
from dsml_flower.tables.names import column_key, folded_key, in_natural_order
from dsml_flower.tables.options import ColumnOptions

_MAX_TEXTS = 4  # of more categories, it is usual for each site to lack some
_CONSEQUENCE = "⟦where⟧ may choose other rows at one site than at another."


def condition_problems(by_site: Mapping[str, Iterable[ConditionColumn]], options: ColumnOptions) -> list[str]:
    """Return a problem for each column of the condition that the sites may code or measure differently."""
    by_column: dict[str, dict[str, ConditionColumn]] = {}
    for site, columns in in_natural_order(by_site).items():
        for column in columns:
            by_column.setdefault(column_key(column.name), {})[site] = column
    doubts = (_doubt(columns, options) for columns in by_column.values() if len(columns) > 1)
    return [f"{_CONSEQUENCE} {doubt}" for doubt in doubts if doubt is not None]


def _doubt(by_site: dict[str, ConditionColumn], options: ColumnOptions) -> str | None:
    """Return the first doubt about one column: over its texts, its codes, or its unit."""
    name = next(iter(by_site.values())).name
    codings = {
        site: Coding(column.values, column.rows, column.rare_values or _has_a_lone_code(column, by_site.values()))
        for site, column in by_site.items()
        if column.values
    }
    if any(column.is_text for column in by_site.values()):
        return _doubt_about_texts(name, by_site, codings)
    doubts = list(codebook_warnings(name, {site: column.codebook for site, column in by_site.items()}))
    if any(are_answer_codes(column.values) for column in by_site.values()):
        doubts += overlap_warnings(name, codings)
        doubts += stray_warnings(name, codings, options.real_in(name), MAX_WITH_STRAYS)
    if doubts:
        return doubts[0].text
    difference = unit_difference(
        {site: (column.mean, column.spread) for site, column in by_site.items() if column.mean is not None}
    )
    if difference is None:
        return None
    return f"Column {quoted(name)} {difference.words}. {advice_on_units(name)}"


def _has_a_lone_code(column: ConditionColumn, columns: Iterable[ConditionColumn]) -> bool:
    """Return whether a site names just one code, which no other has, as 2 where the others have 0 and 1.

    A policy does not tell whether a few patients have a second code."""
    usual = {code for other in columns if len(other.values) > 1 for code in other.values}
    names_one_code = not column.is_text and list(column.values.values()) == [None]
    return names_one_code and bool(usual) and usual.isdisjoint(column.values)


def _doubt_about_texts(name: str, by_site: dict[str, ConditionColumn], codings: dict[str, Coding]) -> str | None:
    """Return a doubt about a site that lacks a text of the condition.

    Where every site has the texts that the condition names, its other values may be spelled as they like."""
    lacking = [site for site, column in by_site.items() if column.lacks_a_text]
    having = [site for site in by_site if site not in lacking]
    if not lacking:
        return None
    has_few_texts = all(len(column.values) <= _MAX_TEXTS for column in by_site.values())
    overlap = next(overlap_warnings(name, codings), None) if has_few_texts else None
    if overlap is not None:
        return overlap.text
    if not having:
        return None
    usual = {folded_key(value): value for site in having for value in by_site[site].values}
    for site in lacking:
        column = by_site[site]
        # A single value may well be the site's own, as its region is.
        varies = len(column.values) > 1 or not (column.is_text or column.values)
        if usual and varies and not any(folded_key(value) in usual for value in column.values):
            return (
                f"Column {quoted(name)} holds {listed(column.values, 4) or 'numbers'} at {sites_named([site])} but "
                f"{listed(usual.values(), 4)} at {sites_named(having)}. If they mean the same, mend each with "
                f"⟦recode={printable(site)}:{printable(name)}:OLD=NEW⟧. If not, say so with "
                f"⟦distinct_levels={printable(name)}⟧."
            )
    return None
