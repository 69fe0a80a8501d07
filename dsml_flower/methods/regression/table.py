"""A regression's table, with what else was fitted for it, and the notes that it needs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from dsml_flower.methods.regression import conclusions, inference
from dsml_flower.methods.regression.estimates import Estimated, OwnEstimates, entangled, estimated, references
from dsml_flower.methods.regression.heterogeneity import heterogeneity_of
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.report.contents import Coefficient, Covariance, Estimates, Figures, SiteCoefficient
from dsml_flower.methods.regression.site_intercepts import Intercepts, own_estimates
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import INTERCEPT, Line, Terms
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.formula.specification import is_spanned, with_margins
from dsml_flower.tables.formula.structure import Term, name_of
from dsml_flower.tables.names import folded_key

MAX_IN_COVARIANCE = 500
# Of a log ratio, per SD or per level. Its interval would span eight powers of ten, which a Wald interval cannot mean.
_MAX_SITE_ERROR = 5.0
_PLAIN_OUTCOMES = {("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive")}


def _against(line: Line, changed: Mapping[int, str | None]) -> tuple[str, str | None]:
    """Return a line's name, and what it is set against."""
    return line.name, changed.get(line.column, line.reference)


Place = tuple[str | None, str]  # A line's class, if there are classes, and its name.


def outcomes_of(terms: Terms) -> list[str | None]:
    """Return the classes that have lines of their own, or just None in a family that compares none."""
    if not terms.schema.family.compares_classes:
        return [None]
    return [name for index, name in enumerate(terms.schema.outcome.names) if index != terms.base_class]


