"""What a study's report holds. report.json, the terminal and the page are views of it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from dsml_flower.report.participation import Absentee, FollowUp, Learnt, Participant, RowsFlow, Sent
from dsml_flower.report.privacy import Privacy
from dsml_flower.report.register import TravelsByName
from dsml_flower.report.scores import (
    Measured,
    Scores,
    Tuning,
    Validation,
)
from dsml_flower.report.section import Section
from dsml_flower.support.notices import Notice

SomeSection = TypeVar("SomeSection", bound=Section)


@dataclass(kw_only=True)
class Findings:
    """What a method or an analysis has to say."""

    sections: Annotated[list[Section], TravelsByName()] = field(default_factory=list)
    figures: dict[str, int | float] = field(default_factory=dict)  # further numbers, each a key of report.json
    # A plain sentence will do, but a consortium's sites are sent only the notices that say which sites they are about.
    notes: list[Notice | str] = field(default_factory=list)
    warnings: list[Notice | str] = field(default_factory=list)
    reference_class: str | None = None  # the class that the model's odds are against, if it names one
    row_free_setting: str = ""  # what to use instead, if training rows left the sites

    def section(self, kind: type[SomeSection]) -> SomeSection | None:
        """Return the first section of this class, if there is one."""
        return next((section for section in self.sections if isinstance(section, kind)), None)


@dataclass(kw_only=True)
class Report(Findings):
    """The findings of a study, with who took part, what left the sites, and how well any model predicts."""

    notes: list[Notice] = field(default_factory=list)  # type: ignore[assignment]
    warnings: list[Notice] = field(default_factory=list)  # type: ignore[assignment]
    strategy: str
    label: str
    classes: list[str]
    columns: list[str]
    trips: int
    rows_disclosed: int
    bytes_sent: int
    sites: list[Participant]
    absent: list[Absentee]
    settings: dict[str, Any]
    seconds: float
    masked: bool
    learnt: Learnt
    sent: Sent
    class_counts: dict[str, int | None]  # over all sites
    levels: dict[str, list[str]] = field(default_factory=dict)  # of each column that is a category, as agreed
    rows_flow: RowsFlow | None = None  # unknown if some sites mask their counts and too few do for a total
    groups: int | None = None  # the patients of all sites, if a column (⟦group⟧) names them
    follow_up: FollowUp | None = None
    validation: Validation | None = None
    tuning: Tuning | None = None
    threshold: float | None = None  # of the delivered model, if one was asked for
    sigmoids: list[list[float]] | None = None  # Platt's slope and intercept for each pair of classes, if it has any
    gives_probabilities: bool = False  # The model's scores, and so its threshold, are probabilities and not margins.
    complete_cases: bool | None = None  # whether rows with gaps were left out. An older plan's record does not say.
    keeps_gaps: bool = False  # The model has a group for missing values, and imputes none.
    event: str | None = None  # the one of two classes that sensitivity and the like refer to
    test: Scores | Measured | None = None
    trained_on_test: bool = False
    is_evaluation: bool = False  # A saved model was scored, and none was trained.
    run: str | None = None  # Flower's id, in a deployment
    cohort_id: str | None = None  # the ID under which sites that record their studies' patients know this one
    privacy: Privacy | None = None  # of a study with ⟦epsilon⟧, which knows no exact count

    @property
    def rows(self) -> int:
        """The number of rows that were analysed. Of a private study, it is the noisy number of patients."""
        if self.privacy is not None:
            return self.privacy.noisy_patients
        if self.rows_flow:
            return self.rows_flow.analysed
        return sum(site.rows or 0 for site in self.sites)

    @property
    def is_of_complete_cases(self) -> bool:
        if self.complete_cases is not None:
            return self.complete_cases
        is_a_regression = not self.is_evaluation and (self.settings.get("formula") or self.settings.get("family"))
        return bool(self.settings.get("complete-cases", is_a_regression))

    @property
    def scored(self) -> dict[str, Measured]:
        """The measures over all sites, by the name of what was scored."""
        scored: dict[str, Measured] = {}
        if self.validation:
            scored["all sites"] = self.validation.scores
        if self.test:
            scored["training file" if self.trained_on_test else "test file"] = self.test
        return scored

    @property
    def classified(self) -> dict[str, Scores]:
        """The entries of `scored` that are a classifier's."""
        return {name: scores for name, scores in self.scored.items() if isinstance(scores, Scores)}

    @property
    def has_result_besides_scores(self) -> bool:
        """Whether a section, such as a table of coefficients, makes the study of use without any scores."""
        return any(section.is_the_result for section in self.sections)
