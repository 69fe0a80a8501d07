"""From the values that each site holds of a category or a label to one list of levels."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dsml_flower.support.text import listed, quoted, sites_named
from dsml_flower.tables.agreement.summary import MAX_CODES, Counts, Summary
from dsml_flower.tables.checks.codings import (
    MOST_WITH_STRAYS,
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

_ANSWERS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))


def with_the_other_answer(levels: tuple[str, ...]) -> tuple[str, ...]:
    """Where only 0, no or FALSE has been named, the other value need not be; and likewise the other way round."""
    if len(levels) != 1:
        return levels
    named = levels[0]
    for answers in _ANSWERS:
        if folded_key(named) in answers:
            spelled = str.upper if named.isupper() else str.capitalize if named.istitle() else str.lower
            return tuple(named if answer == folded_key(named) else spelled(answer) for answer in answers)
    return levels


def left_out_as_empty(column: str, levels: Sequence[str]) -> str:
    return f"No row has {listed(levels)} in {quoted(column)}, so the model is without that part of ⟦levels⟧."


class LevelMerge:
    """It adds what it finds to the agreement's `problems`, `notes` and `warnings`."""

    def __init__(
        self,
        summaries: Mapping[str, Summary],
        options: ColumnOptions,
        problems: list[str],
        notes: list[str],
        warnings: list[str],
    ) -> None:
        self.summaries, self.options = summaries, options
        self.problems, self.notes, self.warnings = problems, notes, warnings
        self.level_codes: dict[str, dict[str, str]] = {}
        self.one_file = all(summary.origin.dealt for summary in summaries.values())

    def as_declared(self, column: str, levels: tuple[str, ...]) -> tuple[str, ...]:
        """In the study's order, or else in that of the files' own value labels or categories."""
        by_site: dict[str, Declared] = {
            site: declared
            for site, summary in self.summaries.items()
            for name, declared in summary.origin.declared_levels.items()
            if column_key(name) == column_key(column)
        }
        key = self.options.level_key(column)
        if codes := levels_by_code(levels, by_site.values(), key):
            self.level_codes[column] = codes
        if self.options.levels_of(column):
            return levels
        ordered = in_declared_order(levels, by_site.values(), key)
        if ordered is None:
            self.notes.append(
                f"The files of {sites_named(by_site)} order the levels of {quoted(column)} differently, so they are "
                "in the order of their names."
            )
            return levels
        return tuple(ordered)

    def agreed(self, column: str, codings: dict[str, Coding], limit: int, most_codes: int) -> tuple[str, ...]:
        """The levels that the sites named, or those that the study declares."""
        named = self._union(column, codings, limit, most_codes)
        declared = self.options.levels_of(column)
        is_status = self.options.has_status and column_key(column) == column_key(self.options.label or "")
        if not declared or (is_status and not self.options.positive):  # the sites have made 0 and 1 of those
            return named
        places = level_indices(self.options, column, named, declared, -1)
        undeclared = [name for name, place in zip(named, places, strict=True) if place < 0]
        if undeclared and self.options.columns:  # a saved model says for itself what it has never seen
            return *declared, *undeclared
        if undeclared:
            self.problems.append(
                f"Column {quoted(column)} holds {listed(undeclared)}, which ⟦levels⟧ does not list. Add each value "
                "there, merge it with a level (⟦recode=COL:OLD=NEW⟧), or declare it with ⟦missing⟧."
            )
        # A level that no site named may be among those that their policies withheld.
        if self.options.describing or any(coding.incomplete for coding in codings.values()):
            return declared
        empty = [level for place, level in enumerate(declared) if place not in places]
        if empty and not self.options.columns:
            self.notes.append(left_out_as_empty(column, empty))
        return tuple(level for level in declared if level not in empty)

    def _union(self, column: str, codings: dict[str, Coding], limit: int, most_codes: int) -> tuple[str, ...]:
        distinct, warned = self.options.lists("distinct_levels", column), len(self.warnings)
        by_site = {site: coding.counts for site, coding in codings.items()}
        by_site = by_site if distinct else self._with_leading_zeros(column, by_site)
        groups: dict[str, dict[str, list[str]]] = {}
        for site, levels in by_site.items():
            for level in levels:
                groups.setdefault(level if distinct else folded_key(level), {}).setdefault(level, []).append(site)
        merged: list[str] = []
        undecided: list[str] = []
        for group in groups.values():
            if len(set(map(level_key, group))) > 1:
                sites = [site for holders in group.values() for site in holders]
                # Within one file the difference may be meant, as in the letters 'a' and 'A'.
                doubtful = len(set(sites)) < len(sites) and not self.options.lists("merge_levels", column)
                where = " and ".join(f"{quoted(level)} at {sites_named(holders)}" for level, holders in group.items())
                (undecided if doubtful else merged).append(where)
        about = f"Column {quoted(column)} has values that differ only in case, width or a trailing dot"
        if undecided:
            self.problems.append(
                f"{about}: {'; '.join(undecided[:3])}. Use ⟦merge_levels⟧ if they mean the same, or "
                "⟦distinct_levels⟧ if not."
            )
        elif merged:
            spellings = "; ".join(merged[:3])
            self.notes.append(f"{about}: {spellings}. They were merged; ⟦distinct_levels⟧ keeps them apart.")
        if not self.one_file and not distinct:
            self._note_own_coding(column, groups)
        if len(self.warnings) == warned:
            codings = {site: coding._replace(counts=by_site[site]) for site, coding in codings.items()}
            self.warnings += self.overlaps(column, codings, most_codes)
        if len(groups) > limit:
            self.problems.append(
                f"Column {quoted(column)} has {len(groups):,} values over all sites, and the limit is {limit:,}. "
                "Group them first."
            )
        names = [shortest(groups[key]) for key in sorted(groups, key=natural_order)]
        # Strings given as labels in Python come back as they were given.
        verbatim = distinct or all(s.origin.text_labels and s.origin.label == column for s in self.summaries.values())
        return tuple(names if verbatim else map(without_zero_fraction, names))

    def _with_leading_zeros(self, column: str, by_site: dict[str, Counts]) -> dict[str, Counts]:
        """A spreadsheet at one site has made `38` of `038`."""
        if not (groups := stripped_zeros(by_site)):
            return by_site
        told = "; ".join(" and ".join(f"{quoted(n)} at {sites_named(s)}" for n, s in one.items()) for one in groups[:3])
        about = f"Column {quoted(column)} has codes that differ only in leading zeros: {told}."
        if not self.options.lists("merge_levels", column):
            self.warnings.append(f"{about} Use ⟦merge_levels⟧ if they mean the same, or ⟦distinct_levels⟧ if not.")
            return by_site
        self.notes.append(f"{about} They were merged.")
        full = {name: max(group, key=len) for group in groups for name in group}
        return {site: {full.get(name, name): rows for name, rows in own.items()} for site, own in by_site.items()}

    def _note_own_coding(self, column: str, groups: dict[str, dict[str, list[str]]]) -> None:
        """`M` and `F` at one site and `male` and `female` at another would be four levels without a word."""
        holders = {shortest(group): set().union(*group.values()) for group in groups.values()}
        held = Counter(site for sites in holders.values() for site in sites)
        sharing = {site for sites in holders.values() if len(sites) > 1 for site in sites}
        apart = sorted(site for site, count in held.items() if count > 1 and site not in sharing)
        if apart and sum(count > 1 for count in held.values()) > 1:
            own = [level for level, sites in holders.items() if apart[-1] in sites]
            self.warnings.append(
                f"Column {quoted(column)} has no value at {sites_named(apart)} that another site has: "
                f"{listed(own, 3)} against {listed((level for level in holders if level not in own), 3)}. "
                "If they mean the same, code them the same way, as ⟦recode=SITE:COL:OLD=NEW⟧ can."
            )

    def overlaps(self, column: str, codings: dict[str, Coding], most: int = MAX_CODES) -> list[str]:
        if self.one_file or self.options.lists("distinct_levels", column):
            return []
        books = {
            site: book
            for site, summary in self.summaries.items()
            for name, book in summary.origin.codebooks.items()
            if column_key(name) == column_key(column)
        }
        meant = self.options.real_in(column)
        if column_key(column) == column_key(self.options.label or ""):
            meant |= {value.strip() for value in (*self.options.positive, *self.options.negative)}
        return (
            list(codebook_warnings(column, books))
            or list(overlap_warnings(column, codings, most))
            or list(stray_warnings(column, codings, meant, min(most, MOST_WITH_STRAYS)))
        )