class Table:
    def __init__(self, solution: Solution, settings: FitSettings) -> None:
        self.solution = solution
        self.settings = settings
        self.estimated = estimated(solution)
        self.is_lasso = settings.l1 is not None
        self.terms = solution.terms
        self.schema = solution.terms.schema
        self.family = self.schema.family
        classes = self.schema.outcome.names
        self.base = classes[self.terms.base_class] if self.family.compares_classes else None
        self.outcomes = outcomes_of(self.terms)

    def _figures(self, estimates: Estimated, df_of: Callable[[np.ndarray], float | None]) -> dict[Place, Figures]:
        places = [(outcome, line.name) for outcome in self.outcomes for line in estimates.lines]
        dfs = estimates.dfs or map(df_of, estimates.contrasts)
        figures = [
            inference.figures(value, error, self.family.has_ratios, df)
            for value, error, df in zip(estimates.values, estimates.errors, dfs, strict=True)
        ]
        if estimates.profiles:
            figures = list(map(inference.with_profile, figures, estimates.profiles))
        if estimates is self.estimated and self.is_lasso:
            figures = [inference.without_interval(value, self.family.has_ratios) for value in estimates.values]
        return dict(zip(places, figures, strict=True))

    def _crude_figures(self, term: Term, crude: Solution, changed: Mapping[int, str | None]) -> dict[Place, Figures]:
        """Return the figures of a term fitted alone, for the lines that have the same references as the model's."""
        estimates = estimated(crude)
        changed_in_crude = references(crude)
        mixed = entangled(crude) - set(changed_in_crude)
        usable = [line for line in estimates.lines if line.term == term and line.column not in mixed]
        comparisons = {_against(line, changed_in_crude) for line in usable}
        names = {line.name for line in self.estimated.lines if _against(line, changed) in comparisons}
        all_figures = self._figures(estimates, crude.df_of)
        return {(outcome, name): figures for (outcome, name), figures in all_figures.items() if name in names}

    def _coefficients(self, intercepts: Intercepts | None, crude: Mapping[Term, Solution | None]) -> list[Coefficient]:
        """Return the table's rows: for each class, the sites' intercepts and then the lines."""
        changed = references(self.solution)
        adjusted = self._figures(self.estimated, self.solution.df_of)
        unadjusted: dict[Place, Figures] = {}
        for term, crude_solution in crude.items():
            if crude_solution is not None:
                unadjusted |= self._crude_figures(term, crude_solution, changed)
        rows: list[Coefficient] = []
        for index, outcome in enumerate(self.outcomes):
            if intercepts is not None:
                rows += self._site_intercepts(intercepts, index)
            for line in self.estimated.lines:
                place = outcome, line.name
                reference = _against(line, changed)[1]
                beside = unadjusted.get(place, Figures()) if line.term in crude else None
                rows.append(Coefficient(line.name, outcome, reference, *adjusted[place], beside))
        return rows

    def _kind_of_errors(self) -> Literal["model", "robust", "clustered"]:
        if not self.solution.correction:
            return "model"
        return "clustered" if self.schema.options.group else "robust"

    def _kind_of_intervals(self) -> Literal["wald", "profile", "none"]:
        if self.is_lasso:
            return "none"
        return "profile" if self.solution.profiles else "wald"

    def estimates(self, intercepts: Intercepts | None, crude: Mapping[Term, Solution | None]) -> Estimates:
        """Return the table. `crude` has each term's own fit, or None where that failed."""
        solution = self.solution
        rows = self._coefficients(intercepts, crude)
        fitted = set(solution.columns)
        is_maximum_likelihood = not (self.settings.is_penalised or self.settings.weight_unit)
        return Estimates(
            coefficients=rows,
            reference_class=self.base,
            collinear=[line.name for line in self.terms.lines if line.column not in fitted],
            not_estimable=list(dict.fromkeys(row.term for row in rows if row.estimate is None and not row.withheld)),
            family=self.family.name,
            errors=self._kind_of_errors(),
            log_likelihood=inference.log_likelihood(solution),
            deviance=solution.deviance,
            aic=inference.aic(solution) if is_maximum_likelihood else None,
            parameters=solution.parameters,
            conditional_sites=solution.conditional_sites,
            sampling_weights=self.settings.weight_unit is not None,
            dispersion=self.family.fixed_dispersion or solution.dispersion,
            covariance=None if self.is_lasso else self._covariance(),
            wald_tests=[] if self.is_lasso else list(inference.wald_tests(solution, self.estimated)),
            splines=list(inference.curves(solution, self.outcomes)),
            intervals=self._kind_of_intervals(),
        )

    def _site_intercepts(self, intercepts: Intercepts, index: int) -> Iterator[Coefficient]:
        for site in intercepts.sites:
            name = intercept_of(site)
            outcome = self.outcomes[index]
            if site in intercepts.shown:
                estimate, error = own_estimates(self.solution, intercepts.shown[site])[index]
                figures = inference.figures(estimate, error, self.family.has_ratios, self.solution.df)
                if self.is_lasso and figures.estimate is not None:
                    figures = inference.without_interval(figures.estimate, self.family.has_ratios)
                yield Coefficient(name, outcome, None, *figures)
            else:
                yield Coefficient(name, outcome, None, withheld=True)

    def _covariance(self) -> Covariance | None:
        estimates = self.estimated
        if len(estimates.values) > MAX_IN_COVARIANCE:
            return None
        matrix = estimates.contrasts @ self.solution.minimum.covariance @ estimates.contrasts.T
        known = np.outer(estimates.errors > 0, estimates.errors > 0)
        names = [line.name for _ in self.outcomes for line in estimates.lines]
        return Covariance(names, np.where(known, (matrix + matrix.T) / 2, np.array(None)).tolist())

    def with_adjustment(self, estimates: Estimates, adjusted: Adjusted | None, sites: int) -> Estimates:
        """Add each slope's figures within sites. Without `adjusted`, the model is within sites already."""
        if self.is_lasso or (adjusted is not None and adjusted.obstacle is not None):
            return estimates
        slopes = {line.name for line in self.estimated.lines if not self._is_intercept(line)}
        within = {(row.outcome, row.term): row.figures for row in estimates.coefficients}
        if adjusted is not None:
            within = {} if adjusted.lines is None else self._figures(adjusted.lines, lambda _: adjusted.df)
        design = self.schema.design
        # Without a constant in the pooled model, the sites' intercepts would change it even if they were all the same.
        comparable = adjusted is not None and is_spanned((), design.model_terms, design, design.intercept)
        is_inflated = self.family.small_sites_inflate and not self.settings.conditional_up_to
        sites_per_row = sites / self.solution.units
        n_lines = len(slopes) * len(self.outcomes)
        rows = []
        for row in estimates.coefficients:
            if row.term in slopes:
                figures = within.get((row.outcome, row.term), Figures())
                is_comparable = comparable and row.term not in self.solution.of_few_patients
                differs = is_comparable and conclusions.differs(
                    row.figures, figures, n_lines, sites_per_row, is_inflated
                )
                row = row._replace(within_sites=figures, differs_within_sites=differs)
            rows.append(row)
        conditional_sites = estimates.conditional_sites if adjusted is None else adjusted.conditional_sites
        return estimates._replace(coefficients=rows, conditional_sites=conditional_sites)

    def _is_intercept(self, line: Line) -> bool:
        """Return whether a line is an intercept. In `y ~ 0 + g`, each level of g is one."""
        if not line.term or self.schema.design.intercept:
            return not line.term
        is_category = self.terms.is_categorical(line.term)
        lines = sum(other.term == line.term for other in self.terms.lines)
        return is_category and lines == math.prod(self.schema.design.shape_of(line.term))

    def _site_figures(self, line: Line, reply: OwnEstimates, index: int) -> Figures:
        error = reply.errors[index]
        per_unit = abs(line.contrast[line.column])
        if error is None or (self.family.has_ratios and error > _MAX_SITE_ERROR * per_unit):
            return Figures()
        return inference.figures(reply.estimates[index], error, self.family.has_ratios, reply.dfs[index])

    def with_sites(self, estimates: Estimates, replies: Mapping[str, OwnEstimates]) -> Estimates:
        places = [(outcome, line) for outcome in self.outcomes for line in self.terms.lines if line.term]
        fitted = set(self.solution.columns)
        rows = []
        heterogeneity = []
        for index, (outcome, line) in enumerate(places):
            if line.column not in fitted:
                continue
            shown = {site: self._site_figures(line, reply, index) for site, reply in replies.items() if reply.estimates}
            for site in replies:
                rows.append(SiteCoefficient(site, line.name, outcome, site not in shown, shown.get(site, Figures())))
            heterogeneity.append(heterogeneity_of(line.name, outcome, shown, len(replies), self.family.has_ratios))
        return estimates._replace(by_site=rows, heterogeneity=heterogeneity)

    def notes(self, estimates: Estimates, intercepts: Intercepts | None) -> Iterator[Notice]:
        """Say what was dropped, which class is the event, what is not estimable, and how to read interactions."""
        yield from self._notes_on_dropped(estimates.collinear)
        classes = self.schema.outcome.names
        event_is_clear = self.terms.base_chosen or tuple(map(folded_key, classes)) in _PLAIN_OUTCOMES
        if self.family.predicts_classes and len(classes) == 2 and not event_is_clear:
            yield (
                Notice.general(
                    f"The odds are of {quoted(classes[1])}, only because it sorts after {quoted(classes[0])}. For the "
                    f"odds of {quoted(classes[0])}, use ⟦positive={printable(classes[0])}⟧."
                )
            )
        if estimates.not_estimable:
            yield self._note_on_separation(estimates.not_estimable, intercepts)
        terms = self.schema.design.model_terms
        with_main_effects = [name_of(term) for term in terms if len(term) > 1 and len(with_margins(term, terms)) > 1]
        if with_main_effects:
            yield Notice.general(
                f"A variable that is part of {listed(with_main_effects, 3)} has its own line for where the others in "
                "that term are 0, or at their reference levels.",
                is_routine=True,
            )

    def _notes_on_dropped(self, dropped: Sequence[str]) -> Iterator[Notice]:
        features = self.schema.design.features
        constant = [feature.name for feature in features if feature.constant and feature.name in dropped]
        if constant:
            yield Notice.general(f"Dropped as constant: {listed(constant, 30)}.")
        collinear = [name for name in dropped if name not in constant]
        if collinear:
            others = "the other columns or the sites" if self.schema.is_stratified_by_site else "the other columns"
            advice = self._advice(collinear)
            yield Notice.general(f"Dropped as collinear with {others}: {listed(collinear, 30)}.{advice}")
        mixed_columns = entangled(self.solution) - set(references(self.solution))
        mixed = [line.name for line in self.estimated.lines if line.term and line.column in mixed_columns]
        if mixed:
            yield Notice.general(f"The estimate of {listed(mixed, 10)} includes the effect of what was dropped.")

    def _advice(self, collinear: Sequence[str]) -> str:
        """Name the way to fit a line that a model stratified by site drops only for not varying within a site."""
        columns = [line.column for line in self.terms.lines if line.name in collinear]
        is_constant_within_sites = not self.solution.gram.diagonal()[columns].all()
        if is_constant_within_sites and self.schema.is_stratified_by_site and self.family.has_baseline_hazard:
            return " To fit a term that is the same for all of a site's patients, use ⟦baseline=shared⟧."
        return ""

    def _note_on_separation(self, unbounded: Sequence[str], intercepts: Intercepts | None) -> Notice:
        suits_firth = self.family.takes_firth and self.schema.outcome.count <= 2
        excludes_firth = self.settings.site_intercepts or self.settings.robust
        penalties = "⟦C⟧ or ⟦firth=True⟧" if suits_firth and not excludes_firth else "⟦C⟧"
        sites = intercepts.sites if intercepts is not None else []
        return Notice.about(
            [site for site in sites if intercept_of(site) in unbounded],
            f"Not estimable, because they can fit some rows perfectly (separation): {listed(unbounded, 30)}. "
            f"{self._causes(unbounded)}The other terms come from the remaining rows. A penalty ({penalties}) gives "
            "finite estimates.",
        )

    def notes_on_adjustment(self, estimates: Estimates, adjusted: Adjusted) -> Iterator[Notice]:
        """Name the lines that have a pooled estimate but none within sites, and say why."""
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
            Notice.general(
                f"Not estimable within sites: {listed(dict.fromkeys(unknown), 10)}. {cause}, so the pooled estimate "
                "may reflect other differences between the sites."
            )
        )

    def _causes(self, unbounded: Sequence[str]) -> str:
        """Name the two causes of separation that a list of the terms would hide."""
        causes = []
        for term in self.schema.design.model_terms:
            if len(term) != 1 or term[0].df:
                continue
            lines = [line for line in self.estimated.lines if line.term == term]
            if not lines or any(line.name not in unbounded for line in lines):
                continue
            name = quoted(term[0].name)
            reference = lines[0].reference
            if self.schema.design.numbers_in(term):
                causes.append(f"If {name} holds an extreme code for no value, name it with ⟦missing⟧. ")
            elif reference is not None:
                causes.append(
                    f"The reference level {quoted(reference)} of {name} may be the one that lacks an outcome; if so, "
                    "choose another with ⟦reference⟧. "
                )
        return "".join(causes[:3])


def intercept_of(site: str) -> str:
    """Return the name of the line for a site's own intercept."""
    return f"{INTERCEPT} site={site}"
