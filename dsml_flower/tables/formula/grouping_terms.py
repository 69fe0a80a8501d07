"""The parts of a formula that divide the rows into groups: lme4's `(1 + x | group)`, and survival's `strata(x)`.

`ast` is given the bar as a comma, so a random term arrives as a tuple of its two sides.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.formula.source import TERM_OPERATORS, Source
from dsml_flower.tables.names import column_key

SITE = "site"
_FORMS = "After the bar, put site, a column, site:COL or site/COL."
_NAMES_MATCHED_SETS = re.compile(
    r"(?:.*[\W_])?(?:pair|match(?:ed)?(?:[\W_]?(?:set|pair|group))?|subclass|twin|litter|sibship|family)"
    r"(?:[\W_]?(?:id|no|nr|num|number))?|(?:.*[\W_])?id|set(?:[\W_]?(?:id|no|nr|num|number))?",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class RandomTerm:
    """The effects that each group has for itself. They are jointly normal, with any correlation."""

    column: str | None = None  # It names the groups. Without one, each site is a group.
    slopes: tuple[str, ...] = ()  # the names of variables
    has_intercept: bool = True
    labels_are_reused: bool = False  # It was written site:COL, so one label at two sites means two groups.

    @property
    def name(self) -> str:
        if self.column is None:
            return SITE
        return f"{SITE}:{self.column}" if self.labels_are_reused else self.column

    def lies_within(self, other: "RandomTerm") -> bool:
        """Return whether the other term gives the same groups all of these effects."""
        has_all_slopes = set(self.slopes) <= set(other.slopes)
        return self.column == other.column and has_all_slopes and (other.has_intercept or not self.has_intercept)

    def __str__(self) -> str:
        effects = " + ".join(["1" if self.has_intercept else "0", *self.slopes])
        return f"({effects} | {self.name})"


class Grouping(NamedTuple):
    """What stands after a bar, or one of the two things that `site/COL` stands for."""

    column: str | None
    labels_are_reused: bool = False


def added_parts(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the parts that a formula's right side adds as they are, neither crossed nor subtracted."""
    if not isinstance(node, ast.Compare):
        yield node
        return
    yield from added_parts(node.left)
    for operator, part in zip(node.ops, node.comparators, strict=True):
        if TERM_OPERATORS[type(operator)] == "+":
            yield from added_parts(part)


def is_the_word_site(source: Source, node: ast.expr) -> bool:
    """Return whether a node is the bare word. In backticks, it is a column of that name."""
    return isinstance(node, ast.Name) and source.word(node.id).casefold() == SITE


def is_site(source: Source, node: ast.expr, site_column: str | None) -> bool:
    """Return whether a node stands for the site: by that word, or by the column that names the sites."""
    if is_the_word_site(source, node):
        return True
    if site_column is None or not isinstance(node, ast.Name):
        return False
    return column_key(source.word(node.id).strip("`")) == column_key(site_column)


def with_the_word_site(source: Source, site_column: str) -> str:
    """Return a formula's text with `site` wherever the name of the sites' column stands for the site."""
    places: list[ast.expr] = []
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Tuple):
            places += node.elts[1:]
        elif isinstance(node, ast.Call) and source.function(node) == "strata":
            places += node.args
    names = [node for place in places for node in ast.walk(place) if isinstance(node, ast.Name)]
    return source.with_replaced((name for name in names if is_site(source, name, site_column)), SITE)


def groupings_of(source: Source, node: ast.expr, site_column: str | None) -> list[Grouping]:
    """Return the groupings that stand after a bar."""
    if is_site(source, node, site_column):
        return [Grouping(None)]
    if not isinstance(node, ast.BinOp):
        return [Grouping(_column_of(source, node))]
    operator = TERM_OPERATORS[type(node.op)]
    has_site_first = is_site(source, node.left, site_column)
    has_site_second = is_site(source, node.right, site_column)
    if operator == ":" and has_site_first != has_site_second:
        column = _column_of(source, node.right if has_site_first else node.left)
        return [Grouping(column, labels_are_reused=True)]
    if operator == "/" and has_site_first and not has_site_second:
        return [Grouping(None), Grouping(_column_of(source, node.right), labels_are_reused=True)]
    raise source.refusal(node, f"has groups that cannot be fitted: they must lie directly within a site. {_FORMS}")


def matched_sets_in(source: Source, node: ast.expr, site_column: str | None) -> str | None:
    """Return the column, if an argument of strata() is `site:COL` or is named as matched sets are.

    The estimates are the same either way, so a name may decide. Such strata are too small for a baseline hazard.
    """
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):  # It stands for the colon.
        for site, other in ((node.left, node.right), (node.right, node.left)):
            if is_site(source, site, site_column) and isinstance(other, ast.Name):
                return _column_of(source, other)
    if not isinstance(node, ast.Name) or is_site(source, node, site_column):
        return None
    is_named_so = _NAMES_MATCHED_SETS.fullmatch(source.word(node.id).strip("`"))
    return _column_of(source, node) if is_named_so else None


def _column_of(source: Source, node: ast.expr) -> str:
    if isinstance(node, ast.Name):
        expression = source.arithmetic(node)
        if expression.op == "column":
            return str(expression.value)
    raise source.refusal(node, f"names no groups. {_FORMS}")


def in_order(terms: Sequence[RandomTerm], setting: str) -> tuple[RandomTerm, ...]:
    """Return a formula's random terms, the site's first. Refuse those whose groups do not lie one within another."""
    terms = list(dict.fromkeys(terms))
    columns = list(dict.fromkeys(term.column for term in terms if term.column is not None))
    if len(columns) > 1:
        raise InputError(
            f"⟦{setting}⟧ has random effects for {listed(columns)}. Crossed groups, and groups within groups, cannot "
            "be fitted: beside the site, one column may name groups."
        )
    for column in (None, *columns):
        alike = [term for term in terms if term.column == column]
        if len(alike) > 1:
            raise InputError(
                f"⟦{setting}⟧ has more than one random term for {quoted(column or SITE)}, which would make their "
                f"effects uncorrelated. That cannot be fitted. Write one term, as in (1 + x | {alike[0].name})."
            )
    return tuple(sorted(terms, key=lambda term: term.column is not None))
