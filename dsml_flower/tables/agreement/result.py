"""What comes of comparing the sites' summaries."""

from dataclasses import dataclass, field

from dsml_flower.support.errors import InputError
from dsml_flower.tables.schema import Schema


@dataclass
class Agreement:
    """The agreed schema, and all that the user should be told about the sites' columns."""

    schema: Schema | None = None  # only where there is no problem
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # the warnings that one more site could settle
    uncounted: list[str] = field(default_factory=list)  # the warnings that a total of the classes could settle
    advice: list[str] = field(default_factory=list)  # warnings that are not about the data
    too_few_classes: list[str] = field(default_factory=list)  # the problems that one more site could settle
    class_counts: dict[str, dict[str, int | None]] = field(default_factory=dict)  # by site; None is withheld

    def settled(self) -> Schema:
        """Return the schema, or raise all the problems as one error."""
        if self.schema is None:
            raise InputError.joined([InputError(problem) for problem in self.problems])
        return self.schema
