"""`sgd` as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from dsml_flower.trainers.sgd import run_sgd


class SGDLogistic(ClassifierMixin, BaseEstimator):
    """Binary or multinomial logistic regression by per-row gradient steps, with a fresh shuffle each pass.

    Parameters
    ----------
    learning_rate : the constant step size.
    epochs : the number of passes over the rows.
    l2 : adds `l2 / 2 * |coef|^2` to each row's loss. The intercept is not penalised.
    random_state : seeds the shuffles.
    start : the first coefficients, zeros by default: (1, d + 1) for two classes, else (classes, d + 1), with the
        intercept last and the classes in sorted order.
    classes : every label, when these rows may lack some.
    """

    def __init__(
        self,
        *,
        learning_rate: float = 0.01,
        epochs: int = 20,
        l2: float = 0.0,
        random_state: Any = 0,
        start: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.l2 = l2
        self.random_state = random_state
        self.start = start
        self.classes = classes

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Run the passes from `start`. Raise ValueError if the descent diverges."""
        # A value that is not finite spoils the coefficients, so the pass that looks for one can wait until then.
        X, y = validate_data(self, X, y, dtype=np.float64, order="C", ensure_all_finite=False)
        classes, indices = self._encode(y)
        shape = (1 if len(classes) == 2 else len(classes), X.shape[1] + 1)
        start = np.zeros(shape) if self.start is None else np.asarray(self.start, np.float64)
        if start.shape != shape or not np.isfinite(start).all():
            raise ValueError(f"start must be finite and have shape {shape}; its shape is {start.shape}.")
        coef = run_sgd(
            X,
            indices,
            start,
            learning_rate=self.learning_rate,
            epochs=self.epochs,
            l2=self.l2,
            weights=sample_weight,
            seed=self._seed(),
        )
        finite = np.isfinite(coef).all()
        if not (finite and self.epochs):
            assert_all_finite(X, input_name="X")
        if not finite:
            raise ValueError(f"SGD diverged with learning_rate={self.learning_rate}. Lower it, or scale the columns.")
        self.classes_ = classes
        self.coef_ = coef[:, :-1]
        self.intercept_ = coef[:, -1]
        return self

    def _encode(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted classes, and each row's index among them."""
        if y.dtype.kind not in "iub":  # Whole numbers are always valid labels, and the check sorts them twice.
            check_classification_targets(y)
        present = np.unique(y, return_counts=True)[0]  # With counts it sorts, which is quicker than its hashing.
        classes = present if self.classes is None else np.unique(self.classes)
        unknown = set(present.tolist()) - set(classes.tolist())
        if unknown:
            raise ValueError(f"y holds labels that are not in classes: {sorted(unknown)}.")
        if len(classes) < 2:
            raise ValueError("y holds only one class. Name the others in classes, or add rows of another class.")
        if len(classes) == 2:
            return classes, y == classes[1]
        return classes, np.searchsorted(classes, y)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        scores = validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return np.column_stack([expit(-scores), expit(scores)]) if scores.ndim == 1 else softmax(scores, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]
