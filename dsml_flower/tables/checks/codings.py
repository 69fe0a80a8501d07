"""Noticing, from their summaries, sites that code one thing in different ways or that hold the same rows.

A site names a value by sending it in its summary, and its policy may withhold a rare value or a count. A codebook
maps each code of a column to a digest of its value label. The limits are empirical.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.summary import MAX_CODES, Counts, Summary
from dsml_flower.tables.names import column_key, folded_key, natural_order, without_leading_zeros
from dsml_flower.tables.typing.recodes import Recode

MAX_WITH_STRAYS = 4  # values; more are a scale, of which the other sites use a part
_MAX_CODINGS = 30  # different ones, that are compared in pairs
_MAX_CODES_TO_MEND = 4  # If a site has no more, the advice recodes them all, and else only those that differ.
_FEWEST_TWIN_ROWS = 10  # for two sites with equal figures to be reported
_MAX_VALUES = 6  # that a warning lists for a site
_MAX_SETTINGS = 4  # that a warning spells out in full
_FIRST_SETTINGS = 2  # that it spells out of a longer list
# Rows that a site would have had of a value that it lacks, at the other site's rate.
_SURELY_SEEN = 5  # This is enough if each of the two sites lacks a value so.
_STRIKING = 20  # This is enough at one, if the other lacks some value too and both have equally many.
_CHANCE_OF_STRAY = 0.01
_UNNAMED_ROWS = 4  # that a site may have of a value which the default policy does not name
_UNTOLD_ROWS = 15  # taken for a value whose count was withheld: three times the least that the default policy names


class Coding(NamedTuple):
    """The values of one column at one site."""

    counts: Counts
    rows: int
    incomplete: bool  # its policy withheld rare values


def overlap_warnings(column: str, by_site: Mapping[str, Coding], most: int = MAX_CODES) -> Iterator[Notice]:
    """Warn once if each of two sites lacks a value that the other has in plenty, as with 0/1 against 1/2."""
    sites_by_values: dict[frozenset[str], list[str]] = {}
    for site, coding in by_site.items():
        n_values = len(coding.counts) + int(coding.incomplete)  # What was withheld counts as one more value.
        if 1 < n_values <= most:
            sites_by_values.setdefault(frozenset(map(folded_key, coding.counts)), []).append(site)
    commonest_first = sorted(sites_by_values.values(), key=len, reverse=True)[:_MAX_CODINGS]
    for sites, others in combinations(commonest_first, 2):
        first = _largest(by_site, sites)
        second = _largest(by_site, others)
        lacked = [_lacked(first, second), _lacked(second, first)]
        fewer, more = sorted(max(rows.values(), default=0) for rows in lacked)
        if fewer >= _SURELY_SEEN or (fewer and more >= _STRIKING and len(first.counts) == len(second.counts)):
            codes = sorted(second.counts if len(second.counts) <= _MAX_CODES_TO_MEND else lacked[1], key=natural_order)
            example = _examples([Recode(others[0], column, code, "NEW").setting for code in codes])
            yield (
                Notice.about(
                    [*sites, *others],
                    f"Column {quoted(column)} holds {_values(first)} at {sites_named(sites)} but {_values(second)} at "
                    f"{sites_named(others)}. If the sites code it differently, mend each code that differs, as in "
                    f"{example}. If not, say so with ⟦distinct_levels⟧.",
                )
            )
            return


def _largest(by_site: Mapping[str, Coding], sites: list[str]) -> Coding:
    """Return the coding of the site, among these, that has the most rows."""
    return max((by_site[site] for site in sites), key=lambda coding: coding.rows)


def _lacked(holder: Coding, other: Coding) -> dict[str, float]:
    """Return the holder's values that the other site does not name, each with the rows that it would be expected in.

    That is the value's share of the holder's rows, times the other site's rows, less the few that a policy could hide.
    """
    if other.incomplete and len(other.counts) > 2:  # it may have a few rows of any of them
        return {}
    known = set(map(folded_key, other.counts))
    # A value whose count was withheld is given an equal share of the rows. The unnamed values count as one more.
    rows_per_value = holder.rows / max(len(holder.counts) + holder.incomplete, 1)
    lacked_counts = {
        name: count or rows_per_value for name, count in holder.counts.items() if folded_key(name) not in known
    }
    unnamed = _UNNAMED_ROWS if other.incomplete else 0
    return {name: max(count * other.rows / holder.rows - unnamed, 0) for name, count in lacked_counts.items()}


def stray_warnings(column: str, by_site: Mapping[str, Coding], meant: Collection[str], most: int) -> Iterator[Notice]:
    """Warn if one site has a further code, not `meant` as a value, in a column that is two-valued elsewhere."""
    holders = [site for site, coding in by_site.items() if len(coding.counts) > 2]
    if len(holders) != 1:
        return
    holder = by_site[holders[0]]
    others = {site: coding for site, coding in by_site.items() if site not in holders}
    usual = {folded_key(name) for coding in others.values() for name in coding.counts}
    if len(usual) != 2 or not usual < set(map(folded_key, holder.counts)) or len(holder.counts) > most:
        return
    strays = [name for name in holder.counts if folded_key(name) not in {*usual, *map(folded_key, meant)}]
    # A site that withheld rare values may have this one too.
    share = holder.rows / max(holder.rows + sum(coding.rows for coding in others.values() if not coding.incomplete), 1)
    n_stray_rows = sum(holder.counts[name] or _UNTOLD_ROWS for name in strays)
    chance_all_at_one_site = len(by_site) * share**n_stray_rows
    if chance_all_at_one_site < _CHANCE_OF_STRAY:
        missing = _examples([f"⟦missing={column}={name}⟧" for name in strays])
        real = _examples([f"⟦not_missing={column}={name}⟧" for name in strays])
        yield (
            Notice.about(
                [*others, *holders],
                f"Column {quoted(column)} has two values at {sites_named(others)}, but also {listed(strays)} at "
                f"{sites_named(holders)}. If that means missing, use {missing}; if it stands for one of the two, "
                f"⟦recode⟧; if it is real, {real}.",
            )
        )


def codebook_warnings(column: str, books: Mapping[str, Mapping[str, str]]) -> Iterator[Notice]:
    """Warn once if two sites' value labels give one code two meanings, or one meaning two codes."""
    first_site_by_book: dict[frozenset[tuple[str, str]], str] = {}
    for site, book in books.items():
        if book:
            first_site_by_book.setdefault(frozenset(book.items()), site)
    for first, second in combinations(sorted(first_site_by_book.values())[:_MAX_CODINGS], 2):
        clashes = _clashing_codes(books[second], books[first])
        if clashes:
            mends = [Recode(second, column, old, new).setting for old, new in clashes.items()]
            yield (
                Notice.about(
                    [first, second],
                    f"Column {quoted(column)} is read by its codes, but their value labels differ between "
                    f"{sites_named([first, second])}. Compare the codebooks, and mend each code that differs, as in "
                    f"{_examples(mends)}. If only the wording differs, say so with "
                    f"⟦distinct_levels={printable(column)}⟧.",
                )
            )
            return


