"""The SVMs in ONNX and in scikit-learn's parts, each written as `predictors` computes it.

Neither library is imported until a model is exported.

A machine is a fitted one-versus-one SVM. It may know only some of the study's classes, because a site can lack some.
Its score for a class is the class's votes, plus its summed decision values squeezed to within 1/3, as in scikit-learn.
So rounding a score gives the votes. Here `Value` is a node of an ONNX graph, and arithmetic on it adds further nodes.
"""

from __future__ import annotations

from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsml_flower.models.export.forms import OnnxForm, SklearnForm, Step
from dsml_flower.models.probabilities import second_less_first
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value

MIN_MARGIN = 1e-300  # An ensemble's margin is never 0, so that its sign can carry the vote.
_BYTES_PER_DOUBLE = 8


class StudyPairs(NamedTuple):
    """What a machine knows of each pair of the study's classes."""

    is_fitted: np.ndarray  # It knows both classes.
    fixed_margins: np.ndarray  # 1 if it knows only the second, -1 if only the first, and otherwise 0.


def study_pairs(machine: PairwiseMachine, n_classes: int) -> StudyPairs:
    """Return which pairs of the study's classes the machine was fitted to, and its margins for the others."""
    is_known = np.isin(np.arange(n_classes), machine.classes)
    first, second = np.triu_indices(n_classes, 1)
    return StudyPairs(is_known[first] & is_known[second], is_known[second].astype(float) - is_known[first])


def sure_margin(machine: PairwiseMachine) -> float:
    """Return the margin of a machine that knows only one of two classes: 1 for the second, and -1 for the first."""
    return 1.0 if machine.classes[0] == 1 else -1.0


def _placing_matrix(machine: PairwiseMachine, n_classes: int) -> np.ndarray:
    """Return the 0-1 matrix that takes a column for each of the machine's classes to its place among the study's."""
    return np.eye(n_classes)[machine.classes]


# ONNX


def kernel_in_onnx(kernel: Kernel, X: Value, vectors: np.ndarray) -> Value:
    """Return K(X, vectors)."""
    if kernel.name == "linear":
        return X @ vectors.T
    if kernel.name == "rbf":
        # Distances are taken about the vectors' centre, so that large unscaled numbers keep their digits.
        centre = vectors.mean(axis=0)
        X = X - centre
        vectors = vectors - centre
        squared_distances = (X * X).total() + np.square(vectors).sum(axis=1) - X @ (2 * vectors.T)
        return (squared_distances * -kernel.gamma).op("Exp")
    inner = X @ (kernel.gamma * vectors.T) + float(kernel.coef0)
    return inner.op("Pow", kernel.degree) if kernel.name == "poly" else inner.op("Tanh")


class _MachineInOnnx:
    """One machine's decision values in a graph, and what is computed from them."""

    def __init__(self, machine: PairwiseMachine, X: Value) -> None:
        self.machine = machine
        self.X = X
        self.pair_decisions = self._pair_decisions() if len(machine.classes) > 1 else None

    def _pair_decisions(self) -> Value:
        """Return each pair's decision value, which is positive for the pair's first class."""
        machine = self.machine
        # The sparse coefficients become dense here, so the size is checked before the memory is taken.
        self.X.graph.require_room(_BYTES_PER_DOUBLE * len(machine.vectors) * len(machine.intercept))
        if machine.kernel.name == "linear":
            features = self.X
        elif len(machine.vectors):
            features = kernel_in_onnx(machine.kernel, self.X, machine.vectors)
        else:
            return self.X.zero_column() + machine.intercept
        return features @ machine.coef.to_dense() + machine.intercept

    def margin(self) -> Value:
        """Return the margin of the second of two classes."""
        if self.pair_decisions is None:
            return self.X.zero_column() + sure_margin(self.machine)
        return -self.pair_decisions

    def scores(self) -> Value:
        """Return the votes and confidence of each class that it knows, as `PairwiseMachine.scores` does."""
        if self.pair_decisions is None:
            return self.X.zero_column()
        n_known = len(self.machine.classes)
        first_less_second = -second_less_first(n_known).T
        confidence = self.pair_decisions @ first_less_second
        # Class c comes second in c pairs, and wins those of them that are not positive.
        votes = (self.pair_decisions > 0).as_double() @ first_less_second + np.arange(n_known, dtype=float)
        return votes + confidence / (3 * (abs(confidence) + 1))


class PairwiseOnnx(OnnxForm):
    """A one-versus-one SVM, which chooses by votes alone and has a margin of its own for each pair."""

    def __init__(self, machine: PairwiseMachine, n_classes: int, X: Value) -> None:
        self._in_graph = _MachineInOnnx(machine, X)
        if n_classes == 2:
            decision = self._in_graph.margin()
        else:
            # The shift leaves -1 for a class that the machine does not know.
            decision = (self._in_graph.scores() + 1) @ _placing_matrix(machine, n_classes) - 1
        super().__init__(decision)

    def choice(self, n_classes: int) -> Value:
        """Return the index of the predicted class."""
        if n_classes == 2:
            return (self.decision >= 0).as_index()
        return self.decision.op("Round").op("ArgMax", axis=1)

    def margins(self, n_classes: int) -> Value:
        """Return the margin of the second class over the first, for each pair of the study's classes."""
        if n_classes == 2:
            return self.decision
        is_fitted, fixed_margins = study_pairs(self._in_graph.machine, n_classes)
        margins = self.decision.zero_column() + fixed_margins
        pair_decisions = self._in_graph.pair_decisions
        if pair_decisions is None:
            return margins
        # A pair that was not fitted takes any column, which is then multiplied by 0.
        columns = np.maximum(is_fitted.cumsum() - 1, 0)
        return margins - pair_decisions.take(columns) * is_fitted.astype(float)


