"""What the Methods say of one analysis's patients, outcome, missing values and description."""

from collections.abc import Iterator

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.families import family_named
from dsml_flower.report import flow_words, study_sentences
from dsml_flower.report.formats import joined
from dsml_flower.tables.typing.recodes import parse_recodes


def eligibility(subject: Subject) -> Iterator[str]:
    settings = subject.report.settings
    if settings.get("cohort"):
        yield "The patients were exactly those of an earlier analysis."
    if subject.eligibility:
        yield f"Patients were eligible if {subject.eligibility}."
    if settings.get("required"):
        yield f"We required a recorded value of {joined(list(map(subject.names.bare, settings['required'])))}."
    if subject.subgroup:
        yield f"We included only the patients in whom {subject.subgroup}."
    yield from flow_words.methods(subject.report)


def codings(subject: Subject) -> Iterator[str]:
    settings = subject.report.settings
    by_column: dict[str, list[str]] = {}
    for recode in parse_recodes(tuple(settings.get("recode", ()))):
        place = "" if recode.site is None else " at one site"
        new = subject.names.level(recode.column, recode.new) or "missing"
        by_column.setdefault(recode.column, []).append(f"{recode.old or 'empty cells'} as {new}{place}")
    for column, changes in by_column.items():
        yield f"For {subject.names.bare(column)}, we recoded {joined(changes)}."
    if settings.get("missing"):
        yield f"We treated {joined(list(map(subject.names.term, settings['missing'])))} as missing."


def outcome(subject: Subject) -> Iterator[str]:
    report = subject.report
    names = subject.names
    follow_up = report.follow_up
    estimates = subject.estimates
    is_modelled = any(other.part.kind == "fit" and other.report.label == report.label for other in subject.plan)
    if subject.part.kind != "fit" and is_modelled:
        return
    if follow_up is not None:
        unit = f", in {subject.time_unit}" if subject.time_unit else ""
        yield f"The outcome was the time to {subject.outcome}{unit}."
        if follow_up.competing:
            yield f"The competing event was {subject.event_named(follow_up.competing)}."
        if follow_up.entry is not None:
            yield f"Patients came under observation at {names.bare(follow_up.entry)}, which allows for left truncation."
    elif estimates is not None and family_named(estimates.family).is_ordered:
        classes = joined([names.level(report.label, name) for name in report.classes])
        yield f"The outcome was {subject.outcome}, with the classes {classes} in that order."
    elif subject.part.kind != "describe":
        name = subject.outcome if subject.event_values else names.in_unit(report.label)
        if len(report.classes) > 2:
            name += f", with the classes {joined([names.level(report.label, level) for level in report.classes])}"
        yield f"The outcome was {name}."
        if report.settings.get("negative"):
            levels = " or ".join(names.level(report.label, level) for level in report.settings["negative"])
            yield f"The controls were the patients in whom {names.bare(report.label)} was {levels}."


def missing_values(subject: Subject) -> Iterator[str]:
    """Yield the sentence on an analysis that does not impute."""
    settings = subject.report.settings
    if settings.get("impute") or subject.part.kind == "describe":
        return
    if subject.report.is_of_complete_cases:
        yield "We analysed complete cases."
    elif subject.report.keeps_gaps:
        yield study_sentences.KEPT_GAPS
    else:
        yield "For prediction, a missing measurement was replaced by its mean in the training data."


def description(subject: Subject) -> Iterator[str]:
    section = subject.report.section(TableOne)
    if section is None:
        return
    yield (
        "We summarised measurements by their means, standard deviations, medians and quartiles, and categories by "
        "numbers and percentages."
    )
    if any(line.smd is not None for line in section.table1):
        yield "We compared groups by standardised mean differences."
    if section.survival:
        estimator = "survival by the Kaplan-Meier method"
        if section.survival[0].incidence is not None:
            estimator = "cumulative incidence by the Aalen-Johansen method"
        intervals = ", with 95% confidence intervals on the log-log scale" if section.survival[0].low else ""
        yield f"We estimated {estimator}, on a grid of times{intervals}."
    comparison = section.comparison
    if comparison is not None and comparison.test is not None and not comparison.is_robust:
        hazards = " of the cause-specific hazard" if comparison.is_cause_specific else ""
        strata = joined(["site", *map(subject.names.bare, comparison.strata)])
        yield f"We compared the groups by a log-rank test{hazards}, stratified by {strata}."
