"""The forms in which a predictor offers itself for export. This module imports neither ONNX nor scikit-learn."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsml_flower.models.probabilities import second_less_first

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value

Step = tuple[str, Any]  # A name and a fitted transformer, as `sklearn.pipeline.Pipeline` takes them.


class OnnxForm:
    """A predictor's decision function in an ONNX graph. The export adds the link, probabilities and threshold.

    decision: shaped (rows, classes) for more than two classes, and otherwise (rows, 1).
    """

    def __init__(self, decision: "Value") -> None:
        self.decision = decision

    def choice(self, n_classes: int) -> "Value":
        """Return the index of each row's class, as `Predictor.choose` does."""
        if n_classes == 2:
            return (self.decision > 0).as_index()
        return self.decision.op("ArgMax", axis=1)

    def margins(self, n_classes: int) -> "Value":
        """Return the margin of each pair of classes, as `Predictor.margins` does."""
        if n_classes == 2:
            return self.decision
        return self.decision @ second_less_first(n_classes)


class SklearnForm(NamedTuple):
    """A predictor's decision function as scikit-learn's transformers, followed by linear functions of their output.

    There is a function for each of more than two classes, and otherwise one. The export makes the estimator of them.
    """

    steps: list[Step]
    coef: np.ndarray  # (functions, the columns that the last step gives)
    intercept: np.ndarray  # (functions,)
