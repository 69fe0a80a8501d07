"""The notation of `--recode [SITE:]COL:OLD=NEW`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import column_key, level_key, tidy
from dsml_flower.tables.typing import numbers

# Each of these three is a quoted text, or a bare one up to the next sign that would end it.
_PART = r'"[^"]*"|(?:[^":=]|(?<=[<>!])=)*'  # `<=5` is a value
_LISTED = r'"[^"]*"|(?:[^":=,]|(?<=[<>!])=)*'
_NEW = r'"[^"]*"|(?:[^"=]|(?<=[<>!])=)*'
_SCOPE = re.compile(rf"(?:({_PART}):)?({_PART}):")
_ONE_PAIR = re.compile(rf"({_PART})=({_NEW})")
_LISTED_PAIR = re.compile(rf" *({_LISTED})=({_LISTED})(?:,|$)")


class Recode(NamedTuple):
    site: str | None
    column: str
    old: str  # empty stands for an empty cell
    new: str

    def __str__(self) -> str:
        scope = [] if self.site is None else [self.site]
        parts = [f'"{part}"' if re.search("[:=]", part) else part for part in (*scope, self.column, self.old, self.new)]
        return f"{':'.join(parts[:-1])}={parts[-1]}"

    @property
    def setting(self) -> str:
        return f"⟦recode={self}⟧"


@lru_cache(maxsize=64)
def parse_recodes(entries: tuple[str, ...]) -> tuple[Recode, ...]:
    """Return the entries' recodes, each once. Refuse two that give one value different meanings."""
    recodes: dict[tuple[str | None, str, str], Recode] = {}
    for recode in (recode for entry in entries for recode in _parse(entry)):
        first = recodes.setdefault((recode.site, column_key(recode.column), recode.old), recode)
        if first.new != recode.new:
            raise InputError(f"⟦recode⟧ gives one value two meanings: {quoted(str(first))} and {quoted(str(recode))}.")
    return tuple(recodes.values())


def recode_key(cell: str) -> str:
    """Return the key that a cell must share with a recode's old value."""
    return level_key(cell.replace(",", ".") if numbers.is_number(cell) else cell)


def sites_in(entries: Iterable[str]) -> list[str]:
    """Return the sites that the entries name."""
    return list(dict.fromkeys(recode.site for recode in parse_recodes(tuple(entries)) if recode.site is not None))


def _parse(entry: str) -> list[Recode]:
    """Return the recodes of one entry, which may list several pairs of OLD=NEW."""
    scope = _SCOPE.match(entry)
    rest = entry[scope.end() :] if scope else ""
    only_pair = _ONE_PAIR.fullmatch(rest)
    pairs = [only_pair] if only_pair else list(_LISTED_PAIR.finditer(rest))
    if not (scope and _bare(scope[2]) and pairs and "".join(pair[0] for pair in pairs) == rest):
        raise InputError(
            f"⟦recode⟧ takes COL:OLD=NEW or SITE:COL:OLD=NEW, not {quoted(entry)}. Put double quotes around a part "
            "that holds a colon or an equals sign."
        )
    site = None if scope[1] is None else _bare(scope[1])
    return [Recode(site, _bare(scope[2]), _bare(pair[1]), _bare(pair[2])) for pair in pairs]


def _bare(part: str) -> str:
    return tidy(part.strip('"'))


def sites_of_setting(setting: str, entries: tuple[str, ...]) -> list[str]:
    """Return the site that a setting names, if it is one of these recodes and is for one site alone."""
    return [recode.site for recode in parse_recodes(entries) if recode.site and recode.setting == setting]
