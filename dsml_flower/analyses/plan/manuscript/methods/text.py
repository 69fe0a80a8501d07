"""The Methods of a whole plan. What several analyses have in common is said once."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.content import Block, Heading
from dsml_flower.analyses.plan.manuscript.methods import models, patients
from dsml_flower.analyses.plan.manuscript.methods.imputation_and_weights import (
    OF_IMPUTATION_AND_WEIGHTS,
    imputation,
    imputation_in_validation,
    propensity_weights,
)
from dsml_flower.analyses.plan.manuscript.methods.references import Citations
from dsml_flower.analyses.plan.manuscript.subject import Subject, labels_of
from dsml_flower.report import validation_sentences
from dsml_flower.report.calibration_at_times import CalibrationAtTimes
from dsml_flower.report.formats import joined
from dsml_flower.support.text import counted

Topic = Callable[[Subject], Iterable[str]]

_SAID_ELSEWHERE = (CalibrationAtTimes, *OF_IMPUTATION_AND_WEIGHTS)
# A sentence that starts with another word may start with a name, whose capital must stay.
_COMMON_WORDS = re.compile(
    r"(A|After|An|Any|As|Counts|Each|For|No|On|One|Patients|Standard|Sums|Tests|The|Their|To|Unadjusted|We|Where)[ ,]"
)


def methods(subjects: Sequence[Subject], citations: Citations) -> Iterator[Block]:
    fits = [subject for subject in subjects if subject.part.kind == "fit"]
    validated = [subject for subject in subjects if subject.report.scored or subject.report.tuning]
    paragraphs_by_heading = {
        "Sites and data protection": [list(_sites(subjects))],
        "Patients and outcomes": [
            _merged(subjects, patients.eligibility) + _merged(subjects, patients.codings),
            _merged(_concerned(subjects, patients.outcome), patients.outcome),
        ],
        "Missing data": [_merged(_concerned(subjects, _missing_data), _missing_data)],
        "Propensity weights": [_commonest_first(subjects, propensity_weights)],
        "Statistical analysis": [_merged(_concerned(subjects, _description), _description), *_models(fits)],
        "Validation": [
            _merged([subject for subject in subjects if subject.part.kind != "describe"], _validation),
            _merged(validated, models.measures),
        ],
        "Software": [list(_software(subjects))],
    }
    yield Heading("Methods")
    for heading, paragraphs in paragraphs_by_heading.items():
        if any(paragraphs):
            yield Heading(heading, level=2)
            yield from (citations.paragraph(sentences) for sentences in paragraphs if sentences)


def _speakers(subjects: Sequence[Subject], topic: Topic) -> dict[str, list[Subject]]:
    """Return each sentence on a topic, with the analyses of which it is true, in an order that suits each of them."""
    order: list[str] = []
    speakers: dict[str, list[Subject]] = {}
    for subject in subjects:
        texts = list(dict.fromkeys(topic(subject)))
        for index, text in enumerate(texts):
            if text not in speakers:
                order.insert(next((order.index(later) for later in texts[index:] if later in order), len(order)), text)
            speakers.setdefault(text, []).append(subject)
    return {text: speakers[text] for text in order}


def _concerned(subjects: Sequence[Subject], topic: Topic) -> list[Subject]:
    return [subject for subject in subjects if any(topic(subject))]


def _merged(subjects: Sequence[Subject], topic: Topic) -> list[str]:
    return _attributed(_speakers(subjects, topic), subjects)


def _commonest_first(subjects: Sequence[Subject], topic: Topic) -> list[str]:
    """Return the sentences that most analyses share first, and those of the same analyses together."""
    speakers = _speakers(subjects, topic)
    groups = list(speakers.values())
    in_order = sorted(speakers, key=lambda text: (-len(speakers[text]), groups.index(speakers[text])))
    return _attributed({text: speakers[text] for text in in_order}, subjects)


def _attributed(speakers: Mapping[str, list[Subject]], subjects: Sequence[Subject]) -> list[str]:
    """Return the sentences. One says which analyses it is about wherever that changes, from all of them at first."""
    sentences = []
    current = list(subjects)
    for text, those in speakers.items():
        names_its_analysis = len(those) == 1 and text.startswith(f"We validated {those[0].label} ")
        if those != current and not names_its_analysis:
            text = _about(text, "each analysis" if those == those[0].plan else labels_of(those))
        current = those
        sentences.append(text)
    return sentences


def _about(text: str, analyses: str) -> str:
    if _COMMON_WORDS.match(text):
        return f"In {analyses}, {text[0].lower()}{text[1:]}"
    return f"{text.removesuffix('.')} ({analyses})."


def _missing_data(subject: Subject) -> list[str]:
    return [*patients.missing_values(subject), *imputation(subject)]


def _validation(subject: Subject) -> list[str]:
    return [*models.validation(subject), *imputation_in_validation(subject)]


def _description(subject: Subject) -> list[str]:
    if subject.report.section(TableOne) is None:
        return []
    return [*patients.description(subject), *_of_sections(subject)]


def _of_sections(subject: Subject) -> Iterator[str]:
    for section in subject.report.sections:
        if not isinstance(section, _SAID_ELSEWHERE):
            yield from models.of_section(subject, section)


def _models(fits: Sequence[Subject]) -> Iterator[list[str]]:
    """Yield a paragraph on each model, and then one on what they share."""
    speakers = _speakers(fits, lambda subject: [*models.details(subject), *_of_sections(subject)])
    for subject in fits:
        yield [*models.specification(subject), *(text for text, those in speakers.items() if those == [subject])]
    shared = sorted((item for item in speakers.items() if len(item[1]) > 1), key=lambda item: -len(item[1]))
    sentences = _attributed(dict(shared), fits)
    if shared and len(shared[0][1]) == len(fits):
        sentences[0] = _about(sentences[0], "each model")
    yield sentences
    if any(row.p_value is not None for fit in fits if fit.estimates for row in fit.estimates.coefficients):
        yield ["The P values of estimates are two-sided, and none is adjusted for multiple comparisons."]


def _is_deployed(subjects: Sequence[Subject]) -> bool:
    return all(subject.report.run or subject.report.settings.get("consortium") for subject in subjects)


def _setting(subjects: Sequence[Subject]) -> str:
    """Return the opening sentence. A plan that ran on files must not say that the data were held apart."""
    reports = [subject.report for subject in subjects]
    sites = counted(len({site.name for report in reports for site in report.sites}), "site")
    if _is_deployed(subjects):
        return f"We did a federated analysis of data held at {sites}."
    if any(report.settings.get("sites") for report in reports):
        return f"We simulated a federated analysis, by dividing one table into {sites}."
    return f"We simulated a federated analysis of the data of {sites}, to all of which we had access."


def _sites(subjects: Sequence[Subject]) -> Iterator[str]:
    yield _setting(subjects)
    disclosing = [subject for subject in subjects if subject.report.rows_disclosed]
    if disclosing:
        yield f"Some records left the sites, as the support vectors of {labels_of(disclosing)}."
    else:
        claim = "No patient's record left a site" if _is_deployed(subjects) else "The analyses pooled no records"
        yield f"{claim}: each site computed summary statistics, which a coordinator combined."
    masked = [subject for subject in subjects if subject.report.masked]
    if masked:
        text = (
            "Sums were masked by secure aggregation, so that the coordinator could read only their totals over sites."
        )
        yield from _attributed({text: masked}, subjects)
    if subjects[0].exhibits.has_protected_figures:
        yield "Figures that could disclose a few patients were withheld, rounded or given as bounds, as noted."


def _software(subjects: Sequence[Subject]) -> Iterator[str]:
    yield f"We used dsml-flower version {version('dsml-flower')}, on the Flower framework, version {version('flwr')}."
    approximate = []
    for subject in subjects:
        report = subject.report
        approximate += [phrase for section in report.sections for phrase in section.approximations(report)]
        approximate += validation_sentences.approximations(report)
        if report.section(TableOne) is not None:
            approximate += ["quartiles", *(["survival curves"] if report.follow_up else [])]
    approximate = list(dict.fromkeys(approximate))
    if any(subject.estimates is not None for subject in subjects):
        yield "Its regressions give the estimates that an analysis of the pooled records would give."
        if approximate:
            has_lists = any(" and " in phrase for phrase in approximate)
            phrases = joined([f"for {phrase}" for phrase in approximate]) if has_lists else f"for {joined(approximate)}"
            yield f"The agreement is approximate {phrases}."
