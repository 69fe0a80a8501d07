"""The regression that pooled rows would give, with its tests. Every further model shares the main one's trips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.families import family_named, family_names, settings_of_families
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, StandardMethod
from dsml_flower.methods.checks import require_choice, require_count, require_number
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.regression import cautions, site_intercepts
from dsml_flower.methods.regression.fitting import LEAST_FOR_A_SANDWICH, LOCAL_C, Solution, Summed, solve
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import (
    ExamineWeights,
    FitAlone,
    FitSettings,
    InterceptSums,
    InterceptTerms,
    Leverages,
    LogisticSettings,
    ScoreProducts,
    SiteEstimates,
    SiteIntercept,
    Start,
    SummedDerivatives,
    SummedGradient,
    WeightKind,
    WithinSiteCounts,
)
from dsml_flower.methods.regression.nested import design_effect, nested_models
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.methods.regression.site_intercepts import Intercepts
from dsml_flower.methods.regression.terms import Terms, outcome_scaling
from dsml_flower.methods.regression.within_sites import Adjusted, fit_both
from dsml_flower.methods.regression.work import fitting_work
from dsml_flower.models.predictors import Linear, Logistic
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.formula.parsing import Formula, Term
from dsml_flower.tables.formula.specification import with_margins, with_terms
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema

_MOST_CRUDE = 200


@dataclass(kw_only=True, eq=False)
class Regression(RegressionSettings, StandardMethod):
    """Logistic, linear, Poisson or Cox regression, with the table of estimates that pooled rows would give.

    family: binomial (the default), gaussian, poisson, cox, or one that you registered.
        The study can name it instead.
    C: scikit-learn's L2 penalty. None is no penalty.
    site_intercepts: give each site its own baseline.
    reference: the reference level of a category, or the reference class, by column name. The default is the first.
    se: model, robust, or sampling, which takes even whole weights for sampling weights.
        The default is robust for poisson, for sampling weights and under `class_weight`; clustered
        under a study's `group`; and otherwise model.
    against: a formula to test the study's against. The study can name it instead.
    unadjusted: also fit each term alone.
    firth: use Firth's penalty.
    by_site: also have each site fit the model alone.
    rounds: the most gradient trips.
    """

    family: str | None = None
    against: str | None = None

    held_for_the_study = (*StandardMethod.held_for_the_study, "family", "against")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "rounds")
        if self.C is not None:
            require_number(self, "C")
        if self.family is not None:
            family_named(self.family)
        if self.se is not None:
            require_choice(self, "se", ("model", "robust", "sampling"))

    def require_suited(self, options: ColumnOptions) -> None:
        if self.se == "sampling" and options.weights is None:
            raise InputError("⟦se=sampling⟧ says what the ⟦weights⟧ are, and there are none. Use ⟦se=robust⟧.")
        if self.firth:
            self._require_suited_to_firth(options)
        if options.against is not None and (self.firth or self.C is not None):
            raise InputError(
                "⟦against⟧ compares two maximum likelihoods, so it cannot be combined with ⟦firth=True⟧ or ⟦C⟧."
            )
        if self.site_intercepts:
            _require_an_intercept(options)

    def _require_suited_to_firth(self, options: ColumnOptions) -> None:
        family = family_named(options.family)
        if not family.takes_firth:
            suitable = " and ".join(settings_of_families(lambda other: other.takes_firth))
            raise InputError(f"⟦firth=True⟧ is for {suitable}, not {family.name}.")
        if self.C is not None:
            raise InputError("⟦firth=True⟧ and ⟦C⟧ are two penalties. Use one.")
        if self.site_intercepts:
            raise InputError(
                "⟦firth=True⟧ cannot be combined with ⟦site_intercepts=True⟧: its penalty needs every parameter in one "
                "total."
            )
        sandwich = self._reason_for_a_sandwich(options)
        if sandwich is not None:
            raise InputError(f"⟦firth=True⟧ cannot be combined with {sandwich}, which vanish under separation.")

    def _reason_for_a_sandwich(self, options: ColumnOptions) -> str | None:
        """Among those that the settings alone tell."""
        if self.se == "model":
            return None
        if options.group:
            return "the clustered errors of ⟦group⟧"
        if self.se is not None:
            return f"⟦se={self.se}⟧"
        return "the robust errors of ⟦class_weight⟧" if options.class_weight else None

    def _settings(self, sites: Federation) -> FitSettings:
        options, reference = sites.schema.options, {name: str(level) for name, level in (self.reference or {}).items()}
        if self.firth and sites.outcome.count > 2:
            raise InputError("⟦firth=True⟧ is for two classes. Name the cases with ⟦positive⟧.")
        weight_unit, patients = None, float(sites.rows)
        if options.weights is not None:
            kind = sites.total(ExamineWeights())
            total = float(kind.total[0]) * sites.design.feature(options.weights).mean
            if kind.fractional[0] or self.se == "sampling":
                weight_unit = total / kind.rows
            else:
                patients = total
        robust = self._reason_for_a_sandwich(options) is not None
        if self.se is None and weight_unit is not None:
            if self.firth:
                raise InputError(
                    "⟦firth=True⟧ cannot be combined with the robust errors of sampling weights, which vanish under "
                    "separation: the ⟦weights⟧ are not all whole numbers. Use ⟦C⟧, or accept ⟦se=model⟧."
                )
            robust = True
        elif self.se is None and sites.schema.family.robust_by_default and not self.firth:
            parameters = len(Terms(sites.schema, self.site_intercepts, reference).lines)
            parameters += len(sites.names) if self.site_intercepts else 0
            robust = robust or patients - parameters >= LEAST_FOR_A_SANDWICH
        return FitSettings(
            C=self.C and float(self.C),
            site_intercepts=bool(self.site_intercepts),
            reference=reference,
            robust=robust and sites.delivered,  # a fold needs only the coefficients
            firth=bool(self.firth),
            rounds=int(self.rounds),
            weight_unit=weight_unit,
            conditional_up_to=site_intercepts.conditional_up_to(sites, weight_unit),
            guard_few_patients=self.se != "robust",
        )

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        from dsml_flower.methods.regression.inference import likelihood_ratio  # SciPy is slow to import
        from dsml_flower.methods.regression.table import Table

        schema, whole = replace(sites.schema, design=replace(sites.design, scaled=True)), sites.delivered
        nested = nested_models(schema) if whole else None
        crude = _crude_models(schema) if whole and self.unadjusted else {}
        settings = self._settings(sites)
        patients = sum(member.groups or 0 for member in sites.members.values()) if settings.robust else 0

        def rows_of(job: Federation) -> Summed:
            return Summed(job.total, len(job.names), patients)

        def fit(job: Federation, settings: FitSettings = settings) -> Solution:
            return solve(rows_of(job), job.schema, settings)

        def fit_model(job: Federation) -> tuple[Solution, Adjusted | None]:
            is_within_sites = self.site_intercepts or not schema.family.has_intercept or len(job.names) == 1
            if is_within_sites or not whole or not schema.design.width:
                return fit(job), None
            return fit_both(job, rows_of, settings)

        jobs: dict[Any, tuple[Schema, Callable[[Federation], Any]]] = {"model": (schema, fit_model)}
        if nested is not None:
            jobs["against"] = nested.other, partial(fit, settings=replace(settings, robust=False))
            if settings.robust:
                jobs["joined"] = nested.joined, fit
        jobs |= {term: (own, partial(_or_none, fit)) for term, own in crude.items()}
        if whole and self.by_site:
            jobs["sites"] = schema, lambda job: job.ask(FitAlone(settings=settings, clustered=bool(patients)))
        if self.site_intercepts:
            jobs = {"withheld": (schema, site_intercepts.sites_that_withhold), **jobs}
        done = dict(zip(jobs, sites.together(list(jobs.values())), strict=True))
        solution, adjusted = done["model"]
        own = None
        if self.site_intercepts:
            own = site_intercepts.fit(sites.under(schema), solution, settings.weight_unit, done["withheld"])

        table = Table(solution, settings)
        estimates = table.estimates(own, {term: done[term] for term in crude})
        if whole:
            estimates = table.with_adjustment(estimates, adjusted, len(sites.names))
        notes = [*table.notes(estimates), *cautions.notes(solution, settings, self.se, patients)]
        if adjusted is not None:
            notes += table.notes_on_adjustment(estimates, adjusted)
        if own is not None:
            notes += site_intercepts.notes(own, solution, settings)
        if nested is not None:
            inflation = design_effect(done["joined"], nested.smaller) if settings.robust else 1.0
            test = likelihood_ratio(solution, done["against"], schema.options.against or "", inflation)
            estimates = estimates._replace(likelihood_ratio=test)
            if settings.robust:
                notes.append(
                    f"To agree with the robust standard errors, the likelihood ratio was divided by its design effect, "
                    f"{inflation:.3g} (Rao and Scott)."
                )
        if "sites" in done:
            estimates = table.with_sites(estimates, done["sites"])
        warnings = site_intercepts.guess_warnings(own.shown if own else {}, schema.outcome.names)
        if adjusted is not None:
            warnings += cautions.on_adjustment(adjusted)
        if whole:
            warnings += cautions.warnings(solution, settings, self.se, patients)
            warnings += cautions.on_whole_weights(solution, settings, sites.rows, len(sites.names))
        return Fit(
            _predictor(solution, own) if sites.design.scaled else _predictor(solution, own).unscaled(schema.design),
            estimates=estimates,
            convergence=Convergence("loss", solution.minimum.losses, settled=True),
            notes=notes,
            warnings=warnings,
        )

    def needs(self) -> Needs:
        replies: list[type[Reply]] = [Start, SummedGradient, SummedDerivatives, ScoreProducts]
        if self.site_intercepts:
            replies += [InterceptTerms, SiteIntercept, InterceptSums]
        if self.firth:
            replies.append(Leverages)
        if self.by_site:
            replies.append(SiteEstimates)
        return Needs(
            replies=tuple(replies),
            replies_if_weighted=(WeightKind,),
            replies_if_masked=(WithinSiteCounts,),
            families=family_names(),
            takes_weights=True,
            takes_any_formula=True,
            gives_estimates=True,
            is_scale_free=self.C is None,
            fits_site_intercepts=bool(self.site_intercepts),
            fits_each_term_alone=bool(self.unadjusted),
        )

    def sets_the_reference_class(self, label: str) -> bool:
        return column_key(label) in map(column_key, self.reference or {})

    def own_model(self) -> LogisticSettings:
        return LogisticSettings(C=float(self.C or LOCAL_C))

    def advice(self, sites: Federation) -> list[str]:
        fits = advice.times_fitted(sites) + (sites.schema.options.against is not None) + bool(self.by_site)
        return advice.long_job(fits * fitting_work(sites, self.firth), "⟦strategy=one-shot-sgd⟧ would not.")


def _require_an_intercept(options: ColumnOptions) -> None:
    """Refuse site intercepts for a model that has no intercept for them to replace."""
    family = family_named(options.family)
    if not family.has_intercept:
        raise InputError(
            f"⟦family={family.name}⟧ gives each site its own baseline already. Leave out ⟦site_intercepts=True⟧."
        )
    formulas = options.formulas()
    if any(formula and not formula.intercept for formula in (formulas.model, formulas.against)):
        raise InputError("⟦site_intercepts=True⟧ cannot be combined with a formula that has no intercept.")


def _crude_models(schema: Schema) -> dict[Term, Schema]:
    """An interaction comes with its own main effects."""
    if len(terms := schema.design.model_terms) > _MOST_CRUDE:
        raise InputError(f"⟦unadjusted=True⟧ takes at most {_MOST_CRUDE} terms, and the model has {len(terms):,}.")
    return {term: with_terms(schema, Formula(with_margins(term, terms), schema.design.intercept)) for term in terms}


def _or_none(fit: Callable[[Federation], Solution], sites: Federation) -> Solution | None:
    try:
        return fit(sites)
    except RunError as error:
        if type(error) is not RunError:  # a site has failed, and not just this model
            raise
        return None


def _predictor(solution: Solution, intercepts: Intercepts | None) -> Linear:
    schema, coef = solution.terms.schema, solution.coef
    if not schema.family.has_intercept:
        return Linear(np.column_stack([coef, -coef @ solution.terms.row_of({})]))
    by_site, guessed, withheld = dict[str, np.ndarray](), tuple[str, ...](), tuple[str, ...]()
    if intercepts is not None:
        coef = np.column_stack([coef, intercepts.typical[1:]])
        by_site = dict.fromkeys(intercepts.sites, intercepts.typical)
        by_site |= {site: reply.intercepts for site, reply in intercepts.shown.items()}
        guessed, withheld = (
            tuple(site for site, reply in intercepts.shown.items() if reply.lacking),
            intercepts.withheld,
        )
    if schema.family.predicts_classes:
        first = 1 if len(coef) == 1 else 0  # two classes share one function
        return Logistic(for_every_class(coef), {site: own[first:] for site, own in by_site.items()}, guessed, withheld)
    centre, scale = outcome_scaling(schema)
    coef = scale * coef + centre * np.eye(1, coef.size, coef.size - 1)
    return Linear(coef, {site: centre + scale * own[1:] for site, own in by_site.items()}, guessed, withheld)
