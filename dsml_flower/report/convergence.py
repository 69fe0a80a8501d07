"""The section of any iterative method: how some measure changed from trip to trip."""

from collections.abc import Iterator
from typing import Any

from dsml_flower.report.blocks import Block, Heading
from dsml_flower.report.charts import COLOURS, Plot, Series, axis, short_number
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section


class Convergence(Section, name="convergence"):
    """A measure after each training trip. It is of all sites together, so every site may see it."""

    measure: str
    values: list[float] | list[int]
    settled: bool

    place = Place.TRAINING
    keys_come_first = True

    def json(self) -> dict[str, Any]:
        return {"convergence": super().json()}

    def blocks(self, report: Report) -> Iterator[Block]:
        if len(self.values) < 2:
            return
        points = list(enumerate(self.values, 1))
        title = "Convergence" if self.settled else "Convergence: stopped before it settled"
        x_axis = axis("training trip", (1, len(points)), whole=True)
        y_axis = axis(self.measure, self.values, short_number)
        yield Heading("Training")
        yield Plot(title, x_axis, y_axis, [Series("", points, COLOURS[0], marks=True)])

    def summary(self, report: Report, verbose: bool, room: int) -> list[Block]:
        return []

    def shared_with(self, site: str) -> Section:
        return self
