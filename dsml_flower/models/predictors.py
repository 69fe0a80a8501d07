"""Fitted functions of the design matrix: what every one provides, and a threshold or sigmoids on any.

The linear ones are in linear.py, and others with their methods. docs/model-file.md shows how to write another.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from dsml_flower.families.base import OutcomeKind
from dsml_flower.models import register
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.export.forms import Lookup, OnnxForm, SklearnForm
from dsml_flower.models.probabilities import coupled, expit, logit
from dsml_flower.models.shares import Shares
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.filling import BY_THE_DESIGN, Filling
from dsml_flower.tables.outcome import REFERENCE_PATIENT
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value
    from dsml_flower.models.linear import Linear

_VALUES_PER_BLOCK = 4_000_000
_MIN_PROBABILITY = 1e-15  # It keeps a logarithm finite.
# The model file has the first four for itself, and `numpy.savez` would take the last two for its own arguments.
_RESERVED_NAMES = ("about", "kind", "sigmoids", "threshold", "file", "allow_pickle")
_STORABLE_DTYPE_KINDS = "fiuU"


class Adjustment(NamedTuple):
    """What was fitted on top of a predictor of classes. `Adjusted` describes the two parts."""

    sigmoids: np.ndarray | None = None
    threshold: float | None = None


class Predictor(ABC):
    """A fitted function of a matrix `X`, which is stored and sent as plain arrays.

    `matrix_of` makes `X` of a table. Unless a subclass replaces that, it is the design matrix.
    A subclass needs a `kind`, `arrays` and `from_arrays`, with `scores` for classes or `decision` for other outcomes.
    """

    kind: ClassVar[str]  # Its name in the register and in a model file.
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("classes",)  # The kinds of outcome that it suits.
    noun: ClassVar[str] = "model"  # What a message calls it.
    is_regression: ClassVar[bool] = False  # An unknown level then predicts as the reference level does.
    reference_patient: ClassVar[str] = REFERENCE_PATIENT  # Who has a hazard ratio of 1.
    hazard: BaselineHazard | None = None  # With one, a survival model gives risks at a time.

    # Storing it.

    @abstractmethod
    def arrays(self) -> Arrays:
        """Return the arrays from which `from_arrays` makes it again."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        """Make it from arrays that a file or another machine gave. Raise ValueError if they do not fit the schema."""

    def to_arrays(self) -> Arrays:
        """Return its arrays and its kind, as they are stored and sent."""
        arrays = self.arrays()
        title = type(self).__name__
        for name, array in arrays.items():
            if name in _RESERVED_NAMES:
                raise TypeError(f"{title} cannot call an array {name!r}, which the model file reserves. Rename it.")
            if not isinstance(array, np.ndarray) or array.dtype.kind not in _STORABLE_DTYPE_KINDS:
                raise TypeError(f"{name!r} of {title} must be a NumPy array of floats, integers or text.")
        return {"kind": np.array(self.kind), **arrays}

    # Reading rows.

    def matrix_of(self, design: Design, table: Table) -> np.ndarray:
        """Return the `X` that its other methods take, with a row for each of the table's."""
        return design.encode(table)[0]

    def average_row(self, design: Design) -> np.ndarray:
        """Return the `X` of one row that is average in every column. The design matrix is centred, so it is zeros."""
        return np.zeros((1, design.width))

    @property
    def gap_filling(self) -> Filling:
        """What `matrix_of` makes of a gap, in words."""
        return BY_THE_DESIGN

    # Predicting.

    @property
    def gives_probabilities(self) -> bool:
        """Whether its scores are the classes' probabilities."""
        return False

    def scores(self, X: np.ndarray) -> np.ndarray:
        """Return a score for each row and class. Higher is likelier.

        With two classes and no probabilities, the columns are minus and plus the margin of the second class.
        """
        raise InputError("This model has no classes to score. Use predict() or decision_function().")

    def decision(self, X: np.ndarray) -> np.ndarray:
        """Return the decision function: with more than two classes a column for each, and else one number a row.

        With two classes that number is positive for the second. Without classes it is the linear predictor.
        Probabilities are given as log odds, or as logarithms.
        """
        scores = self.scores(X)
        if scores.shape[1] == 2:
            return logit(scores[:, 1]) if self.gives_probabilities else scores[:, 1]
        return np.log(np.maximum(scores, _MIN_PROBABILITY)) if self.gives_probabilities else scores

    def margins(self, X: np.ndarray) -> np.ndarray:
        """Return a margin for each row and pair of classes, which is positive for the pair's second class."""
        decisions = self.decision(X)
        if decisions.ndim == 1:
            return decisions[:, None]
        first, second = np.triu_indices(decisions.shape[1], 1)
        return decisions[:, second] - decisions[:, first]

    def choose(self, scores: np.ndarray) -> np.ndarray:
        """Return the index of the class that each row's scores predict."""
        return scores.argmax(axis=1)

    def answers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and the index of each row's predicted class."""
        scores = self.scores(X)
        return scores, self.choose(scores)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the index of each row's predicted class."""
        _, classes = self.answers(X)
        return classes

    def column_shares(self, design: Design, X: np.ndarray) -> Shares | None:
        """Return each column's share of `decision`, or None if that is no sum over the columns."""
        return None

    # What it is made of.

    @property
    def holds_rows(self) -> bool:
        """Whether its arrays include training rows."""
        return False

    @property
    def plain(self) -> "Predictor":
        """The predictor without a threshold or sigmoids."""
        return self

    @property
    def adjustment(self) -> Adjustment:
        """The threshold and the sigmoids, if it has any."""
        return Adjustment()

    def as_linear(self) -> "Linear | None":
        """Return the linear functions that scikit-learn's `coef_` would hold, or None if it is not linear."""
        return None

    # The sites' baselines.

    @property
    def baseline_sites(self) -> list[str]:
        """The sites for which it has a baseline to choose with `at_site`."""
        return []

    @property
    def guessed_site(self) -> str | None:
        """The site whose baseline it uses, if that baseline was not estimable."""
        return None

    @property
    def withholding_site(self) -> str | None:
        """The site that it was chosen for, if that site withheld its baseline."""
        return None

    def at_site(self, site: str | None) -> "Predictor":
        """Return the predictor for one site's rows."""
        return self

    def near(self, site: str) -> "Predictor":
        """Return the predictor for the rows of a site that may have taken no part in the training."""
        return self.at_site(site if site in self.plain.baseline_sites else None)

    def for_delivery(self) -> "Predictor":
        """Return what every site is sent of the finished model."""
        return self

    # Exporting it.

    @property
    def in_words(self) -> str:
        """The predictor's name in the message of an export that refuses it."""
        return f"the predictor {quoted(self.kind)}"

    def lookups(self) -> list[Lookup]:
        """Return how an export makes each column of `X`, where `matrix_of` is replaced. Without any it is refused."""
        return []

    def onnx_form(self, X: "Value") -> OnnxForm | None:
        """Return `decision` as operations on the graph's `X`, or None if it has no such form."""
        return None

    def sklearn_form(self) -> SklearnForm | None:
        """Return `decision` as scikit-learn's parts, or None if it has no such form."""
        return None

    @classmethod
    def overrides(cls, method: str) -> bool:
        """Return whether the class replaces the default of this method."""
        return getattr(cls, method) is not getattr(Predictor, method)


