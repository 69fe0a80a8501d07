"""The notation of `--class-weight`: the word balanced, or CLASS=W,CLASS=W. `--help` imports this, so it stays light."""

import csv
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import tidy
from dsml_flower.tables.typing.declared_levels import with_commas

if TYPE_CHECKING:
    from dsml_flower.tables.options import ColumnOptions

BALANCED = "balanced"
# A masked sum has a fixed number of digits, which weights beyond these would use up.
_MIN_WEIGHT = 1e-4
_MAX_WEIGHT = 1e4


def as_one_text(weights: Mapping[Any, Any]) -> str | None:
    """Return a mapping in Python, or a table in a study.toml, as the flag has it. An empty one weights nothing."""
    return with_commas(f"{name}={weight}" for name, weight in weights.items()) or None


def given_weights(setting: str | None) -> dict[str, float]:
    """Return the weight of each class that the setting names. Balanced weights name none."""
    if setting is None or setting == BALANCED:
        return {}
    entries = next(csv.reader([" ".join(setting.splitlines())], skipinitialspace=True), [])
    weights = {}
    for entry in entries or [""]:
        name, _, number = entry.rpartition("=")
        if not name:
            raise InputError("⟦class_weight⟧ takes balanced, or classes with their weights, as in yes=5,no=1.")
        if name in weights:
            raise InputError(f"⟦class_weight⟧ names {quoted(name)} twice.")
        weights[name] = _checked_weight(name, number)
    return weights


def _checked_weight(name: str, number: str) -> float:
    try:
        weight = float(number)
    except ValueError:
        weight = math.nan
    if not _MIN_WEIGHT <= weight <= _MAX_WEIGHT:
        raise InputError(
            f"⟦class_weight⟧ takes numbers from {_MIN_WEIGHT:g} to {_MAX_WEIGHT:,.0f}, and gives {quoted(name)} "
            f"{quoted(number)}."
        )
    return weight


def weights_by_class(options: "ColumnOptions", classes: Sequence[str], *, of_all_rows: bool) -> tuple[float, ...]:
    """Return the given weight of each class, or 1 if it has none. A fold may lack a class, and all rows may not."""
    key = options.level_key(options.label or "")
    keys = [key(name) for name in classes]
    weights: dict[int, float] = {}
    for name, weight in given_weights(options.class_weight).items():
        wanted = key(name) if key(name) in keys else key(tidy(name))
        if wanted in keys:
            position = keys.index(wanted)
            if position in weights:
                raise InputError(f"⟦class_weight⟧ names {quoted(classes[position])} twice.")
            weights[position] = weight
        elif of_all_rows:
            raise InputError(f"⟦class_weight⟧ names {quoted(name)}, and the classes are {listed(classes)}.")
    return tuple(weights.get(position, 1.0) for position in range(len(classes)))


def as_a_sentence(setting: str) -> str:
    """Say how the classes were weighted, for a paragraph on methods."""
    weights = given_weights(setting)
    if not weights:
        return "Each class was weighted by the inverse of its frequency over all sites."
    clauses = ", ".join(f"{weight:g} for {name}" for name, weight in weights.items())
    return f"The classes had fixed weights: {clauses}, and 1 for any other."
