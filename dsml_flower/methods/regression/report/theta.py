"""The theta of a negative binomial fit, as a section of the report."""

from collections.abc import Iterable
from typing import Self

from dsml_flower.report.blocks import Block, Sentences
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import significant
from dsml_flower.report.section import Place, Section


class ThetaSection(Section, name="regression.Theta"):
    theta: float | None  # None is infinite.
    theta_std_error: float | None  # None also under the lasso, which gives no standard errors.

    place = Place.RESULT

    def blocks(self, report: Report) -> Iterable[Block]:
        if self.theta is None:
            yield Sentences(["Theta is infinite: the counts vary no more than Poisson's do, so this is Poisson's fit."])
            return
        error = f" (std error {significant(self.theta_std_error)})" if self.theta_std_error else ""
        yield Sentences([f"Theta is {significant(self.theta)}{error}. The variance is mean + mean² / theta."])

    def methods_sentences(self, report: Report) -> list[str]:
        sentence = "We took a count's variance to be μ + μ²/θ for a mean of μ, and estimated θ with the coefficients."
        if self.theta is None:
            return [sentence, "The counts showed no overdispersion, so the model reduced to Poisson's."]
        return [sentence]

    def shared_with(self, site: str) -> Self:
        return self
