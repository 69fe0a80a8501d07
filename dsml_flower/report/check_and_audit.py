"""What `check` and `audit` show."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from dsml_flower.report import audit_words, words
from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, quoted

_MAX_COLUMNS = 60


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
    yield table(Grid(["column", "type", "missing", "values"], [_column(column) for column in shown]), [1, 3])
    n_hidden = len(file["columns"]) - len(shown)
    if n_hidden:
        yield line(f"... and {counted(n_hidden, 'more numeric column')} with no missing value")
    if file.get("masking"):
        yield line(file["masking"])
    yield line("")


def _column(column: dict[str, Any]) -> list[str]:
    if column["kind"] == "refused":
        return [column["name"], "refused", "", "see below"]
    if column["mean"] is None:
        values = listed(column["levels"], 4)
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
    yield table(Grid(["strategy", "allowed"], [[title, _allowed(verdict)] for title, verdict in verdicts.items()]), [1])

    titles_by_reason: dict[str, list[str]] = {}
    for title, verdict in verdicts.items():
        is_a_problem = this_study and this_study.answer == "no" and verdict.why == this_study.why
        if verdict.why and not is_a_problem:
            alone = "on this site's rows alone: " if verdict.answer == "depends" else ""
            titles_by_reason.setdefault(alone + verdict.why, []).append(title)
    for reason, titles in titles_by_reason.items():
        yield line(f"For {', '.join(titles)}: {spelled(reason)}")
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
        yield table(audit_words.messages(lines), [1, 2, 5])
        yield from map(line, audit_words.details(lines))
    else:
        yield table(audit_words.runs(lines), [1, 2, 3, 9, 10, 11])
        unfinished = audit_words.unfinished(lines)
        if unfinished:
            yield line(unfinished)
    yield from map(line, audit_words.yeses_to_near_studies(lines))
    learnt = audit_words.learnt(lines)
    if learnt:
        yield line("\n".join(["", *learnt]))
    yield line(f"\n{audit_words.in_all(lines)}", "bold")
