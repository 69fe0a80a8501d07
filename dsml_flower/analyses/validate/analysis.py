"""The study that scores a saved model, at sites that need never have seen it.

A site *rehearses* a request by a dry run through its own gate, before its operator answers. It has no model then.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from dsml_flower.analyses.validate.departures import departures
from dsml_flower.analyses.validate.model_settings import event_index, for_model
from dsml_flower.analyses.validate.results import Evaluated
from dsml_flower.evaluation.follow_up import hazard_in
from dsml_flower.methods.needs import Needs
from dsml_flower.models.applying import baselines_of
from dsml_flower.models.model import Model, load_model
from dsml_flower.models.risks import hazard_of
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.score_messages import OwnFigures, model_digest
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings, Report
from dsml_flower.report.scores import Validation
from dsml_flower.study import model_notes
from dsml_flower.study.analysis import Analysis, Outcomes, Warnings, jobs_for_the_first_trip
from dsml_flower.study.jobs import SitesJob
from dsml_flower.study.preparation import FOR_A_FIT, Preparation, for_a_saved_model
from dsml_flower.study.replies import replies_for_agreeing, replies_for_calibrating, replies_for_scoring
from dsml_flower.study.score_requests import stacked
from dsml_flower.study.scored_rows import keep_to_the_scored_rows, make_unscored_sites_absent
from dsml_flower.study.scoring import Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import RunError
from dsml_flower.support.notices import MATCHED_NO_CELL, Notice
from dsml_flower.support.text import printable, quoted, sites_named
from dsml_flower.tables.outcome import Classes


class ModelNotSent(RunError):
    """A site that rehearses a request has come as far as it can, since it gets the model only after its yes."""


@dataclass(frozen=True, eq=False)
class Evaluating(Analysis):
    """Scores a model on all rows of each site."""

    saved_model: Model | None  # A site that rehearses a request has none.

    @classmethod
    def of(cls, study: Study, path: str | Path | None) -> Self:
        if path is None:
            return cls(study, None)
        return cls.of_model(study, load_model(path))

    @classmethod
    def of_model(cls, study: Study, model: Model) -> Self:
        if study.times:
            hazard_of(model._schema, model._predictor, study.times_as_numbers())  # It refuses a time without a risk.
        return cls(for_model(study, model), model)

    @property
    def model(self) -> Model:
        if self.saved_model is None:
            raise ModelNotSent
        return self.saved_model

    @property
    def _calibrates(self) -> bool:
        """Whether the model has risks at a time. A site that rehearses must allow that any survival model has."""
        if self.saved_model is None:
            return self.study.time is not None
        return hazard_in(self.saved_model._predictor) is not None

    def _times(self) -> list[float] | None:
        """Return the study's times, or else any that the model was fitted with. None means no calibration at all."""
        if not self._calibrates:
            return None
        return [float(time) for time in self.study.times or self.model._schema.options.times]

    def needs(self) -> Needs:
        return Needs(replies=(OwnFigures,))

    def replies(self, masked: bool) -> list[type[Reply]]:
        agreeing = replies_for_agreeing(self.study, masked)
        scoring = replies_for_scoring(self.study, masked, whole_sites=True)
        if self._calibrates:
            scoring += replies_for_calibrating(masked, whole_sites=True)
        return list(dict.fromkeys([*agreeing, OwnFigures, *scoring]))

    def preparation(self) -> Preparation:
        if self.saved_model is None:  # Without its outcome and terms, a rehearsal has to agree them as a fit does.
            return FOR_A_FIT
        return for_a_saved_model(self.saved_model._schema.outcome)

    def usual_purpose(self) -> str:
        return f"Validating a model of {quoted(self.study.label or '')}"

    def stated_settings(self) -> dict[str, Any]:
        """Name the model by its digest, which comes first so that a site can hold the study to it."""
        predictor = self.model._predictor
        digest = model_digest(stacked([(self.model, None)])["arrays"], self.model._schema.for_prediction())
        holding = " and holds training rows" if predictor.holds_rows else ""
        return {"model": f"{digest} (it is {predictor.plain.kind}{holding})"}

    @property
    def given_model(self) -> Model | None:
        return self.saved_model

    def warnings_about_the_data(self, session: Session) -> list[Notice]:
        """Return the warnings on the agreed columns, and on how they depart from the model's training rows.

        A setting that came with the model, such as a code for missing, need match no cell at these sites.
        """
        agreement = session.agreements[None]
        if self.saved_model is None:
            return agreement.warnings
        of_the_model = self.model._schema.options.valued_settings()

        def is_unmatched_model_setting(warning: Notice) -> bool:
            return warning.code == MATCHED_NO_CELL and warning.setting in of_the_model

        summaries = {} if session.masked else session.summaries
        return [
            *(warning for warning in agreement.warnings if not is_unmatched_model_setting(warning)),
            *departures(self.model, agreement.settled().design, summaries),
        ]

    def run(self, session: Session, warnings: Warnings) -> Outcomes:
        findings = Findings(notes=[*self._notes(list(session.active))])
        event = event_index(self.model, self.study.event)

        def score(sites: Federation) -> Validation:
            scorer = Scorer(sites, [(self._model_for(sites), None)], reported=True)
            validation = scorer.validation("external validation", None, event, self._times())
            findings.sections += scorer.sections
            findings.notes += scorer.notes
            return validation

        *_, validation = session.run([*jobs_for_the_first_trip(session, warnings), SitesJob(score)])
        return Outcomes(findings, warnings.notices, validation, model=self.model, event=event)

    def _model_for(self, sites: Federation) -> Model:
        """Return the model with this study's label and options, since a site takes no model that has others."""
        schema = self.model._schema.for_prediction()
        outcome = replace(schema.outcome, column=sites.outcome.column)
        if isinstance(outcome, Classes):
            outcome = replace(outcome, weights=())
        return Model(replace(schema, outcome=outcome, options=sites.schema.options), self.model._predictor)

    def _notes(self, sites: list[str]) -> list[Notice]:
        """Return the notes on sites that the model has no intercept for, and on any training rows that it holds."""
        notes = []
        baselines = baselines_of(self.model._predictor)
        new_sites = [site for site in sites if site not in baselines]
        if baselines and new_sites:
            notes.append(
                Notice.about(
                    new_sites,
                    f"The model has no baseline for {sites_named(new_sites)}, which took the median of its own sites'.",
                )
            )
        if self.model._predictor.holds_rows:
            notes.append(
                Notice.general("The model holds training rows, as support vectors, and each site was sent them.")
            )
        return notes

    def notes_on_values(self, session: Session, model: Model | None) -> list[Notice]:
        level = model_notes.OWN_LEVEL
        if self.model is not None and self.model._schema.options.impute is not None:  # It has no such level.
            level = "none of its levels"
        return model_notes.notes_on_missing_values(self.study, session, self.model, "the model's training mean", level)

    def finish_report(self, report: Report, session: Session, outcomes: Outcomes) -> None:
        """Add the event, the threshold and the notes on the scores, and remove any count that they would expose."""
        report.is_evaluation = True
        model_notes.add_event_and_threshold(report, self.model, outcomes.event)
        if model_notes.has_a_doubtful_event(report, self.study):
            other_class = printable(report.classes[0])
            if report.threshold is None:
                remedy = f"use ⟦event={other_class}⟧"
            else:  # The threshold belongs to the model's own event.
                remedy = f"fit the model again with ⟦positive={other_class}⟧"
            report.notes.append(model_notes.note_on_a_doubtful_event(report, remedy))
        report.notes += model_notes.notes_on_prediction_settings(report, self.study, self.model)
        model_notes.judge_the_validation(report, self.model, "these rows")
        if report.validation and session.counted is not None:
            keep_to_the_scored_rows(report, report.validation)
            make_unscored_sites_absent(report, report.validation)

    def results(self, report: Report, outcomes: Outcomes) -> Evaluated:
        return Evaluated(report)
