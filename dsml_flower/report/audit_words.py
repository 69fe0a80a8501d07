"""What an audit log's lines come to, for the terminal and the page.

A *line* of the log records one reply: its type, whether it was sent, refused or failed, and what it held. A *run* is
all the lines of one study.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from dsml_flower.report import words
from dsml_flower.report.formats import Grid, size
from dsml_flower.report.participation import Learnt
from dsml_flower.support.text import counted, listed, quoted

_STUDY = {  # the fields of a line that describe its study, with their titles
    "study": "Purpose",
    "analysis": "Analysis",
    "asked_by": "Asked by",
    "approval": "Request",
    "table": "Table",
    "data_digest": "SHA-256 of its file",
}
_LONGEST_FACT = 500  # characters
_MAX_SHAPES = 8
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
    """Return a table with a row for each run. What no line states of its study has no column."""
    stated = [name for name in ("study", "analysis", "asked_by", "approval") if _values(lines, name)]
    header = ["run", "began", "state", "methods", "sent", "refused", "failed", "bytes", "rows disclosed"]
    header += [_STUDY[name].lower() for name in stated]
    rows = []
    for run, messages in _by_run(lines).items():
        outcomes = [message.outcome for message in messages]
        row = [run, messages[0].time, state_of(messages), ", ".join(_topics(messages))]
        row += [str(outcomes.count(outcome)) for outcome in ("sent", "refused", "failed")]
        row.append(f"{sum(message.bytes for message in messages):,}")
        row.append(f"{sum(message.rows_disclosed for message in messages):,}")
        row += [", ".join(_values(messages, name)) for name in stated]
        rows.append(row)
    return Grid(header, rows)


def _topics(messages: Sequence[Any]) -> list[str]:
    """Return the prefixes of the messages' types, which name the methods, but for those that any study sends.

    Several replies that travelled together have one line, whose type joins theirs with +.
    """
    kinds = (kind for message in messages for kind in message.type.split("+"))
    of_any_study = ("study.", "totals.", "private.")
    return list(dict.fromkeys(kind.partition(".")[0] for kind in kinds if not kind.startswith(of_any_study)))


def state_of(messages: Sequence[Any]) -> str:
    """Return how far a run got at this site: one of `_STATES`."""
    answered = {message.type for message in messages if message.outcome == "sent"}
    outcomes = {message.outcome for message in messages}
    in_consortium = any(message.approval for message in messages)
    # A consortium closes a study to share its report. Elsewhere, earlier releases closed only a study that failed.
    if answered & {"study.Deliver", "private.Deliver"} or (in_consortium and "study.Close" in answered):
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
    """Return whether the run only described the patients or scored a saved model."""
    topics = set(_topics(messages))
    scored = any("study.Evaluate" in message.type or "totals.SumScores" in message.type for message in messages)
    return topics <= {"describe", "private_table", "scores"} and (bool(topics) or scored)


def ending(messages: Sequence[Any]) -> str:
    """Return the sentence on how a run ended at this site."""
    return _STATES[state_of(messages)]


def unfinished(lines: Sequence[Any]) -> str | None:
    """Return the sentence on unfinished runs that goes under a list of runs, if there are any."""
    count = sum(state_of(messages) == "unfinished" for messages in _by_run(lines).values())
    if not count:
        return None
    return f"Unfinished: {counted(count, 'run')}, interrupted or still running. What was sent has left."


def _values(lines: Sequence[Any], name: str) -> list[str]:
    """Return the distinct values that the lines have in this field."""
    return list(dict.fromkeys(filter(None, (getattr(line, name) for line in lines))))


def study(lines: Sequence[Any]) -> list[str]:
    """Return a line for each thing that the log states of the study, such as its purpose."""
    sentences = []
    for name, title in _STUDY.items():
        values = [quoted(value, _LONGEST_FACT) for value in _values(lines, name)]
        if values:
            sentences.append(f"{title}: {', '.join(values)}")
    return sentences


def approvals_despite_overlap(lines: Sequence[Any]) -> list[str]:
    """Return the log's sentences on who allowed a study although it came *near* an earlier one.

    Two studies are near if their patients differ by so few that subtracting the results could show those few.
    """
    return _values(lines, "yes_to_near")


def messages(lines: Sequence[Any]) -> Grid:
    """Return a table with a row for each message."""
    rows = []
    for line in lines:
        sizes = [f"{line.bytes:,}", f"{line.rows_disclosed:,}"]
        rows.append([line.time, line.type, line.outcome, *sizes, line.rule or _shapes(line)])
    return Grid(["time", "type", "outcome", "bytes", "rows disclosed", "shapes or rule"], rows)


def _shapes(line: Any) -> str:
    """Return the sizes of a reply's arrays, as in `gradient 12, hessian 12x12`."""
    shapes = list(line.shapes.items())[:_MAX_SHAPES]
    return ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in shapes)


def details(lines: Sequence[Any]) -> Iterator[str]:
    """Yield a sentence on each thing in a line that the table of messages has no room for."""
    last_masked_with = None  # Every noisy reply of a private study names the same sites.
    for line in lines:
        if line.columns:
            yield f"Columns described, with the label last: {listed(line.columns, len(line.columns))}."
        if line.withheld:
            yield f"Withheld: {', '.join(line.withheld)}."
        if line.findings:
            yield f"Findings sent, by column and kind: {listed(line.findings, len(line.findings))}."
        if line.masked_with and line.masked_with != last_masked_with:
            last_masked_with = line.masked_with
            yield f"Masked among: {listed(line.masked_with, len(line.masked_with))}."
        if line.sentence:
            yield f"Sent in {'answer to' if line.outcome == 'sent' else 'place of'} {line.type}: {line.sentence}"
    copy_paths = _values(lines, "copy")
    if copy_paths:
        folder = copy_paths[0].rpartition("/")[0]
        yield f"Copies of what left are in {folder}. They also show the sums under the masks, so keep them at the site."


def learnt(lines: Sequence[Any]) -> list[str]:
    """Return the sentences on what the coordinator learnt from these messages."""
    as_totals = list(dict.fromkeys(fact for line in lines for fact in line.only_as_totals))
    about_the_site = list(dict.fromkeys(fact for line in lines for fact in line.about_each_site))
    if not as_totals and not about_the_site:
        return []
    return words.learnt(Learnt(as_totals, about_the_site), "this site")


def in_all(lines: Sequence[Any]) -> str:
    """Return the closing sentence, with the messages, bytes and rows that left the site."""
    outcomes = [line.outcome for line in lines]
    return (
        f"In all: {counted(outcomes.count('sent'), 'message')} sent ({size(sum(line.bytes for line in lines))}), "
        f"{outcomes.count('refused')} refused, {counted(sum(line.rows_disclosed for line in lines), 'row')} disclosed."
    )
