"""The part of a private study's page and methods paragraph that states its guarantee."""

from collections.abc import Iterator
from typing import Any

from dsml_flower.report import privacy
from dsml_flower.report.blocks import Block, Heading, Paragraph
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section


class Guarantee(Section, name="privacy.Guarantee"):
    """Its figures are in `Report.privacy`, since the rest of the report needs them too."""

    place = Place.TRAINING

    def blocks(self, report: Report) -> Iterator[Block]:
        assert report.privacy is not None
        yield Heading("Differential privacy")
        yield Paragraph(privacy.mechanism(report.privacy))
        yield from map(Paragraph, privacy.LIMITS)

    def summary(self, report: Report, verbose: bool, room: int) -> list[Block]:
        """Every summary of a private study ends with the guarantee."""
        return []

    def json(self) -> dict[str, Any]:
        return {}

    def shared_with(self, site: str) -> "Guarantee":
        return self

    def methods_sentences(self, report: Report) -> list[str]:
        assert report.privacy is not None
        return privacy.methods(report.privacy)
