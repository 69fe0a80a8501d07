"""The regression that pooled rows would give, with its tests. Every further model shares the main one's trips.

In messages, ⟦name⟧ marks a setting, which is later spelled as the user would give it.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

from dsml_flower.families import family_named, family_names
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, StandardMethod
from dsml_flower.methods.checks import require_choice, require_count, require_number
from dsml_flower.methods.needs import Needs, Replies
from dsml_flower.methods.regression import site_intercepts
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.equation.writing import equation_of
from dsml_flower.methods.regression.filled_gaps import require_suited_to_filled_gaps
from dsml_flower.methods.regression.fitting import MIN_FOR_A_SANDWICH
from dsml_flower.methods.regression.imputation.chains.messages import REPLIES as REPLIES_OF_CHAINS
from dsml_flower.methods.regression.imputation.chains.server import Chains
from dsml_flower.methods.regression.imputation.pooling.predicting import with_average_gaps
from dsml_flower.methods.regression.imputation.pooling.refusals import require_no_frequencies
from dsml_flower.methods.regression.imputation.pooling.server import Imputer, fit_copies, imputed_work
from dsml_flower.methods.regression.imputation.pooling.solved import pool_solved
from dsml_flower.methods.regression.levels.counting import count_levels, notes_on_levels
from dsml_flower.methods.regression.levels.messages import LevelCounts
from dsml_flower.methods.regression.messages import (
    ColumnMoments,
    ExamineWeights,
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
from dsml_flower.methods.regression.mixed.messages import replies_of_mixed_models
from dsml_flower.methods.regression.private.messages import Histograms, Scores
from dsml_flower.methods.regression.problem import LOCAL_C
from dsml_flower.methods.regression.propensity.refusals import with_controls_as_reference
from dsml_flower.methods.regression.propensity.solving import solve_weighted
from dsml_flower.methods.regression.random_effects.messages import EffectTerms, SiteEffects
from dsml_flower.methods.regression.random_effects.refusals import SAMPLING_WEIGHTS
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.methods.regression.solving import further_models, predictor_of, solve_all
from dsml_flower.methods.regression.steps import replies_of_steps, run_steps, steps_to_run
from dsml_flower.methods.regression.suitability import reason_for_a_sandwich, require_suited_settings
from dsml_flower.methods.regression.terms import Terms, functions_of
from dsml_flower.methods.regression.work import fitting_work
from dsml_flower.models.linear import Linear
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.convergence import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions


class _Weights(NamedTuple):
    unit: float | None  # the mean of sampling weights; None for frequencies, and without weights
    n_patients: float  # that the rows stand for


@dataclass(kw_only=True, eq=False)
class Regression(RegressionSettings, StandardMethod):
    """A regression of any family, with the table of estimates that pooled rows would give.

    family: binomial (the default), gaussian, poisson, negative-binomial, ordinal, cox, fine-gray, or one that you
        registered. The study can name it instead.
    C: scikit-learn's L2 penalty. None is no penalty.
    l1: the lasso's penalty, as glmnet's lambda. With C it makes the elastic net.
    site_intercepts: give each site its own baseline.
    reference: the reference level of a category, or the reference class, by column name. The default is the first.
    se: model, robust, or sampling, which takes even whole weights for sampling weights.
        The default is robust for poisson, for sampling weights and under `class_weight`; clustered
        under a study's `group`; and otherwise model. Poisson's own default falls back to model if there are
        fewer than 10 more patients than parameters.
    against: a formula to test the study's against. The study can name it instead.
    unadjusted: also fit each term alone.
    firth: use Firth's penalty.
    by_site: also have each site fit the model alone.
    rounds: the most gradient trips.
    """

    family: str | None = None
    against: str | None = None

    held_for_the_study = (*StandardMethod.held_for_the_study, "family", "against")
    _imputer = Imputer()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "rounds")
        if self.C is not None:
            require_number(self, "C")
        if self.l1 is not None:
            require_number(self, "l1")
        if self.family is not None:
            family_named(self.family)
        if self.se is not None:
            require_choice(self, "se", ("model", "robust", "sampling"))

    def require_suited(self, options: ColumnOptions) -> None:
        require_suited_settings(self, options)

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        """Solve the model on each copy of the rows, pool the copies, infer the estimates, and report them."""
        # SciPy is slow to import.
        from dsml_flower.methods.regression.imputation.pooling.table import infer_pooled, pooling_section
        from dsml_flower.methods.regression.inferring import infer

        require_suited_to_filled_gaps(self, sites.schema)
        steps = steps_to_run(sites)
        settings = self._fit_settings(sites)
        require_no_frequencies(settings, sites.schema.options)
        counting = partial(count_levels, settings=settings)
        fit_copy = partial(self._fit_copy, settings=settings)
        solving = partial(fit_copies, fit_copy=fit_copy, impute=self._chains_of)
        level_counts, made = sites.together([(sites.schema, counting), (sites.schema, solving)])
        copies, of_imputation, level_shares = made
        sites = copies[0].reached_through(sites)
        if len(copies) == 1:
            solved = copies[0].solved
            inferred = infer(solved, sites, self.se)
        else:
            solved = pool_solved(sites, [copy.solved for copy in copies])
            inferred = infer_pooled(solved, [copy.solved for copy in copies], sites, self.se)
            of_imputation.sections.append(pooling_section(inferred.estimates, sites))
        fit = Fit(
            predictor_of(solved, sites),
            sections=[
                EstimatesSection(inferred.estimates._replace(level_counts=level_counts)),
                Convergence("loss", solved.solution.minimum.losses, settled=True),
                *of_imputation.sections,
            ],
            reference_class=inferred.estimates.reference_class,
            notes=[*of_imputation.notes, *inferred.notes, *notes_on_levels(level_counts)],
            warnings=[*of_imputation.warnings, *inferred.warnings],
        )
        run_steps(steps, sites, solved, copies, fit)
        fit.predictor = with_average_gaps(cast(Linear, fit.predictor), sites.design, level_shares)
        if sites.delivered:
            fit.sections.append(equation_of(fit.predictor, sites.schema, solved))
        return fit

    def train_privately(self, sites: PrivateSites) -> Fit:
        from dsml_flower.methods.regression.private.server import train_privately  # SciPy is slow to import.

        return train_privately(sites, self.reference)

    def _chains_of(self, sites: Federation) -> Chains:
        return self._imputer.chains_of(sites, own_figures=bool(self.site_intercepts or self.by_site))

    def _fit_copy(self, sites: Federation, settings: FitSettings) -> Copy:
        """Solve the model on one copy of the rows: the sites' own, or one imputation of them."""
        if sites.schema.options.propensity is not None:
            return solve_weighted(sites, settings, unadjusted=bool(self.unadjusted), by_site=bool(self.by_site))
        further = further_models(sites, unadjusted=bool(self.unadjusted), by_site=bool(self.by_site))
        return Copy(sites, solve_all(sites, settings, further))

    def _fit_settings(self, sites: Federation) -> FitSettings:
        """Return the settings as the solver and the sites take them, with the defaults that depend on the data settled.

        Those are the kind of weights, the kind of standard errors, and which sites use the conditional likelihood. With
        weights, this costs a trip.
        """
        if self.firth and sites.outcome.count > 2:
            raise InputError("⟦firth=True⟧ is for two classes. Name the cases with ⟦positive⟧.")
        if self.l1 is not None and functions_of(sites.schema) > 1:
            raise InputError("⟦l1⟧ is for two classes. Name the cases with ⟦positive⟧, or use ⟦C⟧.")
        reference = {name: str(level) for name, level in (self.reference or {}).items()}
        reference = with_controls_as_reference(reference, sites.schema)
        weights = self._examine_weights(sites)
        robust = self._wants_robust_errors(sites, weights, reference)
        return FitSettings(
            C=self.C and float(self.C),
            l1=self.l1 and float(self.l1),
            site_intercepts=bool(self.site_intercepts),
            reference=reference,
            robust=robust and sites.delivered,  # A fold needs only the coefficients.
            firth=bool(self.firth),
            rounds=int(self.rounds),
            weight_unit=weights.unit,
            conditional_up_to=site_intercepts.conditional_up_to(sites, weights.unit),
            # The guard gives an estimate that rests on few patients at least the model's variance. Whoever asks for a
            # sandwich by name gets the plain one.
            guard_few_patients=self.se != "robust",
        )

    def _examine_weights(self, sites: Federation) -> _Weights:
        """Find whether any weights are sampling weights or frequencies."""
        column = sites.schema.options.weights
        if column is None:
            return _Weights(unit=None, n_patients=float(sites.rows))
        kind = sites.total(ExamineWeights())
        # The sites send their totals in units of the column's mean.
        total_weight = float(kind.total[0]) * sites.design.feature(column).mean
        if kind.fractional[0] or self.se == "sampling" or sites.schema.options.propensity is not None:
            return _Weights(unit=total_weight / kind.rows, n_patients=float(sites.rows))
        return _Weights(unit=None, n_patients=total_weight)

    def _wants_robust_errors(self, sites: Federation, weights: _Weights, reference: dict[str, str]) -> bool:
        """Return whether the settings, the weights or the family's default call for sandwich errors."""
        if sites.schema.options.formulas().all_random():
            if weights.unit is not None:
                raise InputError(SAMPLING_WEIGHTS)
            return False  # The random effects allow for the groups.
        is_asked_for = reason_for_a_sandwich(self, sites.schema.options) is not None
        if self.se is not None:
            return is_asked_for
        if weights.unit is not None:
            if self.firth:
                raise InputError(
                    "⟦firth=True⟧ cannot be combined with the robust errors of sampling weights, which vanish under "
                    "separation: the ⟦weights⟧ are not all whole numbers. Use ⟦C⟧, or accept ⟦se=model⟧."
                )
            return True
        if self.firth or not sites.schema.family.robust_by_default:
            return is_asked_for
        n_parameters = len(Terms(sites.schema, self.site_intercepts, reference).lines)
        if self.site_intercepts:
            n_parameters += len(sites.names)
        return is_asked_for or weights.n_patients - n_parameters >= MIN_FOR_A_SANDWICH

    def needs(self) -> Needs:
        """Return the replies that the sites will be asked for, and what the method can take and give."""
        replies: list[type[Reply]] = [Start, SummedGradient, SummedDerivatives, ScoreProducts, LevelCounts]
        if self.site_intercepts:
            replies += [InterceptTerms, SiteIntercept, InterceptSums]
        if self.firth:
            replies.append(Leverages)
        if self.l1 is not None:
            replies.append(ColumnMoments)
        if self.by_site:
            replies.append(SiteEstimates)
        return Needs(
            replies=tuple(replies),
            replies_if_weighted=(WeightKind,),
            replies_if_masked=(WithinSiteCounts,),
            replies_by_options=self._replies_by_options,
            private_replies=(Histograms, Scores),
            families=family_names(),
            takes_weights=True,
            takes_any_formula=True,
            imputes=True,
            gives_estimates=True,
            is_scale_free=self.C is None and self.l1 is None,
            fits_site_intercepts=bool(self.site_intercepts),
            fits_each_term_alone=bool(self.unadjusted),
        )

    def _replies_by_options(self, options: ColumnOptions) -> Replies:
        replies = replies_of_mixed_models(options) + replies_of_steps(options)
        if options.impute is not None:
            replies += REPLIES_OF_CHAINS
        if self.by_site and any(term.column is None for term in options.formulas().random):
            replies += (EffectTerms, SiteEffects)
        return replies

    def for_a_quick_rehearsal(self) -> "Regression":
        return self.having(_imputer=Imputer(is_rehearsal=True))

    @single_threaded_blas()
    def shared_by_candidates(self, sites: Federation) -> dict[str, Imputer]:
        return {"_imputer": self._imputer._replace(chains=self._chains_of(sites))}

    def sets_the_reference_class(self, label: str) -> bool:
        return column_key(label) in map(column_key, self.reference or {})

    def own_model(self) -> LogisticSettings:
        """Return the settings with which a site fits a model of its own rows, to compare with the shared one."""
        return LogisticSettings(C=float(self.C or LOCAL_C))

    def advice(self, sites: Federation) -> list[Notice]:
        """Warn before the fit if it will take long."""
        n_fits = advice.times_fitted(sites)
        if sites.schema.options.against is not None:
            n_fits += 1
        if self.by_site:
            n_fits += 1
        work = fitting_work(sites, self.firth)
        if sites.schema.options.impute is not None:
            return advice.long_job(imputed_work(sites, work, n_fits), "Fewer imputations (⟦impute⟧) would take less.")
        return advice.long_job(n_fits * work, "⟦strategy=one-shot-sgd⟧ would not.")
