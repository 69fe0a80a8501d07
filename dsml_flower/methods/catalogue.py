"""The methods by name. A line here gives one to the command line, to Python and to the sites."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from dsml_flower.analyses import describe as description
from dsml_flower.methods.entry import Entry
from dsml_flower.support.setting_names import STRATEGY_CLASSES, flag_of

FOLDERS = {
    "dsvm": "svm.dsvm",
    "one-shot-sgd": "sgd",
    "ensemble-svm": "svm.dsvm",
    "newton": "regression",
    "landmark-svm": "svm.landmark",
    "cascade-svm": "svm.cascade",
}

_PACKAGES = {name: f"dsml_flower.methods.{folder}" for name, folder in FOLDERS.items()}
STRATEGIES: dict[str, Entry] = {name: import_module(package).ENTRIES[name] for name, package in _PACKAGES.items()}
SITE_HALVES = {start: f"{_PACKAGES[name]}.site" for name, entry in STRATEGIES.items() for start in entry.names}
SITE_HALVES[description.NAME] = f"{description.__name__}.site"
STRATEGY_CLASSES.update({name: entry.server.partition(".")[2] for name, entry in STRATEGIES.items()})


def server_half(name: str, case: str | None = None) -> Any:
    module, _, kind = STRATEGIES[name].server.partition(".")
    return getattr(import_module(f"{_PACKAGES[name]}.{module}"), case or kind)


def variants(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The method as it is, and then with the setting that changes what it sends: a title and the settings."""
    yield name, {}
    if variant := STRATEGIES[name].variant:
        yield f"{name} {flag_of(variant[0], str(variant[1]))}", dict([variant])
