"""CSV files that a spreadsheet opens as they are meant: numbers as numbers, and no text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from dsml_flower.report.contents import Comparison, Costs, Failed, Report, TableOne
from dsml_flower.support.setting_names import spelled

_BESIDE = ("unadjusted", "within_sites")  # a coefficient's figures from other fits
_HARMLESS = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?|[+-]")


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. A number stays a number."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # a bare return would start a new row
    risky = cell.startswith(("\t", "\n")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky and not _HARMLESS.fullmatch(cell.strip()) else cell


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Excel reads UTF-8 only after a byte order mark, which other programs would rather not see."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", errors="replace")


def coefficient_rows(report: dict[str, Any]) -> list[list[Any]]:
    """From report.json. A level comes with its column's name, since a spreadsheet makes a date of a bare 1-2."""
    rows = []
    for one in report["coefficients"]:
        row = {key: value for key, value in one.items() if key not in _BESIDE}
        for fit in _BESIDE:
            row |= {f"{fit}_{key}": value for key, value in (one.get(fit) or {}).items()}
        if one["reference"] is not None:
            row["reference"] = f"{_variable(one['term'], report['columns'])}={one['reference']}"
        row["class"] = one["class"] and f"{report['label']}={one['class']}"
        rows.append(row)
    keys = [
        key for key in dict.fromkeys(key for row in rows for key in row) if key != "class" or report["reference_class"]
    ]
    keys.sort(key=lambda key: "within_sites" in key)  # after the columns that programs may know by their place
    if follow_up := report.get("follow_up"):
        about = {
            "event": f"{follow_up['status']}={' or '.join(follow_up['event'])}",
            "patients": follow_up["patients"],
            "events": follow_up["events"],
        }
        keys, rows = [*keys, *about], [row | about for row in rows]
    return [list(keys or ["term"]), *([row.get(key) for key in keys] for row in rows)]


def _variable(term: str, columns: Sequence[str]) -> str:
    """A name may itself hold an equals sign."""
    named = [name for name in columns if term.startswith(f"{name}=")]
    return max(named, key=len) if named else term.rpartition("=")[0]


def table1_rows(table: TableOne, withheld: str | None = "withheld") -> list[list[Any]]:
    compares = len(table.groups) > 2
    rows: list[list[Any]] = [["characteristic", "statistic", *table.groups, *["smd"] * compares]]
    for one in table.table1:
        name = (one.column or "all") + ("" if one.level is None else f"={one.level}")
        cells = [withheld if hidden else value for value, hidden in zip(one.values, one.withheld, strict=True)]
        if withheld is not None and one.ranges is not None:
            for group, ends in enumerate(one.ranges):
                if ends is not None:
                    cells[group] = f"{ends.low} to {ends.high}"
        rows.append([name, one.statistic, *cells, *[one.smd] * compares])
    return rows


def validation_rows(report: Report) -> list[list[Any]]:
    """Each measure that is known anywhere, with its interval or its bound."""
    assert report.validation is not None
    scored = [
        *((one.name, one.scores) for one in report.validation.sites if one.scores),
        ("all sites", report.validation.scores),
    ]
    header, rows = ["site", "rows"], [[site, scores.rows] for site, scores in scored]
    for name in report.validation.scores.figures:
        stored = [scores.figures[name].as_stored(name) for _, scores in scored]
        is_known = any(scores.of(name) is not None for _, scores in scored)  # if only as bounds, its column is empty
        for key in (name + end for end in ("", "_low", "_high", "_over", "_under")):
            if (key == name and is_known) or any(figures.get(key) is not None for figures in stored):
                header.append(key)
                for row, figures in zip(rows, stored, strict=True):
                    row.append(figures.get(key))
    if not any(partial := [int(getattr(one, "partly_withheld", False)) for _, one in scored]):
        return [header, *rows]
    return [[*header, "partly_withheld"], *([*row, flag] for row, flag in zip(rows, partial, strict=True))]


def comparison_rows(report: Comparison) -> list[list[Any]]:
    """A line for each method at each skew. With several seeds, a measure has their mean and their spread."""
    done = [one for split in report.splits for one in split.done]
    names = [name for name in done[0].scores.figures if any(one.mean(name) is not None for one in done)]
    settings = list(dict.fromkeys(name for one in done for name in one.settings))
    rows = []
    for split in report.splits:
        for one in split.results:
            row: dict[str, Any] = {"skew": split.skew, "method": one.name, "kind": one.kind}
            if isinstance(one, Failed):
                rows.append(row | {"failure": spelled(one.failure)})
                continue
            row |= {name: one.mean(name) for name in names} | {f"{name}_sd": one.spread(name) for name in names}
            rows.append(row | one.costs._asdict() | one.settings)
    figures = [name + end for name in names for end in ("", "_sd")[: len(report.seeds)]]
    header = ["skew", "method", "kind", *figures, *Costs._fields, *settings, "failure"]
    return [header, *([row.get(key) for key in header] for row in rows)]