def ensemble_in_onnx(members: list[PairwiseMachine], n_classes: int, X: Value) -> OnnxForm:
    if n_classes == 2:
        return OnnxForm(_median_margin(members, X))
    ballots = (_ballot(member, X, n_classes, len(members)) for member in members)
    return OnnxForm(reduce(add, ballots))


def _ballot(member: PairwiseMachine, X: Value, n_classes: int, n_members: int) -> Value:
    """Return what one member adds to each class's total: a vote for its winner, and its scores to break ties."""
    scores = _MachineInOnnx(member, X).scores()
    winner = scores.op("Round").op("ArgMax", axis=1)
    vote = winner.op("Equal", np.arange(len(member.classes))).as_double()
    # A score is below `n_classes` in size, so all members' tie-breaks together stay within half a vote.
    tie_break = scores / (2 * n_classes * n_members)
    return (vote + tie_break) @ _placing_matrix(member, n_classes)


def _median_margin(members: list[PairwiseMachine], X: Value) -> Value:
    """Return the size of the members' median margin, with the sign of their vote, or in a tie their confidence."""
    n_members = len(members)
    margins = X.graph.joined([_MachineInOnnx(member, X).margin() for member in members])
    signs = (margins >= 0).choose(1, -1)
    lead = signs.total()  # the votes for the second class, less those for the first
    knows_both = np.array([len(member.classes) == 2 for member in members], float)
    # Each term is a member's score for the second class less its score for the first. The votes differ by the sign,
    # and each score has the margin m squeezed to m / (3 (|m| + 1)), one added and one subtracted.
    confidence = ((signs + 2 * margins / (3 * (abs(margins) + 1))) * knows_both).total()
    # ONNX has no median, so the margins are sorted and the middle two are averaged.
    ordered = margins.op("TopK", np.array([n_members]), outputs=2, axis=1)
    median = ordered.take([(n_members - 1) // 2, n_members // 2]).total() / 2
    second_wins = lead.op("Equal", 0).choose(confidence, lead) > 0
    return second_wins.choose(1, -1) * abs(median).op("Max", MIN_MARGIN)


# scikit-learn


def kernel_in_sklearn(kernel: Kernel, vectors: np.ndarray) -> Step:
    """Return the step that computes K(X, vectors)."""
    from sklearn.metrics.pairwise import pairwise_kernels
    from sklearn.preprocessing import FunctionTransformer

    keywords = {
        "Y": vectors.copy(),
        "metric": kernel.name,
        "filter_params": True,
        "gamma": kernel.gamma,
        "degree": kernel.degree,
        "coef0": kernel.coef0,
    }
    return "kernel", FunctionTransformer(pairwise_kernels, kw_args=keywords)


def pairwise_in_sklearn(machine: PairwiseMachine, n_classes: int) -> SklearnForm:
    """Return a form whose functions are the margin of two classes, or else each class's votes."""
    from sklearn.preprocessing import Binarizer, FunctionTransformer

    n_known = len(machine.classes)
    if n_known == 1:
        return _sure_in_sklearn(machine, n_classes)
    steps = [] if machine.kernel.name == "linear" else [kernel_in_sklearn(machine.kernel, machine.vectors)]
    if n_classes == 2:
        return SklearnForm(steps, -machine.coef.to_dense().T, -machine.intercept)
    margins = _margins_in_sklearn(machine, n_classes, steps)
    steps = [
        *steps,
        ("pairs", FunctionTransformer(np.dot, kw_args={"b": machine.coef.to_dense()})),
        ("intercepts", FunctionTransformer(partial(np.add, machine.intercept), kw_args={})),
        ("votes", Binarizer()),
    ]
    # Class c has c votes if no decision is positive, and a class that the machine does not know has -1.
    placing = _placing_matrix(machine, n_classes).T
    return SklearnForm(steps, -placing @ second_less_first(n_known), placing @ np.arange(1, n_known + 1) - 1, margins)


def _margins_in_sklearn(machine: PairwiseMachine, n_classes: int, steps: list[Step]) -> SklearnForm:
    """Return the margin of each pair of the study's classes, from what these steps give."""
    is_fitted, intercept = study_pairs(machine, n_classes)
    fitted_coef = machine.coef.to_dense().T
    coef = np.zeros((len(is_fitted), fitted_coef.shape[1]))
    coef[is_fitted] = -fitted_coef
    intercept[is_fitted] = -machine.intercept
    return SklearnForm(steps, coef, intercept)


def _sure_in_sklearn(machine: PairwiseMachine, n_classes: int) -> SklearnForm:
    """Return the constant functions of a machine that knows only one class."""
    if n_classes == 2:
        intercept = np.array([sure_margin(machine)])
    else:
        intercept = np.where(np.arange(n_classes) == machine.classes[0], 1.0, -1.0)
    fixed_margins = study_pairs(machine, n_classes).fixed_margins
    margins = SklearnForm([], np.zeros((len(fixed_margins), machine.n_features)), fixed_margins)
    return SklearnForm([], np.zeros((len(intercept), machine.n_features)), intercept, margins)
