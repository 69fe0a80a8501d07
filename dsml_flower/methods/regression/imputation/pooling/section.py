"""What a report says of the pooling: each line's missing information, and how held-back rows were scored."""

from collections.abc import Iterator
from typing import Any, Self

from dsml_flower.methods.regression.proportional_hazards.section import ProportionalHazardsSection
from dsml_flower.methods.regression.proportional_odds.section import ProportionalOddsSection
from dsml_flower.methods.regression.report.coefficient_tables import is_intercept
from dsml_flower.methods.regression.report.contents import Coefficient
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report.blocks import Block, Heading, Sentences, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Section
from dsml_flower.support.notices import Notice

_MEANING = (
    "FMI is the fraction of missing information: the share of an estimate's variance that is due to the missing "
    "values. The Monte Carlo error is how far other imputations would move the estimate, as a share of its standard "
    "error."
)


class PoolingSection(Section, name="regression.Pooling"):
    """The figures of each line are in the table of estimates."""

    imputations: int
    imputations_in_a_fold: int

    def json(self) -> dict[str, Any]:
        return {}

    def shared_with(self, site: str) -> Self:
        return self

    def blocks(self, report: Report) -> Iterator[Block]:
        lines = _pooled_lines(report)
        if lines:
            yield Heading("Missing information")
            rows = [_row(line, has_many_classes=len(report.classes) > 2) for line in lines]
            yield Table(["term", "FMI", "df", "Monte Carlo error"], rows, footnote=f"{self._pooled()} {_MEANING}")

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        fractions = [line.fmi or 0.0 for line in _pooled_lines(report)]
        if verbose:
            yield from self.blocks(report)
        elif fractions:
            yield Sentences(
                [f"{self._pooled()} The fraction of missing information (FMI) is up to {max(fractions):.2f}."]
            )

    def _pooled(self) -> str:
        return f"{self.imputations} imputations, pooled by Rubin's rules."

    def methods_sentences(self, report: Report) -> list[str]:
        sentences = []
        if report.section(ProportionalHazardsSection) or report.section(ProportionalOddsSection):
            sentences.append(
                "The tests of that assumption were pooled over the imputations by the rule D2 (Li, Meng, Raghunathan "
                "and Rubin)."
            )
        if report.validation is not None or report.tuning is not None:
            sentences.append(
                f"For validation, each training set was imputed {self.imputations_in_a_fold} times from its own "
                "records alone, and the coefficients were averaged."
            )
        if report.validation is not None or report.test is not None:
            sentences.append(
                "The records that were scored were not imputed by chained equations, which would use their outcome: "
                "a missing value took one fixed value from the training records, as it does in prediction."
            )
        return sentences

    def notes_on_validation(self, report: Report) -> list[Notice]:
        return [
            Notice.general(
                "Each validated model imputed from its own training rows. The held-back rows were scored as predict "
                "would score them, with one fixed value in each gap and no use of their outcome."
            )
        ]


def _pooled_lines(report: Report) -> list[Coefficient]:
    section = report.section(EstimatesSection)
    lines = section.estimates.coefficients if section else []
    return [line for line in lines if line.fmi is not None and not is_intercept(line)]


def _row(line: Coefficient, has_many_classes: bool) -> list[str]:
    name = f"{line.term}, for {line.outcome}" if has_many_classes and line.outcome else line.term
    relative_error = (line.monte_carlo_error or 0.0) / (line.std_error or 1.0)
    return [name, f"{line.fmi:.2f}", f"{line.df:,.0f}", f"{relative_error:.0%}"]
