"""Table 1 and its survival curves, as a section of the report."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

from dsml_flower.analyses.describe.report import curves, weighting_words, words
from dsml_flower.analyses.describe.report.contents import Comparison, Statistic, Survival, Weighting
from dsml_flower.report.blocks import Block, Sentences, in_parts
from dsml_flower.report.contents import Report
from dsml_flower.report.framing import Framing
from dsml_flower.report.section import Place, Section
from dsml_flower.report.spreadsheets import csv_bytes


class TableOne(Section, name="describe.TableOne"):
    """The patients' characteristics by group. Every figure is over all sites, so every site may see it."""

    by: str | None
    groups: list[str]  # The first is that of all rows.
    table1: list[Statistic]
    survival: list[Survival]
    comparison: Comparison | None = None
    drawn: list[Survival] = field(default_factory=list)  # the curves at the plot's times
    weighting: Weighting | None = None

    is_the_result = True
    replaces_keys = ("groups",)

    def json(self) -> dict[str, Any]:
        keys = super().json()
        keys["survival"] = list(map(curves.as_keys, self.survival))
        del keys["comparison"], keys["drawn"]
        if self.comparison is not None:
            keys["log_rank"] = self.comparison.test
            keys["log_rank_note"] = curves.log_rank(self.comparison)
        return {name: value for name, value in keys.items() if value is not None}

    def files(self, report: Report) -> dict[str, bytes]:
        return {"table1.csv": csv_bytes(self.spreadsheet())}

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        grid = words.table(self.table1, self.groups)
        footnote = words.FOOTNOTE
        if not verbose:
            grid, footnote = words.shortened(words.narrowed(grid))
        yield from in_parts(grid, footnote=footnote)
        if self.weighting is not None:
            yield Sentences([weighting_words.footnote(self.weighting)])
        if self.survival:
            yield from in_parts(curves.table_for_screen(self.survival), curves.title(self.survival))
        if self.survival and self.weighting is not None:
            yield Sentences([weighting_words.of_curves(self.weighting)])
        if self.comparison is not None:
            yield Sentences([curves.log_rank(self.comparison)])

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render

        if place is not Place.RESULT:
            return ""
        return render(
            "description.html.jinja",
            __package__,
            report=report,
            section=self,
            description=words,
            survival=curves,
            weights=weighting_words,
        )

    def methods_sentences(self, report: Report) -> list[str]:
        if self.weighting is None:
            return []
        has_a_test = self.comparison is not None and self.comparison.test is not None
        return weighting_words.methods_sentences(self.weighting, bool(self.survival), has_a_test)

    def shared_with(self, site: str) -> Section:
        return self

    def reframe(self, report: Report, framing: Framing) -> Framing:
        title = "Table 1" if self.weighting is None else "Weighted Table 1"
        return Framing(title, "Described", f"{__package__}:repeat.html.jinja", steps_shown_if_zero=())

    def overall_count(self, statistic: str) -> int | None:
        """Return the rows that were `followed`, or their `events`. None is withheld."""
        by_statistic = {line.statistic: line.values[0] for line in self.table1}
        count = by_statistic.get(statistic)  # type: ignore[call-overload]
        return None if count is None else int(count)

    def spreadsheet(self, as_numbers: bool = False) -> list[list[Any]]:
        """Return the header and the rows of table1.csv. `as_numbers` leaves a withheld cell empty."""
        compares_groups = len(self.groups) > 2  # All rows, and two groups or more.
        header = ["characteristic", "statistic", *self.groups]
        if compares_groups:
            header.append("smd")
        rows: list[list[Any]] = [header]
        for line in self.table1:
            name = line.column or "all"
            if line.level is not None:
                name += f"={line.level}"
            row: list[Any] = [name, line.statistic]
            row += [_spreadsheet_cell(line, group, as_numbers) for group in range(len(line.values))]
            if compares_groups:
                row.append(line.smd)
            rows.append(row)
        if self.weighting is not None and not as_numbers:
            rows.append([weighting_words.title(self.weighting), "weighting", *[None] * (len(header) - 2)])
        return rows


def _spreadsheet_cell(line: Statistic, group: int, as_numbers: bool) -> str | float | None:
    """Return a group's value or, if it is withheld, its range or the word for that."""
    ends = line.ranges[group] if line.ranges else None
    if ends is not None and not as_numbers:
        return f"{ends.low} to {ends.high}"
    if line.withheld[group]:
        return None if as_numbers else words.WITHHELD
    return line.values[group]
