"""Scoring many SVMs on the same rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .pairwise import PairwiseMachine
from .sparse import SparseRows

_DECISIONS_PER_BLOCK = 2_000_000


class _Alike(NamedTuple):
    """Machines with one kernel and the same classes, whose pairs stand side by side in `joined`."""

    places: list[int]
    first: PairwiseMachine
    joined: PairwiseMachine


class Panel:
    """Machines that are scored in one kernel product, where each alone would be mostly overhead."""

    def __init__(self, machines: Sequence[PairwiseMachine]) -> None:
        kinds: dict[object, list[int]] = {}
        for at, one in enumerate(machines):
            alone = one.kernel.name == "linear" or len(one.classes) == 1
            kinds.setdefault(at if alone else (one.kernel, one.classes.tobytes()), []).append(at)
        self.count = len(machines)
        self._groups = [_Alike(own, machines[own[0]], _joined([machines[at] for at in own])) for own in kinds.values()]

    def decisions(self, X: np.ndarray) -> Iterator[tuple[list[int], PairwiseMachine, slice, np.ndarray]]:
        """Some machines' places, one of them, some rows, and the decisions: a line for each row and machine in turn."""
        for places, first, joined in self._groups:
            step = max(64, _DECISIONS_PER_BLOCK // max(len(joined.intercept), 1))
            for rows in (slice(start, start + step) for start in range(0, len(X), step)):
                found = joined.decision(X[rows])
                yield places, first, rows, found.reshape(len(found) * len(places), len(first.intercept))

    def accuracies(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        right = np.zeros(self.count)
        for places, first, rows, decisions in self.decisions(X):
            right[places] += weights[rows] @ (first.winners(decisions).reshape(-1, len(places)) == y[rows, None])
        return np.minimum(right / weights.sum(), 1)


def _joined(machines: list[PairwiseMachine]) -> PairwiseMachine:
    first, pairs = machines[0], len(machines[0].intercept)
    if len(machines) == 1:
        return first
    coef = SparseRows(
        np.append(0, np.cumsum(np.concatenate([np.diff(one.coef.starts) for one in machines]))),
        np.concatenate([one.coef.columns + at * pairs for at, one in enumerate(machines)]),
        np.concatenate([one.coef.values for one in machines]),
        len(machines) * pairs,
    )
    vectors, intercepts = (
        np.vstack([one.vectors for one in machines]),
        np.concatenate([one.intercept for one in machines]),
    )
    return PairwiseMachine(first.kernel, first.classes, vectors, coef, intercepts)
