"""One agreed column: a number with its mean and scale, or a category with its levels.

A slot is one of a category's one-hot columns, and a gap is a missing value.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, FiniteFloat

from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.limits import MAX_LEVELS

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"
Positive = Annotated[FiniteFloat, Field(gt=0)]


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A number, standardised; or, where there are `levels`, a category, one-hot and not scaled."""

    name: str
    mean: FiniteFloat = 0.0
    scale: Positive = 1.0
    levels: Annotated[tuple[str, ...], Field(max_length=MAX_LEVELS)] | None = None
    other_level: bool = False  # for the categories that no site's policy would name
    missing_level: bool = False
    stand_in: str | None = None  # the level that a value or a gap counts as, if it has no column of its own
    constant: bool = False  # in the training rows, but for rounding noise
    codes: tuple[int, ...] = ()  # all the values of a number that had only a few small whole ones
    source: Expression | None = None  # how it is computed, unless it is the column of its name
    bounds: tuple[FiniteFloat, FiniteFloat] | None = None  # in a private study, to which a number is clipped
    had_gaps: bool = field(default=False, compare=False)  # in the training rows, and of more than a few patients

    @property
    def columns(self) -> list[str]:
        """The file's columns that the feature is made of."""
        return [self.name] if self.source is None else self.source.columns()

    @property
    def expects_gaps(self) -> bool:
        """Whether the training rows are known to have had gaps in this column."""
        return self.had_gaps or self.missing_level

    @property
    def slots(self) -> list[str]:
        """The name of each one-hot column."""
        slots = list(self.levels or ())
        if self.other_level:
            slots.append(OTHER_LEVEL)
        if self.missing_level:
            slots.append(MISSING_LEVEL)
        return slots

    @property
    def unknown_slot(self) -> int:
        """The one-hot column of a value that is none of the levels, or -1 for no column."""
        return len(self.levels or ()) if self.other_level else self._stand_in_slot

    @property
    def gap_slot(self) -> int:
        """The one-hot column of a missing value, or -1 for no column."""
        return self.width - 1 if self.missing_level else self._stand_in_slot

    @property
    def _stand_in_slot(self) -> int:
        return -1 if self.stand_in is None else self.slots.index(self.stand_in)

    def __post_init__(self) -> None:
        if self.stand_in is not None and self.stand_in not in (self.levels or ()):
            raise ValueError("a feature's stand-in is none of its levels")
        if self.bounds is not None and (self.levels is not None or self.bounds[0] >= self.bounds[1]):
            raise ValueError("a feature's bounds are no range of numbers")

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.slots)
