"""The missing values of a study that imputes them, as a section of the report."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from dsml_flower.report.blocks import Block, Sentences, Table, height
from dsml_flower.report.contents import Report
from dsml_flower.report.framing import Framing
from dsml_flower.report.section import Section
from dsml_flower.support.text import listed

_ROUNDS_TO_NONE = 0.005  # as a share


class Lacking(NamedTuple):
    """The patients who lack a value. If their number is not exact it is a lower bound, and 0 stands for a few."""

    column: str
    patients: int
    is_exact: bool
    set_aside: float  # the share of patients whose observed value each imputation replaces too


class MissingValuesSection(Section, name="regression.MissingValues"):
    columns: list[Lacking]  # the incomplete ones
    patients: int
    incomplete: int  # the patients who lack any value
    is_rounded: bool  # That number was rounded down.
    hides_sparse_gaps: bool
    counts_rows: bool = False  # Rows come in groups, and no column is known to name the patient.

    @property
    def units(self) -> str:
        return "rows" if self.counts_rows else "patients"

    def json(self) -> dict[str, Any]:
        return {
            "missing_values": {
                "patients": self.patients,
                "counts_rows": self.counts_rows,
                "incomplete": None if self.is_rounded else self.incomplete,
                "incomplete_at_least": self.incomplete,
                "columns": [
                    {
                        "column": column.column,
                        "patients": column.patients if column.is_exact else None,
                        "at_least": column.patients,
                        "set_aside": column.set_aside,
                    }
                    for column in self.columns
                ],
            }
        }

    def blocks(self, report: Report) -> Iterable[Block]:
        if not self.columns:
            return
        rows = [[column.column, self._count(column.patients, column.is_exact)] for column in self.columns]
        if len(self.columns) > 1:
            rows.append(["any of these", self._count(self.incomplete, not self.is_rounded)])
        yield Table(["column", f"{self.units} without a value"], rows, "Missing values, which were imputed")

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        blocks = list(self.blocks(report))
        if verbose or height(blocks) <= room or not blocks:
            return blocks
        return [Sentences([self._in_one_sentence()])]

    def methods_sentences(self, report: Report) -> list[str]:
        if not self.columns:
            return ["No value of a predictor was missing."]
        sentences = [self._in_one_sentence()]
        if self.hides_sparse_gaps:
            sentences.append(
                "Where few patients lacked a value, a random sample of observed values was imputed too, to protect "
                "those patients; this makes the intervals somewhat wider."
            )
        return sentences

    def reframe(self, report: Report, framing: Framing) -> Framing:
        """A flow of rows with "0 incomplete" would seem to deny this table."""
        steps = tuple(step for step in framing.steps_shown_if_zero if step != "incomplete")
        return framing._replace(steps_shown_if_zero=steps)

    def shared_with(self, site: str) -> Self:
        return self

    def _in_one_sentence(self) -> str:
        names = listed(column.column for column in self.columns)
        count = self._count(self.incomplete, not self.is_rounded)
        return f"Values of {names} were missing, for {count} of the {self.units}."

    def _count(self, patients: int, is_exact: bool) -> str:
        figures = f"{patients:,} ({patients / self.patients:.0%})"
        if patients and patients <= _ROUNDS_TO_NONE * self.patients:
            figures = f"{patients:,} (<1%)"
        if is_exact:
            return figures
        return f"at least {figures}" if patients else "a few"
