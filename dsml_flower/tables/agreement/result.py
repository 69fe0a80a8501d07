"""What comes of comparing the sites' summaries."""

from dataclasses import dataclass, field

from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.schema import Schema


@dataclass
class Agreement:
    """The agreed schema, and all that the user should be told about the sites' columns."""

    schema: Schema | None = None  # only where there is no problem
    problems: list[Notice] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    advice: list[Notice] = field(default_factory=list)  # warnings that are not about the data
    class_counts: dict[str, dict[str, int | None]] = field(default_factory=dict)  # by site; None is withheld
    observed: dict[str, float] = field(default_factory=dict)  # by column, the share of rows that have a value
    may_have_gaps: set[str] = field(default_factory=set)  # the columns of which a site may have told a few as none

    def add_problem(self, text: str, *, column: str | None = None, code: str = "") -> None:
        """Add a problem. It ends the study, so no site is sent it, and its sites need not be known."""
        self.problems.append(Notice(text, code=code, columns=() if column is None else (column,)))

    def settled(self) -> Schema:
        """Return the schema, or raise all the problems as one error."""
        if self.schema is None:
            raise InputError.joined([InputError(problem.text) for problem in self.problems])
        return self.schema
