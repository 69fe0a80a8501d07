"""What a regression reports of its levels."""

from typing import NamedTuple


class LevelCount(NamedTuple):
    column: str
    level: str
    is_number: bool  # The column holds 0 and 1, and the table of estimates has one line for it.
    patients: int
    events: int | None = None  # the patients with the event, or the sum of a count
    classes: dict[str, int] | None = None  # the patients of each, if there are more than two
    withheld: bool = False  # its events or classes

    @property
    def name(self) -> str:
        return f"{self.column}={self.level}"

    def events_of(self, outcome: str | None) -> int | None:
        """Return the events, or the patients of one among several classes."""
        return self.events if self.classes is None else self.classes.get(outcome or "")


class CountsByLevel(NamedTuple):
    levels: list[LevelCount]
    rounded_to: int  # 1 unless a policy judges the total
    rounded_by_sites: bool  # Some site has rounded its part, under its own rules.
    ignores_weights: bool
    one_apart: tuple[str, ...] = ()  # The columns of which a level is an earlier study's but for one patient.

    @property
    def are_rounded(self) -> bool:
        return self.rounded_to > 1 or self.rounded_by_sites
