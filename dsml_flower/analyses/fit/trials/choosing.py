"""`auto`'s choice between the additive model and the SVM. `layout.py` explains outer fits and trials."""

import math
from collections.abc import Sequence
from functools import partial

from dsml_flower.analyses.fit.choosing import METRICS_OF_RANKS, Chooser, Chosen, InnerFold, Trial, adjust
from dsml_flower.analyses.fit.trials.layout import layout_of
from dsml_flower.evaluation.measures import RARE
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.auto.section import Choice, Tried
from dsml_flower.methods.auto.server import Auto
from dsml_flower.methods.base import Candidate, Method
from dsml_flower.models.model import Model
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.scores import LOSSES, Estimate
from dsml_flower.study.jobs import ALL_ROWS, Held, Job, SitesJob
from dsml_flower.study.prediction_settings import OF_PROBABILITIES
from dsml_flower.study.score_requests import Models
from dsml_flower.study.scoring import Overall, Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import RunError

# The candidates' indices.
_ADDITIVE = 0
_SVM = 1

# A gain is worth a model that nobody can read if it reaches either of these.
_WORTHWHILE_GAIN = 0.005
_WORTHWHILE_SHARE_OF_ERROR = 0.25
_MAX_DISCORDANT_SHARE = 0.1  # of the rows, in which just one of two good models is right
_STANDARD_ERRORS = 1.5
_MIN_ROWS_GAINED = 5
_STANDARD_ERRORS_OVER_A_GUESS = 2


def clear_gain(error: float, n_rows: float) -> float:
    """Return by how much the SVM must lower the additive model's `error`: enough to matter, and beyond chance."""
    worthwhile = min(_WORTHWHILE_GAIN, _WORTHWHILE_SHARE_OF_ERROR * error)
    standard_error = math.sqrt(min(error, _MAX_DISCORDANT_SHARE) / n_rows)
    return max(worthwhile, _STANDARD_ERRORS * standard_error, _MIN_ROWS_GAINED / n_rows)


def beats_a_guess(auc: float, n_rows: float) -> bool:
    """Return whether an AUC is beyond chance. Two models of noise often differ by more than `clear_gain`."""
    standard_error = 1 / math.sqrt(3 * n_rows)  # That of Mann and Whitney's statistic, if nothing can be learnt.
    return auc > 0.5 + _STANDARD_ERRORS_OVER_A_GUESS * standard_error


def _error_of(score: float | None, metric: str) -> float | None:
    """Return how far a score falls short of a perfect one."""
    if score is None or metric in LOSSES:
        return score
    return max(1 - score, 0.0)


def chooser_for(session: Session, method: Method, study: Study) -> Chooser:
    """Return what makes the method's fits."""
    if isinstance(method, Auto):
        return AutoChooser(session, method, study)
    return Chooser(session, method, study)


