"""The study that trains a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from dsml_flower.analyses.fit import delivery, protection
from dsml_flower.analyses.fit.choosing import Chosen, with_joins_undone_on_failure
from dsml_flower.analyses.fit.private import fit_privately, with_private_defaults
from dsml_flower.analyses.fit.replies import replies_of_a_fit
from dsml_flower.analyses.fit.run import Run
from dsml_flower.analyses.fit.trials.choosing import chooser_for
from dsml_flower.analyses.fit.trials.fallback import Fallback, next_fallback
from dsml_flower.evaluation.measures import RARE
from dsml_flower.methods import catalogue
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.base import Fit, Method, as_list
from dsml_flower.methods.needs import Needs
from dsml_flower.models.model import Model
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.opening_messages import ModelKept, Opening
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import settings_of
from dsml_flower.report.scores import Validation
from dsml_flower.study import model_notes
from dsml_flower.study.analysis import Analysis, Outcomes, Warnings, jobs_for_the_first_trip
from dsml_flower.study.participants import is_masked
from dsml_flower.study.preparation import FOR_A_FIT, Preparation
from dsml_flower.study.private.allowed import require_private_form
from dsml_flower.study.private.opening import require_stated_columns
from dsml_flower.study.reporting import event_of, warn
from dsml_flower.study.scored_rows import keep_to_the_scored_rows
from dsml_flower.study.scoring import Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.study.turns import notes_on_turns
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice, as_notices
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.typing.measurements import refuse_doubtful_label

_MAX_NAMED_FAILURES = 6

_MAX_WIDTH_OF_A_YARDSTICK = 500  # columns and levels. A site's wider regression takes far longer than a model of cells.


@dataclass(frozen=True, eq=False)
class Fitting(Analysis):
    """Trains `method` on all rows and without each fold, scores the folds' models, and delivers the model."""

    method: Method  # The study has been resolved for it.
    fallback: Fallback | None = None  # If `method` stands in for `auto`, whose trials could not be held.

    def __post_init__(self) -> None:
        if self.study.epsilon is not None:
            require_private_form(self.study, self.method)
            require_stated_columns(self.study.column_options())
        if self.needs().is_protected_by_flower:
            protection.require_protectable(self.study)

    @classmethod
    def of(cls, study: Study) -> Self:
        if study.epsilon is not None:
            study = with_private_defaults(study)
        method = study.make_method()
        held = method.settings_for_the_study()  # An installed method may have a default, such as its family.
        study = study.having(**{name: value for name, value in held.items() if getattr(study, name) is None})
        if study.epsilon is not None:  # Resolving would stop at the first setting that the method lacks.
            require_private_form(study, method)
        return cls(study.resolved(method), method)

    def needs(self) -> Needs:
        needs = self.method.needs_in_full()
        return needs if self.study.epsilon is None else needs.in_a_private_study()

    def replies(self, masked: bool) -> list[type[Reply]]:
        if self.study.epsilon is not None:
            return [Opening, *self.needs().replies, ModelKept]
        return replies_of_a_fit(self.study, self.needs(), masked)

    def preparation(self) -> Preparation:
        return FOR_A_FIT

    def usual_purpose(self) -> str:
        return f"A model of {quoted(self.study.label or '')}"

    def plainer(self, error: InputError | RunError, in_training: bool) -> Self | None:
        fallback = next_fallback(self.study, self.method, self.fallback, error, in_training)
        if fallback is None:
            return None
        return replace(self, study=fallback.study, method=fallback.method, fallback=fallback)

    def require_suited_sites(self, introductions: Mapping[str, Introduction]) -> None:
        if self.needs().is_protected_by_flower and is_masked(introductions):
            raise protection.a_site_requires_masking()

    def warnings_about_the_data(self, session: Session) -> list[Notice]:
        _require_plain_classes(session)
        return super().warnings_about_the_data(session)

    def run(self, session: Session, warnings: Warnings) -> Outcomes:
        """Fit the model and each fold's in shared trips, and then score the folds' models."""
        method = self.method.with_seed(self.study.seed)  # The saved study.toml has one seed.
        first_candidate = method.candidates()[0].method
        warnings.add(as_list(first_candidate.advice(session.sites())))
        warnings.add(as_list(first_candidate.unused_settings()))

        other_jobs = jobs_for_the_first_trip(session, warnings)
        chosen = with_joins_undone_on_failure(session, lambda: chooser_for(session, method, self.study).run(other_jobs))
        fit = chosen.fitted.fit
        if self.fallback is not None:
            self.fallback.explain(fit)
        fit.notes += _notes_on_an_unlisted(self.study.strategy_name, chosen.method)
        fit.notes += session.notes_on_folds()
        fit.warnings += self._warnings_on_promised_probabilities(chosen)
        chosen.method.review(fit)
        if other_jobs:  # A masked study has only now learnt whether the sites' mixes of classes differ.
            warnings.add(as_list(first_candidate.advice(session.sites())))

        event = event_of(fit, session.sites().outcome.names)
        return Outcomes(
            findings=fit,
            warnings=warnings.notices,
            validation=self._validate(session, chosen, event) if chosen.in_folds else None,
            tuning=chosen.tuning,
            model=chosen.fitted.model,
            event=event,
        )

    def run_privately(self, sites: PrivateSites) -> Outcomes:
        outcomes = fit_privately(self.study, self.method, sites)
        outcomes.findings.notes += _notes_on_an_unlisted(self.study.strategy_name, self.method)
        return outcomes

    def _warnings_on_promised_probabilities(self, chosen: Chosen) -> list[Notice]:
        """Warn if the method's `Needs` promise probabilities in vain. Refuse if the study has asked for them."""
        is_promised = self.study.predicts_classes and self.needs().gives_probabilities
        predictor = chosen.fitted.model._predictor
        if not is_promised or predictor.gives_probabilities:
            return []
        sentence = (
            f"{type(self.method).__name__} promises probabilities, and its predictor {type(predictor.plain).__name__} "
            "gives none. Have needs() return Needs(gives_probabilities=False, ...), or set gives_probabilities = True "
            "on the predictor if its scores are probabilities."
        )
        if self.study.probability:
            raise InputError(sentence)
        return [Notice.general(sentence)]

    def _validate(self, session: Session, chosen: Chosen, event: int) -> Validation:
        """Score each fold's model on the rows that it was trained without."""
        notes = chosen.fitted.fit.notes
        if session.turns:
            notes += notes_on_turns(list(session.turns), list(session.active))
        how = chosen.how or self.study.validation_method(session.header.joins)
        if session.validates_a_simpler_model:
            how += ", and of a simpler model than the reported one"
        scorer = Scorer(session.sites(), _models_to_score(session, chosen), reported=True)
        validation = scorer.validation(
            how,
            self._yardstick(chosen.method, session.sites().design.width),
            event,
            self.study.times_as_numbers() or None,
        )
        notes += scorer.notes
        chosen.fitted.fit.sections += scorer.sections
        return validation

    def _yardstick(self, method: Method, width: int) -> Any:
        """Return the settings of the model that each site trains alone to compare with, or None if none does."""
        # A site's own model has no threshold, so at another than the usual one the two cannot be compared.
        if self.study.cv == "sites" or self.study.threshold is not None or not self.study.predicts_classes:
            return None
        if self.study.validates_by_default:  # Nobody has asked for it, and it would cost each site further fits.
            return None
        if width > _MAX_WIDTH_OF_A_YARDSTICK and not method.needs().has_a_column_for_each_level:
            return None
        return method.own_model()

    def deliver(self, session: Session, outcomes: Outcomes) -> Outcomes:
        assert outcomes.model is not None
        needs = self.needs()
        is_tried = delivery.tries_the_model(self.study, needs, session.masked) and not needs.is_protected_by_flower
        return outcomes._replace(only_class=delivery.deliver(session, outcomes.model, is_tried))

    def notes_on_values(self, session: Session, model: Model | None) -> list[Notice]:
        notes = model_notes.notes_on_missing_values(self.study, session, model, "the mean over all sites")
        # No site tells whether a rule changed any of its rows, so this goes by the sites' policies alone.
        if any(_has_own_rules(introduction, session) for introduction in session.active.values()):
            notes += as_notices(as_list(self.method.notes_under_own_rules(session.sites())))
        return notes

    def finish_report(self, report: Report, session: Session, outcomes: Outcomes) -> None:
        """Add the event and the threshold, and what the settings, the tuning and the scores call for."""
        model = outcomes.model
        assert model is not None
        model_notes.add_event_and_threshold(report, model, outcomes.event)
        event_matters = self.study.cv == "sites" or self.study.threshold is not None
        has_its_own_note = self.needs().gives_estimates  # A table of odds ratios says which class they are of.
        if event_matters and not has_its_own_note and model_notes.has_a_doubtful_event(report, self.study):
            remedy = f"use ⟦positive={printable(report.classes[0])}⟧"
            report.notes.append(model_notes.note_on_a_doubtful_event(report, remedy))
        report.notes += model_notes.notes_on_prediction_settings(report, self.study, model)
        warn(report, _warnings_on_tuning(report))
        model_notes.judge_the_validation(report, model, "the held-back rows")
        if report.validation and session.counted is not None and session.turns:
            keep_to_the_scored_rows(report, report.validation)
        if outcomes.only_class is not None:
            self._report_an_only_class(report, model, report.classes[outcomes.only_class])

    def _report_an_only_class(self, report: Report, model: Model, name: str) -> None:
        """Say that the model predicts one class. A risk of a rare event may never reach one half, and yet be sound."""
        fact = f"The model predicts {quoted(name)} for all, or nearly all, of the sites' own rows"
        n_rows = sum(count or 0 for count in report.class_counts.values())
        is_common = (report.class_counts[name] or 0) >= RARE * n_rows
        has_probabilities = model._predictor.gives_probabilities
        if report.threshold is not None:
            warn(report, [Notice.general(f"{fact}. Is the ⟦threshold⟧ as you meant it?")])
        elif self.needs().gives_estimates or (has_probabilities and (is_common or report.scored)):
            report.notes.append(
                Notice.general(f"{fact}, as the likeliest class. Judge it by its probabilities.", is_routine=True)
            )
        elif has_probabilities:
            remedy = "With ⟦cv=5⟧, the AUC tells whether its probabilities rank the rows."
            warn(report, [Notice.general(f"{fact}, as the likeliest class. {remedy}")])
        else:
            fact += ", so it is no better than always guessing that class."
            warn(report, [Notice.general(f"{fact} With ⟦cv=5⟧, the AUC tells whether its scores rank the rows.")])

    def results(self, report: Report, outcomes: Outcomes) -> Run:
        assert outcomes.model is not None
        flower_result = outcomes.findings.flower_result if isinstance(outcomes.findings, Fit) else None
        return Run(report, outcomes.model, flower_result)

    def follows_from_its_settings(self) -> bool:
        return self.method.strategy_name() in catalogue.all_strategies() and not self.needs().is_protected_by_flower

    def for_a_quick_rehearsal(self) -> Self:
        method = self.method.for_a_quick_rehearsal()
        return replace(self, study=self.study.resolved(method), method=method)


