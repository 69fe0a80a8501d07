"""Fitting a study's model and its folds' models, and choosing their settings, sigmoids and thresholds.

An *outer* fit is the model of all rows, or that of one validated fold. Whatever is chosen for it comes from *inner*
fits, which hold back a further fold of its own training rows. So its held-back rows choose nothing.

A *candidate* is one combination of the settings' values. *Sigmoids* are Platt's, which turn margins into probabilities.
Folds are *joined*, two into one, where a policy finds too few patients of a rare value in a held-back part.
A fold is named by its first part, and a holdout is part 0.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dsml_flower.evaluation.measures import RARE
from dsml_flower.families import family_named
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.base import Method
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Adjusted
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.scores import Candidate, Estimate, Tuning
from dsml_flower.study.jobs import ALL_ROWS, FitJob, Fitted, Held, Job, SharedJob, SitesJob
from dsml_flower.study.prediction_settings import OF_PROBABILITIES, Target, merit, threshold_of
from dsml_flower.study.score_requests import Models
from dsml_flower.study.scoring import Overall, Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import listed
from dsml_flower.tables.outcome import Outcome

Result = TypeVar("Result")
METRICS_OF_RANKS = ("auc", "average_precision")


class Chosen(NamedTuple):
    """The model of all rows, and that of each validated fold, with how their settings were chosen."""

    fitted: Fitted
    in_folds: dict[Held, Model]
    method: Method  # It has the settings that were chosen.
    tuning: Tuning | None
    how: str | None = None  # The validation in words, if it is not what the study says.


class Trial(NamedTuple):
    """One candidate, trained without some rows."""

    candidate: int  # Its index among the method's candidates.
    held: Held


class InnerFold(NamedTuple):
    held: Held  # What its fit does not train on.
    scored_parts: tuple[int, ...]


class _Ranking(NamedTuple):
    metric: str
    scores: dict[Trial, Overall]  # By candidate and outer fit. A candidate that failed in any fold has none.
    best: dict[Held, int]  # The best candidate for each outer fit.


def with_joins_undone_on_failure(session: Session, fit: Callable[[], Result]) -> Result:
    """Call `fit`, and if it fails in joined folds, call it again in the folds as they were dealt.

    Joined folds train on fewer rows, and may have no fit. Without the joins, a simpler model is validated.
    """
    try:
        return fit()
    except RunError as error:
        if not session.header.joins or isinstance(error, SitesFailed):
            raise
    session.undo_joins()
    return fit()


class Chooser:
    """Runs the outer and inner fits of one method, each of them once, in as few trips as it can."""

    def __init__(self, session: Session, method: Method, study: Study) -> None:
        self.session = session
        self.study = study
        self.candidates = method.candidates()
        self.validated_folds = _validated_folds(session)
        self.outer_fits = [ALL_ROWS, *self.validated_folds]
        self.threshold = None if study.threshold is None else threshold_of(study.threshold)
        self._fits: dict[Trial, Fitted | RunError] = {}
        self._shared: dict[Held, dict[str, Any]] = {}
        self._require_suited_metric()
        self._require_suited_threshold()

    def run(self, besides: Sequence[Job]) -> Chosen:
        """Choose the settings, fit with them, and add any sigmoids and threshold. `besides` share the first trip."""
        tuning = None
        if len(self.candidates) > 1:
            ranking = self._rank(besides)
            tuning = self._tuning_of(ranking)
            trials = [Trial(ranking.best[outer], outer) for outer in self.outer_fits]
            self._fit(trials)
        else:
            trials = [Trial(0, outer) for outer in self.outer_fits]
            self._fit([*trials, *self._inner_trials()], besides)

        models = [self._fitted(trial).model for trial in trials]
        if self.study.calibrates or self.threshold is not None:
            jobs = [
                SitesJob(partial(self._adjusted, trial, model), Held(site=trial.held.site))
                for trial, model in zip(trials, models, strict=True)
            ]
            models = self.session.run(jobs)
        return Chosen(  # The first trial is that of all rows.
            fitted=self._fitted(trials[0])._replace(model=models[0]),
            in_folds=dict(zip(self.validated_folds, models[1:], strict=True)),
            method=self.candidates[trials[0].candidate].method,
            tuning=tuning,
        )

    def best_candidates(self) -> dict[Held, int]:
        """Return the index of the candidate that `run` would choose for each outer fit, without making those fits."""
        if len(self.candidates) == 1:
            return dict.fromkeys(self.outer_fits, 0)
        return self._rank(besides=()).best

    def with_probabilities(self, outer: Trial, model: Model) -> Model:
        """Return the model of an outer fit that the caller has made, with any sigmoids that the method promises."""
        return model

    def fit_job(self, method: Method, held: Held, on_trial: bool = False) -> Job:
        """Return the job that trains a candidate. A subclass may train it on other rows than all sites'."""
        return FitJob(method, held, on_trial)

    def scorer(self, sites: Federation, models: Models) -> Scorer:
        """Return what scores a candidate's inner fits. A subclass may score them at fewer than all sites."""
        return Scorer(sites, models)

    # What is refused before any fit.

    def _require_suited_metric(self) -> None:
        gets_probabilities_late = self.study.calibrates or not self.study.has_own_probabilities
        if self.study.metric in OF_PROBABILITIES and self.study.tunes and gets_probabilities_late:
            raise InputError(
                f"This model's settings are chosen before it has probabilities, so not by {self.study.metric}. "
                "Use ⟦metric=auc⟧."
            )

    def _require_suited_threshold(self) -> None:
        if self.threshold is not None:
            has_probabilities = self.study.has_own_probabilities or self.study.calibrates
            outcome = self.session.sites().outcome
            require_suited_threshold(self.threshold, outcome, self.candidates[0].method, has_probabilities)

    # The fits.

    def _needs_inner_fits(self) -> bool:
        """Return whether anything is chosen from held-back scores: settings, sigmoids or a threshold."""
        return len(self.candidates) > 1 or self.study.calibrates or isinstance(self.threshold, Target)

    def _inner_folds(self, outer: Held) -> list[InnerFold]:
        """Return the folds that choose for an outer fit. Two outer folds share the fit that holds both back."""
        # A holdout is kept from every inner fit, so that the choice that it validates is the delivered one.
        outer_parts = (0,) if self.session.header.split.holdout else outer.parts
        inner_folds = []
        for fold in self.session.folds:
            if fold[0] not in outer_parts:
                held_parts = tuple(sorted((*outer_parts, fold[0])))
                inner_folds.append(InnerFold(Held(held_parts, outer.site), fold))
        return inner_folds

    def _inner_trials(self) -> list[Trial]:
        """Return every candidate's inner fits for every outer fit, or none if nothing is to be chosen."""
        if not self._needs_inner_fits():
            return []
        inner_folds = [inner for outer in self.outer_fits for inner in self._inner_folds(outer)]
        return [Trial(candidate, inner.held) for candidate in range(len(self.candidates)) for inner in inner_folds]

    def _fit(self, trials: list[Trial], besides: Sequence[Job] = (), on_trial: bool = False) -> None:
        """Make those of these fits that have not been made. With `on_trial`, a failure is kept as the result."""
        new_trials = [trial for trial in dict.fromkeys(trials) if trial not in self._fits]
        if self.study.impute is not None and len(self.candidates) > 1:
            self._share([trial.held for trial in new_trials])
        jobs = [self.fit_job(self._method_of(trial), trial.held, on_trial) for trial in new_trials]
        results = self.session.run([*besides, *jobs], all_classes=self._needs_inner_fits())
        self._fits.update(zip(new_trials, results[len(besides) :], strict=True))

    def _share(self, helds: list[Held]) -> None:
        """Impute each set of training rows once, for all candidates."""
        new_helds = [held for held in dict.fromkeys(helds) if held not in self._shared]
        jobs = [SharedJob(self.candidates[0].method, held) for held in new_helds]
        self._shared.update(zip(new_helds, self.session.run(jobs, all_classes=True), strict=True))

    def _method_of(self, trial: Trial) -> Method:
        method = self.candidates[trial.candidate].method
        return method.having(**self._shared[trial.held]) if self._shared else method

    def _fitted(self, trial: Trial) -> Fitted:
        """Return a fit that has been made, or raise the error at which it failed."""
        result = self._fits[trial]
        if isinstance(result, RunError):
            raise result
        return result

    def _inner_models(self, outer: Trial) -> Models:
        """Return each part of an outer fit's training rows, with the candidate's model that was trained without it."""
        models = []
        for inner in self._inner_folds(outer.held):
            model = self._fitted(Trial(outer.candidate, inner.held)).model
            models += [(model, part) for part in inner.scored_parts]
        return models

    # Choosing among the candidates.

    def _rank(self, besides: Sequence[Job]) -> _Ranking:
        """Make every candidate's inner fits, and score them for each outer fit."""
        self._fit(self._inner_trials(), besides, on_trial=True)
        failures = {trial.candidate: fit for trial, fit in self._fits.items() if isinstance(fit, RunError)}
        usable = [candidate for candidate in range(len(self.candidates)) if candidate not in failures]
        if not usable:
            raise RunError(f"None of the settings could be fitted in every fold. {failures[0].text}")

        metric = self._metric()
        trials = [Trial(candidate, outer) for outer in self.outer_fits for candidate in usable]
        jobs = [SitesJob(partial(self._score, trial, metric), Held(site=trial.held.site)) for trial in trials]
        scores = dict(zip(trials, self.session.run(jobs), strict=True))
        best = {}
        for outer in self.outer_fits:
            merits = [merit(scores[Trial(candidate, outer)].exact, metric) for candidate in usable]
            best[outer] = usable[merits.index(max(merits))]
        return _Ranking(metric, scores, best)

    def _score(self, outer: Trial, metric: str, sites: Federation) -> Overall:
        """Score a candidate's inner fits, at the study's threshold if that already applies to their scores."""
        threshold = self.threshold if isinstance(self.threshold, float) and not self.study.calibrates else None
        models = [(adjust(model, None, threshold), part) for model, part in self._inner_models(outer)]
        return self.scorer(sites, models).overall(metric in METRICS_OF_RANKS)

    def _metric(self) -> str:
        """Return the metric that was asked for, or else the one that suits the model and the mix of classes."""
        study = self.study
        if study.metric:
            return study.metric
        if not study.predicts_classes:
            return family_named(study.family).metrics[0]
        if study.has_own_probabilities:
            # The log loss rewards calibration as well as ranking. Class weights spoil calibration on purpose.
            return "auc" if study.class_weight else "log_loss"
        counts = class_rows(self.session.sites())
        is_rare = counts.max() >= RARE * counts.sum()  # One class has so many rows that the others are rare.
        # Without weights a model seldom predicts a rare class, so how often it does so rightly is mostly chance.
        if self.threshold is not None or study.probability or (is_rare and not study.class_weight):
            return "auc"
        return "balanced_accuracy" if is_rare else "accuracy"

    def _tuning_of(self, ranking: _Ranking) -> Tuning:
        """Return what the report says of the choice. Refuse a choice that no score stands behind."""
        metric = ranking.metric
        winner = Trial(ranking.best[ALL_ROWS], ALL_ROWS)
        if ranking.scores[winner].shown.of(metric) is None:
            if self.study.predicts_classes:
                remedy = "Use ⟦metric=accuracy⟧, which needs no class's count."
            else:
                remedy = "Give each setting one value."
            raise RunError(f"The sites hold or told too little for {metric} to choose a setting. {remedy}")
        scored_candidates = []
        for index, candidate in enumerate(self.candidates):
            scores = ranking.scores.get(Trial(index, ALL_ROWS))
            estimate = Estimate() if scores is None else scores.shown.figures.get(metric, Estimate())
            scored_candidates.append(Candidate(candidate.settings, estimate.value, estimate.bound))
        by_fold = [self.candidates[ranking.best[fold]].settings for fold in self.validated_folds]
        return Tuning(metric, scored_candidates, self.candidates[winner.candidate].settings, by_fold)

    # Sigmoids and thresholds.

    def _needs_sigmoids(self, outer: Trial) -> bool:
        return self.study.calibrates

    def _require_scores_of(self, lacking: Sequence[str], sites: Federation) -> None:
        """Refuse sigmoids for these classes, which have no held-back scores."""
        if lacking:
            raise _too_few_scores("probability=True", listed(lacking), sites)

    def _adjusted(self, outer: Trial, model: Model, sites: Federation) -> Model:
        """Return an outer fit's model, with the sigmoids and the threshold that its inner fits give."""
        sigmoids = None
        if self._needs_sigmoids(outer):
            sigmoids, counts = self.scorer(sites, self._inner_models(outer)).sigmoids()
            lacking = [name for name, n_rows in zip(sites.outcome.names, counts, strict=True) if not n_rows]
            self._require_scores_of(lacking, sites)
        threshold = self.threshold
        if isinstance(threshold, Target):
            models = [(adjust(inner, sigmoids, None), part) for inner, part in self._inner_models(outer)]
            target = threshold
            threshold = self.scorer(sites, models).threshold_for(target.measure, target.share) if models else None
            if threshold is None:
                raise _too_few_scores("threshold", "a class", sites)
        return adjust(model, sigmoids, threshold)


