"""The Results, in the order of the plan. Writing them numbers the tables and figures."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Block, Exhibits, Heading, Paragraph
from dsml_flower.analyses.plan.manuscript.findings import imputation, model_sections
from dsml_flower.analyses.plan.manuscript.findings.additive import additive_terms
from dsml_flower.analyses.plan.manuscript.findings.characteristics import characteristics
from dsml_flower.analyses.plan.manuscript.findings.choice import choice_of_model
from dsml_flower.analyses.plan.manuscript.findings.equation import equation
from dsml_flower.analyses.plan.manuscript.findings.flow import flow_of_patients
from dsml_flower.analyses.plan.manuscript.findings.model import events, model
from dsml_flower.analyses.plan.manuscript.findings.other_sections import other_section
from dsml_flower.analyses.plan.manuscript.findings.performance import calibration_at_times, performance
from dsml_flower.analyses.plan.manuscript.findings.propensity import propensity
from dsml_flower.analyses.plan.manuscript.findings.survival import survival
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.methods.auto.section import Choice
from dsml_flower.methods.regression.effects.section import EffectsSection
from dsml_flower.methods.regression.equation.section import EquationSection
from dsml_flower.methods.regression.hazards.section import BaselineSection
from dsml_flower.methods.regression.imputation.chains.section import ChainsSection
from dsml_flower.methods.regression.imputation.gaps.section import MissingValuesSection
from dsml_flower.methods.regression.imputation.pooling.section import PoolingSection
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.proportional_hazards.section import ProportionalHazardsSection
from dsml_flower.methods.regression.proportional_odds.section import ProportionalOddsSection
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.methods.regression.report.theta import ThetaSection
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.convergence import Convergence
from dsml_flower.report.section import Section

# A writer adds a section's tables and figures, and returns the sentences on them.
Writers = Sequence[tuple[type[Section], Callable[[Subject, Any], list[str]]]]

# Each of these makes a paragraph.
_PREPARATION: Writers = (
    (MissingValuesSection, imputation.missing_values),
    (ChainsSection, imputation.chains),
    (PropensitySection, propensity),
)
_DESCRIPTION: Writers = ((TableOne, characteristics), (TableOne, survival))
_MODEL: Writers = (
    (Choice, choice_of_model),
    (EstimatesSection, model),
    (CurvesSection, additive_terms),
    (EffectsSection, model_sections.effects),
    (RandomEffectsSection, model_sections.random_effects),
    (ThetaSection, model_sections.theta),
    (ProportionalHazardsSection, model_sections.proportional_hazards),
    (ProportionalOddsSection, model_sections.proportional_odds),
)
_CALIBRATION: Writers = ((CalibrationAtTimes, calibration_at_times),)
_EQUATION: Writers = ((EquationSection, equation),)
_WITHOUT_RESULTS = (Convergence, BaselineSection, PoolingSection)
_KNOWN = (*(kind for kind, _ in (*_PREPARATION, *_DESCRIPTION, *_MODEL, *_CALIBRATION, *_EQUATION)), *_WITHOUT_RESULTS)


def results(subjects: Sequence[Subject], exhibits: Exhibits) -> Iterator[Block]:
    yield Heading("Results")
    flow = flow_of_patients(subjects, exhibits)
    if flow:
        yield Paragraph.of(*flow)
    validated = [subject.evaluated for subject in subjects]
    for subject in subjects:
        yield Heading(subject.heading, level=2)
        is_risk_score = bool(subject.report.scored) or subject in validated
        yield from (Paragraph.of(*sentences) for sentences in _paragraphs(subject, is_risk_score) if sentences)


def _paragraphs(subject: Subject, is_risk_score: bool) -> Iterator[list[str]]:
    yield _written(subject, _DESCRIPTION)
    of_same_score = _model_with_its_score(subject)
    if of_same_score is None:
        yield _written(subject, _PREPARATION)
    else:
        yield [_on_the_same_score(subject, of_same_score)]
    if subject.part.kind != "describe" and subject.estimates is None:
        yield [f"{opening(subject.label)} included {subject.whom}{events(subject)}."]
    yield _written(subject, _MODEL)
    yield [
        *performance(subject),
        *_written(subject, _CALIBRATION),
        *_written(subject, _EQUATION if is_risk_score else ()),
    ]
    for section in subject.report.sections:
        if not isinstance(section, _KNOWN):
            yield other_section(subject, section)


def _model_with_its_score(subject: Subject) -> Subject | None:
    """Return the model that weights the same patients as this description does, and stands for both."""
    if subject.part.kind != "describe" or subject.report.section(PropensitySection) is None:
        return None
    models = (other for other in subject.plan if other.part.kind == "fit")
    return next((other for other in models if _weighting(other) == _weighting(subject)), None)


def _on_the_same_score(description: Subject, model: Subject) -> str:
    if description.report.section(ChainsSection) is None:
        return f"The propensity score was that of {model.label}."
    return (
        f"The propensity score was estimated as in {model.label}, but in separate imputations, so their figures can "
        "differ slightly."
    )


def _weighting(subject: Subject) -> tuple[object, ...] | None:
    section = subject.report.section(PropensitySection)
    if section is None:
        return None
    return section.formula, section.estimand, section.imputations, subject.subgroup, subject.report.rows


def _written(subject: Subject, writers: Writers) -> list[str]:
    sentences = []
    for kind, write in writers:
        for section in subject.report.sections:
            if isinstance(section, kind):
                sentences += write(subject, section)
    return sentences
