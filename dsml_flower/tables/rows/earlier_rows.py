"""The rows of an earlier result, as ⟦cohort⟧ names them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsml_flower.support.text import quoted, quoted_phrase


@dataclass(frozen=True, kw_only=True)
class EarlierRows:
    """All that is needed to find an earlier result's rows, so that a study.toml does not need that result."""

    id: str = ""  # The ID by which the sites remember the rows, if they do.
    # Otherwise they are chosen again: by the `ColumnOptions` of the earlier study, after those of its own cohort.
    choices: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    by_id_alone: bool = False  # the study gave no result, so there is nothing but the sites' memories to go by
    # The rest is for the coordinator alone.
    name: str = ""  # of the result's folder
    sites: tuple[str, ...] = ()
    idle_sites: tuple[str, ...] = ()  # they were asked, and had no rows to give
    rows: int = 0

    def for_sites(self) -> "EarlierRows":
        """Return a copy without the fields that are for the coordinator alone."""
        return EarlierRows(id=self.id, choices=self.choices, by_id_alone=self.by_id_alone)

    def to_settings(self) -> dict[str, Any]:
        """Return the fields that are set, as study.toml holds them."""
        settings = {}
        for name, value in vars(self).items():
            if value:
                settings[name] = list(value) if isinstance(value, tuple) else value
        return settings


def result_named(name: str) -> str:
    return f"the earlier result {quoted(name)}" if name else "an earlier result"


def result_in(settings: Mapping[str, Any]) -> str:
    """Return a phrase for the earlier result that a report's settings name as its cohort."""
    cohort = settings.get("cohort")
    name = str(cohort.get("name", "")) if isinstance(cohort, Mapping) else ""
    return result_named(name)


def describe_cohort(cohort: Mapping[str, Any]) -> str:
    """Describe a cohort to a site's operator.

    Rows that a site does not remember are chosen by settings. Those are a question like any other, so they are shown.
    """
    if cohort.get("id"):
        return f"exactly the rows of the earlier study with cohort {quoted(str(cohort['id']))}"
    choices = [_describe_choice(choice) for choice in cohort.get("choices", ())]
    if not choices:
        return "all rows, as in an earlier study"
    return f"only the rows that an earlier study chose with {', and then with '.join(choices)}"


def _describe_choice(choice: Mapping[str, Any]) -> str:
    """List the settings, with no value cut short."""
    phrases = []
    for name, value in choice.items():
        text = str(value)
        phrases.append(f"{name} = {quoted_phrase(text, len(text))}")
    return ", ".join(phrases)
