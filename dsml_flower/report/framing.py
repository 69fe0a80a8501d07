"""The words of a report that say what kind of study it was."""

from typing import NamedTuple

from dsml_flower.report.contents import Report
from dsml_flower.support.text import counted, listed, quoted

_MAX_NAMED_CLASSES = 5


class Framing(NamedTuple):
    title: str  # of the page
    action: str  # the start of a sentence that goes on "... 500 rows at 3 sites"
    how_to_repeat: str  # the template of the paragraph above the settings; `package:name` if it is another package's
    steps_shown_if_zero: tuple[str, ...] = ("without_outcome", "incomplete")  # of the flow of rows


def framing_of(report: Report) -> Framing:
    """Return the words for a study of a model, with any changes that its sections make."""
    label = _label_with_classes(report)
    if report.is_evaluation:
        title = f"A model of “{report.label}”, validated"
        framing = Framing(title, f"The model of {label} was scored on", "repeat_evaluation.html.jinja")
    else:
        title = f"A shared model of “{report.label}”"
        framing = Framing(title, f"{report.strategy} learnt {label} from", "repeat_fit.html.jinja")
    for section in report.sections:
        framing = section.reframe(report, framing)
    return framing


def _label_with_classes(report: Report) -> str:
    """Name the classes too, so that a reader sees at once if a measurement or a code for missing was taken for one."""
    label = quoted(report.label)
    if not report.classes or report.follow_up is not None:
        return label
    cases = report.settings.get("positive")
    if cases:
        return f"{label} (2 classes; the cases are {listed(cases, _MAX_NAMED_CLASSES)})"
    return f"{label} ({counted(len(report.classes), 'class')}: {listed(report.classes, _MAX_NAMED_CLASSES)})"
