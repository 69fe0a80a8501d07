"""What `check` and `audit` show."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from dsml_flower.report import audit_words, words
from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, quoted

_MOST_COLUMNS = 60


def findings_summary(found: dict[str, Any]) -> Iterator[RenderableType]:
    for file in found["files"]:
        yield from _file(file)
    yield from _permissions(found)
    if "learnt" in found:
        yield line("\n".join(["In this study, by the coordinator", *words.learnt(found["learnt"], "this site"), ""]))
    yield from (remark("Note", note) for note in found["notes"])
    yield from (remark("Warning", warning) for warning in found["warnings"])
    yield from (remark("Problem", problem) for problem in found["problems"])


def _file(file: dict[str, Any]) -> Iterator[RenderableType]:
    yield line(f"Site {quoted(file['name'])}: {file['path']} ({file['form']})", "bold")
    size_of = f"{counted(file['rows'], 'row')}, {counted(len(file['columns']), 'column')}"
    size_of += f", {counted(file['groups'], 'patient')}" if file["groups"] else ""
    yield line("; ".join([size_of, *(told.removesuffix(".") for told in file["left_out"])]))
    if file["classes"]:
        counts = ", ".join(f"{quoted(name)}: {rows:,}" for name, rows in file["classes"].items())
        yield line(f"Classes of {quoted(file['label'])}: {counts}")
    # In a wide table, the complete numeric columns say least.
    plain = [column["kind"] == "number" and not column["missing"] for column in file["columns"]]
    shown = [c for at, c in enumerate(file["columns"]) if at < _MOST_COLUMNS or not plain[at]]
    yield table(Grid(["column", "type", "missing", "values"], [_column(column) for column in shown]), [1, 3])
    if hidden := len(plain) - len(shown):
        yield line(f"... and {counted(hidden, 'more numeric column')} with no missing value")
    if file.get("masking"):
        yield line(file["masking"])
    yield line("")


def _column(column: dict[str, Any]) -> list[str]:
    if column["kind"] == "refused":
        return [column["name"], "refused", "", "see below"]
    values = (
        listed(column["levels"], 4)
        if column["mean"] is None
        else f"mean {column['mean']:.4g}, sd {column['spread']:.3g}"
    )
    return [column["name"], column["kind"], f"{column['missing']:,}", values]


def _permissions(found: dict[str, Any]) -> Iterator[RenderableType]:
    this_study = found.get("verdict")
    verdicts = ({"this study": this_study} if this_study else {}) | found.get("strategies", {})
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
    if withheld := next(iter(verdicts.values())).withheld:
        yield line(f"Withheld, as too few patients stand behind them: {', '.join(withheld)}.")
    yield line("")


def _allowed(verdict: Any) -> str:
    answer = "depends on the other sites" if verdict.answer == "depends" else verdict.answer
    return f"{answer} ({verdict.rule})" if verdict.rule else answer


def audit_summary(lines: Sequence[Any], *, each: bool) -> Iterator[RenderableType]:
    """A row for each run, or for `each` message."""
    if each:
        yield from map(line, audit_words.study(lines))
        yield line(audit_words.ending(lines))
        yield table(audit_words.messages(lines), [1, 2, 5])
        yield from map(line, audit_words.details(lines))
    else:
        yield table(audit_words.runs(lines), [1, 2, 3, 9, 10, 11])
        if unfinished := audit_words.unfinished(lines):
            yield line(unfinished)
    yield from map(line, audit_words.yeses_to_near_studies(lines))
    if learnt := audit_words.learnt(lines):
        yield line("\n".join(["", *learnt]))
    yield line(f"\n{audit_words.in_all(lines)}", "bold")
