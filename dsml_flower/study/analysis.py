"""What the kinds of study have in common. `analyses/` has one class for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from dsml_flower.methods.needs import Needs
from dsml_flower.models.model import Model
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.report.contents import Findings, Report
from dsml_flower.report.participation import FollowUp
from dsml_flower.report.scores import Tuning, Validation
from dsml_flower.study.cohorts import Company
from dsml_flower.study.follow_up import Followed, followed_in_a_model
from dsml_flower.study.jobs import CompareJob, Job
from dsml_flower.study.preparation import Preparation
from dsml_flower.study.results import Results
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log_reported
from dsml_flower.support.notices import Notice, as_notices


class Outcomes(NamedTuple):
    """What an analysis's work at the sites has given."""

    findings: Findings
    warnings: list[Notice]
    validation: Validation | None = None
    tuning: Tuning | None = None
    model: Model | None = None
    event: int = 1  # the index of the event among two classes
    only_class: int | None = None  # the class that the model gives to every row, if it does


class Warnings:
    """A study's warnings. Each is logged once, as it arises, and kept for the report."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.notices: list[Notice] = []

    def add(self, warnings: Iterable[Notice | str]) -> None:
        for warning in as_notices(warnings):
            if warning not in self.notices:
                log_reported(warning)
                self.notices.append(warning)

    def add_about_the_data(self, warnings: list[Notice]) -> None:
        """Add warnings at which a strict study stops."""
        self._study.refuse_if_strict(warnings)
        self.add(warnings)


@dataclass(frozen=True, eq=False)
class Analysis(ABC):
    """A kind of study, with its settings. The course of a study agrees the columns, and then calls `run`."""

    study: Study
    company: Company | None = field(default=None, kw_only=True)  # of the studies that share its trips

    has_an_outcome: ClassVar[bool] = True  # Its label is what a model predicts, so it may have cases and controls.

    def having(self, **settings: Any) -> Self:
        """Return the same analysis with these settings changed."""
        return self.with_study(self.study.having(**settings))

    def with_study(self, study: Study) -> Self:
        return replace(self, study=study)

    def for_a_quick_rehearsal(self) -> Self:
        """Return an analysis that meets the same disclosure rules with less work, for a dry run through the gate."""
        return self

    @abstractmethod
    def needs(self) -> Needs:
        """Say what its own work asks of the sites."""

    @abstractmethod
    def replies(self, masked: bool) -> list[type[Reply]]:
        """Return every type of reply that a site may send in the study, from the first trip to the last."""

    @abstractmethod
    def preparation(self) -> Preparation:
        """Say what is to be prepared at the sites before it runs."""

    @abstractmethod
    def usual_purpose(self) -> str:
        """Return what the sites' operators are told, if the study states no purpose."""

    def stated_settings(self) -> dict[str, Any]:
        """Return what a request for approval says of it, beyond the settings of its study."""
        return {}

    @property
    def given_model(self) -> Model | None:
        """The model that it starts from, if any."""
        return None

    def follows_from_its_settings(self) -> bool:
        """Return whether another process could make the same analysis from its study.toml and its given model."""
        return True

    def plainer(self, error: InputError | RunError, in_training: bool) -> Self | None:
        """Return an analysis with which the study begins again after this error, or None if the error stands."""
        return None

    def require_suited_sites(self, introductions: Mapping[str, Introduction]) -> None:  # noqa: B027
        """Refuse to go on with sites that have answered the first trip in this way."""

    def warnings_about_the_data(self, session: Session) -> list[Notice]:
        """Return what is doubtful in the agreed columns. Raise if they rule the analysis out."""
        return session.agreements[None].warnings

    @abstractmethod
    def run(self, session: Session, warnings: Warnings) -> Outcomes:
        """Do its work at sites whose columns are agreed. If a site is lost, this may be called again without it."""

    def run_privately(self, sites: PrivateSites) -> Outcomes:
        """Do its work under ⟦epsilon⟧. Of its other steps, only `results` is then taken."""
        raise InputError(f"⟦epsilon⟧ cannot be combined with {self.study.analysis}: it has no private form.")

    def deliver(self, session: Session, outcomes: Outcomes) -> Outcomes:
        """Give the sites what they are to keep."""
        return outcomes

    def notes_on_values(self, session: Session, model: Model | None) -> list[Notice]:
        """Return the report's notes on any values that were filled in or replaced."""
        return []

    def followed(self, report: Report, session: Session) -> Followed:
        """Return the numbers of rows and events in a study with a time."""
        totals = session.sites().totals
        return followed_in_a_model(report, min_cell=totals.min_cell if totals else 1)

    def warnings_on_censoring(self, follow_up: FollowUp) -> list[Notice]:
        """Return the warnings on how the choice of the event bears on its results."""
        return []

    def finish_report(self, report: Report, session: Session, outcomes: Outcomes) -> None:  # noqa: B027
        """Add what only this kind of study has to say, once the report has all that is common."""

    @abstractmethod
    def results(self, report: Report, outcomes: Outcomes) -> Results:
        """Return what the caller gets."""


def jobs_for_the_first_trip(session: Session, warnings: Warnings) -> list[Job]:
    """Return the jobs that share the first trip of an analysis's own work.

    In a masked study, each site compares its columns and classes with the total, which the coordinator cannot do.
    """
    if session.pool is None:
        return []
    return [CompareJob(session.pool.compare, warnings.add_about_the_data)]
