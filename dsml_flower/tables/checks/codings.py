"""Noticing, from their summaries, sites that code one thing in different ways or that hold the same rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.summary import MAX_CODES, Counts, Summary
from dsml_flower.tables.names import column_key, folded_key, natural_order, without_leading_zeros
from dsml_flower.tables.typing.recodes import Recode

MOST_WITH_STRAYS = 4  # values; more are a scale, of which the other sites use a part
_MOST_CODINGS = 30
_MOST_VALUES = 6  # that a warning lists for a site
_MOST_SETTINGS, _FIRST_SETTINGS = 4, 2  # a warning spells out all of so few, and otherwise only the first
_SURELY_SEEN, _STRIKING = 5, 20  # rows that a site would have had of a value, at the other's rate
_CHANCE_OF_STRAY = 0.01
_UNNAMED_ROWS = 4  # that a site may have of a value which the default policy does not name
_UNTOLD_ROWS = 15  # taken for a value whose count was withheld: three times the least that the default policy names


class Coding(NamedTuple):
    """The values of one column at one site."""

    counts: Counts
    rows: int
    incomplete: bool  # its policy withheld rare values


def overlap_warnings(column: str, by_site: Mapping[str, Coding], most: int = MAX_CODES) -> Iterator[str]:
    """Where each of two sites lacks a value that the other has in plenty, as with 0 and 1 against 1 and 2."""
    alike: dict[frozenset[str], list[str]] = {}
    for site, coding in by_site.items():
        if 1 < len(coding.counts) + coding.incomplete <= most:
            alike.setdefault(frozenset(map(folded_key, coding.counts)), []).append(site)
    commonest_first = sorted(alike.values(), key=len, reverse=True)[:_MOST_CODINGS]
    for sites, others in combinations(commonest_first, 2):
        one, other = (max((by_site[site] for site in side), key=lambda c: c.rows) for side in (sites, others))
        lacked = [_lacked(one, other), _lacked(other, one)]
        fewer, more = sorted(max(rows.values(), default=0) for rows in lacked)
        if fewer >= _SURELY_SEEN or (fewer and more >= _STRIKING and len(one.counts) == len(other.counts)):
            codes = sorted(other.counts if len(other.counts) <= 4 else lacked[1], key=natural_order)
            example = _examples([Recode(others[0], column, code, "NEW").setting for code in codes])
            yield (
                f"Column {quoted(column)} holds {_values(one)} at {sites_named(sites)} but {_values(other)} at "
                f"{sites_named(others)}. If the sites code it differently, mend each code that differs, as in "
                f"{example}. If not, say so with ⟦distinct_levels⟧."
            )
            return


def _lacked(holder: Coding, other: Coding) -> dict[str, float]:
    """The holder's values that the other site lacks, and the rows that it would have had of each."""
    if other.incomplete and len(other.counts) > 2:  # it may have a few rows of any of them
        return {}
    known, usual = set(map(folded_key, other.counts)), holder.rows / max(len(holder.counts) + holder.incomplete, 1)
    rows = {name: count or usual for name, count in holder.counts.items() if folded_key(name) not in known}
    unnamed = _UNNAMED_ROWS * other.incomplete
    return {name: max(count * other.rows / holder.rows - unnamed, 0) for name, count in rows.items()}


def stray_warnings(column: str, by_site: Mapping[str, Coding], meant: Collection[str], most: int) -> Iterator[str]:
    """Where one site has a further code in a column that is two-valued at all the others."""
    holders = [site for site, coding in by_site.items() if len(coding.counts) > 2]
    if len(holders) != 1:
        return
    own, others = by_site[holders[0]], {site: coding for site, coding in by_site.items() if site not in holders}
    usual = {folded_key(name) for coding in others.values() for name in coding.counts}
    if len(usual) != 2 or not usual < set(map(folded_key, own.counts)) or len(own.counts) > most:
        return
    strays = [name for name in own.counts if folded_key(name) not in {*usual, *map(folded_key, meant)}]
    # A site that withheld rare values may have this one too.
    share = own.rows / max(own.rows + sum(coding.rows for coding in others.values() if not coding.incomplete), 1)
    if len(by_site) * share ** sum(own.counts[name] or _UNTOLD_ROWS for name in strays) < _CHANCE_OF_STRAY:
        missing, real = (
            _examples([f"⟦{setting}={column}={name}⟧" for name in strays]) for setting in ("missing", "not_missing")
        )
        yield (
            f"Column {quoted(column)} has two values at {sites_named(others)}, but also {listed(strays)} at "
            f"{sites_named(holders)}. If that means missing, use {missing}; if it stands for one of the two, "
            f"⟦recode⟧; if it is real, {real}."
        )


