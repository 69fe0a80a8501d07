"""A regression's table, with what else was fitted for it, and the notes that it needs."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dsml_flower.methods.regression import conclusions, inference
from dsml_flower.methods.regression.estimates import Estimated, entangled, estimated, references
from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.messages import FitSettings, SiteEstimates
from dsml_flower.methods.regression.site_intercepts import Intercepts, own_estimates
from dsml_flower.methods.regression.terms import INTERCEPT, Line
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.report.contents import Coefficient, Covariance, Estimates, Figures, Routine, SiteCoefficient
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.formula.parsing import Term, name_of
from dsml_flower.tables.formula.specification import is_spanned, with_margins
from dsml_flower.tables.names import folded_key

MOST_IN_COVARIANCE = 500
# Of a log ratio, per SD or per level. Its interval would span eight powers of ten, which a Wald interval cannot mean.
_MOST_SITE_ERROR = 5.0
_PLAIN_OUTCOMES = {("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive")}


def _against(line: Line, changed: Mapping[int, str | None]) -> tuple[str, str | None]:
    """Its name and its reference."""
    return line.name, changed.get(line.column, line.reference)


class Table:
    def __init__(self, solution: Solution, settings: FitSettings) -> None:
        self.solution, self.settings, self.found = solution, settings, estimated(solution)
        self.terms, self.schema = solution.terms, solution.terms.schema
        self.family, outcome = self.schema.family, self.schema.outcome
        self.base = outcome.names[self.terms.base_class] if outcome.kind == "classes" else None
        self.outcomes: list[str | None] = [name for name in outcome.names if name != self.base] if self.base else [None]

    def _figures(self, found: Estimated, freedom: float | None) -> dict[tuple[str | None, str], Figures]:
        places = [(outcome, line.name) for outcome in self.outcomes for line in found.lines]
        return {
            place: inference.figures(value, error, self.family.has_ratios, freedom)
            for place, value, error in zip(places, found.values, found.errors, strict=True)
        }

    def estimates(self, intercepts: Intercepts | None, crude: Mapping[Term, Solution | None]) -> Estimates:
        solution, found, rows = self.solution, self.found, list[Coefficient]()
        adjusted, unadjusted = self._figures(found, solution.freedom), dict[tuple[str | None, str], Figures]()
        changed = references(solution)
        for term, one in crude.items():
            if one is not None:
                # Its lines must be set against the same references as the model's.
                own, its_changed = estimated(one), references(one)
                mixed = entangled(one) - set(its_changed)
                alike = {
                    _against(line, its_changed) for line in own.lines if line.term == term and line.column not in mixed
                }
                names = {line.name for line in found.lines if _against(line, changed) in alike}
                unadjusted |= {
                    place: told for place, told in self._figures(own, one.freedom).items() if place[1] in names
                }
        for at, outcome in enumerate(self.outcomes):
            if intercepts is not None:
                rows += self._site_intercepts(intercepts, at)
            for line in found.lines:
                beside = unadjusted.get((outcome, line.name), Figures()) if line.term in crude else None
                rows.append(
                    Coefficient(line.name, outcome, _against(line, changed)[1], *adjusted[outcome, line.name], beside)
                )
        fitted, plain = set(solution.columns), not (self.settings.C or self.settings.firth or self.settings.weight_unit)
        return Estimates(
            coefficients=rows,
            reference_class=self.base,
            collinear=[line.name for line in self.terms.lines if line.column not in fitted],
            not_estimable=list(dict.fromkeys(row.term for row in rows if row.estimate is None and not row.withheld)),
            family=self.family.name,
            errors="model" if not solution.correction else "clustered" if self.schema.options.group else "robust",
            log_likelihood=solution.log_likelihood,
            deviance=solution.deviance,
            aic=inference.aic(solution) if plain else None,
            parameters=solution.parameters,
            conditional_sites=solution.conditional_sites,
            sampling_weights=self.settings.weight_unit is not None,
            dispersion=self.family.fixed_dispersion or solution.dispersion,
            covariance=self._covariance(),
            wald_tests=list(inference.wald_tests(solution, found)),
            splines=list(inference.curves(solution, self.outcomes)),
        )

    def _site_intercepts(self, intercepts: Intercepts, at: int) -> Iterator[Coefficient]:
        for site in intercepts.sites:
            name, outcome = f"{INTERCEPT} site={site}", self.outcomes[at]
            if site in intercepts.shown:
                estimate, error = own_estimates(self.solution, intercepts.shown[site])[at]
                figures = inference.figures(estimate, error, self.family.has_ratios, self.solution.freedom)
                yield Coefficient(name, outcome, None, *figures)
            else:
                yield Coefficient(name, outcome, None, withheld=True)

    def _covariance(self) -> Covariance | None:
        found = self.found
        if len(found.values) > MOST_IN_COVARIANCE:
            return None
        matrix = found.contrasts @ self.solution.minimum.covariance @ found.contrasts.T
        known = np.outer(found.errors > 0, found.errors > 0)
        names = [line.name for _ in self.outcomes for line in found.lines]
        return Covariance(names, np.where(known, (matrix + matrix.T) / 2, np.array(None)).tolist())

    def with_adjustment(self, estimates: Estimates, adjusted: Adjusted | None, sites: int) -> Estimates:
        """Without `adjusted`, the model is within sites already. An intercept has no such figures."""
        if adjusted is not None and adjusted.obstacle is not None:
            return estimates
        slopes = {line.name for line in self.found.lines if not self._is_intercept(line)}
        within = {(row.outcome, row.term): row.figures for row in estimates.coefficients}
        if adjusted is not None:
            within = {} if adjusted.lines is None else self._figures(adjusted.lines, adjusted.freedom)
        design = self.schema.design
        # Without a constant in the pooled model, the sites' intercepts would change it even if they were all the same.
        comparable = adjusted is not None and is_spanned((), design.model_terms, design, design.intercept)
        is_inflated = self.family.small_sites_inflate and not self.settings.conditional_up_to
        sites_per_row = sites / self.solution.units
        lines, rows = len(slopes) * len(self.outcomes), []
        for row in estimates.coefficients:
            if row.term in slopes:
                figures = within.get((row.outcome, row.term), Figures())
                is_comparable = comparable and row.term not in self.solution.of_few_patients
                differs = is_comparable and conclusions.differs(row.figures, figures, lines, sites_per_row, is_inflated)
                row = row._replace(within_sites=figures, differs_within_sites=differs)
            rows.append(row)
        conditional_sites = estimates.conditional_sites if adjusted is None else adjusted.conditional_sites
        return estimates._replace(coefficients=rows, conditional_sites=conditional_sites)

    def _is_intercept(self, line: Line) -> bool:
        """In `y ~ 0 + g`, each level of g is one."""
        if not line.term or self.schema.design.intercept:
            return not line.term
        is_category = all(factor.feature in self.terms.bases for factor in line.term)
        lines = sum(other.term == line.term for other in self.terms.lines)
        return is_category and lines == math.prod(self.schema.design.shape_of(line.term))

    def _site_figures(self, line: Line, reply: SiteEstimates, at: int) -> Figures:
        error, per_unit = reply.errors[at], abs(line.contrast[line.column])
        if error is None or (self.family.has_ratios and error > _MOST_SITE_ERROR * per_unit):
            return Figures()
        return inference.figures(reply.estimates[at], error, self.family.has_ratios, reply.freedom)

    def with_sites(self, estimates: Estimates, replies: Mapping[str, SiteEstimates]) -> Estimates:
        places = [(outcome, line) for outcome in self.outcomes for line in self.terms.lines if line.term]
        rows, spreads, fitted = [], [], set(self.solution.columns)
        for at, (outcome, line) in enumerate(places):
            if line.column not in fitted:
                continue
            own = {site: self._site_figures(line, reply, at) for site, reply in replies.items() if reply.estimates}
            rows += [
                SiteCoefficient(site, line.name, outcome, site not in own, own.get(site, Figures())) for site in replies
            ]
            spreads.append(inference.heterogeneity(line.name, outcome, own))
        return estimates._replace(by_site=rows, heterogeneity=spreads)

    def notes(self, estimates: Estimates) -> Iterator[str]:
        design, classes, collinear = self.schema.design, self.schema.outcome.names, estimates.collinear
        constant = [one.name for one in design.features if one.constant and one.name in collinear]
        within = "" if self.family.has_intercept else " or the sites"
        dropped = {
            "constant": constant,
            f"collinear with the other columns{within}": [n for n in collinear if n not in constant],
        }
        yield from (f"Dropped as {why}: {listed(names, 30)}." for why, names in dropped.items() if names)
        mixed = entangled(self.solution) - set(references(self.solution))
        if names := [line.name for line in self.found.lines if line.term and line.column in mixed]:
            yield f"The estimate of {listed(names, 10)} includes the effect of what was dropped."
        plain = tuple(map(folded_key, classes)) in _PLAIN_OUTCOMES
        if self.family.predicts_classes and len(classes) == 2 and not (self.terms.base_chosen or plain):
            yield (
                f"The odds are of {quoted(classes[1])}, only because it sorts after {quoted(classes[0])}. For the "
                f"odds of {quoted(classes[0])}, use ⟦positive={printable(classes[0])}⟧."
            )
        if unbounded := estimates.not_estimable:
            firth = " or ⟦firth=True⟧" * (self.family.takes_firth and len(classes) <= 2)
            firth *= not (self.settings.site_intercepts or self.settings.robust)
            yield (
                f"Not estimable, because they can fit some rows perfectly (separation): {listed(unbounded, 30)}. "
                f"{self._causes(unbounded)}The other terms come from the remaining rows. A penalty (⟦C⟧{firth}) gives "
                "finite estimates."
            )
        interactions = [term for term in design.model_terms if len(term) > 1]
        if crossed := [name_of(term) for term in interactions if len(with_margins(term, design.model_terms)) > 1]:
            yield Routine(
                f"A variable that is part of {listed(crossed, 3)} has its own line for where the others in that term "
                "are 0, or at their reference levels."
            )

    def notes_on_adjustment(self, estimates: Estimates, adjusted: Adjusted) -> Iterator[str]:
        unknown = [
            row.term
            for row in estimates.coefficients
            if row.estimate is not None and row.within_sites is not None and row.within_sites.estimate is None
        ]
        unknown = [name for name in unknown if name not in adjusted.unsettled]
        if not unknown:
            return
        cause = "Comparing patients at the same site gives no finite estimate"
        if adjusted.withheld:
            cause = (
                f"In {listed(adjusted.withheld)}, too few patients differ from others at their site (min-group-rows)"
            )
        yield (
            f"Not estimable within sites: {listed(dict.fromkeys(unknown), 10)}. {cause}, so the pooled estimate may "
            "reflect other differences between the sites."
        )

    def _causes(self, unbounded: Sequence[str]) -> str:
        """The two causes that a list of the terms would hide."""
        causes = []
        for term in (term for term in self.schema.design.model_terms if len(term) == 1 and not term[0].df):
            own, name = [line for line in self.found.lines if line.term == term], quoted(term[0].name)
            if not own or any(line.name not in unbounded for line in own):
                continue
            if self.schema.design.numbers_in(term):
                causes.append(f"If {name} holds an extreme code for no value, name it with ⟦missing⟧. ")
            elif (reference := own[0].reference) is not None:
                causes.append(
                    f"The reference level {quoted(reference)} of {name} may be the one that lacks an outcome; if so, "
                    "choose another with ⟦reference⟧. "
                )
        return "".join(causes[:3])
