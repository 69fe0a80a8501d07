"""The regression that pooled rows would give, with its tests. Every further model shares the main one's trips."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.federation.messages import Reply
from dsml_flower.federation.sites import Federation
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, Tunable, require_choice, require_number
from dsml_flower.methods.regression import FAMILIES, site_intercepts
from dsml_flower.methods.regression.fitting import LOCAL_C, Solution, Summed, solve
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import (
    FitAlone,
    FitSettings,
    Leverages,
    LogisticSettings,
    ScoreProducts,
    SiteEstimates,
    SiteIntercept,
    Start,
    SummedDerivatives,
    SummedGradient,
    parameter_count,
)
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.models.predictors import Linear, Logistic
from dsml_flower.report.contents import Convergence
from dsml_flower.system.cores import single_threaded_blas
from dsml_flower.tables.formula import Formula, Term, name_of
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.specification import is_nested, with_margins, with_terms
from dsml_flower.wording.errors import InputError, RunError
from dsml_flower.wording.text import counted, listed, quoted

_FEW_PATIENTS = 30
_MOST_CRUDE = 200


@dataclass(kw_only=True, eq=False)
class Regression(Tunable):
    """Logistic, linear, Poisson or Cox regression, with the table of estimates that pooled rows would give.

    family: binomial (the default), gaussian, poisson or cox. The study can name it instead.
    C: scikit-learn's L2 penalty. None is no penalty.
    site_intercepts: give each site its own baseline.
    reference: the reference level of a category, or the reference class, by column name. The default is the first.
    se: model or robust. The default is model; robust under `class_weight`; and clustered under a study's `group`.
    against: a formula to test the study's against. The study can name it instead.
    unadjusted: also fit each term alone.
    firth: use Firth's penalty.
    by_site: also have each site fit the model alone.
    rounds: the most gradient trips.
    """

    family: str | None = None
    C: float | None = None
    site_intercepts: bool = False
    reference: Mapping[str, str] | None = None
    se: str | None = None
    against: str | None = None
    unadjusted: bool = False
    firth: bool = False
    by_site: bool = False
    rounds: int = 99

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.C is not None:
            require_number(self, "C")
        for name, choices in (("family", FAMILIES), ("se", ("model", "robust"))):
            if getattr(self, name) is not None:
                require_choice(self, name, choices)

    def require_suited(self, options: ColumnOptions) -> None:
        family, formulas = options.family or "binomial", options.formulas()
        implied = "the clustered errors of ⟦group⟧" if options.group else "the robust errors of ⟦class_weight⟧"
        sandwich = "⟦se=robust⟧" if self.se and not options.group else implied
        clashes = {
            f"⟦firth=True⟧ is for ⟦family=binomial⟧ and ⟦family=poisson⟧, not {family}.": self.firth
            and family in ("gaussian", "cox"),
            "⟦firth=True⟧ and ⟦C⟧ are two penalties. Use one.": self.firth and self.C is not None,
            "⟦firth=True⟧ cannot be combined with ⟦site_intercepts=True⟧: its penalty needs every parameter in one "
            "total.": self.firth and self.site_intercepts,
            f"⟦firth=True⟧ cannot be combined with {sandwich}, which vanish under separation.": self.firth
            and self._robust(options),
            "⟦against⟧ compares two maximum likelihoods, so it cannot be combined with ⟦firth=True⟧ or ⟦C⟧.": (
                options.against is not None and (self.firth or self.C is not None)
            ),
            "⟦family=cox⟧ gives each site its own baseline already. Leave out ⟦site_intercepts=True⟧.": family == "cox"
            and self.site_intercepts,
            "⟦site_intercepts=True⟧ cannot be combined with a formula that has no intercept.": self.site_intercepts
            and any(one and not one.intercept for one in (formulas.model, formulas.against)),
        }
        for clash in (clash for clash, applies in clashes.items() if applies):
            raise InputError(clash)

    def _robust(self, options: ColumnOptions) -> bool:
        return self.se == "robust" or (self.se is None and bool(options.group or options.class_weight))

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        from dsml_flower.methods.regression.inference import likelihood_ratio  # SciPy is slow to import
        from dsml_flower.methods.regression.table import Table

        schema, whole = sites.schema, sites.delivered  # a fold needs only the coefficients
        schema = replace(schema, design=replace(schema.design, scaled=True))
        if self.firth and schema.outcome.count > 2:
            raise InputError("⟦firth=True⟧ is for two classes. Name the cases with ⟦positive⟧.")
        settings = FitSettings(
            C=self.C and float(self.C),
            site_intercepts=bool(self.site_intercepts),
            reference={name: str(level) for name, level in (self.reference or {}).items()},
            robust=whole and self._robust(schema.options),
            firth=bool(self.firth),
            rounds=int(self.rounds),
        )
        patients = sum(member.groups or 0 for member in sites.members.values()) * settings.robust

        def fit(job: Federation, settings: FitSettings = settings) -> Solution:
            return solve(Summed(job.total, len(job.names), patients * settings.robust), job.schema, settings)

        jobs: dict[Any, tuple[Schema, Callable[[Federation], Any]]] = {"model": (schema, fit)}
        if whole and (other := _other_model(schema)):
            jobs["against"] = other, partial(fit, settings=replace(settings, robust=False))
        crude = _crude_models(schema) if whole and self.unadjusted else {}
        jobs |= {term: (own, partial(_or_none, fit)) for term, own in crude.items()}
        if whole and self.by_site:
            jobs["sites"] = schema, lambda job: job.ask(FitAlone(settings=settings, clustered=bool(patients)))
        done = dict(zip(jobs, sites.together(list(jobs.values())), strict=True))
        solution: Solution = done["model"]
        # With site intercepts, each site then fits its own to the slopes.
        own = sites.under(schema).ask(site_intercepts.request_for(solution)) if self.site_intercepts else {}
        table = Table(solution, settings)
        estimates = table.estimates(own, {term: done[term] for term in crude})
        if "against" in done:
            test = likelihood_ratio(solution, done["against"], schema.options.against or "")
            estimates = estimates._replace(likelihood_ratio=test)
        if "sites" in done:
            estimates = table.with_sites(estimates, done["sites"])
        return Fit(
            _predictor(solution, own) if sites.design.scaled else _predictor(solution, own).unscaled(schema.design),
            estimates=estimates,
            convergence=Convergence("loss", solution.minimum.losses, settled=True),
            notes=[*table.notes(estimates), *self._notes(solution, patients)],
            warnings=[*site_intercepts.guess_warnings(own, schema.outcome.names), *_warnings(solution, patients)],
        )

    def _notes(self, solution: Solution, patients: int) -> Iterator[str]:
        options = solution.terms.schema.options
        if patients:
            yield f"The errors are clustered by {quoted(options.group or '')}: {counted(patients, 'patient')}."
        elif options.group is not None:
            yield "⟦se=model⟧ takes a patient's rows as independent, so the errors may be far too small."
        if options.weights is not None:
            yield (
                f"Each row counts as {quoted(options.weights)} copies of itself, {solution.copies:,.10g} in all. The "
                "errors would be wrong for sampling or propensity weights."
            )
        if options.class_weight is not None:
            yield "The classes were weighted, so the intercept is that of equally common classes." + (
                " ⟦se=model⟧ takes those weights for copies, so the errors are far too small." * (self.se == "model")
            )
        if self.C is not None:
            yield f"The fit is penalised (C = {self.C:g}): estimates are shrunk, and intervals are approximate."
        if self.firth:
            yield "The estimates are Firth's. Their intervals are Wald's, which are rough for a term that separates."

    def replies(self) -> tuple[type[Reply], ...]:
        asked = {SiteIntercept: self.site_intercepts, Leverages: self.firth, SiteEstimates: self.by_site}
        always = Start, SummedGradient, SummedDerivatives, ScoreProducts
        return *always, *(reply for reply, wanted in asked.items() if wanted)

    def own_model(self) -> LogisticSettings:
        return LogisticSettings(C=float(self.C or LOCAL_C))

    def advice(self, sites: Federation) -> list[str]:
        return advice.long_job(
            15.0 * sites.rows * parameter_count(sites.schema) ** 2, "⟦strategy=one-shot-sgd⟧ would not."
        )


@dataclass(kw_only=True, eq=False)
class NewtonLogistic(Regression):
    """Binary or multinomial logistic regression: `Regression` in its binomial case."""

    def require_suited(self, options: ColumnOptions) -> None:
        if options.family not in (None, "binomial"):
            raise InputError(f"NewtonLogistic is binomial. Use Regression(family={options.family!r}).")
        super().require_suited(options)


def _other_model(schema: Schema) -> Schema | None:
    if (formula := schema.options.formulas().against) is None:
        return None
    other = with_terms(schema, formula)
    if not (is_nested(other.design, schema.design) or is_nested(schema.design, other.design)):
        ours, its = schema.design.model_terms, other.design.model_terms
        raise InputError(
            "A likelihood-ratio test needs one model's terms to lie within the other's. Only ⟦against⟧ has "
            f"{listed(name_of(term) for term in its if term not in ours) or 'an intercept'}, and only ⟦formula⟧ "
            f"{listed(name_of(term) for term in ours if term not in its) or 'an intercept'}."
        )
    return other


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


def _predictor(solution: Solution, own: Mapping[str, SiteIntercept]) -> Linear:
    schema, coef = solution.terms.schema, solution.coef
    if schema.outcome.kind == "survival":
        return Linear(np.column_stack([coef, -coef @ solution.terms.row_of({})]))
    coef = np.column_stack([coef, site_intercepts.typical(own)[1:]]) if own else coef
    first, guessed = int(len(coef) == 1), tuple(site for site, one in own.items() if one.lacking)
    if schema.outcome.kind == "classes":
        return Logistic(for_every_class(coef), {site: one.intercepts[first:] for site, one in own.items()}, guessed)
    centre, scale = outcome_scaling(schema)
    intercepts = {site: centre + scale * one.intercepts[1:] for site, one in own.items()}
    return Linear(scale * coef + centre * np.eye(1, coef.size, coef.size - 1), intercepts, guessed)


def _warnings(solution: Solution, patients: int) -> Iterator[str]:
    schema, fitted = solution.terms.schema, len(solution.free)
    if 0 < patients < max(_FEW_PATIENTS, 2 * fitted):
        yield (
            f"With {counted(patients, 'patient')} for {counted(fitted, 'parameter')}, clustered errors come out too "
            "small, and so do the p-values."
        )
    dispersion, spare = solution.dispersion or 0, max(solution.copies - solution.parameters, 1)
    # With rare events over very unequal exposures, Pearson's is large for no fault of the model. The deviance is not.
    overdispersed = dispersion > max(1.5, 1 + 4 * (2 / spare) ** 0.5) and solution.deviance > 1.2 * spare
    if schema.outcome.kind == "count" and overdispersed and not solution.correction:
        yield (
            f"The counts vary {dispersion:.3g} times as much as Poisson's do, so these errors and p-values are too "
            "small. Use ⟦se=robust⟧."
        )
    if schema.options.against is not None and solution.correction:
        yield (
            "The likelihood-ratio test trusts the model's variance and takes the rows as independent, unlike these "
            "errors. The Wald tests do not."
        )
