"""What a report holds of an additive model. A term's *share* is what it adds to a patient's score."""

from typing import NamedTuple


class Values(NamedTuple):
    """The values of one column that a cell or a band holds. The outermost ones of a number are open-ended."""

    above: float | None = None
    up_to: float | None = None  # and including
    levels: tuple[str, ...] = ()
    only: float | None = None  # the number that all or most of its patients have, if that is known
    is_gap: bool = False  # It holds the missing values, and no others.
    has_gaps: bool = False  # It is a band that takes in the gaps' own cell.


class Curve(NamedTuple):
    """One column's term."""

    column: str
    is_category: bool
    importance: float  # the mean absolute share, over the patients and the functions
    cells: list[Values]
    patients: list[int]  # by cell, as is the next
    shares: list[list[float]]  # for each function

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def n_value_cells(self) -> int:
        """The cells that are not the gaps' own. A number's come first."""
        return sum(not cell.is_gap for cell in self.cells)


class Surface(NamedTuple):
    """One pair's term, which is added to the curves of its two columns."""

    columns: tuple[str, str]
    importance: float
    bands: tuple[list[Values], list[Values]]
    cells: list[list[int]]  # the cell of each crossing, by the first column's band and then the second's
    is_thin: list[list[bool]]  # whether a crossing has too few patients for a cell of its own, or none
    patients: list[int]  # by cell, as is the next
    shares: list[list[float]]  # for each function


Term = Curve | Surface


class Explanation(NamedTuple):
    """The terms, each kind in the order of its importance."""

    family: str
    label: str
    classes: list[str]  # the class of each function. It is empty if the outcome has none.
    curves: list[Curve]
    pairs: list[Surface]
    rounded_to: int  # Every count of patients is a multiple of this.

    @property
    def terms(self) -> list[Term]:
        return sorted([*self.curves, *self.pairs], key=lambda term: -term.importance)

    @property
    def has_many_classes(self) -> bool:
        return len(self.classes) > 1
