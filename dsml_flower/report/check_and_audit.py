"""What `check` and `audit` show.

An *inspection* is what `check` has found. Its *verdicts* come from dry runs through the gate: one of this study, and
one of each strategy. Each answers yes, no, or that it depends on the other sites.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from dsml_flower.report import audit_words, words
from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, quoted

_MAX_COLUMNS = 60  # After so many, a numeric column is listed only if it has missing values.
_MAX_LEVELS = 4  # that are listed for a column
_FIGURES = ("missing", "sent", "refused", "failed", "bytes", "rows disclosed")  # the headings of numeric columns


def _table(grid: Grid) -> RenderableType:
    """Return the table with its figures aligned right, and its text left."""
    text_columns = [column for column, heading in enumerate(grid.header) if heading not in _FIGURES]
    return table(grid, left=text_columns)


def findings_summary(inspection: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield what `check` shows: each file, what the policy allows, and the remarks."""
    for file in inspection["files"]:
        yield from _file(file)
    yield from _permissions(inspection)
    if "learnt" in inspection:
        yield line(
            "\n".join(["In this study, by the coordinator", *words.learnt(inspection["learnt"], "this site"), ""])
        )
    yield from (remark("Note", note.text) for note in inspection["notes"])
    yield from (remark("Warning", warning.text) for warning in inspection["warnings"])
    yield from (remark("Problem", problem.text) for problem in inspection["problems"])


def _file(file: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield one file's size, classes and columns."""
    yield line(f"Site {quoted(file['name'])}: {file['path']} ({file['form']})", "bold")
    size = f"{counted(file['rows'], 'row')}, {counted(len(file['columns']), 'column')}"
    if file["groups"]:
        size += f", {counted(file['groups'], 'patient')}"
    yield line("; ".join([size, *(note.removesuffix(".") for note in file["left_out"])]))
    if file["classes"]:
        counts = ", ".join(f"{quoted(name)}: {rows:,}" for name, rows in file["classes"].items())
        yield line(f"Classes of {quoted(file['label'])}: {counts}")
    # In a wide table, the complete numeric columns say least.
    shown = file["columns"][:_MAX_COLUMNS]
    shown += [column for column in file["columns"][_MAX_COLUMNS:] if column["kind"] != "number" or column["missing"]]
    yield _table(Grid(["column", "type", "missing", "values"], [_column(column) for column in shown]))
    n_hidden = len(file["columns"]) - len(shown)
    if n_hidden:
        yield line(f"... and {counted(n_hidden, 'more numeric column')} with no missing value")
    if file.get("masking"):
        yield line(file["masking"])
    yield line("")


def _column(column: dict[str, Any]) -> list[str]:
    """Return a column's row: its name, its type, its missing values, and its mean or its first levels."""
    if column["kind"] == "refused":
        return [column["name"], "refused", "", "see below"]
    if column["mean"] is None:
        values = listed(column["levels"], _MAX_LEVELS)
    else:
        values = f"mean {column['mean']:.4g}, sd {column['spread']:.3g}"
    return [column["name"], column["kind"], f"{column['missing']:,}", values]


def _permissions(inspection: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield whether the policy allows this study and each strategy, and why not."""
    this_study = inspection.get("verdict")
    verdicts = ({"this study": this_study} if this_study else {}) | inspection.get("strategies", {})
    if not verdicts:
        return
    yield line("What the policy allows", "bold")
    yield _table(Grid(["strategy", "allowed"], [[title, _allowed(verdict)] for title, verdict in verdicts.items()]))

    titles_by_reason: dict[str, list[str]] = {}
    for title, verdict in verdicts.items():
        # The reason for refusing this study is printed below as a Problem, so it is not repeated here.
        is_shown_as_problem = this_study and this_study.answer == "no" and verdict.why == this_study.why
        if verdict.why and not is_shown_as_problem:
            alone = "on this site's rows alone: " if verdict.answer == "depends" else ""
            titles_by_reason.setdefault(alone + verdict.why, []).append(title)
    for reason, titles in titles_by_reason.items():
        yield line(f"For {', '.join(titles)}: {spelled(reason)}")
    # Only the first verdict's list is shown, which is this study's if there is one.
    withheld = next(iter(verdicts.values())).withheld
    if withheld:
        yield line(f"Withheld, as too few patients stand behind them: {', '.join(withheld)}.")
    yield line("")


def _allowed(verdict: Any) -> str:
    answer = "depends on the other sites" if verdict.answer == "depends" else verdict.answer
    return f"{answer} ({verdict.rule})" if verdict.rule else answer


def audit_summary(lines: Sequence[Any], *, each: bool) -> Iterator[RenderableType]:
    """Yield what `audit` shows: a row for each run, or for `each` message."""
    if each:
        yield from map(line, audit_words.study(lines))
        yield line(audit_words.ending(lines))
        yield _table(audit_words.messages(lines))
        yield from map(line, audit_words.details(lines))
    else:
        yield _table(audit_words.runs(lines))
        unfinished = audit_words.unfinished(lines)
        if unfinished:
            yield line(unfinished)
    yield from map(line, audit_words.approvals_despite_overlap(lines))
    learnt = audit_words.learnt(lines)
    if learnt:
        yield line("\n".join(["", *learnt]))
    yield line(f"\n{audit_words.in_all(lines)}", "bold")
