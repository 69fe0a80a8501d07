"""A mixed model's random effects, as a section of the report."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from dsml_flower.families import family_named
from dsml_flower.methods.regression.random_effects.contents import Groups, MixedModel, SiteEffect, Spread
from dsml_flower.methods.regression.report.coefficient_tables import measure
from dsml_flower.methods.regression.report.ratios import three_figures
from dsml_flower.report.blocks import Block, Heading, Paragraph, Sentences, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined
from dsml_flower.report.section import Place, Section
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.formula.random_design import RANDOM_INTERCEPT

_OWN_DF = "Tests and intervals of the fixed effects had Satterthwaite's degrees of freedom."
_POOLED_DF = "The complete-data degrees of freedom of the fixed effects were Satterthwaite's."
_ICC_SCALES = {
    "outcome": "",
    "latent": "on the latent scale, where a row's own variance is π²/3",
    "log": "on the log scale, where a row's own variance is log(1 + 1 / mean count)",
}


class RandomEffectsSection(Section, name="regression.RandomEffects"):
    family: str
    spreads: list[Spread]
    model: MixedModel

    place = Place.RESULT

    def json(self) -> dict[str, Any]:
        return {"random_effects": self.spreads, "mixed_model": self.model}

    def blocks(self, report: Report) -> Iterable[Block]:
        yield Heading("Random effects")
        yield self._table("")
        yield Paragraph(" ".join(self._findings()))
        yield Paragraph(self._meaning())
        if self.model.reml and not report.settings.get("impute"):
            yield Paragraph(
                "The log-likelihood, deviance and AIC are REML's, and compare only models with the same fixed terms."
            )
        yield from self._site_table()

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        yield self._table("Random effects")
        yield Sentences(list(self._findings()))
        if verbose:
            yield Sentences([self._meaning()])
            yield from self._site_table()
        elif self.model.site_effects:
            yield Sentences(["report.html has the sites' own predicted effects."])

    def shared_with(self, site: str) -> Section:
        """Return the section without any other site's own effects."""
        effects = self.model.site_effects
        if effects:
            effects = [effect for effect in effects if effect.site == site]
        return replace(self, model=self.model._replace(site_effects=effects))

    def learnt_despite_masking(self, report: Report) -> list[str]:
        if any(groups.column is None for groups in self.model.groups):
            return ["its means, if few sites are of its size, from the sums for the random effects"]
        if self.model.compared_within_sites:
            return ["its means, if the sites are few, from the adjustment for site"]
        return []

    def methods_sentences(self, report: Report) -> list[str]:
        model = self.model
        is_pooled = bool(report.settings.get("impute"))
        parts = [f"{self._effects_of(groups)} for each of {groups_in_words(groups)}" for groups in model.groups]
        correlated = ", with unstructured covariance" if model.correlations else ""
        sentences = [f"The model had {joined(parts)}, normally distributed{correlated}."]
        if model.approximation == "quadrature":
            sentences.append(
                f"The likelihood was integrated by adaptive Gauss-Hermite quadrature with {model.nodes} nodes."
            )
        elif model.approximation == "laplace":
            sentences.append("The likelihood was integrated by Laplace's approximation.")
        if model.sizes_banded:
            sentences.append(
                "To prevent disclosure, groups of rare sizes were put in bands with those of neighbouring sizes, and "
                "the variance of a group's intercept was multiplied by its band's mean size over its own."
            )
        if model.df is not None:
            sentences.append(_POOLED_DF if is_pooled else _OWN_DF)
        if is_pooled:
            sentences.append("The variances of the random effects were averaged over the imputations.")
        if any(spread.ci_low is not None for spread in self.spreads):
            sentences.append("The intervals of the standard deviations were from an approximate profile likelihood.")
        if _ICC_SCALES[model.icc_scale]:
            sentences.append(f"The intraclass correlation was taken {_ICC_SCALES[model.icc_scale]}.")
        if model.prediction_intervals:
            sentences.append(
                "Prediction intervals for the random slopes used the t distribution, with two degrees of freedom fewer "
                "than there were groups (Higgins, Thompson and Spiegelhalter)."
            )
        if model.site_effects is not None:
            sentences.append("Each site's effects were predicted by their conditional modes.")
        return sentences

    def _effects_of(self, groups: Groups) -> str:
        terms = [spread.term for spread in self.spreads if spread.group == groups.group]
        slopes = [term for term in terms if term != RANDOM_INTERCEPT]
        effects = ["a random intercept"] if RANDOM_INTERCEPT in terms else []
        if slopes:
            effects.append(f"{'a random slope' if len(slopes) == 1 else 'random slopes'} of {joined(slopes)}")
        return " and ".join(effects)

    def _table(self, title: str) -> Table:
        """Return the SDs. Each effect has its correlations with those above it, as lme4 prints them."""
        header = ["group", "effect", "SD", "95% CI", "correlation"]
        rows = []
        for spread in self.spreads:
            interval = ""
            if spread.ci_low is not None and spread.ci_high is not None:
                interval = f"{_figure(spread.ci_low)} to {_figure(spread.ci_high)}"
            with_earlier = [
                f"{pair.correlation:.2f}"
                for pair in self.model.correlations
                if (pair.group, pair.terms[1]) == (spread.group, spread.term) and pair.correlation is not None
            ]
            rows.append([spread.group, spread.term, _figure(spread.sd), interval, ", ".join(with_earlier)])
        if self.model.residual_sd is not None:
            rows.append(["residual", "", _figure(self.model.residual_sd), "", ""])
        shown = [index for index in range(len(header)) if any(row[index] for row in rows)]
        family = family_named(self.family)
        scale = f"The SDs are of the log {family.modelled}." if family.has_ratios else ""
        cells = [[row[index] for index in shown] for row in rows]
        return Table([header[index] for index in shown], cells, title, scale, text_columns=(1,))

    def _findings(self) -> Iterator[str]:
        for groups in self.model.groups:
            if groups.icc is not None:
                yield self._on_correlation_within(groups)
            if groups.is_singular:
                yield self._on_the_boundary(groups)
            where = "At a new site" if groups.column is None else f"In a new group of {quoted(groups.column)}"
            for interval in self.model.prediction_intervals:
                if interval.group == groups.group:
                    yield (
                        f"{where}, the {measure(self.family)} for {interval.term} is expected within "
                        f"{three_figures(interval.low)} to {three_figures(interval.high)} (95% prediction interval)."
                    )

    def _on_correlation_within(self, groups: Groups) -> str:
        conditions = [] if self.model.icc_scale == "outcome" else [f"{self.model.icc_scale} scale"]
        if any(spread.term != RANDOM_INTERCEPT for spread in self.spreads):
            conditions.append("at the means and reference levels")
        basis = f" ({', '.join(conditions)})" if conditions else ""
        return f"The intraclass correlation of the {groups_in_words(groups)} is {groups.icc:.3f}{basis}."

    def _on_the_boundary(self, groups: Groups) -> str:
        noun = "sites" if groups.column is None else f"groups of {quoted(groups.column)}"
        at_zero = [spread.term for spread in self.spreads if spread.group == groups.group and not spread.sd]
        if at_zero:
            effects = joined(["their intercepts" if term == RANDOM_INTERCEPT else term for term in at_zero])
            return f"The {noun} differ no more in {effects} than chance would make them, so that SD is 0."
        return f"The effects of the {noun} are estimated as perfectly correlated: the data cannot tell them apart."

    def _meaning(self) -> str:
        """Say what the estimates and the saved model's predictions are of."""
        has_sites = self.model.groups[0].column is None
        own_copy = " Each site's own copy of it has that site's predicted effects." if has_sites else ""
        if not family_named(self.family).has_ratios:
            return (
                f"The saved model predicts with every random effect at 0, which is also the mean over groups.{own_copy}"
            )
        return (
            f"Each {measure(self.family)} is conditional: it compares patients of one group. The saved model predicts "
            f"with every random effect at 0. That is for a typical group, and is not the mean over groups.{own_copy}"
        )

    def _site_table(self) -> Iterator[Table]:
        by_site: dict[str, list[SiteEffect]] = {}
        for effect in self.model.site_effects or ():
            by_site.setdefault(effect.site, []).append(effect)
        if not by_site:
            return
        terms = [effect.term for effect in next(iter(by_site.values()))]
        rows = [[site, *map(_effect_in_words, effects)] for site, effects in by_site.items()]
        footnote = "Each is a departure from the fixed effect, shrunk towards 0, with its conditional SD in brackets."
        yield Table(["site", *terms], rows, "The sites' predicted effects", footnote)


def groups_in_words(groups: Groups) -> str:
    if groups.column is None:
        return counted(groups.groups, "site")
    return f"{counted(groups.groups, 'group')} of {groups.column}"


def _figure(value: float) -> str:
    return three_figures(value) if value else "0"


def _effect_in_words(effect: SiteEffect) -> str:
    if effect.effect is None or effect.sd is None:
        return "withheld"
    return f"{_figure(effect.effect)} ({_figure(effect.sd)})"
