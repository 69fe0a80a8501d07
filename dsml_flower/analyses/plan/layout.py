"""The tables and keys of a plan's file, each checked by itself. What they mean together is left to `reading.py`."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsml_flower.study.keywords import checked_value
from dsml_flower.study.setting_list import all_settings
from dsml_flower.study.settings import DESCRIBE, EVALUATE, FIT
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.toml import read_settings
from dsml_flower.support.text import nearest, printable, quoted

FORMAT_VERSION = 1
KINDS = (DESCRIBE, FIT, EVALUATE)
_NAME = re.compile(r"[^\W_][\w-]{0,59}")
# The manuscript's own folder, and what Windows takes for a device.
_RESERVED_NAME = re.compile(r"figures|con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_FORMULAS = ("formula", "against", "propensity")
_LINE_BREAK = re.compile(r" *\n *")
_TAKE_A_TABLE = ("levels", "cohort")

Settings = dict[str, Any]  # by name, as `Study` has them. In an analysis, None switches a shared one off


@dataclass(kw_only=True)
class AnalysisTable:
    kind: str
    name: str
    title: str | None = None
    settings: Settings = field(default_factory=dict)
    is_sound: bool = True  # each of its keys is

    @property
    def heading(self) -> str:
        return f"[{self.kind}.{printable(self.name)}]"


@dataclass(kw_only=True)
class Layout:
    title: str | None = None
    names: dict[str, str] = field(default_factory=dict)
    shared: Settings = field(default_factory=dict)
    tables: list[AnalysisTable] = field(default_factory=list)
    shared_are_sound: bool = True
    problems: list[str] = field(default_factory=list)


def read_layout(path: Path) -> Layout:
    """Read the file, and collect the problem of every key and name that has one."""
    try:
        document = read_settings(path, FORMAT_VERSION)
    except InputError as error:
        if path.suffix.lower() == ".toml":
            raise
        raise InputError(f"{error.text} Give the plan's file first, and then the sites' files.") from None
    layout = Layout()
    top = {key: value for key, value in document.items() if key not in (*KINDS, "names")}
    layout.title, layout.shared, problems = _keys_of(top, "At the top", further=(*KINDS, "names"))
    layout.shared = {name: value for name, value in layout.shared.items() if value is not None}
    layout.shared_are_sound = not problems
    layout.problems += problems
    _add_printed_names(layout, document.get("names", {}))
    for kind in KINDS:
        if not _holds_tables(document.get(kind, {})):
            layout.problems.append(f"[{kind}] needs a name for each analysis, as in [{kind}.main].")
    for kind, name in _in_the_order_written(path):
        _add_table(layout, AnalysisTable(kind=kind, name=name), document[kind][name])
    if not layout.tables and not layout.problems:
        layout.problems.append(
            "It has no analysis. Give each a table, such as [describe.table1], [fit.main] or [evaluate.external]."
        )
    return layout


def _holds_tables(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(table, dict) for table in value.values())


def _in_the_order_written(path: Path) -> list[tuple[str, str]]:
    """Return each analysis's kind and name. TOML gathers the tables of a kind, so ever more of the file is parsed."""
    lines = path.read_text("utf-8-sig").split("\n")
    ends = [number for number, line in enumerate(lines, 1) if any(kind in line for kind in KINDS)]
    found: dict[tuple[str, str], None] = {}
    for end in (*ends, len(lines)):
        try:
            beginning = tomllib.loads("\n".join(lines[:end]))
        except tomllib.TOMLDecodeError:  # It ends within a value.
            continue
        found |= dict.fromkeys(_analyses_in(beginning))
    return list(found)


def _analyses_in(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for kind in KINDS:
        tables = document.get(kind)
        if isinstance(tables, dict) and _holds_tables(tables):
            yield from ((kind, name) for name in tables)


def _add_table(layout: Layout, table: AnalysisTable, keys: Mapping[str, Any]) -> None:
    table.title, table.settings, problems = _keys_of(keys, table.heading)
    namesakes = [other for other in layout.tables if other.name.casefold() == table.name.casefold()]
    if not _NAME.fullmatch(table.name):
        problems.append(
            f"{table.heading}: its name is that of its folder, so it takes up to 60 letters, digits, hyphens and "
            "underscores, and begins with a letter or a digit. Put other words in ⟦title⟧."
        )
    elif _RESERVED_NAME.fullmatch(table.name):
        problems.append(f"{table.heading}: no analysis's folder can be called {quoted(table.name)}. Rename it.")
    elif namesakes:
        problems.append(f"{table.heading}: it would share its folder with {namesakes[0].heading}. Rename one.")
    table.is_sound = not problems
    layout.problems += problems
    layout.tables.append(table)


def _keys_of(
    keys: Mapping[str, Any], place: str, further: tuple[str, ...] = ()
) -> tuple[str | None, Settings, list[str]]:
    """Return a table's title, its sound settings, and the problems of the others. It may also hold `further` keys."""
    title = None
    settings: Settings = {}
    problems = []
    for key, value in keys.items():
        name = key.replace("-", "_")
        try:
            if key == "title":
                title = _title(value, place)
            elif name in settings:
                raise InputError(f"{place}: {quoted(key)} is set twice.")
            else:
                settings[name] = _value_of(key, value, place, further)
        except InputError as error:
            problems.append(error.text)
    return title, settings, problems


def _title(value: Any, place: str) -> str | None:
    if not isinstance(value, str):
        raise InputError(f"{place}: 'title' takes a text in quotes.")
    return value.strip() or None


def _value_of(key: str, value: Any, place: str, further: tuple[str, ...]) -> Any:
    """Return a setting's value as a study holds it, or None for the `false` that switches it off."""
    known = {setting.name.replace("_", "-"): setting for setting in all_settings()}
    setting = known.get(key.replace("_", "-"))
    if setting is None:
        guess = nearest(key.lower(), [*known, "title", *further, "format-version"], 0)
        raise InputError(f"{place}: {quoted(key)} is not a setting.{guess}")
    if value is False and bool not in setting.types:
        return None
    if isinstance(value, dict) and setting.name not in _TAKE_A_TABLE and setting.default == ():
        value = [f"{column}={item}" for column, item in value.items()]
    if isinstance(value, str) and setting.name in _FORMULAS:
        value = _LINE_BREAK.sub(" ", value)  # A site's operator reads it in the request, as one line.
    return checked_value(key, value, place)


def _add_printed_names(layout: Layout, names: Any) -> None:
    if not isinstance(names, dict):
        layout.problems.append('The printed names go under a line [names], as in age = "Age, years".')
        return
    for key, name in _without_nesting(names):
        if not isinstance(name, str) or not name.strip():
            layout.problems.append(
                f"[names]: {quoted(key)} takes its printed name, as a text in quotes. If it is a setting, put it above "
                "the first [table]."
            )
        elif _is_a_stray_setting(key, name):
            layout.problems.append(
                f"[names]: {quoted(key)} is a setting, and would have no effect here. Put it above the first [table]."
            )
        else:
            layout.names[key] = name


def _is_a_stray_setting(key: str, name: str) -> bool:
    """In TOML, a key lands in whichever table was opened last. Other settings, such as `time`, can be columns too."""
    return key == "where" or (key in _FORMULAS and "~" in name)


def _without_nesting(names: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each key with its value. TOML takes a column such as ph.ecog for a table within a table."""
    for key, value in names.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", name) for inner, name in _without_nesting(value))
        else:
            yield key, value
