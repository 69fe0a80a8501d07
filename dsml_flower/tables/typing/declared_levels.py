"""The notation of `--levels COL=V,V`, in which double quotes keep a comma inside a level."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.limits import MAX_LEVELS
from dsml_flower.tables.names import column_key, tidy

_ENTRY = re.compile(r'\s*(?:"(?P<quoted>[^"]+)"\s*|(?P<bare>[^"=]+))=(?P<levels>.*)', re.DOTALL)


@lru_cache(maxsize=64)
def parse_levels(entries: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Return the levels of each column, in order."""
    declared: dict[str, tuple[str, ...]] = {}
    for entry in entries:
        column, levels = _parse(entry)
        if column_key(column) in map(column_key, declared):
            raise InputError(f"⟦levels⟧ names {quoted(column)} twice. List all its levels at once, as in COL=V,V.")
        declared[column] = levels
    return declared


def _parse(entry: str) -> tuple[str, tuple[str, ...]]:
    """Return the column and the levels of one entry."""
    malformed = InputError(
        f"⟦levels⟧ takes COL=V,V, not {quoted(entry)}. Put double quotes around a level that holds a comma, and "
        "around a column whose name holds an equals sign."
    )
    match = _ENTRY.fullmatch(entry)
    if match is None:
        raise malformed
    try:
        cells = next(csv.reader([tidy(match["levels"])], skipinitialspace=True, strict=True))
    except csv.Error:
        raise malformed from None
    column = tidy(match["quoted"] or match["bare"])
    levels = tuple(map(tidy, cells))
    if not (column and levels and all(levels)):
        raise malformed
    if len(levels) > MAX_LEVELS:
        raise InputError(f"⟦levels⟧ gives {quoted(column)} {len(levels):,} levels, and the limit is {MAX_LEVELS:,}.")
    return column, levels


def as_entries(declared: Mapping[Any, Any]) -> list[str]:
    """Return the entries for a mapping in Python or a table in a study.toml. A text is taken as the flag takes it."""
    entries = []
    for column, levels in declared.items():
        name = f'"{column}"' if "=" in str(column) else str(column)
        if isinstance(levels, set | frozenset):
            raise InputError(f"⟦levels⟧ needs the levels of {quoted(str(column))} in order. Give a list, not a set.")
        is_list = isinstance(levels, Iterable) and not isinstance(levels, str)
        entries.append(f"{name}={with_commas(levels) if is_list else levels}")
    return entries


def with_commas(levels: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(str, levels))
    return line.getvalue()
