"""What a report says of the pooling: each line's missing information, and how held-back rows were scored."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from dsml_flower.report.blocks import Block, Heading, Sentences, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Section
from dsml_flower.support.notices import Notice

POOLED_BY_D2 = "and pooled the tests over the imputations by the rule D2 (Li, Meng, Raghunathan and Rubin)"
_MEANING = (
    "FMI is the fraction of missing information: the share of an estimate's variance that is due to the missing "
    "values. The Monte Carlo error is how far other imputations would move the estimate, as a share of its standard "
    "error."
)


class MissingInformation(NamedTuple):
    line: str  # of the table of estimates
    fmi: float
    df: float
    relative_error: float  # the Monte Carlo error over the standard error


class PoolingSection(Section, name="regression.Pooling"):
    """report.json has each line's figures among its `coefficients`."""

    imputations: int
    imputations_in_a_fold: int
    lines: list[MissingInformation]  # without the intercepts

    def json(self) -> dict[str, Any]:
        return {}

    def shared_with(self, site: str) -> Self:
        return self

    def blocks(self, report: Report) -> Iterator[Block]:
        if self.lines:
            yield Heading("Missing information")
            rows = [[name, f"{fmi:.2f}", f"{df:,.0f}", f"{error:.0%}"] for name, fmi, df, error in self.lines]
            yield Table(["term", "FMI", "df", "Monte Carlo error"], rows, footnote=f"{self._pooled()} {_MEANING}")

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        fractions = [line.fmi for line in self.lines]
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
        if report.validation is not None or report.tuning is not None:
            sentences.append(
                f"For validation, each training set was imputed {self.imputations_in_a_fold} times from its own "
                "records alone, and the coefficients were averaged."
            )
        if report.validation is not None or report.test is not None:
            sentences.append(
                "The records that were scored were not imputed by chained equations, which would use their outcome: "
                "a missing number took its mean in the training records, and a missing category the mean effect of its "
                "levels, as in prediction."
            )
        return sentences

    def approximations(self, report: Report) -> list[str]:
        return ["the imputation"]

    def notes_on_validation(self, report: Report) -> list[Notice]:
        return [
            Notice.general(
                "Each validated model imputed from its own training rows. The held-back rows were scored as predict "
                "would score them, with an average in each gap and no use of their outcome."
            )
        ]
