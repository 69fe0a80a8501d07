"""What a parsed formula consists of: its variables, its terms, its random terms and its strata."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.grouping_terms import (
    RandomTerm,
)
from dsml_flower.tables.names import column_key


@dataclass(frozen=True)
class Factor:
    """A variable as a term uses it. With `df` it is a natural cubic spline, which has one knot more than that."""

    feature: str
    df: int = 0
    knots: tuple[float, ...] = ()  # only if the formula gives them

    @property
    def name(self) -> str:
        if not self.df:
            return self.feature
        if self.knots:
            knots = ", ".join(f"{knot:.10g}" for knot in self.knots)
            return f"spline({self.feature}, knots=[{knots}])"
        return f"spline({self.feature}, {self.df})"


Term = tuple[Factor, ...]


class Formula(NamedTuple):
    terms: tuple[Term, ...]  # main effects first
    intercept: bool
    random: tuple[RandomTerm, ...] = ()  # the site's first
    strata: tuple[str, ...] = ()  # the names of variables
    has_site_strata: bool = False  # It says strata(site), which a survival model does unasked.
    matched_sets: str | None = None  # a column of strata whose values stay at the site


class Variable(NamedTuple):
    source: Expression
    categorical: bool = False


class Score(NamedTuple):
    """The formula of a propensity score."""

    treatment: str  # the name of a variable
    formula: Formula
    has_site: bool  # It has the term `site`, which gives each site its own intercept.
    variables: dict[str, Variable]

    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.formula.terms for factor in term))

    def confounders(self) -> list[str]:
        """Return the file's columns that its terms are made of."""
        sources = (self.variables[factor.feature].source for factor in self.factors())
        return list(dict.fromkeys(name for source in sources for name in source.columns()))

    def columns(self) -> list[str]:
        return [self.treatment, *self.confounders()]


@dataclass
class Formulas:
    """A study's formula and the one that it is tested against, which share their rows.

    Under a dot, the terms are complete only if `parse_formulas` was given the table's columns.
    """

    outcome: str | None = None  # the name of a variable
    model: Formula | None = None
    against: Formula | None = None
    variables: dict[str, Variable] = field(default_factory=dict)  # those that the text names
    has_dot: bool = False  # which stands for all other columns
    subtracted: tuple[str, ...] = ()  # the columns taken out of the dot, as in `. - id`
    says_site: bool = False  # The word stands for the site in a random term or in strata(), and for no column.
    score: Score | None = None  # Its variables are among `variables`, and its terms not among `terms`.

    @property
    def random(self) -> tuple[RandomTerm, ...]:
        return self.model.random if self.model else ()

    @property
    def strata(self) -> tuple[str, ...]:
        return self.model.strata if self.model else ()

    @property
    def matched_sets(self) -> str | None:
        return self.model.matched_sets if self.model else None

    @property
    def has_strata(self) -> bool:
        """Whether strata() divides a site's rows."""
        return bool(self.strata or self.matched_sets)

    def all_random(self) -> list[RandomTerm]:
        """Return the random terms of both formulas."""
        return [term for formula in (self.model, self.against) if formula for term in formula.random]

    @property
    def has_random_sites(self) -> bool:
        return any(term.column is None for term in self.all_random())

    @property
    def grouping_column(self) -> str | None:
        """The column of random effects or of matched sets. It is no variable, since its values stay at the site."""
        return next((term.column for term in self.all_random() if term.column is not None), self.matched_sets)

    def strata_columns(self) -> list[str]:
        return [name for variable in self.strata for name in self.variables[variable].source.columns()]

    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for variable in self.variables.values() for name in variable.source.columns()))

    def terms(self) -> list[Term]:
        return [term for formula in (self.model, self.against) if formula for term in formula.terms]

    def factors(self) -> list[Factor]:
        """Return the factors that the text names, which leaves out those that only a dot stands for."""
        factors = (factor for term in self.terms() for factor in term)
        return list(dict.fromkeys(factor for factor in factors if factor.feature in self.variables))

    def dot_takes(self, column: str) -> bool:
        """Return whether the formula's dot stands for this column."""
        if not self.has_dot:
            return False
        others = [*self.subtracted, *self.outcome_columns(), *self.strata_columns(), self.grouping_column or ""]
        return column_key(column) not in map(column_key, others)

    def outcome_columns(self) -> list[str]:
        return self.variables[self.outcome].source.columns() if self.outcome else []


def name_of(term: Term) -> str:
    return ":".join(factor.name for factor in term)
