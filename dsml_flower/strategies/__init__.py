"""The methods as Flower strategies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.support.lazy import lazy_exports

if TYPE_CHECKING:
    from dsml_flower.flower_adapters.legacy import as_legacy as as_legacy
    from dsml_flower.flower_adapters.stock_dsvm import DSVM as DSVM
    from dsml_flower.flower_adapters.stock_sgd import OneShotSGD as OneShotSGD
    from dsml_flower.methods.additive.server import Additive as Additive
    from dsml_flower.methods.auto.server import Auto as Auto
    from dsml_flower.methods.regression.server import Regression as Regression
    from dsml_flower.methods.svm.cascade.server import CascadeSVM as CascadeSVM
    from dsml_flower.methods.svm.dsvm.ensemble_server import EnsembleSVM as EnsembleSVM
    from dsml_flower.methods.svm.dsvm.voting import vote as vote
    from dsml_flower.methods.svm.landmark.server import LandmarkSVM as LandmarkSVM

    NewtonLogistic = Regression

_METHODS = {entry.class_name: name for name, entry in STRATEGIES.items()}
_METHODS["NewtonLogistic"] = _METHODS["Regression"]  # A regression is logistic unless it names another family.
_FUNCTIONS = {"as_legacy": "..flower_adapters.legacy", "vote": "..methods.svm.dsvm.voting"}
__all__ = sorted(_METHODS | _FUNCTIONS)


def __getattr__(name: str) -> Any:
    if name in _METHODS:
        return import_module("dsml_flower.flower_adapters.strategy").strategy_class(_METHODS[name])
    return lazy_exports(__name__, _FUNCTIONS)(name)
