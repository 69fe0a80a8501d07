"""The methods by name: the package's, and those that other packages install. `--help` imports this."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from dsml_flower.methods import additive, auto, regression, sgd
from dsml_flower.methods.entry import Entry
from dsml_flower.methods.installed_settings import require_usable
from dsml_flower.methods.repeating import follows_from_its_settings
from dsml_flower.methods.svm import cascade, dsvm, landmark
from dsml_flower.support.declared_settings import is_list
from dsml_flower.support.errors import InputError
from dsml_flower.support.installed import METHODS, entry_points_at_start
from dsml_flower.support.setting_names import STRATEGY_CLASSES, flag_of
from dsml_flower.support.text import nearest, printable, quoted

# An entry here gives a method to the command line, to `dsml_flower.strategies` and to the sites.
STRATEGIES = {
    entry.name: entry
    for entry in (
        dsvm.DSVM,
        sgd.ONE_SHOT,
        dsvm.ENSEMBLE,
        regression.NEWTON,
        landmark.LANDMARK,
        cascade.CASCADE,
        additive.ADDITIVE,
        auto.AUTO,
    )
}
DEFAULT = auto.AUTO.name
DEFAULT_SVM = landmark.LANDMARK.name  # It sends no row, and learns from all sites however unlike they are.
DEFAULT_FOR_FORMULAS = regression.NEWTON.name
ADDITIVE = additive.ADDITIVE.name

SITE_HALVES = {prefix: entry.site_module for entry in STRATEGIES.values() for prefix in entry.message_prefixes}
SITE_HALVES |= regression.SITE_HALVES | additive.SITE_HALVES
STRATEGY_CLASSES.update({name: entry.class_name for name, entry in STRATEGIES.items()})

_reserved_names: set[str] = set()


def reserve_names(names: Collection[str]) -> None:
    """Keep these names, which a study or a command has for itself, from the settings of installed methods."""
    _reserved_names.update(names)
    _installed.cache_clear()


def all_strategies() -> dict[str, Entry]:
    """Return the package's methods, and then the installed ones that can be used."""
    usable = {name: entry for name, entry in _installed().items() if isinstance(entry, Entry)}
    return STRATEGIES | usable


@cache
def _installed() -> dict[str, Entry | str]:
    """Return each method of another package, or why it cannot be used. That must not stop any other method."""
    installed: dict[str, Entry | str] = {}
    usable = list(STRATEGIES.values())
    for point in sorted(entry_points_at_start().select(group=METHODS), key=lambda point: point.name):
        if point.name in STRATEGIES:
            continue
        try:
            method_class = point.load()
            if not (isinstance(method_class, type) and hasattr(method_class, "needs")):
                raise TypeError(f"{point.value} is not a subclass of Method")
            entry = Entry(point.name, method_class, "", method_class.__name__)
            require_usable(entry, _reserved_names, usable)
        except InputError as error:
            installed[point.name] = f"cannot be used. {error.text}"
        except Exception as error:
            installed[point.name] = f"cannot be loaded: {printable(repr(error))}. Install it again."
        else:
            installed[point.name] = entry
            usable.append(entry)
    return installed


def entry_named(name: str) -> Entry:
    entry = STRATEGIES.get(name) or _installed().get(name)
    if isinstance(entry, str):
        raise InputError(f"The installed method {name} {entry}")
    if entry is None:
        known = all_strategies()
        raise InputError(
            f"The method {quoted(name)} is not installed: install the package that provides it, or run it from Python "
            f"if it was made there. ⟦strategy⟧ takes one of: {', '.join(known)}.{nearest(name, known)}"
        )
    return entry


def name_of(method: Any) -> str:
    """Return the name under which a study.toml would repeat this very method, or else the name of its class."""
    method_class = type(method)
    strategies = all_strategies()
    for name, entry in strategies.items():
        if entry.is_for(method_class) and follows_from_its_settings(method):
            return name
    if method_class.__name__ in strategies:  # The bare name would repeat the installed method.
        return f"{method_class.__module__}.{method_class.__name__}"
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


def default_for(of_the_study: Mapping[str, Any], of_methods: Mapping[str, Any]) -> str:
    """Return the strategy of a study that names none. Both mappings hold settings, which may be unset.

    A setting that `auto` lacks keeps the model that it gave when the SVM was the default.
    """
    if any(of_the_study.get(name) not in (None, "") for name in ("formula", "propensity", "impute")):
        return DEFAULT_FOR_FORMULAS
    given = {name for name, value in of_methods.items() if value not in (None, ())}
    suits_auto = given <= set(auto.AUTO.settings)
    if of_the_study.get("family") and not (given and suits_auto):
        return DEFAULT_FOR_FORMULAS
    if not suits_auto:
        return DEFAULT_SVM
    return ADDITIVE if any(map(is_list, of_methods.values())) else DEFAULT  # `auto` tunes nothing.


def require_strategy_for(given: Collection[str]) -> None:
    """Whoever gives a setting of DSVM alone and names no strategy expects DSVM, and would get another model."""
    for name in ("row_free", "score_sites"):
        if name in given:
            raise InputError(
                f"⟦{name}⟧ is a setting of DSVM. Add ⟦strategy=dsvm⟧, or leave ⟦{name}⟧ out: the default strategy, "
                f"{DEFAULT}, sends no rows."
            )
