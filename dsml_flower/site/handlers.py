"""The code that may answer at a site. It registers itself, and a message can only choose among what is installed."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.messages import Reply, Request
from dsml_flower.support.installed import load_installed
from dsml_flower.support.text import quoted

Handler = TypeVar("Handler", bound=Callable[..., Any])

_HANDLERS: dict[str, tuple[type[Request], Callable[..., Reply]]] = {}
_OWN_TRAINERS: dict[str, tuple[type, Callable[..., Predictor]]] = {}
# The module that registers a request, by the request's name or by its part before the dot.
_MODULES = {
    name: f"dsml_flower.site.answers.{name}" for name in ("study", "census", "gaps", "leverage", "totals", "turns")
}
_MODULES["calibration"] = "dsml_flower.site.answers.calibration"
_MODULES["private"] = "dsml_flower.site.answers.private_study"
_MODULES["cohorts"] = "dsml_flower.site.cohorts.handlers"
_MODULES |= dict.fromkeys(("scores", "study.Evaluate", "totals.SumScores"), "dsml_flower.site.answers.scoring")


def handles(kind: type[Request]) -> Callable[[Handler], Handler]:
    """Let `function(request, rows)` answer this kind of request, at every site in this process."""
    if "wire_name" not in vars(kind):
        raise TypeError(f'{kind.__name__} needs a name for the audit log: class {kind.__name__}(..., name="my.Name").')
    return partial(_register, _HANDLERS, kind.wire_name, kind)


def trains_alone(settings: Any) -> Callable[[Handler], Handler]:
    """Let `function(settings, rows)` train the model that validation sets against the shared one."""
    return partial(_register, _OWN_TRAINERS, settings.method, settings)


def _register(register: dict[str, Any], name: str, kind: type, function: Handler) -> Handler:
    register[name] = kind, function
    return function


def load_on_demand(modules: Mapping[str, str]) -> None:
    """Say which module registers the names with each prefix. Stock Flower pays for imports at every message."""
    _MODULES.update(modules)


def load_all() -> None:
    for module in _MODULES.values():
        import_module(module)


def handler_for(name: str) -> tuple[type[Request], Callable[..., Reply]]:
    return _find(_HANDLERS, name)


def own_trainer_for(name: str) -> tuple[type, Callable[..., Predictor]]:
    return _find(_OWN_TRAINERS, name)


def _find(register: dict[str, Any], name: str) -> Any:
    """Look the name up. If it is not registered yet, import its module, and failing that every installed plugin."""
    if name not in register:
        prefix = name.partition(".")[0]
        module = _MODULES.get(name) or _MODULES.get(prefix)
        if module:
            import_module(module)
    if name not in register:
        load_installed()
    if name not in register:
        raise ValueError(
            f"no handler of {quoted(name)} is registered here. Install the package that provides that method, in the "
            "coordinator's version; if it is in no package, import its @handles function at the site"
        )
    return register[name]
