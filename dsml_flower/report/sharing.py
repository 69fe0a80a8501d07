"""What of a report a consortium's site may see."""

from dataclasses import replace

from dsml_flower.report.contents import Report
from dsml_flower.report.participation import Participant


def shared_with(report: Report, site: str) -> Report:
    """Return the report as `site` may see it.

    What was learnt about another site alone is not passed on, but for its rows and what the model holds.
    """
    sections = [section.shared_with(site) for section in report.sections]
    validation = report.validation
    if validation:
        validation = validation._replace(
            sites=[scores for scores in validation.sites if scores.name == site],
            two_stage={measure: summary.shared_with(site) for measure, summary in validation.two_stage.items()},
        )
    return replace(
        report,
        sites=[entry if entry.name == site else _without_counts(entry) for entry in report.sites],
        absent=[replace(absentee, cause="it did not take part.") for absentee in report.absent],
        validation=validation,
        sections=[section for section in sections if section is not None],
        notes=[note for note in report.notes if note.may_reach(site)],
        warnings=[warning for warning in report.warnings if warning.may_reach(site)],
    )


def _without_counts(entry: Participant) -> Participant:
    """Return another site's entry in the report, with no count but that of its rows."""
    return replace(
        entry,
        class_counts=dict.fromkeys(entry.class_counts),
        withheld=[],
        unlabelled_rows=None,
        unlisted_rows=None,
        controls=None,
        incomplete_rows=None,
    )