def _validated_folds(session: Session) -> list[Held]:
    """Return what is held back for each model whose scores are reported."""
    split = session.header.split
    folds = [Held(fold[:1]) for fold in session.folds if fold[0] in split.validated]
    if split.by_site:
        folds += [Held(site=site) for site in session.turns or session.active]
    return folds


def _too_few_scores(setting: str, classes: str, sites: Federation) -> RunError:
    """Return the error for a setting that needs held-back scores of classes that have none."""
    if sites.outcome.count > 2:
        remedy = "Merge rare classes with ⟦positive⟧ or ⟦recode⟧."
    elif setting == "threshold":
        remedy = "Give the ⟦threshold⟧ as a number, or go without it."
    else:
        remedy = "Go without it."
    return RunError(
        f"⟦{setting}⟧ needs held-back scores of each class, and the sites hold or told none of {classes} "
        f"(min-group-rows). {remedy}"
    )


def require_suited_threshold(
    threshold: float | Target, outcome: Outcome, method: Method, has_probabilities: bool
) -> None:
    if outcome.count != 2:
        raise InputError("⟦threshold⟧ is for two classes. Name the cases with ⟦positive⟧.")
    if method.sets_the_reference_class(outcome.column):
        raise InputError(
            "A ⟦threshold⟧ is for the cases, which ⟦reference⟧ does not name. Leave out the label's ⟦reference⟧, "
            "and name the cases with ⟦positive⟧."
        )
    if isinstance(threshold, float) and has_probabilities and not 0 < threshold < 1:
        raise InputError("This model has probabilities, so ⟦threshold⟧ must lie between 0 and 1.")


def adjust(model: Model, sigmoids: Any, threshold: float | None) -> Model:
    """Return the model with these sigmoids and this threshold, of which either may be None."""
    if sigmoids is None and threshold is None:
        return model
    return Model(model._schema, Adjusted(model._predictor, model._schema.outcome.count, sigmoids, threshold))
