"""The test of proportional odds, as a section of the report."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from dsml_flower.methods.regression.imputation.pooling.section import POOLED_BY_D2
from dsml_flower.report.blocks import Block, Sentences, Table, height
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import p_value, significant
from dsml_flower.report.section import Place, Section

ALL_TERMS = "global"


class OddsTest(NamedTuple):
    """The test that a term has the same odds ratios at every threshold."""

    term: str
    statistic: float
    df: int
    p_value: float


class ProportionalOddsSection(Section, name="regression.ProportionalOdds"):
    tests: list[OddsTest]  # of each term, and then of all
    is_divided: bool  # by design effects, since the standard errors are robust

    place = Place.RESULT

    def json(self) -> dict[str, Any]:
        return {"proportional_odds": self.tests}

    def blocks(self, report: Report) -> Iterable[Block]:
        rows = [[test.term, significant(test.statistic), str(test.df), p_value(test.p_value)] for test in self.tests]
        footnote = "A small p says that a term's odds ratio differs between the thresholds."
        yield Table(["term", "chi-squared", "df", "p"], rows, "Score tests of proportional odds", footnote)

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        blocks = list(self.blocks(report))
        if verbose or height(blocks) <= room:
            return blocks
        overall = self.tests[-1]
        figures = f"chi-squared {significant(overall.statistic)} on {overall.df} df, p {p_value(overall.p_value)}"
        return [Sentences([f"Score test of proportional odds: {figures}."])]

    def methods_sentences(self, report: Report) -> list[str]:
        divided = ", each divided by its terms' mean design effect where that exceeded 1" if self.is_divided else ""
        pooled = f", {POOLED_BY_D2}" if report.settings.get("impute") else ""
        return [f"We checked the assumption of proportional odds by score tests, by term and overall{divided}{pooled}."]

    def shared_with(self, site: str) -> Self:
        return self
