"""The methods by name: the package's, and those that other packages install. `--help` imports this."""

from collections.abc import Collection, Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from dsml_flower.methods import regression, sgd
from dsml_flower.methods.entry import Entry
from dsml_flower.methods.svm import cascade, dsvm, landmark
from dsml_flower.support.errors import InputError
from dsml_flower.support.installed import METHODS
from dsml_flower.support.setting_names import STRATEGY_CLASSES, flag_of
from dsml_flower.support.text import nearest, printable

# An entry here gives a method to the command line, to `dsml_flower.strategies` and to the sites.
STRATEGIES = {
    entry.name: entry
    for entry in (dsvm.DSVM, sgd.ONE_SHOT, dsvm.ENSEMBLE, regression.NEWTON, landmark.LANDMARK, cascade.CASCADE)
}
DEFAULT_FOR_CLASSES = landmark.LANDMARK.name  # It sends no row, and learns from all sites however unlike they are.
DEFAULT_FOR_FORMULAS = regression.NEWTON.name

SITE_HALVES = {prefix: entry.site_module for entry in STRATEGIES.values() for prefix in entry.message_prefixes}
STRATEGY_CLASSES.update({name: entry.class_name for name, entry in STRATEGIES.items()})


def all_strategies() -> dict[str, Entry]:
    """Return the package's methods, and then the installed ones that could be loaded."""
    loaded = {name: entry for name, entry in _installed().items() if isinstance(entry, Entry)}
    return STRATEGIES | loaded


@cache
def _installed() -> dict[str, Entry | Exception]:
    """Load the methods of other packages. One that fails must not stop studies that do not use it."""
    installed: dict[str, Entry | Exception] = {}
    for point in sorted(entry_points(group=METHODS), key=lambda point: point.name):
        if point.name in STRATEGIES:
            continue
        try:
            method_class = point.load()
            if not (isinstance(method_class, type) and hasattr(method_class, "needs")):
                raise TypeError(f"{point.value} is not a subclass of Method")
            installed[point.name] = Entry(point.name, method_class, "", method_class.__name__)
        except Exception as error:
            installed[point.name] = error
    return installed


def entry_named(name: str) -> Entry:
    entry = STRATEGIES.get(name) or _installed().get(name)
    if isinstance(entry, Exception):
        raise InputError(f"The installed method {name} cannot be loaded: {printable(repr(entry))}. Install it again.")
    if entry is None:
        known = all_strategies()
        raise InputError(f"⟦strategy⟧ takes one of: {', '.join(known)}.{nearest(name, known)}")
    return entry


def name_of(method_class: type) -> str:
    """Return the name of the nearest method that the class is or inherits from, or else the name of the class."""
    names = {entry.settings_class: name for name, entry in all_strategies().items()}
    for ancestor in method_class.__mro__:
        if ancestor in names:
            return names[ancestor]
    return method_class.__name__


def variants(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a title and settings for the method as it is, and then with the setting that changes what it sends."""
    yield name, {}
    variant = entry_named(name).variant
    if variant is not None:
        setting, value = variant
        yield f"{name} {flag_of(setting, str(value))}", {setting: value}


def usual_own_model() -> Any:
    """Return the settings of a logistic fit, which is what a site trains alone unless its method has another way."""
    return regression.NEWTON.method_class()().own_model()


def require_strategy_for(given: Collection[str], default: str) -> None:
    """Whoever gives a setting of DSVM alone and names no strategy expects DSVM, and would get another model."""
    for name in ("row_free", "score_sites"):
        if name in given:
            raise InputError(
                f"⟦{name}⟧ is a setting of DSVM. Add ⟦strategy=dsvm⟧, or leave ⟦{name}⟧ out: the default strategy, "
                f"{default}, sends no rows."
            )
