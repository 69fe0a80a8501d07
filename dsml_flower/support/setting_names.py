"""A setting inside a sentence, written ⟦name⟧ or ⟦name=value⟧, and spelled for its reader only when it is shown."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Style = Literal["flag", "toml", "keyword"]
STRATEGY_CLASSES: dict[str, str] = {}  # in Python a strategy is no keyword

_style = ContextVar[Style]("style", default="keyword")
_REPEATED = re.compile(r"⟦(\w+)(?:=[^⟧]*)?⟧(?: ⟦\1=[^⟧]*⟧)*")
_BARE = re.compile(r"N|-?(?:0|[1-9]\d*)(?:\.\d+)?")


@contextmanager
def settings_as(style: Style) -> Iterator[None]:
    token = _style.set(style)
    try:
        yield
    finally:
        _style.reset(token)


def spelled(text: str) -> str:
    return _REPEATED.sub(lambda found: _spell(found[1], re.findall(r"⟦\w+=([^⟧]*)⟧", found[0])), text)


def flag_of(name: str, value: str | None = None) -> str:
    flag = f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
    return flag if value in (None, "True", "False") else f"{flag} {shlex.quote(value or '')}"


def _spell(name: str, values: list[str]) -> str:
    if _style.get() == "flag":
        return " ".join(flag_of(name, value) for value in values) or flag_of(name)
    if not values:
        return f"`{name.replace('_', '-') if _style.get() == 'toml' else name}`"
    literals = [one if _BARE.fullmatch(one) else json.dumps(one, ensure_ascii=False) for one in values]
    literal = f"[{', '.join(literals)}]" if len(values) > 1 else "".join(literals)
    truth = values in (["True"], ["False"])
    if _style.get() == "toml":
        key = name.replace("_", "-")
        return f"{key} = {values[0].lower() if truth else literal}"
    if name == "strategy":
        return f"{STRATEGY_CLASSES.get(values[0], values[0])}()"
    if name == "reference":
        literal = json.dumps(dict(one.split("=", 1) for one in values), ensure_ascii=False)
    return f"{name}={values[0] if truth else literal}"
