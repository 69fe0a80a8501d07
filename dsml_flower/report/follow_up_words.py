"""What a survival study took for the event, and its numbers of patients and events."""

from dsml_flower.report.participation import FollowUp
from dsml_flower.support.text import counted, printable, quoted

_MAX_VALUES = 6


def _either(values: list[str]) -> str:
    """Join the values as in `1 or 2`. Those beyond the first few are `another value`."""
    more = ["another value"] if len(values) > _MAX_VALUES else []
    return " or ".join([*map(printable, values[:_MAX_VALUES]), *more])


def event(follow_up: FollowUp) -> str:
    """Return the event as in `'status' = 2`."""
    return f"{quoted(follow_up.status)} = {_either(follow_up.event)}"


def _censored(follow_up: FollowUp) -> str:
    return _either(follow_up.censored) or "any other value"


def _recoded(follow_up: FollowUp) -> str:
    if not follow_up.recoded:
        return ""
    return f", after recoding {', '.join(map(printable, follow_up.recoded))}"


def _size(follow_up: FollowUp, row: str) -> str:
    """Return the number of patients, or of rows, or of both. `row` is the word for a row."""
    if follow_up.rows is None:
        return "a withheld number of patients"
    if follow_up.patients is None:
        return counted(follow_up.rows, row)
    if follow_up.patients == follow_up.rows:
        return counted(follow_up.patients, "patient")
    return f"{counted(follow_up.rows, row)} of {counted(follow_up.patients, 'patient')}"


def _events(follow_up: FollowUp) -> str:
    return "a withheld number of events" if follow_up.events is None else counted(follow_up.events, "event")


def summary(follow_up: FollowUp) -> str:
    """Return the summary's sentence on the event, the censored values and any counts that may be given."""
    meaning = f"The event is {event(follow_up)}, and {_censored(follow_up)} is censored{_recoded(follow_up)}"
    if follow_up.rows is None and follow_up.events is None:
        return f"{meaning}."
    return f"{meaning}: {_size(follow_up, 'row')}, {_events(follow_up)}."


def methods(follow_up: FollowUp) -> str:
    """Return the sentences for the methods paragraph of a survival model."""
    sentences = [
        f"The event was {follow_up.status} = {_either(follow_up.event)}, and {_censored(follow_up)} counted as "
        f"censored{_recoded(follow_up)}.",
        f"Follow-up was measured by {follow_up.time}, in {_size(follow_up, 'record')} with {_events(follow_up)}.",
    ]
    if follow_up.may_censor_other_events:
        sentences.append("Any competing event was censored, so the hazards are cause-specific.")
    return " ".join(sentences)