PredictorType = TypeVar("PredictorType", bound=type[Predictor])


def register_predictor(predictor_type: PredictorType) -> PredictorType:
    """Let files and messages name this predictor by its `kind`. Use it as a decorator."""
    title = predictor_type.__name__
    outcomes = set(predictor_type.outcomes)
    if not getattr(predictor_type, "kind", None):
        raise TypeError(f"{title} needs a kind.")
    if predictor_type.__abstractmethods__:
        raise TypeError(f"{title} must define {' and '.join(sorted(predictor_type.__abstractmethods__))}.")
    if not outcomes or not outcomes <= set(register.OUTCOME_KINDS):
        raise TypeError(f"The outcomes of {title} must be a tuple of some of: {', '.join(register.OUTCOME_KINDS)}.")
    if "classes" in outcomes and not predictor_type.overrides("scores"):
        raise TypeError(f"{title} suits classes, so it must define scores.")
    if outcomes != {"classes"} and not predictor_type.overrides("decision"):
        raise TypeError(f"{title} suits an outcome without classes, so it must define decision.")
    register.add(predictor_type)
    return predictor_type


@dataclass(frozen=True, eq=False)
class Adjusted(Predictor):
    """A predictor of classes with Platt's sigmoids, a threshold, or both. The sigmoids alone change no prediction.

    It has no kind of its own: its arrays are stored beside those of the inner predictor.
    """

    inner: Predictor
    classes: int
    sigmoids: np.ndarray | None = None  # (pairs, 2): a slope for each pair's margin, and an intercept.
    threshold: float | None = None  # Of two classes, the second is predicted from this score on.

    def arrays(self) -> Arrays:
        arrays = {}
        if self.sigmoids is not None:
            arrays["sigmoids"] = np.asarray(self.sigmoids, float)
        if self.threshold is not None:
            arrays["threshold"] = np.asarray(self.threshold, float)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        n_classes = schema.outcome.count
        if schema.outcome.kind != "classes" or ("threshold" in arrays and n_classes != 2):
            raise ValueError("its threshold or sigmoids do not suit its outcome")
        n_pairs = n_classes * (n_classes - 1) // 2
        sigmoids = checked(arrays, "sigmoids", (n_pairs, 2)) if "sigmoids" in arrays else None
        threshold = float(checked(arrays, "threshold", ())) if "threshold" in arrays else None
        return cls(_plain_from(arrays, schema), n_classes, sigmoids, threshold)

    def to_arrays(self) -> Arrays:
        return self.inner.to_arrays() | self.arrays()

    def matrix_of(self, design: Design, table: Table) -> np.ndarray:
        return self.inner.matrix_of(design, table)

    def average_row(self, design: Design) -> np.ndarray:
        return self.inner.average_row(design)

    @property
    def gives_probabilities(self) -> bool:
        return self.sigmoids is not None or self.inner.gives_probabilities

    def scores(self, X: np.ndarray) -> np.ndarray:
        if self.sigmoids is None:
            return self.inner.scores(X)
        slopes, intercepts = self.sigmoids.T
        # Coupling solves a square system for each row, so the rows are taken in blocks to bound the memory.
        n_blocks = len(X) * self.classes**2 // _VALUES_PER_BLOCK + 1
        probabilities = []
        for block in np.array_split(X, n_blocks):
            log_odds = self.inner.margins(block) * slopes + intercepts
            probabilities.append(coupled(log_odds, self.classes))
        return np.vstack(probabilities)

    def decision(self, X: np.ndarray) -> np.ndarray:
        return self.inner.decision(X)

    def answers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(X)
        if self.threshold is None:
            return scores, self.inner.predict(X)
        return scores, (scores[:, 1] >= self.threshold).astype(np.int64)

    @property
    def holds_rows(self) -> bool:
        return self.inner.holds_rows

    @property
    def plain(self) -> Predictor:
        return self.inner

    @property
    def adjustment(self) -> Adjustment:
        return Adjustment(self.sigmoids, self.threshold)

    def at_site(self, site: str | None) -> Self:
        return replace(self, inner=self.inner.at_site(site))

    def for_delivery(self) -> Self:
        return replace(self, inner=self.inner.for_delivery())


