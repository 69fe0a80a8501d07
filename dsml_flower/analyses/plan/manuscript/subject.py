"""One analysis, with the words that the manuscript has for it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.conditions import criteria_in_words, criteria_of
from dsml_flower.analyses.plan.manuscript.content import Exhibits
from dsml_flower.analyses.plan.manuscript.names import Names
from dsml_flower.analyses.plan.manuscript.units import TIME_UNITS, with_unit
from dsml_flower.analyses.plan.paper import Paper, Part
from dsml_flower.families import family_named
from dsml_flower.methods.additive.report import methods_paragraph, words
from dsml_flower.methods.additive.report.contents import Explanation
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.methods.auto.section import Choice
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined
from dsml_flower.support.text import counted
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.tokens import NAME

YES = ("1", "yes", "y", "true")
_NOUNS = {"describe": "descriptive analysis", "fit": "model", "evaluate": "external validation"}
_PLURALS = {"descriptive analysis": "descriptive analyses"}
_CLASSIFIERS = {
    "additive": "additive model",
    "landmark-svm": "support vector machine",
    "cascade-svm": "cascade support vector machine",
    "dsvm": "distributed support vector machine",
    "ensemble-svm": "ensemble of support vector machines",
    "one-shot-sgd": "average of the sites' logistic models",
}


@dataclass(eq=False, repr=False)
class Subject:
    part: Part
    names: Names
    exhibits: Exhibits  # the whole paper's
    plan: list["Subject"]  # all of the paper's analyses, in order
    remarks: list[str] = field(default_factory=list)  # for the authors

    @property
    def report(self) -> Report:
        return self.part.report

    @property
    def of_its_kind(self) -> list["Subject"]:
        return [other for other in self.plan if other.part.kind == self.part.kind]

    @property
    def ordinal(self) -> int | None:
        """Its number among the plan's analyses of its kind, if there are several."""
        return self.of_its_kind.index(self) + 1 if len(self.of_its_kind) > 1 else None

    @property
    def eligibility(self) -> str:
        """The criteria that the patients of every analysis meet, in words."""
        return criteria_in_words(self._criteria(are_shared=True), self.names)

    @property
    def subgroup(self) -> str:
        """Its further criteria, in words."""
        return criteria_in_words(self._criteria(are_shared=False), self.names)

    def _criteria(self, are_shared: bool) -> list[Expression]:
        of_each = [criteria_of(other.report.settings.get("where")) for other in self.plan]
        own = dict.fromkeys(of_each[self.plan.index(self)])
        return [criterion for criterion in own if all(criterion in other for other in of_each) == are_shared]

    @property
    def label(self) -> str:
        """What a sentence calls it, as in `model 2` or `the model`."""
        return f"the {self.noun}" if self.ordinal is None else f"{self.noun} {self.ordinal}"

    @property
    def noun(self) -> str:
        return "evaluation" if any(other.is_apparent for other in self.of_its_kind) else _NOUNS[self.part.kind]

    @property
    def evaluated(self) -> "Subject | None":
        """The plan's fit whose model it scores."""
        settings = self.report.settings
        if not settings.get("model") or not settings.get("out"):
            return None
        folder = Path(settings["model"]).parent
        return next((fit for fit in self.plan if Path(settings["out"]).with_name(fit.part.name) == folder), None)

    @property
    def evaluated_name(self) -> str:
        """What a sentence calls the model that it scores."""
        return f"the model of {self.outcome}" if self.evaluated is None else self.evaluated.label

    @property
    def is_apparent(self) -> bool:
        """Whether it scores patients to whom its model was fitted, and so is no validation."""
        if self.evaluated is None:
            return False
        own, fits = self.report.settings, self.evaluated.report.settings
        if own.get("table") != fits.get("table") or fits.get("cohort") not in (None, own.get("cohort")):
            return False
        own_criteria, fits_criteria = (set(criteria_of(settings.get("where"))) for settings in (own, fits))
        return own_criteria <= fits_criteria or fits_criteria <= own_criteria

    @property
    def estimates(self) -> Estimates | None:
        section = self.report.section(EstimatesSection)
        return None if section is None else section.estimates

    @property
    def explanation(self) -> Explanation | None:
        """The terms, if the model is an additive one."""
        section = self.report.section(CurvesSection)
        return None if section is None else section.explanation

    @property
    def model_name(self) -> str:
        if self.explanation is not None:
            return methods_paragraph.model_name(self.explanation)
        if self.estimates is None:
            choice = self.report.section(Choice)
            return classifier_name(self.report.strategy if choice is None else choice.delivered)
        name = family_named(self.estimates.family).model_name(len(self.report.classes))
        return f"mixed-effects {name}" if self.report.section(RandomEffectsSection) else name

    @property
    def heading(self) -> str:
        if self.part.kind == "describe":
            return self._numbered(self.part.title or opening(self.characteristics))
        if self.part.kind == "evaluate":
            kind = "apparent performance" if self.is_apparent else "external validation"
            return self._numbered(self.part.title or opening(f"{kind} of {self.evaluated_name}"))
        return self._numbered(self.part.title or opening(self.model_title))

    @property
    def model_title(self) -> str:
        is_regression = self.estimates is not None or self.explanation is not None
        return f"{self.model_name} {'of' if is_regression else 'for'} {self.outcome}"

    @property
    def is_weighted_table(self) -> bool:
        """Whether it is a description whose counts are no numbers of patients."""
        table = self.report.section(TableOne)
        return table is not None and table.weighting is not None and table.weighting.kind != "frequency"

    @property
    def characteristics(self) -> str:
        return f"{'weighted ' if self.is_weighted_table else ''}characteristics of the patients"

    def _numbered(self, text: str) -> str:
        if self.ordinal is None:
            return text
        return f"{opening(self.label)}{'.' if ':' in text else ':'} {text}"

    def captioned(self, text: str) -> str:
        """Return a caption that says which analysis it is of, where there are several."""
        is_clear = (
            self.ordinal is None and not self.report.is_evaluation and not self.exhibits.has_caption(opening(text))
        )
        return opening(text if is_clear else f"{text} ({self.label.removeprefix('the ')})")

    @property
    def unit(self) -> str:
        """The word for a row: `patient`, unless a patient is known to have several."""
        report = self.report
        patients = [report.groups, report.follow_up.patients if report.follow_up else None]
        table = report.section(TableOne)
        if table is not None:
            patients += [line.values[0] for line in table.table1 if line.statistic == "patients"]  # type: ignore[misc]
        mixed = report.section(RandomEffectsSection)
        has_groups = mixed is not None and any(groups.column for groups in mixed.model.groups)
        if has_groups or self._has_frequencies or any(count not in (None, report.rows) for count in patients):
            return "record"
        return "patient"

    @property
    def _has_frequencies(self) -> bool:
        """Whether a row stands for several patients."""
        is_sampled = self.is_weighted_table or (self.estimates is not None and self.estimates.sampling_weights)
        return bool(self.report.settings.get("weights")) and not is_sampled

    @property
    def size(self) -> str:
        """The rows analysed, as in `444 records of 111 patients`."""
        rows = counted(self.report.rows, self.unit)
        if self.unit == "record" and self.report.groups:
            return f"{rows} of {counted(self.report.groups, 'patient')}"
        return rows

    @property
    def whom(self) -> str:
        """The rows analysed, as in `682 patients in whom sex was female`."""
        return f"{self.size} in whom {self.subgroup}" if self.subgroup else self.size

    @property
    def event_values(self) -> Sequence[str]:
        """The values of the outcome's column that mean the event, if it has one."""
        report = self.report
        if report.follow_up is not None:
            return report.follow_up.event
        if report.settings.get("positive"):
            return report.settings["positive"]
        return [] if report.event is None else [report.event]

    @property
    def outcome(self) -> str:
        """The event, or else the column that is modelled."""
        return self.event_named(self.event_values)

    @property
    def outcome_unit(self) -> str:
        return self.names.unit(self.report.label)

    def event_named(self, values: Sequence[str]) -> str:
        names = self.names
        column = self.report.label
        levels = [names.level(column, value) for value in values]
        has_competing = bool(self.report.settings.get("competing"))
        if not has_competing and all(level.casefold() in YES for level in levels):
            return names.bare(column)
        if not has_competing and names.has_column(column) and all(value.casefold() in YES for value in values):
            is_of_a_status = "status" in names.column(column).casefold() and names.has_level(column, values[0])
            return levels[0] if is_of_a_status else names.bare(column)
        if all(names.has_level(column, value) for value in values):
            return " or ".join(levels)
        if not has_competing and names.has_column(column) and all(map(str.isdigit, levels)):
            return names.bare(column)
        return f"{names.bare(column)} = {' or '.join(levels)}"

    @property
    def time_column(self) -> str:
        if self.report.follow_up is not None:
            return self.report.follow_up.time
        return str(self.report.settings.get("time", ""))

    @property
    def time_unit(self) -> str:
        """The unit in the time's printed name, or else its column's name if that is a unit."""
        spellings = re.split(r"[\W_]+", f"{self.names.column(self.time_column)} {self.time_column}".casefold())
        return self.names.unit(self.time_column) or next((word for word in spellings if word in TIME_UNITS), "")

    def at(self, time: float) -> str:
        """Return a time of follow-up, as in `5 years`, or `time 5` if its unit is not known."""
        unit = self.time_unit
        if not unit:
            return f"time {numbers.plain(time)}"
        return with_unit(numbers.plain(time), unit)


