"""A regression's estimates, as a section of the report."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dsml_flower.families import family_named
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report import (
    charts,
    coefficient_tables,
    level_tables,
    methods_paragraph,
    site_estimates,
    stored,
    summary,
    words,
)
from dsml_flower.methods.regression.report.contents import Estimates, Figures
from dsml_flower.report.blocks import Block
from dsml_flower.report.contents import Report
from dsml_flower.report.framing import Framing
from dsml_flower.report.section import Place, Section
from dsml_flower.report.spreadsheets import csv_bytes
from dsml_flower.support.notices import Notice

_TEMPLATES = {
    Place.RESULT: "estimates.html.jinja",
    Place.DETAILS: "regression.html.jinja",
    Place.METHOD: "methods.html.jinja",
}


class EstimatesSection(Section, name="regression.Estimates"):
    """The table of estimates, with its tests, its splines, the sites' own estimates and a methods paragraph."""

    estimates: Estimates

    is_the_result = True

    def headlines(self, report: Report) -> list[str]:
        return coefficient_tables.within_sites_headline(self.estimates, len(report.classes) > 2)

    def json(self) -> dict[str, Any]:
        return stored.as_keys(self.estimates)

    def files(self, report: Report) -> dict[str, bytes]:
        return {"coefficients.csv": csv_bytes(stored.coefficient_rows(report, self.estimates))}

    def summary(self, report: Report, verbose: bool, room: int) -> Iterable[Block]:
        if verbose:
            return summary.in_full(report, self.estimates)
        return summary.within(room, report, self.estimates)

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render

        if place not in _TEMPLATES:
            return ""
        return render(
            _TEMPLATES[place],
            __package__,
            report=report,
            estimates=self.estimates,
            coefficients=coefficient_tables,
            regression=words,
            levels=level_tables,
            drawn=charts,
            site_estimates=site_estimates,
            methods=methods_paragraph.methods,
        )

    def shared_with(self, site: str) -> Section:
        """Return the estimates without any figure that shows another site's own fit."""
        by_site = self.estimates.by_site
        if by_site:
            by_site = [entry if entry.site == site else entry._replace(figures=Figures()) for entry in by_site]
        tests = self.estimates.heterogeneity
        if tests:
            tests = [test.shared_with(site) for test in tests]
        return replace(self, estimates=self.estimates._replace(by_site=by_site, heterogeneity=tests))

    def reframe(self, report: Report, framing: Framing) -> Framing:
        model_name = family_named(self.estimates.family).model_name(len(report.classes))
        if report.section(RandomEffectsSection) is not None:
            model_name = f"mixed-effects {model_name}"
        article = "An" if model_name[0] in "aeiouAEIOU" else "A"
        return framing._replace(title=f"{article} {model_name} of “{report.label}”")

    def learnt_despite_masking(self, report: Report) -> list[str]:
        if words.is_adjusted_for_site(report, self.estimates):
            return ["its means, if the sites are few, from the adjustment for site"]
        return []

    def notes_on_validation(self, report: Report) -> list[Notice]:
        """Suggest site intercepts if some site did better alone."""
        sites = report.validation.sites if report.validation else []
        is_worse_somewhere = any(site.verdict and site.verdict.words == "worse" for site in sites)
        # Firth's fit takes none, and in a masked study a site that is too small to stand alone would refuse one.
        takes_intercepts = not report.settings.get("firth") and not report.masked
        if report.section(RandomEffectsSection) is not None:
            return []
        if is_worse_somewhere and takes_intercepts and report.settings.get("site-intercepts") is False:
            return [Notice.general("A site with its own mix of classes often does better with ⟦site_intercepts=True⟧.")]
        return []
