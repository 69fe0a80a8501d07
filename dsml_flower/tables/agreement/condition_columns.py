"""What a site says of the columns that choose its rows, as they were before any row was left out."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field, FiniteFloat, NonNegativeInt

from dsml_flower.tables.limits import MAX_LEVELS


def are_answer_codes(values: Iterable[str]) -> bool:
    """Return whether the values number answers, from 0 or 1. Others, such as 4, 6 and 8, are a measurement's."""
    return any(value in ("0", "1") for value in values)


@dataclass(frozen=True, kw_only=True)
class ConditionColumn:
    """A column of the study's condition. It holds text, a few small codes, or a measurement."""

    name: str
    rows: NonNegativeInt  # that have a value
    is_text: bool = False
    values: Annotated[dict[str, NonNegativeInt | None], Field(max_length=MAX_LEVELS)] = field(default_factory=dict)
    rare_values: bool = False  # the site's policy withheld some
    codebook: dict[str, str] = field(default_factory=dict)  # a digest of each code's value label
    lacks_a_text: bool = False  # the condition names a text that is in no cell
    # Of a measurement. They are rough, so that the figures of the chosen rows cannot be subtracted from them.
    mean: FiniteFloat | None = None
    spread: Annotated[FiniteFloat, Field(ge=0)] = 0.0

    def names_only(self) -> "ConditionColumn":
        """Return the column with the names of its values, but without their counts and its moments."""
        return replace(self, values=dict.fromkeys(self.values), mean=None, spread=0.0)