def cut_of(predictor: Predictor) -> float | None:
    """Return the score from which the second of two classes is predicted, or None if there is no such score."""
    if not isinstance(predictor, Adjusted):
        return 0.5 if predictor.gives_probabilities else 0.0
    if predictor.threshold is not None or predictor.sigmoids is None:
        return predictor.threshold
    slope, intercept = predictor.sigmoids[0]
    return float(expit(intercept)) if slope > 0 else None  # It is the probability at a margin of 0.


def predictor_from(arrays: Arrays, schema: Schema) -> Predictor:
    """Check and load the arrays that came from a file or another machine. Raise ValueError if they do not fit."""
    if "sigmoids" in arrays or "threshold" in arrays:
        return Adjusted.from_arrays(arrays, schema)
    return _plain_from(arrays, schema)


def _plain_from(arrays: Arrays, schema: Schema) -> Predictor:
    # Bare coefficients, as SGD averages them, are logistic.
    kind = str(checked(arrays, "kind", (), "U")) if "kind" in arrays else "logistic"
    predictor_type = register.predictor_named(kind)
    if schema.outcome.kind not in predictor_type.outcomes:
        raise ValueError(f"its kind of model, {quoted(kind)}, does not suit its outcome")
    return predictor_type.from_arrays(arrays, schema)
