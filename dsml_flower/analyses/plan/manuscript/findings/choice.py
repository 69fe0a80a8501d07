"""The trials by which `auto` chose its model."""

from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Row, Table
from dsml_flower.analyses.plan.manuscript.findings.performance import figure_of, name_of_measure
from dsml_flower.analyses.plan.manuscript.subject import Subject, classifier_name
from dsml_flower.methods.auto.section import Choice
from dsml_flower.support.text import counted


def choice_of_model(subject: Subject, choice: Choice) -> list[str]:
    """Add the table of the trials, if there were any, and return the sentence on it."""
    if choice.metric is None:
        return []
    rows = []
    for trial in choice.tried:
        score = figure_of(choice.metric, trial.score) if trial.has_a_fit else "could not be fitted"
        rows.append(Row([opening(classifier_name(trial.strategy)), score]))
    caption = subject.captioned(f"the models that were compared, in {counted(choice.rows, 'held-back record')}")
    note = "These scores made the choice, and so are no estimate of performance."
    table = Table(caption, ["Model", opening(name_of_measure(choice.metric))], rows, [note])
    place = subject.exhibits.supplement(table)
    return [f"The comparison of models selected the {classifier_name(choice.delivered)} ({place})."]
