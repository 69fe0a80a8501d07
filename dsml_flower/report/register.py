"""The classes of section by name, so that a report can travel as JSON.

A name from a message is only ever a key into these tables. It is never imported.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any

_classes: dict[str, type] = {}
_modules: dict[str, str] = {}
_files_by_key: dict[str, str] = {}


def declare_section(name: str, module: str) -> None:
    """Say which module defines a section, so that it is imported only when a report has that section."""
    _modules[name] = module


def declare_file(name: str, *, key: str) -> None:
    """Say that a report.json with this key was saved with a section's file, which is stale beside any other model."""
    _files_by_key[key] = name


def files_saved_with(report: Mapping[str, Any]) -> list[str]:
    """Return the names of the sections' files that belong to the contents of a report.json."""
    return [name for key, name in _files_by_key.items() if key in report]


def register_section(name: str, kind: type) -> None:
    """Add a class. The same one may be defined again, as a notebook's cell does."""
    earlier = _classes.get(name, kind)
    if (earlier.__module__, earlier.__qualname__) != (kind.__module__, kind.__qualname__):
        raise TypeError(f"The section name {name!r} is taken by {earlier.__module__}.{earlier.__qualname__}.")
    _classes[name] = kind


def section_named(name: str) -> type | None:
    """Return the class of a section, from this package or from an installed extension. Return None if unknown."""
    if name not in _classes and name in _modules:
        import_module(_modules[name])
    if name not in _classes:
        from dsml_flower.support.installed import load_installed

        load_installed()
    return _classes.get(name)


class TravelsByName:
    """Tells pydantic to write a list of sections as pairs of a name and the JSON of the section's fields."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator, PlainSerializer  # Not before it is needed, since `--help` imports this.

        pairs = Annotated[list[tuple[str, str]], AfterValidator(_from_pairs), PlainSerializer(_to_pairs)]
        return handler.generate_schema(pairs)


def _to_pairs(sections: list[Any]) -> list[tuple[str, str]]:
    from dsml_flower.support.serialisation.json import to_json

    return [(section.wire_name, to_json(type(section), section)) for section in sections]


def _from_pairs(pairs: list[tuple[str, str]]) -> list[Any]:
    """Return the sections that are known here. The rest of a report is of use without the others."""
    from dsml_flower.support.log import site_log
    from dsml_flower.support.serialisation.json import from_json

    sections = []
    for name, text in pairs:
        kind = section_named(name)
        if kind is None:
            site_log.warning("The report's section %r is left out: nothing that is installed defines it.", name[:100])
        else:
            sections.append(from_json(kind, text))
    return sections


declare_section("privacy.Guarantee", "dsml_flower.report.guarantee")
declare_section("convergence", "dsml_flower.report.convergence")
declare_section("calibration.AtTimes", "dsml_flower.report.calibration_at_times")
