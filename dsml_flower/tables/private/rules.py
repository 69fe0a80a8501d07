"""How one column's text is read in a private study. It follows from the settings and the file's header alone."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dsml_flower.tables.names import folded_key
from dsml_flower.tables.private.settings import Bounds
from dsml_flower.tables.typing import numbers

TRUTH_VALUES = {"true": "1", "false": "0"}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")  # It can be read in one way only.
_OTHER_MARK = {".": ",", ",": "."}
_FAR_BELOW = 4  # A number that is so many times nearer to 0 than its bounds are is no mere outlier.


@dataclass(frozen=True, kw_only=True)
class Rules:
    missing: frozenset[str]  # the spellings of a missing value
    bounds: Bounds | None = None
    decimal: str | None = None  # the mark that the owner states; a number with the other is then unreadable
    commas_separate: bool = False  # so the comma of 1,234 more likely groups thousands
    point_in_doubt: bool = False  # 1.234 may as well be a whole number
    is_distinct: bool = False  # Case and a final dot tell levels apart.
    ignores_leading_zeros: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)  # the value label of each code

    def key(self, text: str) -> str:
        """Return what two spellings must share to be one level."""
        return text if self.is_distinct else folded_key(text)

    def number(self, text: str) -> float:
        """Return the number that a text spells, or NaN."""
        if self.decimal != "," and _PLAIN_NUMBER.fullmatch(text):
            return float(text)
        readings = self._readings(text)
        if not readings:
            return float(TRUTH_VALUES.get(text.casefold(), math.nan))
        return readings[self.mark_in_doubt(text, readings) or next(iter(readings))]

    def mark_in_doubt(self, text: str, readings: Mapping[str, float] | None = None) -> str | None:
        """Return the decimal mark by which a number such as 1,234 is read, or None if there is but one reading."""
        readings = readings or self._readings(text)
        if len(set(readings.values())) < 2:
            return None
        mark = "," if "," in text else "."
        groups_thousands = self._groups_thousands(mark, fraction=readings[mark], whole=readings[_OTHER_MARK[mark]])
        return _OTHER_MARK[mark] if groups_thousands else mark

    def _readings(self, text: str) -> dict[str, float]:
        """Return the text's number under each decimal mark that makes one of it."""
        readings = {mark: numbers.parse(text, mark) for mark in self.decimal or ".,"}
        return {mark: number for mark, number in readings.items() if number is not None}

    def _groups_thousands(self, mark: str, fraction: float, whole: float) -> bool:
        """Return whether to read the whole number. It must lie within the bounds, and be the likelier."""
        low, high = self.bounds or (-math.inf, math.inf)
        if not low <= whole <= high or (mark == "." and not self.point_in_doubt):
            return False
        distance_from_zero = max(low, -high, 0)
        return (mark == "," and self.commas_separate) or _FAR_BELOW * abs(fraction) < distance_from_zero
