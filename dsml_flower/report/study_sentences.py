"""What a methods paragraph says of a study's records, outcome and codings, whichever model was fitted."""

from collections.abc import Iterator

from dsml_flower.families import Family
from dsml_flower.report import flow_words, follow_up_words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined
from dsml_flower.support.text import counted
from dsml_flower.tables import class_weights
from dsml_flower.tables.names import column_key
from dsml_flower.tables.rows.earlier_rows import result_in
from dsml_flower.tables.typing.recodes import parse_recodes

KEPT_GAPS = (
    "Missing values were not imputed. They formed a group of their own where the training data had enough of them, and "
    "otherwise joined another."
)


def records_at_sites(report: Report) -> str:
    """Return a phrase such as `444 records of 111 patients at 3 sites`."""
    if report.privacy is not None:
        return f"{report.privacy.about_patients} at {counted(len(report.sites), 'site')}"
    records = counted(report.rows, "record")
    if report.groups:
        records += f" of {counted(report.groups, 'patient')}"
    return f"{records} at {counted(len(report.sites), 'site')}"


def outcome(report: Report, family: Family, reference_class: str | None = None) -> Iterator[str]:
    settings = report.settings
    if report.follow_up is not None:
        yield follow_up_words.methods(report.follow_up)
    elif settings.get("positive"):
        controls = f", and the controls had {' or '.join(settings['negative'])}" if settings.get("negative") else ""
        yield f"The event was {report.label} = {' or '.join(settings['positive'])}{controls}."
    elif family.is_ordered:
        yield f"The classes were ordered as {' < '.join(report.classes)}."
    elif report.event is not None:
        yield f"The event was {report.label} = {report.event}."
    elif reference_class is not None:
        yield f"The reference class was {report.label} = {reference_class}."


def baseline(report: Report, family: Family) -> str:
    whose = "shared by all sites" if report.settings.get("baseline") == "shared" else "stratified by site"
    return f"The baseline {family.modelled} was {whose}, and tied times were handled by Efron's method."


def offset_and_weights(report: Report, kind_of_weights: str) -> Iterator[str]:
    settings = report.settings
    if settings.get("exposure"):
        yield f"The logarithm of {settings['exposure']} was the offset."
    if settings.get("weights"):
        yield f"Records were weighted by the {kind_of_weights} in {settings['weights']}."
    if settings.get("class-weight"):
        yield class_weights.as_a_sentence(settings["class-weight"])


def eligibility(report: Report) -> Iterator[str]:
    settings = report.settings
    if settings.get("cohort"):
        yield f"The records were exactly those of {result_in(settings)}."
    if settings.get("where"):
        yield f"Records were eligible if {settings['where']}."


def complete_cases(report: Report) -> str:
    """Return the sentence on a study of complete cases, or nothing if it kept the rows with gaps."""
    return flow_words.complete_cases(report.rows_flow) if report.is_of_complete_cases else ""


def left_out_and_recoded(report: Report) -> Iterator[str]:
    """Yield the sentences on left-out sites and recoded values. Those on a survival model's event have their own."""
    yield from flow_words.methods(report)
    settings = report.settings
    by_column: dict[str, list[str]] = {}
    for recode in parse_recodes(tuple(settings.get("recode", ()))):
        if report.follow_up is None or column_key(recode.column) != column_key(report.label):
            place = "" if recode.site is None else " at one site"
            change = f"{recode.old or 'empty cells'} as {recode.new or 'missing'}{place}"
            by_column.setdefault(recode.column, []).append(change)
    for column, changes in by_column.items():
        yield f"In {column} we recoded {joined(changes)}."
    if settings.get("missing"):
        yield f"We took {joined(settings['missing'])} for missing."
