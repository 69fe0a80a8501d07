"""What is predicted. A new kind of outcome is a class here, and a member of `Outcome`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from dsml_flower.families import family_named
from dsml_flower.families.likelihoods.spells import CENSORED, COMPETING, EVENT, NO_STATUS
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.agreement.summary import is_positive
from dsml_flower.tables.design import level_indices
from dsml_flower.tables.feature import Positive
from dsml_flower.tables.limits import MAX_CLASSES
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Table

N_STATUSES = len((CENSORED, EVENT, COMPETING))


def status_of(level: str, options: ColumnOptions) -> int:
    """Return the status that one value of a survival study's label stands for."""
    label = options.label or ""
    key = options.level_key(label)
    if key(level) in (key(value.strip()) for value in options.competing):
        return COMPETING
    if is_positive(level, options, label):
        return EVENT
    if options.negative and key(level) not in (key(value.strip()) for value in options.negative):
        return NO_STATUS
    return CENSORED


def events_in(column: Column, options: ColumnOptions) -> np.ndarray:
    """Return each row's status."""
    statuses = [status_of(level, options) for level in column.levels or ()]
    return np.array([*statuses, NO_STATUS], np.int32)[column.values]


REFERENCE_PATIENT = "a patient at the means and reference levels"


@dataclass(frozen=True, kw_only=True)
class Classes:
    """An outcome that holds classes. Under `survival` they are censored and the event, and `time` says when."""

    kind: Literal["classes", "survival"] = "classes"
    column: str
    names: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    as_text: bool  # they were strings in memory, even if they look like numbers
    weights: tuple[Positive, ...] = ()  # of each class, in training

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def n_linear_predictors(self) -> int:
        """The number of linear predictors. Two classes share one, which is positive for the second."""
        return 1 if self.count == 2 else self.count

    def encode(self, table: Table, options: ColumnOptions) -> np.ndarray:
        """Return each row's class index, or -1 for a class that the study does not know."""
        labels = table.label_column()
        if options.merges_labels:
            indices = [int(is_positive(name, options, self.column)) for name in labels.levels or ()]
        else:
            indices = level_indices(options, self.column, labels.levels or (), self.names, -1)
        return np.array(indices, np.int64)[labels.values]

    def classes_of(self, y: np.ndarray) -> np.ndarray:
        return y

    def usable(self, y: np.ndarray) -> np.ndarray:
        """Flag the rows whose class the study knows."""
        return y >= 0

    def in_words(self, options: ColumnOptions, against: str = REFERENCE_PATIENT) -> str:
        """Say what a model of this outcome predicts. A hazard is set `against` that of some patient."""
        if self.kind == "survival":
            event = f"{quoted(self.column)} = {' or '.join(map(printable, options.positive)) or 1}"
            modelled = family_named(options.family).modelled
            if options.has_cause_specific_hazards:
                modelled = f"cause-specific {modelled}"
            return f"the {modelled} of {event}, against {against}"
        if not options.positive:
            return f"{quoted(self.column)}: {listed(self.names)}"
        return (
            f"{quoted(self.column)}: 1 for {listed(options.positive)}, 0 for {listed(options.negative) or 'the rest'}"
        )

    def described(self, y: np.ndarray) -> dict[str, Any]:
        """Return the report's facts about the encoded outcome `y`."""
        return {"class_counts": dict(zip(self.names, np.bincount(y, minlength=self.count).tolist(), strict=True))}

    def require_known(self, y: np.ndarray) -> None:
        if not np.all((y >= 0) & (y < self.count)):
            raise ValueError("it names a class that the study does not have")


@dataclass(frozen=True, kw_only=True)
class Numbers:
    """A measurement, or a count over the study's `exposure`. A study that only describes has `none`."""

    kind: Literal["measurement", "count", "none"]
    column: str
    names: ClassVar[tuple[str, ...]] = ()
    weights: ClassVar[tuple[float, ...]] = ()
    count: ClassVar[int] = 0
    n_linear_predictors: ClassVar[int] = 1

    def encode(self, table: Table, options: ColumnOptions) -> np.ndarray:
        return np.zeros(table.n_rows) if self.kind == "none" else table.column(self.column).values

    def classes_of(self, y: np.ndarray) -> np.ndarray:
        """Return -1 for every row, since none has a class."""
        return np.full(len(y), -1)

    def usable(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y), bool)

    def in_words(self, options: ColumnOptions, against: str = REFERENCE_PATIENT) -> str:
        over = f", over each row's {quoted(options.exposure)}" if options.exposure else ""
        return f"the mean of {quoted(self.column)}{over}"

    def described(self, y: np.ndarray) -> dict[str, Any]:
        return {}

    def require_known(self, y: np.ndarray) -> None:
        """Accept any values, since there is no class to name."""


Outcome = Classes | Numbers
