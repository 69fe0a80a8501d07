"""CSV files that a spreadsheet opens as they are meant: numbers as numbers, and no text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from dsml_flower.report.comparison import Comparison, Costs, Failed
from dsml_flower.report.contents import Report
from dsml_flower.report.scores import Estimate, Measured, Scores
from dsml_flower.support.setting_names import spelled

_TWO_STAGE_COLUMNS = {  # the ending of each column's name, and the key of report.json that it holds
    "_mean": "estimate",
    "_mean_low": "ci_low",
    "_mean_high": "ci_high",
    "_new_site_low": "prediction_low",
    "_new_site_high": "prediction_high",
}
_NUMBER_OR_SIGN = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?|[+-]")


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula. A number stays a number."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # A bare return would start a new row.
    is_risky = cell.startswith(("\t", "\n")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    if is_risky and not _NUMBER_OR_SIGN.fullmatch(cell.strip()):
        return f"'{cell}"
    return cell


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the rows as a CSV file."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in rows:
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    text = buffer.getvalue()
    # Excel reads UTF-8 only after a byte order mark, which other programs would rather not see.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def validation_rows(report: Report) -> list[list[Any]]:
    """Return a header, a row for each site, one for all and one for a test file, with each measure that is known.

    The row for all sites also has the two-stage summaries, in columns of their own.
    """
    validation = report.validation
    sites = [site for site in validation.sites if site.scores] if validation else []
    scored: list[Measured] = [site.scores for site in sites if site.scores]
    scored += report.scored.values()

    columns: dict[str, list[Any]] = {
        "site": [*(site.name for site in sites), *report.scored],
        "rows": [scores.rows for scores in scored],
    }
    for name in scored[-1].figures:
        columns |= _columns_of_measure(name, scored)
    partly_withheld = [int(isinstance(scores, Scores) and scores.partly_withheld) for scores in scored]
    if any(partly_withheld):
        columns["partly_withheld"] = partly_withheld
    two_stage = validation.two_stage if validation else {}
    for name, summary in two_stage.items():
        stored = summary.as_stored()
        for ending, key in _TWO_STAGE_COLUMNS.items():
            if stored[key] is not None:
                columns[name + ending] = [None] * len(scored)
                columns[name + ending][len(sites)] = stored[key]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _columns_of_measure(name: str, scored: list[Measured]) -> dict[str, list[Any]]:
    """Return the columns of a measure's value, interval and bounds that are not empty."""
    stored = [scores.figures.get(name, Estimate()).as_stored(name) for scores in scored]
    # A measure that is known only as bounds keeps its own column, though that is empty.
    is_known = any(scores.of(name) is not None for scores in scored)
    columns = {}
    for ending in ("", "_low", "_high", "_over", "_under"):
        values = [figures.get(name + ending) for figures in stored]
        if (is_known and not ending) or any(value is not None for value in values):
            columns[name + ending] = values
    return columns


def comparison_rows(report: Comparison) -> list[list[Any]]:
    """Return a row for each method at each skew. With several seeds, a measure has their mean and their spread."""
    done = [contender for split in report.splits for contender in split.done]
    measures = [name for name in done[0].scores.figures if any(contender.mean(name) is not None for contender in done)]
    settings = dict.fromkeys(name for contender in done for name in contender.settings)
    endings = ("", "_sd") if len(report.seeds) > 1 else ("",)
    figures = [name + ending for name in measures for ending in endings]
    header = ["skew", "method", "kind", *figures, *Costs._fields, *settings, "failure"]

    rows: list[list[Any]] = [header]
    for split in report.splits:
        for result in split.results:
            cells: dict[str, Any] = {"skew": split.skew, "method": result.name, "kind": result.kind}
            if isinstance(result, Failed):
                cells["failure"] = spelled(result.failure)
            else:
                cells |= {name: result.mean(name) for name in measures}
                cells |= {f"{name}_sd": result.spread(name) for name in measures}
                cells |= result.costs._asdict() | result.settings
            rows.append([cells.get(key) for key in header])
    return rows
