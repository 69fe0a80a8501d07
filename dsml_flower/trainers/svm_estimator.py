"""`ovo` as a scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dsml_flower.trainers.checks import as_weights
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.ovo import fit_with_support
from dsml_flower.trainers.pairwise import PairwiseMachine


class OvoSVM(ClassifierMixin, BaseEstimator):
    """A one-versus-one C-SVM on our own SMO solver. The parameters mean what they mean in `sklearn.svm.SVC`.

    Attributes
    ----------
    machine_ : the fitted `PairwiseMachine`, whose classes are positions in `classes_`.
    support_ : the indices of the support rows.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-3,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, order="C")
        if y.dtype.kind not in "iub":  # Whole numbers are always valid labels, and the check sorts them twice.
            check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        weights = as_weights(sample_weight, len(X))
        if self.class_weight is not None:
            weights = weights * compute_class_weight(self.class_weight, classes=classes, y=y)[indices]
        kernel = Kernel(self.kernel, self._gamma(X), self.degree, self.coef0)
        self.machine_, self.support_ = fit_with_support(X, indices, kernel, C=self.C, weights=weights, tol=self.tol)
        self.classes_ = classes
        return self

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The fitted model as plain arrays. Unless the kernel is linear, `vectors` holds training rows."""
        check_is_fitted(self, "machine_")
        return {**self.machine_.to_arrays(), "labels": np.array(self.classes_.tolist())}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """A model that predicts as the one that gave `arrays`. It has no `support_`, and C is not kept."""
        machine = PairwiseMachine.from_arrays(arrays)
        labels = np.asarray(arrays.get("labels", ()))
        if labels.ndim != 1 or len(labels) <= machine.classes[-1]:
            raise ValueError("The array 'labels' must name every class.")
        kernel = machine.kernel
        model = cls(kernel=kernel.name, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0)
        model.machine_ = machine
        model.classes_ = labels
        model.n_features_in_ = machine.n_features
        return model

    def _gamma(self, X: np.ndarray) -> float:
        """Return gamma as a number, with 'scale' and 'auto' worked out as scikit-learn does."""
        if not isinstance(self.gamma, str):
            return self.gamma
        # The linear kernel has no use for gamma, so its variance is not worth computing.
        if self.gamma == "auto" or (self.gamma == "scale" and self.kernel == "linear"):
            return 1 / X.shape[1]
        if self.gamma == "scale":
            variance = float(X.var())
            return 1 / (X.shape[1] * variance) if variance else 1.0
        raise ValueError(f"gamma must be 'scale', 'auto' or a number, not {self.gamma!r}.")

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "machine_")
        return validate_data(self, X, dtype=np.float64, order="C", reset=False)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores as `SVC` does.

        Two classes have one value, which is positive for the second. More have votes plus a confidence.
        """
        X = self._checked(X)
        if len(self.classes_) == len(self.machine_.classes) == 2:
            return -self.machine_.decision(X)[:, 0]
        scores = np.full((len(X), len(self.classes_)), -1.0)  # A class whose rows all weigh 0 ranks last.
        scores[:, self.machine_.classes] = self.machine_.scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        X = self._checked(X)
        return self.classes_[self.machine_.predict(X)]
