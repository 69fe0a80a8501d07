"""The notation of `--bounds COL=LOW:HIGH`, and the checks of `--epsilon` and `--delta`."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import column_key, tidy

DEFAULT_DELTA = 1e-6
MIN_EPSILON = 0.001
MAX_EPSILON = 1000.0
MIN_DELTA = 1e-30
MAX_DELTA = 0.01
LARGEST_BOUND = 1e30  # A product of several such numbers still fits a float.
_MIN_RELATIVE_WIDTH = 1e-9  # Between closer bounds, rounding would decide the scaled values.
_MIN_WIDTH = 1e-30

# A bare name ends at the first equals sign, so it may hold a comma or a colon.
_PAIR = re.compile(r'\s*(?:"(?P<quoted>[^"]+)"\s*|(?P<bare>[^"=]+))=(?P<low>[^:,=]+):(?P<high>[^:,=]+)(?:,|$)')


class Bounds(NamedTuple):
    low: float
    high: float

    @property
    def centre(self) -> float:
        return (self.low + self.high) / 2

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    @property
    def are_apart(self) -> bool:
        """Whether the values between them can be scaled."""
        size = max(abs(self.low), abs(self.high))
        return self.high - self.low > max(_MIN_RELATIVE_WIDTH * size, _MIN_WIDTH)

    def __str__(self) -> str:
        return f"{self.low:.12g}:{self.high:.12g}"


def check_privacy_settings(
    epsilon: float | None, delta: float | None, bounds: tuple[str, ...], of_a_saved_model: bool
) -> None:
    """Refuse a bad value. An exact study may score a saved private model, whose bounds it then has."""
    if epsilon is None:
        if bounds and not of_a_saved_model:
            raise InputError("⟦bounds⟧ is for a study with differential privacy, so it needs ⟦epsilon⟧.")
        if delta is not None:
            raise InputError("⟦delta⟧ is for a study with differential privacy, so it needs ⟦epsilon⟧.")
    elif not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise InputError(
            f"⟦epsilon⟧ takes a number from {MIN_EPSILON:g} to {MAX_EPSILON:g}, such as 1. Less adds more noise."
        )
    if delta is not None and not MIN_DELTA <= delta <= MAX_DELTA:
        raise InputError(
            f"⟦delta⟧ takes a number from {MIN_DELTA:g} to {MAX_DELTA:g}, such as 1e-6. It should be well below 1 "
            "over the number of patients."
        )
    parse_bounds(bounds)


@lru_cache(maxsize=64)
def parse_bounds(entries: tuple[str, ...]) -> dict[str, Bounds]:
    """Return the bounds of each column, by its name as the study spells it."""
    stated: dict[str, Bounds] = {}
    keys = set()
    for entry in entries:
        for column, bounds in _parse(entry):
            if column_key(column) in keys:
                raise InputError(f"⟦bounds⟧ names {quoted(column)} twice.")
            keys.add(column_key(column))
            stated[column] = bounds
    return stated


@lru_cache(maxsize=64)
def bounds_by_key(entries: tuple[str, ...]) -> dict[str, Bounds]:
    return {column_key(column): bounds for column, bounds in parse_bounds(entries).items()}


def _parse(entry: str) -> list[tuple[str, Bounds]]:
    """Return the columns and the bounds of one entry, which may list several."""
    pairs: list[tuple[str, Bounds]] = []
    position = 0
    while position < len(entry) or not pairs:
        pair = _PAIR.match(entry, position)
        column = tidy(pair["quoted"] or pair["bare"]) if pair else ""
        if pair is None or not column:
            raise InputError(
                f"⟦bounds⟧ takes COL=LOW:HIGH, as in age=18:100,change=-2.5:2.5, not {quoted(entry[position:])}."
            )
        pairs.append((column, _checked(column, pair["low"], pair["high"])))
        position = pair.end()
    return pairs


def _checked(column: str, low: str, high: str) -> Bounds:
    bounds = Bounds(_number(low), _number(high))
    if not all(abs(bound) <= LARGEST_BOUND for bound in bounds):
        raise InputError(
            f"⟦bounds⟧ needs two finite numbers for {quoted(column)}, of at most {LARGEST_BOUND:g} in size, not "
            f"{quoted(f'{low}:{high}')}."
        )
    if not bounds.are_apart:
        raise InputError(f"⟦bounds⟧ gives {quoted(column)} {bounds}. The lower bound must be clearly below the upper.")
    return bounds


def _number(text: str) -> float:
    try:
        return float(text.replace("\u2212", "-"))
    except ValueError:
        return math.nan


def as_bounds_entries(stated: Mapping[Any, Any]) -> list[str]:
    """Return the entries for a mapping in Python or a table in a study.toml. A text is taken as the flag takes it."""
    entries = []
    for column, bounds in stated.items():
        name = f'"{column}"' if "=" in str(column) else str(column)
        if isinstance(bounds, str):
            entries.append(f"{name}={bounds}")
            continue
        ends = list(bounds) if isinstance(bounds, Iterable) and not isinstance(bounds, Mapping | set) else []
        if len(ends) != 2:
            raise InputError(f"⟦bounds⟧ needs a lower and an upper bound for {quoted(str(column))}, as in [18, 100].")
        entries.append(f"{name}={ends[0]}:{ends[1]}")
    return entries