def classifier_name(strategy: str) -> str:
    return _CLASSIFIERS.get(strategy, f"classifier ({strategy})")


def subjects_of(paper: Paper, exhibits: Exhibits) -> list[Subject]:
    subjects: list[Subject] = []
    for part in paper.parts:
        report = part.report
        names = Names(paper.names, [*source_columns(report), report.label], levels_in(report))
        subjects.append(Subject(part, names, exhibits, subjects))
    return subjects


def source_columns(report: Report) -> list[str]:
    """Return the report's columns, less any that the formula computes, as `log(x)`."""
    formulas = " ".join(str(report.settings.get(name, "")) for name in ("formula", "against", "propensity"))
    # In a formula, a column whose own name has such signs is in backticks.
    bare = "".join(re.sub(r"`[^`]*`", " ", formulas).split())
    return [name for name in report.columns if re.fullmatch(NAME, name) or "".join(name.split()) not in bare]


def levels_in(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each column and level that the report's tables list."""
    for section in report.sections:
        if isinstance(section, TableOne):
            yield from ((line.column, line.level) for line in section.table1 if line.level is not None)
        elif isinstance(section, PropensitySection):
            yield from ((line.column, line.level) for line in section.balance if line.level is not None)
        elif isinstance(section, EstimatesSection) and section.estimates.level_counts is not None:
            yield from ((count.column, count.level) for count in section.estimates.level_counts.levels)
        elif isinstance(section, CurvesSection):
            for curve in section.explanation.curves:
                yield from ((curve.column, level) for level in words.levels_of(curve))


def labels_of(subjects: Sequence[Subject]) -> str:
    """Return what a sentence calls several analyses, as in `the descriptive analysis and models 1 and 2`."""
    labels = []
    for kind in _NOUNS:
        of_kind = [subject for subject in subjects if subject.part.kind == kind]
        if not of_kind:
            continue
        plural = _PLURALS.get(of_kind[0].noun, f"{of_kind[0].noun}s")
        if len(of_kind) == 1:
            labels.append(of_kind[0].label)
        elif len(of_kind) == len(of_kind[0].of_its_kind):
            labels.append(f"the {plural}")
        else:
            labels.append(f"{plural} {joined([str(subject.ordinal) for subject in of_kind])}")
    return joined(labels)