class AutoChooser(Chooser):
    """Its candidates are two methods. The SVM is fitted beyond its trials only where it has won."""

    def __init__(self, session: Session, method: Auto, study: Study) -> None:
        if session.header.joins:  # A trial that held back two joined folds would have few rows left to train on.
            session.undo_joins()
        super().__init__(session, method, study)
        self.layout = layout_of(session, study)
        self.validated_folds = self.layout.validated
        self.outer_fits = list(self.layout.fit_of)
        additive = method.additive()
        self.candidates = [Candidate({} if method.pairs is None else {"pairs": method.pairs}, additive)]
        if self.layout.trials[ALL_ROWS]:
            svm = method.svm(session.sites())
            self.candidates.append(Candidate({"C": svm.C, "landmarks": svm.landmarks}, svm))
        self._scores: dict[Trial, Overall] = {}  # By candidate and outer fit.

    def run(self, besides: Sequence[Job]) -> Chosen:
        """Try both methods, fit the winners, and give them their sigmoids and any threshold."""
        # The additive model usually wins, so its outer fits share the trials' trips.
        of_the_additive = [self._fit_of(Trial(_ADDITIVE, outer)) for outer in self.outer_fits]
        self._fit([*of_the_additive, *self._inner_trials()], besides, on_trial=True)
        best = self._winners()
        winners = [Trial(best[outer], outer) for outer in self.outer_fits]
        self._fit([self._fit_of(winner) for winner in winners])

        fits = [self._fitted(self._fit_of(winner)) for winner in winners]
        jobs = [
            SitesJob(partial(self._adjusted, winner, fitted.model), Held(site=winner.held.site))
            for winner, fitted in zip(winners, fits, strict=True)
        ]
        models = self.session.run(jobs)
        fits[0].fit.sections.insert(0, self._choice(best))
        return Chosen(  # The first outer fit is that of all rows.
            fitted=fits[0]._replace(model=models[0]),
            in_folds=dict(zip(self.validated_folds, models[1:], strict=True)),
            method=self.candidates[best[ALL_ROWS]].method,
            tuning=None,
            how=self.layout.how,
        )

    def best_candidates(self) -> dict[Held, int]:
        self._fit(self._inner_trials(), on_trial=True)
        return self._winners()

    def with_probabilities(self, outer: Trial, model: Model) -> Model:
        (model,) = self.session.run([SitesJob(partial(self._adjusted, outer, model))])
        return model

    def scorer(self, sites: Federation, models: Models) -> Scorer:
        return Scorer(sites, self.session.where_rows_are(models, sites.names))

    def _fit_of(self, outer: Trial) -> Trial:
        return Trial(outer.candidate, self.layout.fit_of[outer.held])

    def _inner_folds(self, outer: Held) -> list[InnerFold]:
        return list(self.layout.trials[outer])

    def _needs_sigmoids(self, outer: Trial) -> bool:
        """Class weights shift the additive model's probabilities, which would then be unlike the SVM's."""
        lacks_probabilities = outer.candidate == _SVM or self.study.class_weight is not None
        return lacks_probabilities and bool(self.layout.trials[outer.held])

    def _require_scores_of(self, lacking: Sequence[str], sites: Federation) -> None:
        """A class without held-back scores keeps the sigmoids that its size suggests, and stops nothing."""

    # The choice.

    def _winners(self) -> dict[Held, int]:
        """Score the trials in shared trips, and return each outer fit's candidate."""
        best = dict.fromkeys(self.outer_fits, _ADDITIVE)
        if len(self.candidates) == 1:
            return best
        metric = self._metric()
        trials = [Trial(candidate, outer) for outer in self.outer_fits for candidate in (_ADDITIVE, _SVM)]
        trials = [trial for trial in trials if self._has_its_trials(trial)]
        jobs = [SitesJob(partial(self._score, trial, metric), Held(site=trial.held.site)) for trial in trials]
        self._scores = dict(zip(trials, self.session.run(jobs), strict=True))
        for outer in self.outer_fits:
            if self._svm_is_clearly_better(outer, metric):
                best[outer] = _SVM
        return best

    def _has_its_trials(self, outer: Trial) -> bool:
        fits = [self._fits[Trial(outer.candidate, inner.held)] for inner in self._inner_folds(outer.held)]
        return bool(fits) and not any(isinstance(fit, RunError) for fit in fits)

    def _score(self, outer: Trial, metric: str, sites: Federation) -> Overall:
        """Score a candidate's trials. A measure of probabilities needs their sigmoids first."""
        models = self._inner_models(outer)
        if metric in OF_PROBABILITIES and self._needs_sigmoids(outer):
            sigmoids, _ = self.scorer(sites, models).sigmoids()
            models = [(adjust(model, sigmoids, None), part) for model, part in models]
        return self.scorer(sites, models).overall(metric in METRICS_OF_RANKS)

    def _metric(self) -> str:
        """Return the metric that was asked for, or else the one by which such a model is usually judged."""
        if self.study.metric:
            return self.study.metric
        counts = class_rows(self.session.sites())
        if len(counts) == 2:
            return "auc"
        if self.study.class_weight:
            return "balanced_accuracy"
        return "auc" if counts.max() >= RARE * counts.sum() else "accuracy"

    def _svm_is_clearly_better(self, outer: Held, metric: str) -> bool:
        of_the_svm = self._scores.get(Trial(_SVM, outer))
        of_the_additive = self._scores.get(Trial(_ADDITIVE, outer))
        if of_the_svm is None or of_the_additive is None:
            return False
        scores = (of_the_additive.exact.of(metric), of_the_svm.exact.of(metric))
        additive_error, svm_error = (_error_of(score, metric) for score in scores)
        if additive_error is None or svm_error is None:
            return False
        if metric == "auc" and not beats_a_guess(1 - svm_error, self._telling_rows()):
            return False
        return additive_error - svm_error > clear_gain(additive_error, self._telling_rows())

    def _telling_rows(self) -> float:
        """Return the table's size, so that a fold chooses by the same standard as the delivered model."""
        sites = self.session.sites()
        if sites.outcome.count > 2:
            return sites.rows
        counts = class_rows(sites) + 1.0  # The rarer of two classes limits what can be told.
        return sites.rows * 4 * counts.prod() / counts.sum() ** 2

    # What the report says of it.

    def _choice(self, best: dict[Held, int]) -> Choice:
        names = [candidate.method.strategy_name() for candidate in self.candidates]
        if len(names) == 1:
            return Choice(names[_ADDITIVE], self._why_alone())
        metric = self._metric()
        tried = []
        n_rows = 0
        for index, candidate in enumerate(self.candidates):
            scores = self._scores.get(Trial(index, ALL_ROWS))
            if scores is None:
                tried.append(Tried(names[index], candidate.settings, Estimate(), has_a_fit=False))
            else:
                tried.append(Tried(names[index], candidate.settings, scores.shown.figures.get(metric, Estimate())))
                n_rows = scores.shown.rows
        by_fold = tuple(names[best[fold]] for fold in self.validated_folds)
        return Choice(names[best[ALL_ROWS]], metric=metric, rows=n_rows, tried=tuple(tried), by_fold=by_fold)

    def _why_alone(self) -> str:
        if not self.study.predicts_classes:
            return "an SVM is tried only for classes"
        if not self.study.holds_trials:
            return "two folds leave no rows on which to try an SVM too"
        return "a site has too few rows to try an SVM too"
