"""Fitting a study's model and its folds', and choosing their settings, sigmoids and thresholds.

Whatever is chosen for a fold comes from folds within its own training rows, so its held-back rows choose nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from dsml_flower.evaluation.measures import RARE
from dsml_flower.families import family_named
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.base import Method
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Adjusted
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Candidate, Estimate, Tuning
from dsml_flower.study.jobs import FitJob, Fitted, Held, Job, SitesJob
from dsml_flower.study.prediction_settings import OF_PROBABILITIES, Target, merit, threshold_of
from dsml_flower.study.scoring import Models, Overall, Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import listed


class Chosen(NamedTuple):
    fitted: Fitted
    in_folds: dict[Held, Model]
    method: Method  # with the settings that were chosen
    tuning: Tuning | None


def choose(session: Session, method: Method, study: Study, besides: Sequence[Job]) -> Chosen:
    """Joined folds train on fewer rows, and may have no fit. A simpler model in the folds as dealt is then left."""
    try:
        return Chooser(session, method, study).run(besides)
    except RunError as error:
        if not session.header.joins or isinstance(error, SitesFailed):
            raise
    session.undo_joins()
    return Chooser(session, method, study).run(besides)


class Chooser:
    def __init__(self, session: Session, method: Method, study: Study) -> None:
        self.session, self.study, split = session, study, session.header.split
        candidates = method.candidates()
        self.settings = [candidate.settings for candidate in candidates]
        self.strategies = [candidate.method for candidate in candidates]
        self.folds = [Held(fold[:1]) for fold in session.folds if fold[0] in split.validated]
        self.folds += [Held(site=site) for site in session.turns or session.first if split.by_site]
        self.threshold = None if study.threshold is None else threshold_of(study.threshold)
        self.natural = study.has_own_probabilities
        self.calibrates = study.calibrates
        self.fits: dict[tuple[int, Held], Fitted | RunError] = {}
        self._require_suited(session.sites())

    def _require_suited(self, sites: Federation) -> None:
        if self.study.metric in OF_PROBABILITIES and self.study.tunes and (self.calibrates or not self.natural):
            raise InputError(
                f"This model's settings are chosen before it has probabilities, so not by {self.study.metric}. "
                "Use ⟦metric=auc⟧."
            )
        if self.threshold is None:
            return
        if sites.outcome.count != 2:
            raise InputError("⟦threshold⟧ is for two classes. Name the cases with ⟦positive⟧.")
        if self.strategies[0].sets_the_reference_class(sites.outcome.column):
            raise InputError(
                "A ⟦threshold⟧ is for the cases, which ⟦reference⟧ does not name. Leave out the label's ⟦reference⟧, "
                "and name the cases with ⟦positive⟧."
            )
        if isinstance(self.threshold, float) and (self.natural or self.calibrates) and not 0 < self.threshold < 1:
            raise InputError("This model has probabilities, so ⟦threshold⟧ must lie between 0 and 1.")

    def run(self, besides: Sequence[Job]) -> Chosen:
        """The jobs `besides` share the first trip."""
        contexts, several = [Held(), *self.folds], len(self.strategies) > 1
        picks, tuning = dict.fromkeys(contexts, 0), None
        inner = [held for context in contexts for held, _ in self._inner(context)] if self._needs_inner() else []
        wanted = [(at, held) for at in range(len(self.strategies)) for held in inner]
        self._fit([*[(0, context) for context in contexts] * (not several), *wanted], besides, on_trial=several)
        if several:
            picks, tuning = self._pick(contexts)
            self._fit([(picks[context], context) for context in contexts], (), on_trial=False)
        fitted = [self._fitted(picks[context], context) for context in contexts]
        models = [one.model for one in fitted]
        if self.calibrates or self.threshold is not None:
            jobs = [SitesJob(partial(self._adjusted, picks[one], one), one._replace(parts=())) for one in contexts]
            models = self.session.run(jobs)
        method = self.strategies[picks[Held()]]
        return Chosen(
            fitted[0]._replace(model=models[0]), dict(zip(self.folds, models[1:], strict=True)), method, tuning
        )

    def _needs_inner(self) -> bool:
        return len(self.strategies) > 1 or self.calibrates or isinstance(self.threshold, Target)

    def _inner(self, context: Held) -> list[tuple[Held, tuple[int, ...]]]:
        """The fits that choose for it, each with the parts that it is scored on. Two folds share such a fit."""
        split = self.session.header.split
        outer = (0,) if split.holdout else context.parts  # so the choice that a holdout validates is the delivered one
        inner = [fold for fold in self.session.folds if fold[0] not in outer]
        return [(Held(tuple(sorted((*outer, fold[0]))), context.site), fold) for fold in inner]

    def _fit(self, wanted: list[tuple[int, Held]], besides: Sequence[Job], on_trial: bool) -> None:
        new = [key for key in dict.fromkeys(wanted) if key not in self.fits]
        jobs = [FitJob(self.strategies[at], held, on_trial) for at, held in new]
        done = self.session.run([*besides, *jobs], all_classes=self._needs_inner())
        self.fits.update(zip(new, done[len(besides) :], strict=True))

    def _fitted(self, at: int, held: Held) -> Fitted:
        if isinstance(found := self.fits[at, held], RunError):
            raise found
        return found

    def _held_back(self, at: int, context: Held) -> Models:
        return [(self._fitted(at, held).model, part) for held, parts in self._inner(context) for part in parts]

    def _pick(self, contexts: list[Held]) -> tuple[dict[Held, int], Tuning]:
        failed = {at: found for (at, _), found in self.fits.items() if isinstance(found, RunError)}
        if not (usable := [at for at in range(len(self.strategies)) if at not in failed]):
            raise RunError(f"None of the settings could be fitted in every fold. {failed[0].text}")

        metric = self._metric()

        def scored(at: int, context: Held, sites: Federation) -> Overall:
            cut = self.threshold if isinstance(self.threshold, float) and not self.calibrates else None
            return Scorer(sites, [(_with(one, None, cut), part) for one, part in self._held_back(at, context)]).overall(
                metric in ("auc", "average_precision")
            )

        keys = [(context, at) for context in contexts for at in usable]
        jobs = [SitesJob(partial(scored, at, context), context._replace(parts=())) for context, at in keys]
        scores = dict(zip(keys, self.session.run(jobs), strict=True))
        picks = {one: max(usable, key=lambda at: merit(scores[one, at].exact, metric)) for one in contexts}
        if scores[Held(), picks[Held()]].shown.of(metric) is None:
            remedy = "Use ⟦metric=accuracy⟧, which needs no class's count."
            if not self.study.predicts_classes:
                remedy = "Give each setting one value."
            raise RunError(f"The sites hold or told too little for {metric} to choose a setting. {remedy}")
        candidates = []
        for at, settings in enumerate(self.settings):
            score = Estimate() if at in failed else scores[Held(), at].shown.figures.get(metric, Estimate())
            candidates.append(Candidate(settings, score.value, score.bound))
        chosen, *by_fold = (self.settings[picks[context]] for context in contexts)
        return picks, Tuning(metric, candidates, chosen, by_fold)

    def _metric(self) -> str:
        if self.study.metric or not self.study.predicts_classes:
            return self.study.metric or family_named(self.study.family).metrics[0]
        if self.natural:
            # The log loss rewards calibration as well as ranking. Class weights spoil calibration on purpose.
            return "auc" if self.study.class_weight else "log_loss"
        counts = class_rows(self.session.sites())
        rare = counts.max() >= RARE * counts.sum()
        # Without weights a model seldom predicts a rare class, so how often it does so rightly is mostly chance.
        if self.threshold is not None or self.study.probability or (rare and not self.study.class_weight):
            return "auc"
        return "balanced_accuracy" if rare else "accuracy"

    def _adjusted(self, at: int, context: Held, sites: Federation) -> Model:
        sigmoids, threshold = None, self.threshold
        if self.calibrates:
            sigmoids, counts = Scorer(sites, self._held_back(at, context)).sigmoids()
            if lacking := [name for name, rows in zip(sites.outcome.names, counts, strict=True) if not rows]:
                raise RunError(_too_few("probability=True", listed(lacking), sites))
        if isinstance(threshold, Target):
            models = [(_with(one, sigmoids, None), part) for one, part in self._held_back(at, context)]
            threshold = Scorer(sites, models).threshold_for(*threshold)
            if threshold is None:
                raise RunError(_too_few("threshold", "a class", sites))
        return _with(self._fitted(at, context).model, sigmoids, threshold)


def _too_few(setting: str, classes: str, sites: Federation) -> str:
    if sites.outcome.count > 2:
        remedy = "Merge rare classes with ⟦positive⟧ or ⟦recode⟧."
    elif setting == "threshold":
        remedy = "Give the ⟦threshold⟧ as a number, or go without it."
    else:
        remedy = "Go without it."
    return (
        f"⟦{setting}⟧ needs held-back scores of each class, and the sites hold or told none of {classes} "
        f"(min-group-rows). {remedy}"
    )


def _with(model: Model, sigmoids: Any, threshold: float | None) -> Model:
    if sigmoids is None and threshold is None:
        return model
    return Model(model._schema, Adjusted(model._predictor, model._schema.outcome.count, sigmoids, threshold))
