"""A fitted propensity score: its recipe, and what the report says of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from dsml_flower.methods.regression.propensity.contents import MAX_DIFFERENCE, Diagnostics
from dsml_flower.methods.regression.propensity.section import Errors, PropensitySection
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.weighting import Treatment, Weighting

_MANY_BEYOND = 0.01  # of the estimand's patients
_FEW_EFFECTIVE = 0.1  # of a group's patients


@dataclass(frozen=True)
class Weighed:
    recipe: Weighting
    diagnostics: Diagnostics
    errors: Errors | None = None  # of the weighted model, if there is one
    imputations: int = 1  # over which the diagnostics are averaged

    @property
    def treatment(self) -> Treatment:
        return self.recipe.treatment

    @property
    def section(self) -> PropensitySection:
        return PropensitySection(
            formula=self.recipe.study.options.propensity or "",
            estimand=self.recipe.estimand,
            treatment=self.treatment,
            has_site=self.recipe.score.has_site,
            errors=self.errors,
            imputations=self.imputations,
            balance=self.diagnostics.balance,
            groups=self.diagnostics.groups,
            overlap=self.diagnostics.overlap,
            coefficients=self.diagnostics.coefficients,
        )

    @property
    def notes(self) -> list[Notice]:
        notes = []
        own_weights = self.recipe.study.options.weights
        if own_weights is not None:
            notes.append(
                f"{quoted(own_weights)} is taken for sampling weights. The score is fitted under them, and its own "
                "weights multiply them."
            )
        withheld = [line.term for line in self.diagnostics.balance if line.after is None]
        if withheld:
            notes.append(
                f"The balance of {listed(withheld, 10)} is withheld: it would show a few patients of one group, alone "
                "or by difference from other figures (min-group-rows)."
            )
        return list(map(Notice.general, notes))

    @property
    def warnings(self) -> list[Notice]:
        return list(map(Notice.general, self._warnings()))

    def _warnings(self) -> Iterator[str]:
        diagnostics = self.diagnostics
        or_overlap = "" if self.recipe.estimand == "ato" else ", or use ⟦estimand=ato⟧"
        unbalanced = [line.term for line in diagnostics.balance if line.is_unbalanced]
        if unbalanced:
            yield (
                f"After weighting, the groups still differ by over {MAX_DIFFERENCE} standard deviations in "
                f"{listed(unbalanced, 10)}. Add splines or interactions to ⟦propensity⟧{or_overlap}."
            )
        if diagnostics.differs_by_site:
            yield (
                f"The sites differ much in whom they give {quoted(self.treatment.column)}, and the score ignores that. "
                "If their outcomes differ too, the result is confounded. Add + site to ⟦propensity⟧."
            )
        if diagnostics.beyond_overlap > _MANY_BEYOND:
            yield (
                f"Over {_MANY_BEYOND:.0%} of the patients whom the estimate is for have hardly any counterpart in the "
                f"other group. Leave them out with ⟦where⟧{or_overlap}."
            )
        for group in diagnostics.groups:
            if group.effective_patients < _FEW_EFFECTIVE * group.patients and self.recipe.estimand == "ate":
                yield (
                    f"Where {quoted(self.treatment.column)} is {quoted(group.level)}, a small part of the patients "
                    "carries most of the weight, so the intervals may be too narrow. Use ⟦estimand=ato⟧ or ⟦where⟧."
                )
