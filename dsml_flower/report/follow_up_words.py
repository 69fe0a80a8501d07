"""What a survival study took for the event, and its numbers of patients and events."""

from collections.abc import Sequence

from dsml_flower.report.participation import FollowUp
from dsml_flower.support.text import counted, printable, quoted

_MAX_VALUES = 6


def _either(values: Sequence[str]) -> str:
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
    events = "a withheld number of events" if follow_up.events is None else counted(follow_up.events, "event")
    if follow_up.competing_events is None:
        return events
    return f"{events} and {counted(follow_up.competing_events, 'competing event')}"


def modelled(follow_up: FollowUp, hazard: str) -> str:
    """Return a table's title, as in `Cause-specific hazard of 'status' = 1`."""
    hazard = f"cause-specific {hazard}" if follow_up.is_cause_specific else hazard
    return f"{hazard.capitalize()} of {event(follow_up)}"


def summary(follow_up: FollowUp) -> str:
    """Return the summary's sentence on the event, the censored values and any counts that may be given."""
    competing = f"; the competing event is {_either(follow_up.competing)};" if follow_up.competing else ","
    meaning = f"The event is {event(follow_up)}{competing} and {_censored(follow_up)} is censored{_recoded(follow_up)}"
    has_counts = follow_up.rows is not None or follow_up.events is not None
    sentences = [f"{meaning}: {_size(follow_up, 'row')}, {_events(follow_up)}." if has_counts else f"{meaning}."]
    if follow_up.entry is not None:
        sentences.append(f"Each row is at risk from {quoted(follow_up.entry)} to {quoted(follow_up.time)}.")
    if follow_up.is_cause_specific:
        sentences.append("The hazards are cause-specific: a competing event ends the time at risk.")
    return " ".join(sentences)


def methods(follow_up: FollowUp) -> str:
    """Return the sentences for the methods paragraph of a survival model."""
    competing = f"; the competing event was {_either(follow_up.competing)};" if follow_up.competing else ","
    sentences = [
        f"The event was {follow_up.status} = {_either(follow_up.event)}{competing} and {_censored(follow_up)} "
        f"counted as censored{_recoded(follow_up)}.",
        f"Follow-up was measured by {follow_up.time}, in {_size(follow_up, 'record')} with {_events(follow_up)}.",
    ]
    if follow_up.entry is not None:
        sentences.append(f"Each record entered the risk set at {follow_up.entry}, which allows for left truncation.")
    if follow_up.strata:
        sentences.append(f"Each stratum of {' and '.join(follow_up.strata)} had its own baseline hazard.")
    if follow_up.is_cause_specific:
        sentences.append("Competing events were censored, so the hazards are cause-specific.")
    elif follow_up.may_censor_other_events and not follow_up.competing:
        sentences.append("Any competing event was censored, so the hazards are cause-specific.")
    return " ".join(sentences)
