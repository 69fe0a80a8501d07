"""The ledger as `site status` and `audit` show it."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, remark, table
from dsml_flower.site.ledger.words import balances
from dsml_flower.support.text import printable

_MAX_STUDIES = 20  # of each table, unless all are asked for
_PURPOSE_WIDTH = 40


def budget_summary(budget: Mapping[str, Any], *, with_studies: bool, verbose: bool) -> Iterator[RenderableType]:
    """Yield the terminal's view of a `Statement.as_dict`."""
    for sentence in balances(budget):
        yield line(sentence)
    rows = []
    for spending in budget["tables"] if with_studies else ():
        latest = spending["studies"] if verbose else spending["studies"][-_MAX_STUDIES:]
        rows += [[spending["table"], *_cells_of(study)] for study in latest]
    if rows:
        header = ["table", "charged on", "epsilon", "delta", "rho", "purpose"]
        yield table(Grid(header, rows), (0, 1, 5))
    if budget["fault"]:
        yield remark("Warning", budget["fault"])
    for caution in budget["cautions"]:
        yield remark("Note", caution)


def _cells_of(study: Mapping[str, Any]) -> list[str]:
    figures = ["" if study[name] is None else f"{study[name]:.3g}" for name in ("epsilon", "delta", "rho")]
    return [study["time"][:10], *figures, printable(study["purpose"])[:_PURPOSE_WIDTH]]
