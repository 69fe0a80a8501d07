"""Regression and SVMs on tables that institutions cannot pool, as a plugin for Flower."""

from typing import TYPE_CHECKING

from dsml_flower.system.lazy import lazy_exports
from dsml_flower.wording.errors import InputError, RunError

if TYPE_CHECKING:
    from .deployment.server_app import server_app_for
    from .models.model import load_model
    from .simulation.comparison import compare
    from .simulation.estimator import FederatedClassifier
    from .simulation.simulate import describe, evaluate, simulate
    from .study.course import run_study

__all__ = [
    "FederatedClassifier",
    "InputError",
    "RunError",
    "compare",
    "describe",
    "evaluate",
    "load_model",
    "run_study",
    "server_app_for",
    "simulate",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "FederatedClassifier": ".simulation.estimator",
        "compare": ".simulation.comparison",
        "describe": ".simulation.simulate",
        "evaluate": ".simulation.simulate",
        "load_model": ".models.model",
        "run_study": ".study.course",
        "server_app_for": ".deployment.server_app",
        "simulate": ".simulation.simulate",
    },
)
