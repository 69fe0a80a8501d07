"""The printed names of columns, levels and sites.

A name is returned as it reads inside a sentence. It may end in its unit, as in `age (years)` or `age, years`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dsml_flower.analyses.plan.manuscript.capitals import in_lower_case
from dsml_flower.analyses.plan.manuscript.numbers import MINUS, TIMES, superscript
from dsml_flower.analyses.plan.manuscript.units import name_and_unit, with_unit
from dsml_flower.tables.feature import MISSING_LEVEL, OTHER_LEVEL
from dsml_flower.tables.formula.tokens import NAME
from dsml_flower.tables.names import column_key, folded_key, level_key

SITE = "site"
_OUR_LEVELS = {MISSING_LEVEL: "missing", OTHER_LEVEL: "other"}
_NO_AND_YES = {"0": "no", "1": "yes"}
_ANSWERS = ("yes", "no", "true", "false")
# The 0 and 1 of a column with such a name are two classes, and no answer to a question.
_NAME_OF_CLASSES = re.compile(
    r"\b(arm|category|class|ethnicity|gender|grade|group|histology|level|race|region|sex|side|site|stage|status"
    r"|treatment|type)$",
    re.IGNORECASE,
)
_SPLINE = re.compile(r"spline\((.+), (?:\d+|knots=\[[^\]]*\])\)(?:=(.+))?")
_AS_CATEGORY = re.compile(r"C\((.+)\)")
_AS_IS = re.compile(r"I\((.+)\)")
_PIECE_OF_ARITHMETIC = re.compile(rf"`(?P<quoted>[^`]+)`|(?P<bare>{NAME})(?P<call>\()?|\^(?P<power>\d)(?![\d.])|[*-]")
_SIGNS = {"*": TIMES, "-": MINUS}


class Factor(NamedTuple):
    """One variable of a line of estimates, as the report spells it."""

    variable: str
    level: str | None = None  # or a spline's knot
    is_spline: bool = False


class Names:
    """A plan's names, for one analysis. Its `columns` and `levels` tell where a term's name divides."""

    def __init__(
        self, given: Mapping[str, str], columns: Iterable[str] = (), levels: Iterable[tuple[str, str]] = ()
    ) -> None:
        self._levels = {f"{column}={level}": Factor(column, level) for column, level in levels}
        self._columns = {*columns, *(factor.variable for factor in self._levels.values())}
        self._of_columns = {column_key(key): in_lower_case(name) for key, name in given.items()}
        self._of_levels: dict[tuple[str, str], str] = {}
        self._of_folded_levels: dict[tuple[str, str], str] = {}
        for key, name in given.items():
            for sign in re.finditer("=", key):  # A column's name and a level can both hold one.
                column = column_key(key[: sign.start()])
                level = key[sign.end() :].strip()
                self._of_levels[column, level_key(level)] = name
                self._of_folded_levels[column, folded_key(level)] = name

    def has_column(self, column: str) -> bool:
        return column_key(self._source(column)) in self._of_columns

    def has_level(self, column: str, level: str) -> bool:
        return (column_key(self._source(column)), folded_key(level)) in self._of_folded_levels

    def knows(self, text: str) -> bool:
        """Return whether this text is a column or a level, of the analysis or of the plan's names."""
        return text in self._columns or text in self._levels or column_key(text) in self._of_columns

    def column(self, variable: str) -> str:
        """Return the name of a column, with any unit, or of arithmetic on columns."""
        variable = self._source(variable)
        if self.has_column(variable):
            return self._of_columns[column_key(variable)]
        if variable in self._columns:
            return in_lower_case(variable)
        as_is = _AS_IS.fullmatch(variable)
        return self.arithmetic(as_is[1] if as_is else variable)

    def bare(self, variable: str) -> str:
        """Return the name without its unit."""
        return self._name_and_unit(variable)[0]

    def in_unit(self, variable: str) -> str:
        """Return the name for a sentence, with any unit in brackets."""
        name, unit = self._name_and_unit(variable)
        return f"{name} ({unit})" if unit else name

    def unit(self, variable: str) -> str:
        return self._name_and_unit(variable)[1]

    def _name_and_unit(self, variable: str) -> tuple[str, str]:
        name = self.column(variable)
        return name_and_unit(name) if self.has_column(variable) else (name, "")

    def reads_as_no_and_yes(self, column: str) -> bool:
        """Return whether a column of 0 and 1 is named for what its 1 has, as `female` and `diabetes` are."""
        levels = {factor.level for factor in self._levels.values() if factor.variable == column}
        if not self.has_column(column) or "1" not in levels or not levels <= _NO_AND_YES.keys():
            return False
        has_named_levels = any(self.has_level(column, level) for level in _NO_AND_YES)
        return not has_named_levels and not _NAME_OF_CLASSES.search(self.bare(column))

    def level(self, column: str, level: str) -> str:
        key = column_key(self._source(column))
        unnamed = _NO_AND_YES if self.reads_as_no_and_yes(column) else _OUR_LEVELS
        name = self._of_folded_levels.get((key, folded_key(level)), unnamed.get(level, level))
        name = self._of_levels.get((key, level_key(level)), name)
        return name if key == SITE else in_lower_case(name)

    def is_answer(self, column: str, level: str) -> bool:
        return self.level(column, level).casefold() in _ANSWERS

    def speaks_for_itself(self, column: str, level: str) -> bool:
        """A code, or a yes or no, would say nothing without its column."""
        name = self.level(column, level)
        return len(name) > 1 and name[0].isalpha() and not self.is_answer(column, level)

    def group(self, column: str, level: str) -> str:
        """Return a level where it stands without its column."""
        name = self.level(column, level)
        return name if self.speaks_for_itself(column, level) else f"{self.bare(column)} = {name}"

    def contrast(self, column: str, level: str, reference: str) -> str:
        """Return a comparison, as in `male versus female` or `diabetes (yes versus no)`."""
        levels = f"{self.level(column, level)} versus {self.level(column, reference)}"
        is_clear = self.speaks_for_itself(column, level) and self.speaks_for_itself(column, reference)
        return levels if is_clear else f"{self.bare(column)} ({levels})"

    def site(self, site: str) -> str:
        return self.level(SITE, site)

    def site_in_sentence(self, site: str) -> str:
        """Return a site's printed name, or else `site a`, since a file's name may be any word."""
        return self.site(site) if self.has_level(SITE, site) else f"site {self.site(site)}"

    def amount(self, variable: str, number: str) -> str:
        """Return a value with its column's unit, as in `60 years`."""
        return with_unit(number, self.unit(variable))

    def arithmetic(self, text: str) -> str:
        """Return a piece of a formula with its columns' names, and with true signs."""
        return _PIECE_OF_ARITHMETIC.sub(self._piece, text)

    def factors(self, term: str) -> list[Factor]:
        """Split the name of a term or of a line. A column or a level may itself hold a colon."""
        pieces = term.split(":")
        factors = []
        while pieces:
            joins = [":".join(pieces[:count]) for count in range(len(pieces), 0, -1)]
            text = next((text for text in joins if text in self._columns or text in self._levels), pieces[0])
            factors.append(self._factor(text))
            del pieces[: text.count(":") + 1]
        return factors

    def term(self, term: str) -> str:
        """Return a term or a line where it stands alone, as in `sex: male` or `age (years)`."""
        return self._joined(self.factors(term))

    def line(self, term: str) -> str:
        """Return a line of estimates. That of a column of 0 and 1 is of its 1, which may have a name."""
        factors = self.factors(term)
        for index, factor in enumerate(factors):
            is_named = self.has_level(factor.variable, "1") and self.level(factor.variable, "1").casefold() != "yes"
            if factor.level is None and is_named:
                factors[index] = factor._replace(level="1")
        return self._joined(factors)

    def _joined(self, factors: list[Factor]) -> str:
        if len(factors) == 1 and factors[0].level is None:
            return self.column(factors[0].variable)
        return f" {TIMES} ".join(map(self._in_full, factors))

    def _in_full(self, factor: Factor) -> str:
        name = self.bare(factor.variable)
        if factor.level is None:
            return name
        if factor.is_spline:
            return f"{name}: {self.amount(factor.variable, factor.level.replace('-', MINUS))}"
        return f"{name}: {self.level(factor.variable, factor.level)}"

    def _factor(self, text: str) -> Factor:
        if text in self._levels:
            return self._levels[text]
        if text in self._columns:
            return Factor(text)
        spline = _SPLINE.fullmatch(text)
        if spline:
            return Factor(spline[1], spline[2], is_spline=True)
        variable, sign, level = text.partition("=")
        return Factor(variable, level if sign else None)

    def _source(self, variable: str) -> str:
        as_category = _AS_CATEGORY.fullmatch(variable)
        return as_category[1].strip("`") if as_category else variable

    def _piece(self, match: re.Match[str]) -> str:
        if match["power"]:
            return superscript(int(match["power"]))
        column = match["quoted"] or match["bare"]
        if column is None:
            return _SIGNS[match[0]]
        if match["call"]:
            return match[0]
        return self.bare(column) if self.has_column(column) else in_lower_case(column)
