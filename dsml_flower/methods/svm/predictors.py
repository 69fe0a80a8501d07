"""What the SVM methods fit: one machine for the pairs of classes, or a vote among several machines.

A machine is a fitted one-versus-one SVM. It may know only some of the study's classes, because a site can lack some.
Its score for a class is the class's votes, plus its summed decision values squeezed to within 1/3, as in scikit-learn.
So rounding a score gives the votes.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dsml_flower.methods.svm import exports
from dsml_flower.models.export.forms import OnnxForm, SklearnForm
from dsml_flower.models.linear import Linear
from dsml_flower.models.predictors import Predictor, register_predictor
from dsml_flower.models.shares import Shares
from dsml_flower.support.serialisation.arrays import Arrays, stack, unstack
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.panel import Panel

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value

_UNKNOWN_CLASS_SCORE = -1.0  # It is below the score of any class that a machine knows.


def checked_machine(arrays: Arrays, schema: Schema) -> PairwiseMachine:
    """Return the machine in these arrays, or raise ValueError if it does not fit the schema."""
    machine = PairwiseMachine.from_arrays(arrays)
    width = schema.design.width
    n_classes = schema.outcome.count
    if machine.n_features != width or machine.classes[-1] >= n_classes:
        raise ValueError(f"the SVM does not have the shape of the study's {width} columns and {n_classes} classes")
    return machine


def two_class_scores(margin: np.ndarray) -> np.ndarray:
    """Return the scores of two classes, from the margin of the second."""
    return np.column_stack([-margin, margin])


def _margin(machine: PairwiseMachine, X: np.ndarray) -> np.ndarray:
    """Return the margin of the second of two classes. A machine that knows only one class is sure of it."""
    if len(machine.classes) == 1:
        return np.full(len(X), exports.sure_margin(machine))
    return -machine.decision(X)[:, 0]


@register_predictor
@dataclass(frozen=True, eq=False)
class Pairwise(Predictor):
    """A one-versus-one SVM. Its machine may know only some of the study's classes."""

    kind = "pairwise"
    noun = "SVM"

    machine: PairwiseMachine
    classes: int  # How many the study has.

    def arrays(self) -> Arrays:
        return self.machine.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        return cls(checked_machine(arrays, schema), schema.outcome.count)

    @property
    def holds_rows(self) -> bool:
        return self.machine.over_support_vectors

    def scores(self, X: np.ndarray) -> np.ndarray:
        if self.classes == 2:
            return two_class_scores(_margin(self.machine, X))
        scores = np.full((len(X), self.classes), _UNKNOWN_CLASS_SCORE)
        scores[:, self.machine.classes] = self.machine.scores(X)
        return scores

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.machine.predict(X)

    def choose(self, scores: np.ndarray) -> np.ndarray:
        """Choose by votes alone, as LIBSVM does. Rounding a score takes the confidence off its votes."""
        if self.classes == 2:
            return (scores[:, 1] >= 0).astype(np.int64)
        return np.rint(scores).argmax(axis=1)

    def margins(self, X: np.ndarray) -> np.ndarray:
        """Return the margin of the second class over the first, for each pair of the study's classes."""
        is_fitted, fixed_margins = exports.study_pairs(self.machine, self.classes)
        margins = np.tile(fixed_margins, (len(X), 1))
        margins[:, is_fitted] = -self.machine.decision(X)
        return margins

    def as_linear(self) -> Linear | None:
        """Return a linear kernel's function for each pair of classes, signed as in `sklearn.svm.SVC`."""
        if self.machine.kernel.name != "linear" or len(self.machine.classes) == 1:
            return None
        coef = np.column_stack([self.machine.coef.to_dense().T, self.machine.intercept])
        return Linear(-coef if self.classes == 2 else coef)

    def column_shares(self, design: Design, X: np.ndarray) -> Shares | None:
        linear = self.as_linear() if self.classes == 2 else None  # More classes are scored by their votes.
        return None if linear is None else linear.column_shares(design, X)

    def onnx_form(self, X: "Value") -> OnnxForm:
        return exports.PairwiseOnnx(self.machine, self.classes, X)

    def sklearn_form(self) -> SklearnForm:
        return exports.pairwise_in_sklearn(self.machine, self.classes)


@register_predictor
@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """A majority vote of machines. The members' own confidence breaks ties."""

    kind = "ensemble"
    noun = "SVM"

    members: list[PairwiseMachine]
    classes: int  # How many the study has.

    def arrays(self) -> Arrays:
        return stack([member.to_arrays() for member in self.members])

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        members = [checked_machine(member_arrays, schema) for member_arrays in unstack(arrays)]
        if not members:
            raise ValueError("the ensemble has no member")
        return cls(members, schema.outcome.count)

    @property
    def holds_rows(self) -> bool:
        return any(member.over_support_vectors for member in self.members)

    def scores(self, X: np.ndarray) -> np.ndarray:
        """Return each class's votes among the members, plus a fraction of a vote that breaks ties."""
        if self.classes == 2:
            return two_class_scores(self._median_margin(X))
        votes = np.zeros((len(X), self.classes))
        confidence = np.zeros((len(X), self.classes))
        for positions, machine, block, decisions in Panel(self.members).decisions(X):
            n_known = len(machine.classes)
            scores = machine.scores_of(decisions).reshape(-1, len(positions), n_known)  # (rows, members, classes)
            winners = np.rint(scores).argmax(axis=2)
            votes[block, machine.classes] += (winners[:, :, None] == np.arange(n_known)).sum(axis=1)
            confidence[block, machine.classes] += scores.sum(axis=1)
        # The divisor keeps the confidence below one vote.
        return votes + confidence / (2 * self.classes * len(self.members))

    def _median_margin(self, X: np.ndarray) -> np.ndarray:
        """Return the size of the members' median margin, with the sign of their vote, or in a tie their confidence."""
        margins = self._member_margins(X)
        lead = np.where(margins >= 0, 1, -1).sum(axis=0)
        fitted = margins[[len(member.classes) == 2 for member in self.members]]
        # Each term is a member's score for the second class, less its score for the first.
        confidence = np.sum(np.where(fitted >= 0, 1, -1) + 2 * fitted / (3 * (np.abs(fitted) + 1)), axis=0)
        second_wins = np.where(lead == 0, confidence > 0, lead > 0)
        size = np.maximum(np.abs(np.median(margins, axis=0)), exports.MIN_MARGIN)
        return np.where(second_wins, 1, -1) * size

    def _member_margins(self, X: np.ndarray) -> np.ndarray:
        """Return each member's margin of the second of two classes, shaped (members, rows)."""
        margins = np.empty((len(self.members), len(X)))
        for positions, machine, block, decisions in Panel(self.members).decisions(X):
            if len(machine.classes) == 2:
                margins[positions, block] = -decisions.reshape(-1, len(positions)).T
            else:
                margins[positions, block] = exports.sure_margin(machine)
        return margins

    @property
    def in_words(self) -> str:
        return "the vote of ensemble-svm"

    def onnx_form(self, X: "Value") -> OnnxForm:
        return exports.ensemble_in_onnx(self.members, self.classes, X)
