"""What is reported of a propensity score and its weights."""

from typing import NamedTuple

from dsml_flower.methods.regression.report.contents import Coefficient

MAX_DIFFERENCE = 0.1  # A larger standardised difference is usually taken for imbalance.


class Comparison(NamedTuple):
    """The two groups' means or shares, and their standardised difference if the column varies."""

    control: float
    treated: float
    difference: float | None


class Balance(NamedTuple):
    """One line of the score, before and after weighting. Without comparisons it is withheld."""

    term: str
    column: str  # or the columns of an interaction, joined by colons
    level: str | None  # of a category by itself
    is_share: bool
    before: Comparison | None = None
    after: Comparison | None = None

    @property
    def is_unbalanced(self) -> bool:
        return self.after is not None and abs(self.after.difference or 0) > MAX_DIFFERENCE


class Group(NamedTuple):
    level: str
    patients: int
    effective_patients: float  # Kish's: the squared sum of the weights over the sum of their squares


class Overlap(NamedTuple):
    """The patients in each bin of the score."""

    edges: list[float]
    control: list[float]
    treated: list[float]


class Diagnostics(NamedTuple):
    """All that is found of one copy of the rows, or the average over the imputations."""

    coefficients: list[Coefficient]  # of the score
    groups: list[Group]  # the controls, and the treated
    overlap: Overlap
    balance: list[Balance]
    beyond_overlap: float  # the share of the estimand's patients whose score is near 0 or 1; 0 if they are a few
    differs_by_site: bool  # in whom they treat, beyond what the score explains
