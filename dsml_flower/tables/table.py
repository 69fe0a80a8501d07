"""A site's typed columns. Plain NumPy, so that a site needs no pandas once its file has been read."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from dsml_flower.plain import Arrays, from_json, to_json
from dsml_flower.text import counted


@dataclass(frozen=True)
class Column:
    """Numbers (NaN is missing) or, where there are `levels`, indices into them (-1 is missing)."""

    values: np.ndarray
    levels: tuple[str, ...] | None = None

    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else self.values < 0

    def counts(self) -> dict[str, int]:
        """The rows behind each level that occurs."""
        levels = self.levels or ()
        counts = np.bincount(self.values + 1, minlength=len(levels) + 1)[1:]
        return {level: int(count) for level, count in zip(levels, counts, strict=True) if count}

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.values[rows], self.levels)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a table was read."""

    form: str = ""
    label: str = "label"
    positional: bool = False  # its columns had no names
    text_labels: bool = False  # its labels were strings in memory, even if they look like numbers
    unlabelled_rows: int = 0
    incomplete_rows: int = 0
    absent_columns: tuple[str, ...] = ()  # named by an option, and not in the file

    def left_out(self) -> list[str]:
        rows = {"without a label": self.unlabelled_rows, "with a missing value": self.incomplete_rows}
        return [f"left out {counted(count, 'row')} {why}." for why, count in rows.items() if count]


@dataclass(frozen=True)
class Table:
    rows: int
    columns: dict[str, Column]
    labels: Column | None
    origin: Origin = field(default_factory=Origin)

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at these indices."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        origin = replace(self.origin, unlabelled_rows=0, incomplete_rows=0)
        return Table(len(rows), columns, self.labels and self.labels.take(rows), origin)

    def label_column(self) -> Column:
        assert self.labels is not None, "only a table read for prediction has no labels"
        return self.labels

    def to_arrays(self) -> Arrays:
        columns = [self.label_column(), *self.columns.values()]
        about = _About(self.origin, list(self.columns), [column.levels for column in columns])
        text = np.frombuffer(to_json(_About, about).encode(), np.uint8)
        return {"about": text} | {str(index): column.values for index, column in enumerate(columns)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Table":
        about: _About = from_json(_About, arrays["about"].tobytes().decode())
        labels, *columns = (Column(arrays[str(index)], levels) for index, levels in enumerate(about.levels))
        return cls(len(labels.values), dict(zip(about.names, columns, strict=True)), labels, about.origin)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.to_arrays().values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class _About:
    origin: Origin
    names: list[str]
    levels: list[tuple[str, ...] | None]