def _clashing_codes(book: Mapping[str, str], reference: Mapping[str, str]) -> dict[str, str]:
    """Map each code of `book` that clashes with the reference to the reference's code for its label, or to NEW."""
    code_of = {digest: code for code, digest in reference.items()}
    clashes = {}
    for code, digest in book.items():
        if reference.get(code) == digest:
            continue
        label_has_moved = digest in code_of and book.get(code_of[digest]) != digest
        if code in reference or label_has_moved:
            clashes[code] = code_of.get(digest, "NEW")
    return clashes


def split_classes(label: str, summaries: Mapping[str, Summary]) -> Iterator[str]:
    """Yield a problem if the sites give one class different codes, so that it would count as two classes.

    A site puts a class's code before its label to keep the codes' order, so `1 Yes` may be another site's `2 Yes` or
    `Yes`. The problem suggests the recodes that take the codes off.
    """
    spellings: dict[str, dict[str, set[str]]] = {}  # the sites, by bare label and then by full name
    recodes = set()
    for site, summary in summaries.items():
        coded_names = summary.origin.codebooks.get(summary.origin.label, ())
        for name in summary.labels:
            bare = name.split(" ", 1)[-1] if name in coded_names else name
            spellings.setdefault(folded_key(bare), {}).setdefault(folded_key(name), set()).add(site)
            if bare != name:
                recodes.add(Recode(None, label, name, bare))
    # A label is split if it has several full names, and no site has them all. At such a site they are truly distinct.
    split = {key for key, sites in spellings.items() if len(sites) > 1 and not set.intersection(*sites.values())}
    mends = sorted(recode for recode in recodes if folded_key(recode.new) in split)
    if mends:
        # The example of a case is the class coded 1, or else the last.
        case = next((mend for mend in mends if mend.old.startswith("1 ")), mends[-1]).new
        yield (
            f"The sites' value labels give the classes of {quoted(label)} different codes, so each would count as "
            f"two. Name the cases by their label, as in ⟦positive={printable(case)}⟧, or keep all classes with "
            f"{_examples([mend.setting for mend in mends])}."
        )


def _values(coding: Coding) -> str:
    return listed(sorted(coding.counts, key=natural_order), _MAX_VALUES)


def _examples(settings: Sequence[str]) -> str:
    """Return the settings as advice, and cut a long list short."""
    if len(settings) <= _MAX_SETTINGS:
        return printable(" ".join(settings))
    return f"{printable(' '.join(settings[:_FIRST_SETTINGS]))} and likewise for {len(settings) - _FIRST_SETTINGS} more"


def stripped_zeros(by_site: Mapping[str, Counts]) -> list[dict[str, list[str]]]:
    """Return each group of codes such as `038` and `38`, with their sites. At one site, two are meant to differ."""
    alike: dict[str, dict[str, list[str]]] = {}
    for site, levels in by_site.items():
        for level in levels:
            alike.setdefault(without_leading_zeros(level), {}).setdefault(level, []).append(site)
    groups = []
    for group in alike.values():
        sites = [site for holders in group.values() for site in holders]
        if len(set(map(folded_key, group))) > 1 and len(set(sites)) == len(sites):
            groups.append(group)
    return groups


def twin_warnings(summaries: Mapping[str, Summary]) -> list[Notice]:
    """Warn of sites that give the same figures for every measurement, and so hold the same rows."""
    alike: dict[object, list[str]] = {}
    for site, summary in summaries.items():
        measured = [column for column in summary.columns if column.squares and column.codes is None]
        moments = frozenset(
            f"{column_key(column.name)} {column.present} {column.mean:.9g} {column.squares:.9g}" for column in measured
        )
        if moments and summary.rows >= _FEWEST_TWIN_ROWS:
            alike.setdefault((summary.rows, moments, tuple(summary.labels.values())), []).append(site)
    return [same_rows(sites, "the same rows") for sites in alike.values() if len(sites) > 1]


def same_rows(sites: list[str], which: str) -> Notice:
    return Notice.about(
        sites,
        f"The {sites_named(sites)} hold {which}. Rows that count twice make scores and p-values too good. Was one "
        "export given twice?",
    )
