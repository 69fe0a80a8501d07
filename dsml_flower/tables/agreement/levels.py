"""From the values that each site holds of a category or a label to one list of levels.

A site names a value by listing it in its summary, and its policy may withhold the rare ones. Levels are declared by
the study's setting `levels`, or by a file's own categories or value labels. A group is the spellings of one level.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted, sites_named
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import MAX_CODES, Counts, Summary
from dsml_flower.tables.checks.codings import (
    MAX_WITH_STRAYS,
    Coding,
    codebook_warnings,
    overlap_warnings,
    stray_warnings,
    stripped_zeros,
)
from dsml_flower.tables.design import level_indices
from dsml_flower.tables.names import (
    column_key,
    folded_key,
    level_key,
    natural_order,
    shortest,
    without_zero_fraction,
)
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.typing.level_order import Declared, in_declared_order, levels_by_code

SitesBySpelling = dict[str, list[str]]  # the spellings of one level, and the sites that use each
_MAX_EXAMPLES = 3

_ANSWERS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))


def with_the_other_answer(levels: tuple[str, ...]) -> tuple[str, ...]:
    """Return both answers where only one of a yes and a no has been named, since the other need not be."""
    if len(levels) != 1:
        return levels
    named = levels[0]
    for answers in _ANSWERS:
        if folded_key(named) in answers:
            return tuple(named if answer == folded_key(named) else _in_case_of(named, answer) for answer in answers)
    return levels


def _in_case_of(example: str, word: str) -> str:
    """Return a lower-case word in the case that `example` has."""
    if example.isupper():
        return word.upper()
    return word.capitalize() if example.istitle() else word


def _spellings_in_words(group: SitesBySpelling) -> str:
    return " and ".join(f"{quoted(spelling)} at {sites_named(sites)}" for spelling, sites in group.items())


def _holders(groups: Sequence[SitesBySpelling]) -> list[str]:
    """Return the sites that have any of these spellings."""
    holders = []
    for group in groups:
        for sites in group.values():
            holders += sites
    return holders


def left_out_as_empty(column: str, levels: Sequence[str]) -> Notice:
    return Notice.general(
        f"No row has {listed(levels)} in {quoted(column)}, so the model is without that part of ⟦levels⟧."
    )


class LevelMerge:
    """Agrees the levels of one column at a time, and adds its problems, notes and warnings to `result`."""

    def __init__(self, summaries: Mapping[str, Summary], options: ColumnOptions, result: Agreement) -> None:
        self.summaries = summaries
        self.options = options
        self.result = result
        self.level_codes: dict[str, dict[str, str]] = {}
        # Random parts of one file cannot be coded differently.
        self.one_file = all(summary.origin.dealt for summary in summaries.values())

    def declared_by_site(self, column: str) -> dict[str, Declared]:
        """Return the order that each site's file gives the levels, if it gives one."""
        return {
            site: declared
            for site, summary in self.summaries.items()
            for name, declared in summary.origin.declared_levels.items()
            if column_key(name) == column_key(column)
        }

    def as_declared(self, column: str, levels: tuple[str, ...]) -> tuple[str, ...]:
        """Return the levels in the study's order, or else in that of the files' value labels or categories."""
        by_site = self.declared_by_site(column)
        key = self.options.level_key(column)
        codes = levels_by_code(levels, by_site.values(), key)
        if codes:
            self.level_codes[column] = codes
        if self.options.levels_of(column):
            return levels
        ordered = in_declared_order(levels, by_site.values(), key)
        if ordered is None:
            self.result.notes.append(
                Notice.about(
                    by_site,
                    f"The files of {sites_named(by_site)} order the levels of {quoted(column)} differently, so they "
                    "are in the order of their names.",
                )
            )
            return levels
        return tuple(ordered)

    def agreed(self, column: str, codings: dict[str, Coding], max_levels: int, max_compared: int) -> tuple[str, ...]:
        """Return the levels that the sites named, or those that the study declares.

        More than `max_levels` are a problem. The sites' codings are compared only where they have up to `max_compared`.
        """
        named = self._union(column, codings, max_levels, max_compared)
        declared = self.options.levels_of(column)
        is_status = self.options.has_status and column_key(column) == column_key(self.options.label or "")
        # Without `positive`, each site has turned a status into 0 and 1, so its declared levels do not apply.
        if not declared or (is_status and not self.options.merges_labels):
            return named
        places = level_indices(self.options, column, named, declared, -1)  # An undeclared value gets -1.
        undeclared = [name for name, place in zip(named, places, strict=True) if place < 0]
        if undeclared and self.options.applies_saved_model:  # The model itself reports what it has never seen.
            return *declared, *undeclared
        if undeclared:
            self.result.add_problem(
                f"Column {quoted(column)} holds {listed(undeclared)}, which ⟦levels⟧ does not list. Add each value "
                "there, merge it with a level (⟦recode=COL:OLD=NEW⟧), or declare it with ⟦missing⟧.",
                column=column,
            )
        # A level that no site named may be among those that their policies withheld.
        if self.options.keeps_empty_levels or any(coding.incomplete for coding in codings.values()):
            return declared
        empty = [level for place, level in enumerate(declared) if place not in places]
        if empty and not self.options.applies_saved_model:
            self.result.notes.append(left_out_as_empty(column, empty))
        return tuple(level for level in declared if level not in empty)

    def _union(self, column: str, codings: dict[str, Coding], max_levels: int, max_compared: int) -> tuple[str, ...]:
        """Return the levels that any site named, each in one spelling, and report how the sites differ."""
        distinct = self.options.lists("distinct_levels", column)
        n_earlier_warnings = len(self.result.warnings)
        by_site = {site: coding.counts for site, coding in codings.items()}
        if not distinct:
            by_site = self._with_leading_zeros(column, by_site)
        key = self.options.level_key(column)
        groups: dict[str, SitesBySpelling] = {}
        for site, levels in by_site.items():
            for level in levels:
                groups.setdefault(key(level), {}).setdefault(level, []).append(site)
        self._report_spellings(column, groups)
        if not self.one_file and not distinct:
            self._warn_of_unshared_coding(column, groups)
        # A column gets this warning only if the checks above have given it none.
        if len(self.result.warnings) == n_earlier_warnings:
            codings = {site: coding._replace(counts=by_site[site]) for site, coding in codings.items()}
            self.result.warnings += self.overlaps(column, codings, max_compared)
        if len(groups) > max_levels:
            self.result.add_problem(
                f"Column {quoted(column)} has {len(groups):,} values over all sites, and the limit is {max_levels:,}. "
                "Group them first.",
                column=column,
            )
        names = [shortest(groups[group_key]) for group_key in sorted(groups, key=natural_order)]
        # Strings given as labels in Python come back as they were given.
        origins = [summary.origin for summary in self.summaries.values()]
        if distinct or all(origin.text_labels and origin.label == column for origin in origins):
            return tuple(names)
        return tuple(map(without_zero_fraction, names))

    def _report_spellings(self, column: str, groups: dict[str, SitesBySpelling]) -> None:
        """Note the spellings that were merged, or ask about them if one site has two."""
        merged = []
        undecided = []
        for group in groups.values():
            if len(set(map(level_key, group))) == 1:
                continue
            sites = [site for holders in group.values() for site in holders]
            # Within one file the difference may be meant, as in the letters 'a' and 'A'.
            if len(set(sites)) < len(sites) and not self.options.lists("merge_levels", column):
                undecided.append(_spellings_in_words(group))
            else:
                merged.append(group)
        about = f"Column {quoted(column)} has values that differ only in case, width or a trailing dot"
        if undecided:
            self.result.add_problem(
                f"{about}: {'; '.join(undecided[:_MAX_EXAMPLES])}. Use ⟦merge_levels⟧ if they mean the same, or "
                "⟦distinct_levels⟧ if not.",
                column=column,
            )
        elif merged:
            examples = merged[:_MAX_EXAMPLES]
            spellings = "; ".join(map(_spellings_in_words, examples))
            self.result.notes.append(
                Notice.about(
                    _holders(examples), f"{about}: {spellings}. They were merged; ⟦distinct_levels⟧ keeps them apart."
                )
            )

    def _with_leading_zeros(self, column: str, by_site: dict[str, Counts]) -> dict[str, Counts]:
        """Warn where a site's spreadsheet has made `38` of `038`; or, under `merge_levels`, restore the zeros."""
        groups = stripped_zeros(by_site)
        if not groups:
            return by_site
        examples = "; ".join(map(_spellings_in_words, groups[:_MAX_EXAMPLES]))
        sites = _holders(groups[:_MAX_EXAMPLES])
        about = f"Column {quoted(column)} has codes that differ only in leading zeros: {examples}."
        if not self.options.lists("merge_levels", column):
            self.result.warnings.append(
                Notice.about(
                    sites,
                    f"{about} Use ⟦merge_levels⟧ if they mean the same, or ⟦distinct_levels⟧ if not.",
                    columns=(column,),
                )
            )
            return by_site
        self.result.notes.append(Notice.about(sites, f"{about} They were merged."))
        with_zeros = {name: max(group, key=len) for group in groups for name in group}
        return {
            site: {with_zeros.get(name, name): n_rows for name, n_rows in counts.items()}
            for site, counts in by_site.items()
        }

    def _warn_of_unshared_coding(self, column: str, groups: dict[str, SitesBySpelling]) -> None:
        """Warn of a site that shares no level: `M` and `F` beside `male` and `female` would make four levels."""
        holders = {shortest(group): set().union(*group.values()) for group in groups.values()}
        n_levels_by_site = Counter(site for sites in holders.values() for site in sites)
        sharing = {site for sites in holders.values() if len(sites) > 1 for site in sites}
        apart = sorted(site for site, count in n_levels_by_site.items() if count > 1 and site not in sharing)
        if apart and sum(count > 1 for count in n_levels_by_site.values()) > 1:
            unshared = [level for level, sites in holders.items() if apart[-1] in sites]
            self.result.warnings.append(
                Notice.about(
                    apart,
                    f"Column {quoted(column)} has no value at {sites_named(apart)} that another site has: "
                    f"{listed(unshared, 3)} against "
                    f"{listed((level for level in holders if level not in unshared), 3)}. If they mean the same, code "
                    "them the same way, as ⟦recode=SITE:COL:OLD=NEW⟧ can.",
                )
            )

    def overlaps(self, column: str, codings: dict[str, Coding], max_compared: int = MAX_CODES) -> list[Notice]:
        """Return at most one warning that the sites code a column differently, by the strongest evidence."""
        if self.one_file or self.options.lists("distinct_levels", column):
            return []
        books = {
            site: book
            for site, summary in self.summaries.items()
            for name, book in summary.origin.codebooks.items()
            if column_key(name) == column_key(column)
        }
        # The user has said that these values are real, so none of them is a stray code.
        meant = self.options.real_in(column)
        if column_key(column) == column_key(self.options.label or ""):
            meant |= {
                value.strip() for value in (*self.options.positive, *self.options.negative, *self.options.competing)
            }
        return (
            list(codebook_warnings(column, books))
            or list(overlap_warnings(column, codings, max_compared))
            or list(stray_warnings(column, codings, meant, min(max_compared, MAX_WITH_STRAYS)))
        )
