"""A private Table 1, as a section of the report."""

from collections.abc import Iterator
from dataclasses import field

from dsml_flower.analyses.describe.private.lines import MAX_NOISE_IN_AN_SMD
from dsml_flower.analyses.describe.private.noisy import Z_95
from dsml_flower.analyses.describe.report import words
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.report.blocks import Block, Sentences, Table, in_parts
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid
from dsml_flower.report.section import Place

_FOOTNOTE = (
    "A patient with several rows counts once, as the mean of those rows. A percentage is of the patients with a value. "
    "Missing values and unlisted levels are taken for none unless they stand out from the noise, and so are patients "
    "in none of the groups. The SD and the quartiles are approximate, and the SD of a skewed number "
    "may be well off."
)
_ON_DIFFERENCES = (
    "SMD is the standardised difference between the stated groups; with more than two, its mean over all pairs. It is "
    f"left out where noise alone would make it more than about {MAX_NOISE_IN_AN_SMD:g}. No test is made."
)


class PrivateTableOne(TableOne, name="describe.PrivateTableOne"):
    """It has `patients` in the place of `rows`, and the further lines `ci_low`, `ci_high` and `noise_sd`."""

    windows: dict[str, tuple[float, float]] = field(default_factory=dict)  # in which each number was summed

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        grid = self._grid()
        footnote = self._footnote()
        if not verbose:
            grid, footnote = words.shortened(words.narrowed(grid))
        yield from in_parts(grid, footnote=footnote)
        yield Sentences([self._on_noise()])

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render_blocks

        if place is not Place.RESULT:
            return ""
        return render_blocks([Table.of(self._grid(), footnote=f"{self._on_noise()} {self._footnote()}")])

    def methods_sentences(self, report: Report) -> list[str]:
        return [
            "Each patient counted once, as the mean of their records.",
            "Means and percentages are ratios of noisy sums, with Fieller's 95% intervals, which allow for both "
            "sampling and noise. Quartiles were read from noisy histograms.",
        ]

    def _grid(self) -> Grid:
        grid = words.table([line for line in self.table1 if line.statistic != "noise_sd"], self.groups)
        has_empty_differences = len(grid.header) > 1 + len(self.groups) and not self._has_differences()
        return grid.with_columns(range(len(grid.header) - 1)) if has_empty_differences else grid

    def _has_differences(self) -> bool:
        return any(line.smd is not None for line in self.table1)

    def _on_noise(self) -> str:
        largest = max(line.values[0] or 0 for line in self.table1 if line.statistic == "noise_sd")
        margin = max(round(Z_95 * largest), 1)
        return (
            f"Every figure has noise, which the intervals allow for. A count may be off by about {margin:,}. A figure "
            "that the noise swamps is left out."
        )

    def _footnote(self) -> str:
        return f"{_FOOTNOTE} {_ON_DIFFERENCES}" if len(self.groups) > 2 else _FOOTNOTE
