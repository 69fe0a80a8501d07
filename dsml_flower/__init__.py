"""Logistic regression and SVMs on tables that institutions cannot pool, as a plugin for Flower."""

from typing import TYPE_CHECKING

from dsml_flower.errors import InputError, RunError
from dsml_flower.lazy import lazy_exports

if TYPE_CHECKING:
    from .engines.estimator import FederatedClassifier
    from .engines.simulation import simulate
    from .models.model import load_model
    from .study.conduct import run_study
    from .study.server import server_app_for

__all__ = ["FederatedClassifier", "InputError", "RunError", "load_model", "run_study", "server_app_for", "simulate"]
__getattr__ = lazy_exports(
    __name__,
    {
        "FederatedClassifier": ".engines.estimator",
        "load_model": ".models.model",
        "run_study": ".study.conduct",
        "server_app_for": ".study.server",
        "simulate": ".engines.simulation",
    },
)
