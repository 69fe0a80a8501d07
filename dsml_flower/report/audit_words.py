"""What an audit log's lines come to, for the terminal and the page."""

from collections.abc import Iterator, Sequence
from typing import Any

from dsml_flower.report import words
from dsml_flower.report.contents import Learnt
from dsml_flower.report.formats import Grid, size
from dsml_flower.support.text import counted, listed, quoted

_STUDY = {
    "study": "Purpose",
    "asked_by": "Asked by",
    "approval": "Request",
    "table": "Table",
    "data_digest": "SHA-256 of its file",
}
_STATES = {
    "finished": "The study finished.",
    "refused": "The study did not finish here: this site refused a request.",
    "failed": "The study did not finish here: this site could not answer a request.",
    "stopped": "The coordinator stopped the study, so no model or report came. What was sent has left.",
    "stopped: the label is a measurement": (
        "The study was of classes, and the coordinator stopped it when a site found that the label is a measurement. A "
        "regression that replaces it is listed as a study of its own."
    ),
    "only proposed": "The study was only proposed. Nothing of the table left.",
    "unfinished": "The study did not finish: it was interrupted, or is still running. No model or report has come.",
    "end not logged": "Outside a consortium, a site is not told when a study without a model ends.",
}


def _by_run(lines: Sequence[Any]) -> dict[str, list[Any]]:
    by_run: dict[str, list[Any]] = {}
    for line in lines:
        by_run.setdefault(line.run, []).append(line)
    return by_run


def runs(lines: Sequence[Any]) -> Grid:
    by_run = _by_run(lines)
    named = [name for name in ("study", "asked_by", "approval") if any(getattr(one, name) for one in lines)]
    header = ["run", "began", "state", "methods", "sent", "refused", "failed", "bytes", "rows disclosed"]
    rows = [[*_run(run, own), *(", ".join(_values(own, name)) for name in named)] for run, own in by_run.items()]
    return Grid([*header, *(_STUDY[name].lower() for name in named)], rows)


def _run(run: str, messages: list[Any]) -> list[str]:
    topics = _topics(messages)
    counts = [str(sum(one.outcome == outcome for one in messages)) for outcome in ("sent", "refused", "failed")]
    totals = (f"{sum(getattr(one, name) for one in messages):,}" for name in ("bytes", "rows_disclosed"))
    return [run, messages[0].time, state_of(messages), ", ".join(topics), *counts, *totals]


def _topics(messages: Sequence[Any]) -> list[str]:
    kinds = (kind for message in messages for kind in message.type.split("+"))
    return list(dict.fromkeys(kind.partition(".")[0] for kind in kinds if not kind.startswith(("study.", "totals."))))


def state_of(messages: Sequence[Any]) -> str:
    """How far a run got at this site: one of `_STATES`."""
    answered = {message.type for message in messages if message.outcome == "sent"}
    outcomes = {message.outcome for message in messages}
    in_consortium = any(message.approval for message in messages)
    # A consortium closes a study to share its report. Elsewhere, earlier releases closed only a study that failed.
    if "study.Deliver" in answered or (in_consortium and "study.Close" in answered):
        return "finished"
    if "refused" in outcomes:
        return "refused"
    if messages[-1].type == "study.StopAtMeasurement":
        return "stopped: the label is a measurement"
    if "failed" in outcomes:
        return "failed"
    if answered & {"study.Stop", "study.Close"}:
        return "stopped"
    if answered == {"study.Propose"}:
        return "only proposed"
    if in_consortium or not _makes_no_model(messages):
        return "unfinished"
    return "end not logged"


def _makes_no_model(messages: Sequence[Any]) -> bool:
    topics = set(_topics(messages))
    scored = any("study.Evaluate" in message.type or "totals.SumScores" in message.type for message in messages)
    return topics <= {"describe", "scores"} and (bool(topics) or scored)


def ending(messages: Sequence[Any]) -> str:
    return _STATES[state_of(messages)]


def unfinished(lines: Sequence[Any]) -> str | None:
    """For a list of runs."""
    count = sum(state_of(messages) == "unfinished" for messages in _by_run(lines).values())
    if not count:
        return None
    return f"Unfinished: {counted(count, 'run')}, interrupted or still running. What was sent has left."


def _values(lines: Sequence[Any], name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (getattr(one, name) for one in lines))))


def study(lines: Sequence[Any]) -> list[str]:
    found = {title: _values(lines, name) for name, title in _STUDY.items()}
    return [f"{title}: {', '.join(quoted(one, 500) for one in own)}" for title, own in found.items() if own]


def yeses_to_near_studies(lines: Sequence[Any]) -> list[str]:
    return _values(lines, "yes_to_near")


def messages(lines: Sequence[Any]) -> Grid:
    rows = [[o.time, o.type, o.outcome, f"{o.bytes:,}", f"{o.rows_disclosed:,}", _shapes(o)] for o in lines]
    return Grid(["time", "type", "outcome", "bytes", "rows disclosed", "shapes or rule"], rows)


def _shapes(one: Any) -> str:
    return one.rule or ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in list(one.shapes.items())[:8])


def details(lines: Sequence[Any]) -> Iterator[str]:
    for one in lines:
        if one.columns:
            yield f"Columns described, with the label last: {listed(one.columns, len(one.columns))}."
        if one.withheld:
            yield f"Withheld: {', '.join(one.withheld)}."
        if one.findings:
            yield f"Findings sent, by column and kind: {listed(one.findings, len(one.findings))}."
        if one.masked_with:
            yield f"Masked among: {listed(one.masked_with, len(one.masked_with))}."
        if one.sentence:
            yield f"Sent in {'answer to' if one.outcome == 'sent' else 'place of'} {one.type}: {one.sentence}"
    if copies := _values(lines, "copy"):
        folder = copies[0].rpartition("/")[0]
        yield f"Copies of what left are in {folder}. They also show the sums under the masks, so keep them at the site."


def learnt(lines: Sequence[Any]) -> list[str]:
    lists = [list(dict.fromkeys(what for one in lines for what in getattr(one, name))) for name in Learnt._fields]
    return words.learnt(Learnt(*lists), "this site") if any(lists) else []


def in_all(lines: Sequence[Any]) -> str:
    outcomes = [one.outcome for one in lines]
    return (
        f"In all: {counted(outcomes.count('sent'), 'message')} sent ({size(sum(one.bytes for one in lines))}), "
        f"{outcomes.count('refused')} refused, {counted(sum(one.rows_disclosed for one in lines), 'row')} disclosed."
    )
