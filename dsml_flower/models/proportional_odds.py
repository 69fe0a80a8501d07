"""The predictor of ordered classes: one linear function, and the cuts that divide its range among the classes."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dsml_flower.families.likelihoods.ordinal import cuts_of, log_probabilities, log_shares_of_gaps
from dsml_flower.models.export.forms import OnnxForm, SklearnForm
from dsml_flower.models.linear import Linear
from dsml_flower.models.predictors import register_predictor
from dsml_flower.models.shares import Shares
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value


@register_predictor
@dataclass(frozen=True, eq=False)
class ProportionalOdds(Linear):
    """logit P(class <= k) is the cut k less the linear function. The first cut is 0, and `gaps` lead to the others."""

    kind = "proportional-odds"
    outcomes = ("classes",)

    gaps: np.ndarray = field(kw_only=True)

    def arrays(self) -> Arrays:
        return super().arrays() | {"gaps": self.gaps}

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        gaps = checked(arrays, "gaps", (schema.outcome.count - 2,))
        if not np.all(gaps >= 0):
            raise ValueError("its thresholds are out of order")
        return cls(**vars(Linear.of_functions(arrays, 1, schema.design.width)), gaps=gaps)

    @property
    def shared_parameters(self) -> np.ndarray:
        return np.column_stack([self.slopes, self.gaps[None]])

    @property
    def gives_probabilities(self) -> bool:
        return True

    def _log_probabilities(self, X: np.ndarray) -> np.ndarray:
        return log_probabilities(super().decision(X), self.gaps).T

    def scores(self, X: np.ndarray) -> np.ndarray:
        return np.exp(self._log_probabilities(X))

    def decision(self, X: np.ndarray) -> np.ndarray:
        """Return the classes' log probabilities or, of two classes, the log odds of the second."""
        return self._log_probabilities(X) if self.gaps.size else super().decision(X)

    def column_shares(self, design: Design, X: np.ndarray) -> Shares | None:
        return None if self.gaps.size else super().column_shares(design, X)

    @property
    def in_words(self) -> str:
        return "a proportional odds model"

    def onnx_form(self, X: "Value") -> OnnxForm:
        linear_predictor = super().onnx_form(X).decision
        if not self.gaps.size:
            return OnnxForm(linear_predictor)
        distances = cuts_of(self.gaps) - linear_predictor
        # Each cut is the upper edge of the class below it, and the lower edge of the class above it.
        shape = len(self.gaps) + 1, len(self.gaps) + 2
        of_edges = _log_expit(distances) @ np.eye(*shape) + _log_expit(-distances) @ np.eye(*shape, 1)
        return OnnxForm(of_edges + log_shares_of_gaps(self.gaps))

    def sklearn_form(self) -> SklearnForm | None:
        return None


def _log_expit(log_odds: "Value") -> "Value":
    """ONNX Runtime has no Softplus for doubles. This form cannot overflow."""
    size = abs(log_odds)
    return (log_odds - size) / 2 - (1 + (-size).op("Exp")).op("Log")


def with_extra_parameters(linear: Linear, schema: Schema) -> Linear:
    """Return the predictor of a function whose `coef` has the family's extra parameters before its intercept."""
    extra_columns = np.arange(schema.design.width, linear.coef.shape[1] - 1)
    plain = replace(linear, coef=np.delete(linear.coef, extra_columns, axis=1))
    if schema.family.is_ordered:
        return ProportionalOdds(**vars(plain), gaps=linear.coef[0, extra_columns])
    return plain
