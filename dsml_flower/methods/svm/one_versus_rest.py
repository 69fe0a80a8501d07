"""The predictor in files that early releases of `landmark-svm` wrote for more than 20 classes. No method fits it.

Such a file cannot be turned into a `Pairwise` as it loads. The differences between its scores would vote for the same
classes, but the scores themselves would be lost. The register imports this module only to open such a file.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dsml_flower.methods.svm import exports
from dsml_flower.methods.svm.predictors import two_class_scores
from dsml_flower.models.export.forms import OnnxForm, SklearnForm
from dsml_flower.models.linear import Linear
from dsml_flower.models.predictors import Predictor, register_predictor
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.schema import Schema
from dsml_flower.trainers.kernel import Kernel

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value


@register_predictor
@dataclass(frozen=True, eq=False)
class OneVersusRest(Predictor):
    """Each class's score is a linear function of the kernel values at the landmarks."""

    kind = "one-versus-rest"
    noun = "SVM"

    kernel: Kernel
    landmarks: np.ndarray
    weights: np.ndarray  # (landmarks, functions)
    intercepts: np.ndarray  # (functions,)

    def arrays(self) -> Arrays:
        coef = np.vstack([self.weights, self.intercepts])
        return {**self.kernel.to_arrays(), "landmarks": self.landmarks, "coef": coef}

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        landmarks = checked(arrays, "landmarks", (None, schema.design.width))
        coef = checked(arrays, "coef", (len(landmarks) + 1, schema.outcome.n_linear_predictors))
        return cls(Kernel.from_arrays(arrays), landmarks, coef[:-1], coef[-1])

    def scores(self, X: np.ndarray) -> np.ndarray:
        from dsml_flower.trainers.products import kernel_product  # Numba is slow to import.

        scores = kernel_product(self.kernel, X, self.landmarks, self.weights) + self.intercepts
        return two_class_scores(scores[:, 0]) if scores.shape[1] == 1 else scores

    def as_linear(self) -> Linear | None:
        if self.kernel.name != "linear":
            return None
        return Linear(np.column_stack([self.weights.T @ self.landmarks, self.intercepts]))

    def onnx_form(self, X: "Value") -> OnnxForm:
        return OnnxForm(exports.kernel_in_onnx(self.kernel, X, self.landmarks) @ self.weights + self.intercepts)

    def sklearn_form(self) -> SklearnForm:
        step = exports.kernel_in_sklearn(self.kernel, self.landmarks)
        return SklearnForm([step], self.weights.T.copy(), self.intercepts.copy())
