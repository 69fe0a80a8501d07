"""A report's estimates and scores as data frames."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dsml_flower.report.contents import Report
from dsml_flower.report.spreadsheets import validation_rows
from dsml_flower.support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_TEXTS = ("term", "class", "reference")
_FLAGS = ("differs_within_sites", "withheld")


class NoSuchTable(InputError, AttributeError):
    """The result has no such table. It is an AttributeError too, so that `hasattr` tells."""


def coefficients_frame(stored: Mapping[str, Any]) -> "pd.DataFrame":
    """Return the `coefficients` of a report.json, by term. Those of a further fit have its name before their own."""
    import pandas as pd

    if "coefficients" not in stored:
        raise NoSuchTable(
            f"A model of {stored['strategy']} has no table of coefficients. ⟦strategy=newton⟧ gives one, and any "
            "linear model has its slopes in model.coef_."
        )
    rows = [_flattened(line) for line in stored["coefficients"]]
    frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["term", "estimate"])
    if "class" in frame and not stored.get("reference_class"):
        frame = frame.drop(columns="class")
    for name in frame.columns:
        if name in _FLAGS:
            frame[name] = frame[name].eq(True)
        elif name not in _TEXTS:
            frame[name] = frame[name].astype(float)
    return frame.set_index("term")


def _flattened(line: Mapping[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in line.items():
        if isinstance(value, Mapping):
            cells |= {f"{name}_{figure}": number for figure, number in value.items()}
        elif value is not None or name not in ("unadjusted", "within_sites"):
            cells[name] = value
    return cells


def validation_frame(report: Report) -> "pd.DataFrame":
    """Return each measure at each site whose own are known, over all sites, and on any test file."""
    import pandas as pd

    if not report.scored:
        raise NoSuchTable("No rows were held back, so there are no scores. Fit it with ⟦cv=5⟧, ⟦holdout⟧ or ⟦test⟧.")
    header, *rows = validation_rows(report)
    return pd.DataFrame(rows, columns=header).set_index("site").astype(float)


def by_analysis(frames: Mapping[str, "pd.DataFrame"], what: str) -> "pd.DataFrame":
    """Return the frames of a plan's analyses one below the other, with the analysis as the index's first level."""
    import pandas as pd

    if not frames:
        raise NoSuchTable(f"No analysis of the plan has {what}.")
    stacked = pd.concat(frames, names=["analysis"])
    for name in stacked.columns.intersection(_FLAGS):
        stacked[name] = stacked[name].eq(True)
    return stacked