def _has_own_rules(introduction: Introduction, session: Session) -> bool:
    """Return whether a site applies the disclosure rules to its own rows, and not to the total."""
    offer = introduction.offer
    if offer is None:
        return introduction.summary.origin.fewer_than > 1
    is_for_the_total = offer.on_totals and not session.header.own_rules
    return offer.min_cell > 1 and not is_for_the_total


def _warnings_on_tuning(report: Report) -> list[Notice]:
    candidates = report.tuning.candidates if report.tuning else []
    failed = [settings_of(candidate.settings) for candidate in candidates if candidate.score is None]
    if not failed:
        return []
    return [Notice.general(f"No fit or no score came of {'; '.join(failed[:_MAX_NAMED_FAILURES])}.")]


def _require_plain_classes(session: Session) -> None:
    """Refuse a label whose numbers may be amounts as well as classes."""
    sites = session.sites()
    if sites.outcome.kind != "classes":
        return
    rows_by_class = dict(zip(sites.outcome.names, class_rows(sites).tolist(), strict=True))
    some_are_withheld = any(summary.unnamed_labels for summary in session.summaries.values())
    refuse_doubtful_label(sites.outcome.column, rows_by_class, sites.schema.options, some_are_withheld)


def _models_to_score(session: Session, chosen: Chosen) -> Any:
    """Return each left-out site's model, or else a model for each held-back part."""
    by_site = {held.site: [(model, None)] for held, model in chosen.in_folds.items() if held.site}
    if by_site:
        return by_site
    parts_of_fold = {fold[:1]: fold for fold in session.folds}
    models = [(model, part) for held, model in chosen.in_folds.items() for part in parts_of_fold[held.parts]]
    return session.where_rows_are(models, session.sites().names)


def _notes_on_an_unlisted(name: str, method: Method) -> list[str]:
    """A study.toml cannot repeat a method that goes by the name of its class, so the report keeps its settings.

    The note is a plain sentence, which no site is sent, since those settings could name one.
    """
    common = Method().get_params()
    settings = {key: value for key, value in method.get_params().items() if key not in common}
    if name in catalogue.all_strategies() or not settings:
        return []
    return [f"The settings of {name} were {settings}. Repeat the run from Python."]
