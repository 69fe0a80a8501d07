"""Finding the printed names that name nothing in a plan, which are probably misspelt."""

from collections.abc import Collection, Iterable, Mapping

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.support.text import nearest, quoted
from dsml_flower.tables.names import column_key, folded_key

_SITE = "site"


def idle_names(
    names: Iterable[str], entries: Iterable[Entry], levels: Mapping[str, Collection[str]], sites: Collection[str]
) -> list[str]:
    """Return a warning for each name that nothing is printed by. `levels` has those of each column that was read."""
    columns: dict[str, Collection[str]] = {}
    for entry in entries:
        options = entry.study.column_options()
        named = [options.label, options.group, options.grouping_column, *(name for _, name in options.used_columns())]
        columns |= dict.fromkeys(filter(None, named), ())
    columns |= levels
    warnings = (_why_idle(key, columns, sites) for key in names)
    return [f"[names]: {warning}" for warning in warnings if warning]


def _why_idle(key: str, columns: Mapping[str, Collection[str]], sites: Collection[str]) -> str | None:
    by_key = {column_key(name): levels for name, levels in columns.items()}
    if column_key(key) in (*by_key, _SITE):
        return None
    column, equals, level = key.partition("=")
    if not equals or column_key(column) not in (*by_key, _SITE):
        return f"no analysis has a column {quoted(column)}.{nearest(column, columns)}"
    levels = list(by_key.get(column_key(column), ()))
    if column_key(column) == _SITE:
        levels += sites
    # A number may have a name for one of its values, as in "smoker=1".
    if not levels or folded_key(level.strip()) in map(folded_key, levels):
        return None
    what = "a site" if column_key(column) == _SITE else f"a level of {quoted(column)} called"
    return f"no analysis has {what} {quoted(level)}.{nearest(level, levels)}"
