"""Numbers, names and tables as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

UNDEFINED = "undefined"
COLUMN_GAP = 2  # spaces between the columns of a table in a terminal
SHARES = (  # the measures that are shown in percent
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "positive_predictive_value",
    "negative_predictive_value",
)
_IN_THE_OUTCOMES_UNIT = ("rmse", "mae", "mean_error", "mean_deviance")
_MEASURE_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "observed_over_expected": "observed / expected",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R squared",
}


class Grid(NamedTuple):
    """A table of finished text. The first column names the row."""

    header: list[str]
    rows: list[list[str]]

    @property
    def width(self) -> int:
        """The table's width in a terminal."""
        columns = zip(self.header, *self.rows, strict=True)
        return sum(max(map(cell_len, column)) + COLUMN_GAP for column in columns) - COLUMN_GAP

    def with_columns(self, columns: Sequence[int]) -> "Grid":
        header = [self.header[column] for column in columns]
        return Grid(header, [[row[column] for column in columns] for row in self.rows])


def percent(value: float | None, digits: int = 1) -> str:
    return UNDEFINED if value is None else f"{100 * value:.{digits}f}%"


def fixed(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def significant(value: float | None) -> str:
    """Return four significant figures. None stands for a number that overflowed."""
    return "too large" if value is None else f"{value:#.4g}".rstrip(".")


def time_in_words(time: float) -> str:
    return f"{time:,.10g}"


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def size(n_bytes: float) -> str:
    """Return a number of bytes to three figures, as in `1.25 MB`."""
    amount = n_bytes
    for unit in ("B", "kB", "MB"):
        if amount < 999.5:  # More would be rounded to 1e+03.
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} GB"


def figure(measure: str, value: float | None) -> str:
    """Return a measure's value in the format that suits that measure."""
    if value is None or measure in SHARES:
        return percent(value)
    if measure in _IN_THE_OUTCOMES_UNIT:
        return significant(value)
    if measure in ("observed_over_expected", "calibration_slope", "calibration_intercept"):
        return f"{value:z.2f}"
    if measure in ("brier", "net_benefit"):
        return f"{value:.4f}"
    return fixed(value)


def measure_name(measure: str) -> str:
    return _MEASURE_NAMES.get(measure, measure.replace("_", " "))


def unbroken_parts(name: str) -> list[str]:
    """Split a long name at the places where it may go on in a new line."""
    return re.split(r"(?<=[ =:_])", name)


def joined(parts: Sequence[str]) -> str:
    """Join the parts as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def settings_of(settings: Mapping[str, Any]) -> str:
    """Return settings as in `C 10, learning-rate 0.1`."""
    return ", ".join(f"{name.replace('_', '-')} {setting(value)}" for name, value in settings.items())


def setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
