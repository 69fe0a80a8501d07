"""A part of a report that a method or an analysis owns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from dsml_flower.report.register import register_section
from dsml_flower.support.notices import Notice

if TYPE_CHECKING:
    from dsml_flower.report.blocks import Block
    from dsml_flower.report.contents import Report
    from dsml_flower.report.framing import Framing


class Place(Enum):
    """Where on the page a section stands, from the top."""

    RESULT = auto()  # under the headlines
    DETAILS = auto()  # after the warnings, and before the scores
    METHOD = auto()  # after the scores and the sites' classes
    TRAINING = auto()  # before what left each site


@dataclass_transform(frozen_default=True)
class Section:
    """A part of a report. A subclass is a frozen dataclass, and most need only their fields and `blocks`:

        class Spread(Section, name="mine.Spread"):
            sd_by_column: dict[str, float]

            def blocks(self, report):
                yield Table(["column", "SD"], list(self.sd_by_column.items()), title="Spread")

    A method returns it in `Fit(predictor, sections=[...])`. Its fields become keys of report.json. It stays with the
    coordinator unless it has a `shared_with`. To travel, its fields must be of types that JSON can hold.
    """

    wire_name: ClassVar[str]
    place: ClassVar[Place] = Place.DETAILS
    is_the_result: ClassVar[bool] = False  # A study with this section needs no scores to be of use.
    is_scored_unasked: ClassVar[bool] = False  # A study with this section lacks scores only if it could get none.
    keys_come_first: ClassVar[bool] = False  # In report.json, its keys stand before the study's and not after.
    replaces_keys: ClassVar[tuple[str, ...]] = ()  # It cannot replace any other of the study's keys.

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)
        cls.wire_name = name or f"{cls.__module__}.{cls.__qualname__}"
        register_section(cls.wire_name, cls)

    # What it shows.

    def blocks(self, report: Report) -> Iterable[Block]:
        """Return its headings, paragraphs, tables and charts, for the terminal, a notebook and the page."""
        return ()

    def headlines(self, report: Report) -> list[str]:
        """Return the sentences that it adds to the top of every view."""
        return []

    def json(self) -> dict[str, Any]:
        """Return its keys of report.json. The values may hold named tuples, dataclasses and arrays."""
        return {member.name: getattr(self, member.name) for member in fields(self)}  # type: ignore[arg-type]

    def files(self, report: Report) -> dict[str, bytes]:
        """Return the files that are saved beside report.json, by name."""
        return {}

    # Who may see it.

    def shared_with(self, site: str) -> Section | None:
        """Return what a consortium's `site` may see of it, which must show nothing of another site alone."""
        return None

    # For a section whose views differ from one another.

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        """Return its blocks for the terminal and a notebook. Unless `verbose`, it should keep to `room` lines."""
        return self.blocks(report)

    def html(self, report: Report, place: Place) -> str:
        """Return its part of the page at this place. Text is escaped unless it is `Markup`, as `page.render`'s is."""
        from dsml_flower.report.page import render_blocks

        return render_blocks(self.blocks(report)) if place is self.place else ""

    # For a section that bears on the rest of the report.

    def reframe(self, report: Report, framing: Framing) -> Framing:
        """Return the title and the other words that say what kind of study this was."""
        return framing

    def learnt_despite_masking(self, report: Report) -> list[str]:
        """Return what the coordinator of a masked study learnt about each site alone, to make this section."""
        return []

    def methods_sentences(self, report: Report) -> list[str]:
        """Return what a paper's methods must say of it. A regression's methods paragraph takes these in."""
        return []

    def approximations(self, report: Report) -> list[str]:
        """Return a phrase, such as "the baseline hazard", for each result that only nears a pooled analysis's."""
        return []

    def notes_on_validation(self, report: Report) -> Sequence[Notice | str]:
        """Return the notes that only the held-back scores can justify."""
        return []
