"""Regression and SVMs on tables that institutions cannot pool, as a plugin for Flower."""

from typing import TYPE_CHECKING

from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.lazy import lazy_exports

if TYPE_CHECKING:
    from .api.comparison import compare
    from .api.estimators.classifier import FederatedClassifier
    from .api.estimators.regressor import FederatedRegressor
    from .api.plans import run_plan
    from .api.studies import describe, evaluate, run_study, simulate
    from .engines.supernodes.server_app import server_app_for
    from .models.model import load_model

__all__ = [
    "FederatedClassifier",
    "FederatedRegressor",
    "InputError",
    "RunError",
    "compare",
    "describe",
    "evaluate",
    "load_model",
    "run_plan",
    "run_study",
    "server_app_for",
    "simulate",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "FederatedClassifier": ".api.estimators.classifier",
        "FederatedRegressor": ".api.estimators.regressor",
        "compare": ".api.comparison",
        "describe": ".api.studies",
        "evaluate": ".api.studies",
        "load_model": ".models.model",
        "run_plan": ".api.plans",
        "run_study": ".api.studies",
        "server_app_for": ".engines.supernodes.server_app",
        "simulate": ".api.studies",
    },
)
