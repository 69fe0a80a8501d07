"""What the SVM methods fit."""

from dsml_flower.models.predictors import Ensemble, Pairwise, checked_machine

__all__ = ["Ensemble", "Pairwise", "checked_machine"]
