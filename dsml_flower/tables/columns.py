"""One column of cells to one typed column. Text is examined once for each different spelling, not for each cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables import numbers
from dsml_flower.tables.names import level_key, tidy
from dsml_flower.tables.table import Column
from dsml_flower.text import quoted


def spelling(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(value) < 1e16:
        return str(int(value))
    return tidy(str(value))


@dataclass
class Cells:
    name: str
    series: pd.Series
    missing: frozenset[str]  # the spellings of a missing value
    place: Callable[[int], str]

    @property
    def stored_as_numbers(self) -> bool:
        return self.series.dtype.kind in "iuf"

    @cached_property
    def text(self) -> Column:
        """The cells as they are spelled."""
        try:
            codes, found = pd.factorize(self.series)
        except TypeError:
            raise self.refusal("holds lists or records, not single values. Leave it out with --drop.") from None
        absent = {level_key(value) for value in self.missing}
        levels: dict[str, int] = {}
        spellings = map(spelling, np.asarray(found, dtype=object))
        recode = [-1 if level_key(cell) in absent else levels.setdefault(cell, len(levels)) for cell in spellings]
        return Column(np.array([*recode, -1], np.int32)[codes], tuple(levels))

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.text.levels or ()

    def share(self, test: Callable[[str], object]) -> float:
        """The share of the present cells that pass."""
        counts = self.text.counts()
        return sum(count for cell, count in counts.items() if test(cell)) / max(sum(counts.values()), 1)

    def marks_shown(self) -> set[str]:
        return set() if self.stored_as_numbers or self.share(numbers.is_number) < 1 else numbers.marks_shown(self.spellings)

    def as_levels(self, marks: frozenset[str]) -> Column:
        if marks != {","} or not all(map(numbers.is_number, self.spellings)):
            return self.text
        levels: dict[str, int] = {}
        recode = [levels.setdefault(cell.replace(",", "."), len(levels)) for cell in self.spellings]
        return Column(np.array([*recode, -1], np.int32)[self.text.values], tuple(levels))

    def as_numbers(self, marks: frozenset[str]) -> Column:
        """`marks` are the decimal marks that the whole file shows."""
        if self.stored_as_numbers:
            values = self.series.to_numpy(np.float64, na_value=np.nan)
        else:
            values = np.array([*self._parse(marks), np.nan])[self.text.values]
        codes = [numbers.parse(value, "." if "," not in value else ",") for value in self.missing]
        if codes := [code for code in codes if code is not None]:
            values = np.where(np.isin(values, codes), np.nan, values)
        if len(values) and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > 1e150:  # its square would overflow
            raise self.refusal(
                f"has an infinite or absurdly large value on {self.where(np.abs(values) > 1e150)}. Correct it, "
                "or declare it with --missing (as in --missing inf)."
            )
        return Column(values)

    def _parse(self, marks: frozenset[str]) -> list[float | None]:
        own = numbers.marks_shown(self.spellings)
        known = marks if len(marks) == 1 and not own - marks else own
        if len(own) > 1 or len(known) != 1:
            doubtful = [cell for cell in self.spellings if "," in cell and numbers.is_number(cell)]
            doubtful += [cell for cell in self.spellings if "." in cell and len(marks) > 1 and numbers.is_number(cell)]
            if doubtful:
                raise self.refusal_of(
                    doubtful[0],
                    "has a number on {place} whose decimal mark the file does not settle. Use --decimal comma or "
                    "--decimal point, or correct the cell if the column mixes both.",
                )
        mark = next(iter(known)) if len(known) == 1 else "."
        values = [numbers.parse(cell, mark) for cell in self.spellings]
        if None in values:
            raise self.refusal_of(
                self.spellings[values.index(None)],
                "holds numbers, but the cell on {place} is not a plain number. Correct it, declare it with "
                "--missing, or use --categorical if the column holds codes.",
            )
        return values

    def where(self, flags: np.ndarray) -> str:
        return self.place(int(self.series.index[np.argmax(flags)]))

    def refusal(self, predicate: str, private: str = "") -> InputError:
        return InputError(f"column {quoted(self.name)} {predicate}", private)

    def refusal_of(self, cell: str, predicate: str) -> InputError:
        place = self.where(self.text.values == self.spellings.index(cell))
        return self.refusal(predicate.format(place=place), f"The cell is {quoted(cell)}.")
