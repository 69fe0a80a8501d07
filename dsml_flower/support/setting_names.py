"""A setting inside a sentence, written ⟦name⟧ or ⟦name=value⟧, and spelled for its reader only when it is shown.

For example, ⟦min_sites=3⟧ becomes `--min-sites 3` in a command, `min-sites = 3` in TOML and `min_sites=3` in Python.
"""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Style = Literal["flag", "toml", "keyword"]
# Each strategy's class by its name, since in Python ⟦strategy=dsvm⟧ is `DSVM()`. The methods' catalogue fills it in.
STRATEGY_CLASSES: dict[str, str] = {}

_style = ContextVar[Style]("style", default="keyword")
# One setting, or several values of one setting in a row, such as ⟦drop=age⟧ ⟦drop=sex⟧.
_REPEATED = re.compile(r"⟦(\w+)(?:=[^⟧]*)?⟧(?: ⟦\1=[^⟧]*⟧)*")
_VALUE = re.compile(r"⟦\w+=([^⟧]*)⟧")
# The values that need no quotes: numbers, and N, which stands for any number.
_BARE = re.compile(r"N|-?(?:0|[1-9]\d*)(?:\.\d+)?")


@contextmanager
def settings_as(style: Style) -> Iterator[None]:
    """Spell settings in this style within the block."""
    token = _style.set(style)
    try:
        yield
    finally:
        _style.reset(token)


def spelled(text: str) -> str:
    """Return `text` with each ⟦setting⟧ written as a flag, a TOML key or a Python keyword, by the current style."""
    return _REPEATED.sub(_spell, text)


def settings_marked_in(text: str) -> set[str]:
    """Return the names of the settings that `text` marks as ⟦name⟧ or ⟦name=value⟧."""
    return {match[1] for match in _REPEATED.finditer(text)}


def flag_of(name: str, value: str | None = None) -> str:
    """Return a setting as it is typed on the command line."""
    dashed = name.replace("_", "-")
    if value == "False":
        return f"--no-{dashed}"
    if value is None or value == "True":
        return f"--{dashed}"
    return f"--{dashed} {shlex.quote(value)}"


def _spell(match: re.Match[str]) -> str:
    name = match[1]
    values = _VALUE.findall(match[0])
    style = _style.get()
    if style == "flag":
        return _as_flags(name, values)
    if style == "toml":
        return _as_toml(name, values)
    return _as_keyword(name, values)


def _as_flags(name: str, values: list[str]) -> str:
    if not values:
        return flag_of(name)
    return " ".join(flag_of(name, value) for value in values)


def _as_toml(name: str, values: list[str]) -> str:
    key = name.replace("_", "-")
    if not values:
        return f"`{key}`"
    if _is_boolean(values):
        return f"{key} = {values[0].lower()}"
    return f"{key} = {_literal(values)}"


def _as_keyword(name: str, values: list[str]) -> str:
    if not values:
        return f"`{name}`"
    if name == "strategy":
        return f"{STRATEGY_CLASSES.get(values[0], values[0])}()"
    if _is_boolean(values):
        return f"{name}={values[0]}"
    if name == "reference":  # In Python it is a dict, and elsewhere a list of COLUMN=LEVEL.
        level_by_column = dict(value.split("=", 1) for value in values)
        return f"{name}={json.dumps(level_by_column, ensure_ascii=False)}"
    return f"{name}={_literal(values)}"


def _is_boolean(values: list[str]) -> bool:
    return values in (["True"], ["False"])


def _literal(values: list[str]) -> str:
    """Return one value, or a list of several, as both TOML and Python write it."""
    literals = [value if _BARE.fullmatch(value) else json.dumps(value, ensure_ascii=False) for value in values]
    if len(literals) == 1:
        return literals[0]
    return f"[{', '.join(literals)}]"
