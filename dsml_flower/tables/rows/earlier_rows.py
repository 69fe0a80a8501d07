"""The rows of an earlier result, as ⟦cohort⟧ names them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsml_flower.support.text import quoted, quoted_phrase


@dataclass(frozen=True, kw_only=True)
class EarlierRows:
    """It holds all that is needed to find them again, so a study.toml that has it does not need that result."""

    id: str = ""  # by which the sites remember them, if they do
    # Otherwise they are chosen again: by the `ColumnOptions` of the earlier study, after those of its own cohort.
    choices: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    by_id_alone: bool = False  # the study gave no result, so there is nothing but the sites' memories to go by
    # The rest is for the coordinator alone.
    name: str = ""  # of the result's folder
    sites: tuple[str, ...] = ()
    idle_sites: tuple[str, ...] = ()  # they were asked, and had no rows to give
    rows: int = 0

    def for_sites(self) -> "EarlierRows":
        return EarlierRows(id=self.id, choices=self.choices, by_id_alone=self.by_id_alone)

    def to_settings(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items() if value}


def result_named(name: str) -> str:
    return f"the earlier result {quoted(name)}" if name else "an earlier result"


def result_in(settings: Mapping[str, Any]) -> str:
    """The one that a report's settings name as its cohort."""
    cohort = settings.get("cohort")
    return result_named(str(cohort.get("name", "")) if isinstance(cohort, Mapping) else "")


def for_an_operator(cohort: Mapping[str, Any]) -> str:
    """Rows that a site does not remember are chosen by settings, which are a question like any other."""
    if cohort.get("id"):
        return f"exactly the rows of the earlier study with cohort {quoted(str(cohort['id']))}"
    choices = [
        ", ".join(f"{name} = {quoted_phrase(str(value), len(str(value)))}" for name, value in choice.items())
        for choice in cohort.get("choices", ())
    ]
    if not choices:
        return "all rows, as in an earlier study"
    return f"only the rows that an earlier study chose with {', and then with '.join(choices)}"
