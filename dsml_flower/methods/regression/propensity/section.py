"""A propensity score's weights, balance and overlap, as a section of the report."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from dsml_flower.methods.regression.propensity.charts import love_plot, love_plot_page, mirrored_histogram
from dsml_flower.methods.regression.propensity.contents import MAX_DIFFERENCE, Balance, Comparison, Group, Overlap
from dsml_flower.methods.regression.report.contents import Coefficient
from dsml_flower.report.blocks import Block, Heading, Sentences, Table, height
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import p_value, significant
from dsml_flower.report.section import Place, Section
from dsml_flower.report.spreadsheets import csv_bytes
from dsml_flower.tables.weighting import Treatment

Errors = Literal["stacked", "robust"]  # The first allow for the estimated score, and the second take it as known.

_WHOLE_FROM = 1000  # A larger mean has no decimals, and no exponent.
_WHOM = {
    "ate": "all patients",
    "att": "the treated patients",
    "ato": "the patients in whom the groups overlap",
}
_WEIGHTS = {
    "ate": "1/p for the treated and 1/(1 - p) for the controls",
    "att": "1 for the treated and p/(1 - p) for the controls",
    "ato": "1 - p for the treated and p for the controls",
}
_SOURCES = {"ate": "Rosenbaum, 1987", "att": "Sato and Matsuyama, 2003", "ato": "Li, Morgan and Zaslavsky, 2018"}
_DIVISORS = {
    "ate": "the pooled SD before weighting",
    "att": "the SD of the treated",
    "ato": "the SD of all patients after weighting",
}


class PropensitySection(Section, name="regression.Propensity"):
    formula: str
    estimand: str
    treatment: Treatment
    has_site: bool  # Each site has its own intercept in the score.
    errors: Errors | None  # None in a description
    imputations: int
    balance: list[Balance]
    groups: list[Group]  # the controls, and the treated
    overlap: Overlap
    coefficients: list[Coefficient]  # of the score

    place = Place.RESULT

    def json(self) -> dict[str, Any]:
        return {"propensity": super().json()}

    def files(self, report: Report) -> dict[str, bytes]:
        header = ["term", *(f"{name}_{when}" for when in ("before", "after") for name in Comparison._fields)]
        empty = (None, None, None)
        rows = [[line.term, *(line.before or empty), *(line.after or empty)] for line in self.balance]
        return {"balance.csv": csv_bytes([header, *rows])}

    def headlines(self, report: Report) -> list[str]:
        errors = {
            "stacked": " The errors allow for the estimated score.",
            "robust": " The errors are robust, and take the score as known.",
            None: "",
        }
        return [f"Weighted by a propensity score to {_WHOM[self.estimand]} ({self.estimand}).{errors[self.errors]}"]

    def blocks(self, report: Report) -> Iterable[Block]:
        yield from self._above_the_plots()
        yield love_plot(self.balance)
        yield from self._below_the_love_plot()

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render_blocks

        if place is not self.place:
            return ""
        above, below = map(render_blocks, (self._above_the_plots(), self._below_the_love_plot()))
        return above + love_plot_page(self.balance) + below

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        blocks: list[Block] = [self._balance_table(), Sentences([self._effective_patients()])]
        if verbose:
            return [*blocks, self._coefficient_table()]
        if height(blocks) <= room:
            return blocks
        return [Sentences([self._largest_differences(), self._effective_patients()])]

    def methods_sentences(self, report: Report) -> list[str]:
        column, control, treated = self.treatment
        at_sites = ", with an intercept for each site" if self.has_site else ""
        in_each = " in each imputation" if self.imputations > 1 else ""
        averaged = ", averaged over the imputations" if self.imputations > 1 else ""
        sentences = [
            f"We estimated each patient's propensity score p, the probability of {column} = {treated} against "
            f"{control}, by logistic regression{in_each} ({self.formula}){at_sites} (Rosenbaum and Rubin, 1983).",
            f"To estimate the effect in {_WHOM[self.estimand]}, the weights were {_WEIGHTS[self.estimand]}, neither "
            f"stabilised nor truncated ({_SOURCES[self.estimand]}).",
            f"We judged balance by standardised differences{averaged}, taking over {MAX_DIFFERENCE} as imbalance "
            "(Austin and Stuart, 2015).",
        ]
        if self.errors == "stacked":
            is_survival = report.settings.get("time") is not None
            source = "Shu and others, 2021" if is_survival else "Lunceford and Davidian, 2004"
            sentences.append(
                f"The standard errors allow for the estimated score, by stacked estimating equations ({source})."
            )
        elif self.errors == "robust":
            sentences.append("The standard errors take the weights as known.")
        return sentences

    def shared_with(self, site: str) -> Self:
        return self

    def _above_the_plots(self) -> list[Block]:
        weights = f"With p for the score ({self.formula}), the weights are {_WEIGHTS[self.estimand]}."
        return [Heading("Propensity weights"), Sentences([weights, self._effective_patients()]), self._balance_table()]

    def _below_the_love_plot(self) -> list[Block]:
        return [mirrored_histogram(self.overlap, self.treatment, self.imputations > 1), self._coefficient_table()]

    def _effective_patients(self) -> str:
        control, treated = (f"{group.effective_patients:,.0f} of {group.patients:,}" for group in self.groups)
        column, _, level = self.treatment
        return f"Effective patients: {treated} treated ({column} = {level}), and {control} controls."

    def _largest_differences(self) -> str:
        shown = [(line.before, line.after) for line in self.balance if line.before and line.after]
        if not shown:
            return "The balance of the groups is withheld."
        before, after = (max(abs(part.difference or 0) for part in when) for when in zip(*shown, strict=True))
        return f"Largest standardised difference: {before:.2f} before weighting, {after:.2f} after (balance.csv)."

    def _balance_table(self) -> Table:
        header = ["term", "control", "treated", "SMD", "w. control", "w. treated", "w. SMD"]
        rows = [
            [line.term, *_cells(line.before, line.is_share), *_cells(line.after, line.is_share)]
            for line in self.balance
        ]
        footnote = f"SMD: treated less control, over {_DIVISORS[self.estimand]}."
        return Table(header, rows, "Balance, unweighted and weighted (w.)", footnote)

    def _coefficient_table(self) -> Table:
        rows = []
        for line in self.coefficients:
            if line.ratio is None or line.ci_low is None or line.ci_high is None or line.p_value is None:
                rows.append([line.term, "not estimable", "", ""])
            else:
                interval = f"{significant(line.ci_low)} to {significant(line.ci_high)}"
                rows.append([line.term, significant(line.ratio), interval, p_value(line.p_value)])
        footnote = "Each site has its own intercept, which stays there." if self.has_site else ""
        return Table(["term", "odds ratio", "95% CI", "p"], rows, "The score: odds of treatment", footnote)


def _cells(comparison: Comparison | None, is_share: bool) -> list[str]:
    if comparison is None:
        return ["withheld", "", ""]
    means = [_mean_in_words(mean, is_share) for mean in (comparison.control, comparison.treated)]
    return [*means, "" if comparison.difference is None else f"{comparison.difference:z.2f}"]


def _mean_in_words(mean: float, is_share: bool) -> str:
    if is_share:
        return f"{mean:.1%}"
    return f"{mean:,.0f}" if abs(mean) >= _WHOLE_FROM else significant(mean)
