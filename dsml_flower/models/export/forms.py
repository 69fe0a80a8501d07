"""The forms in which a predictor offers itself for export. This module imports neither ONNX nor scikit-learn."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsml_flower.models.probabilities import second_less_first
from dsml_flower.tables.feature import Feature

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value

Step = tuple[str, Any]  # A name and a fitted transformer, as `sklearn.pipeline.Pipeline` takes them.


class Lookup(NamedTuple):
    """A column of a predictor's `X` that is not the design's: a whole number, looked up by the value of one feature."""

    feature: str
    edges: (
        np.ndarray
    )  # A number's, ascending. Interval i holds the values above edge i - 1, up to and including edge i.
    entries: np.ndarray  # By a number's intervals. Or by a category's slots, and last for a value that has no slot.
    gap_entry: int

    @classmethod
    def of_slots(cls, category: Feature) -> "Lookup":
        """Return the lookup whose entries are a category's own slots, with -1 for none."""
        return cls(category.name, np.empty(0), np.append(np.arange(category.width), -1), category.gap_slot)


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
    own_margins: "SklearnForm | None" = None  # For a predictor that overrides `Predictor.margins`.

    def margins(self, n_classes: int) -> "SklearnForm":
        """Return the form that has a function for each pair of classes, as `Predictor.margins` does."""
        if n_classes == 2:
            return self
        if self.own_margins is not None:
            return self.own_margins
        first, second = np.triu_indices(n_classes, 1)
        coef = self.coef[second] - self.coef[first]
        return SklearnForm(self.steps, coef, self.intercept[second] - self.intercept[first])