def codebook_warnings(column: str, books: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Where two sites' value labels give one code two meanings, or one meaning two codes."""
    alike = {frozenset(book.items()): site for site, book in reversed(list(books.items())) if book}
    for first, second in combinations(sorted(alike.values())[:_MOST_CODINGS], 2):
        one, other = books[first], books[second]
        code_of = {digest: code for code, digest in one.items()}
        if mends := [
            Recode(second, column, code, code_of.get(digest, "NEW")).setting
            for code, digest in other.items()
            if one.get(code) != digest and (code in one or (digest in code_of and other.get(code_of[digest]) != digest))
        ]:
            yield (
                f"Column {quoted(column)} is read by its codes, but their value labels differ between "
                f"{sites_named([first, second])}. Compare the codebooks, and mend each code that differs, as in "
                f"{_examples(mends)}. If only the wording differs, say so with "
                f"⟦distinct_levels={printable(column)}⟧."
            )
            return


def split_classes(label: str, summaries: Mapping[str, Summary]) -> Iterator[str]:
    """A site puts a class's code before its label to keep the codes' order, so `1 Yes` is another site's `Yes`."""
    spellings: dict[str, dict[str, set[str]]] = {}
    mends = []
    for site, summary in summaries.items():
        for name in summary.labels:
            bare = name.split(" ", 1)[-1] if name in summary.origin.codebooks.get(summary.origin.label, ()) else name
            spellings.setdefault(folded_key(bare), {}).setdefault(folded_key(name), set()).add(site)
            mends += [Recode(None, label, name, bare)] * (bare != name)
    split = {key for key, sites in spellings.items() if len(sites) > 1 and not set.intersection(*sites.values())}
    if mends := sorted({mend for mend in mends if folded_key(mend.new) in split}):
        case = next((mend for mend in mends if mend.old.startswith("1 ")), mends[-1]).new
        yield (
            f"The sites' value labels give the classes of {quoted(label)} different codes, so each would count as "
            f"two. Name the cases by their label, as in ⟦positive={printable(case)}⟧, or keep all classes with "
            f"{_examples([mend.setting for mend in mends])}."
        )


def _values(coding: Coding) -> str:
    return listed(sorted(coding.counts, key=natural_order), _MOST_VALUES)


def _examples(settings: Sequence[str]) -> str:
    if len(settings) <= _MOST_SETTINGS:
        return printable(" ".join(settings))
    return f"{printable(' '.join(settings[:_FIRST_SETTINGS]))} and likewise for {len(settings) - _FIRST_SETTINGS} more"


def stripped_zeros(by_site: Mapping[str, Counts]) -> list[dict[str, list[str]]]:
    """Codes such as `038` and `38`, with the sites of each. If a site has both, they are meant to differ."""
    alike: dict[str, dict[str, list[str]]] = {}
    for site, levels in by_site.items():
        for level in levels:
            alike.setdefault(without_leading_zeros(level), {}).setdefault(level, []).append(site)
    return [
        group
        for group in alike.values()
        if len(set(map(folded_key, group))) > 1 and sum(map(len, group.values())) == len(set().union(*group.values()))
    ]


def twin_warnings(summaries: Mapping[str, Summary]) -> list[str]:
    """Sites that give the same figures for every measurement hold the same rows."""
    alike: dict[object, list[str]] = {}
    for site, summary in summaries.items():
        measured = [column for column in summary.columns if column.squares and column.codes is None]
        moments = frozenset(f"{column_key(c.name)} {c.present} {c.mean:.9g} {c.squares:.9g}" for c in measured)
        if moments and summary.rows >= 10:
            alike.setdefault((summary.rows, moments, tuple(summary.labels.values())), []).append(site)
    return [same_rows(sites, "the same rows") for sites in alike.values() if len(sites) > 1]


def same_rows(sites: list[str], which: str) -> str:
    return (
        f"The {sites_named(sites)} hold {which}. Rows that count twice make scores and p-values too good. Was one "
        "export given twice?"
    )
