"""The register of predictors. A file or a message chooses among them by `kind`, and cannot name anything to import."""

from importlib import import_module
from typing import TYPE_CHECKING, get_args

from dsml_flower.families.base import OutcomeKind
from dsml_flower.support.installed import load_installed
from dsml_flower.support.text import quoted

if TYPE_CHECKING:
    from dsml_flower.models.predictors import Predictor

OUTCOME_KINDS: tuple[str, ...] = get_args(OutcomeKind)

# The module that registers each of the package's kinds. It is imported when a model of that kind first arrives.
_BUILT_IN = {
    "linear": "dsml_flower.models.linear",
    "logistic": "dsml_flower.models.linear",
    "proportional-odds": "dsml_flower.models.proportional_odds",
    "mixed-linear": "dsml_flower.models.site_effects",
    "mixed-logistic": "dsml_flower.models.site_effects",
    "additive": "dsml_flower.methods.additive.predictor",
    "pairwise": "dsml_flower.methods.svm.predictors",
    "ensemble": "dsml_flower.methods.svm.predictors",
    "one-versus-rest": "dsml_flower.methods.svm.one_versus_rest",
}
_registered: dict[str, type["Predictor"]] = {}


class UnknownPredictor(ValueError):
    """No predictor of a model's kind is registered in this process."""


def add(predictor_type: type["Predictor"]) -> None:
    """Enter a predictor under its kind. `predictors.register_predictor` checks it first."""
    kind = predictor_type.kind
    is_reserved = kind in _BUILT_IN and predictor_type.__module__ != _BUILT_IN[kind]
    if is_reserved or kind in _registered:
        raise ValueError(f"There is a predictor of the kind {kind!r} already.")
    _registered[kind] = predictor_type


def unregister_predictor(kind: str) -> None:
    """Remove a predictor that `register_predictor` added."""
    if kind in _BUILT_IN:
        raise ValueError(f"The predictor {kind!r} is part of dsml-flower, and cannot be removed.")
    del _registered[kind]


def predictor_named(kind: str) -> type["Predictor"]:
    """Return the predictor of this kind, from this package or from one that is installed."""
    if kind not in _registered:
        if kind in _BUILT_IN:
            import_module(_BUILT_IN[kind])
        else:
            load_installed()
    if kind not in _registered:
        raise UnknownPredictor(
            f"its kind of model, {quoted(kind)}, is unknown. Install the package that made it, or import the module "
            "that registers it with register_predictor"
        )
    return _registered[kind]
