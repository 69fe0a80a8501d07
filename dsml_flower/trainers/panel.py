"""Scoring many SVMs on the same rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.sparse import SparseRows

_DECISIONS_PER_BLOCK = 2_000_000
_MIN_BLOCK_ROWS = 64


class _Alike(NamedTuple):
    """Machines with one kernel and the same classes, whose pairs stand side by side in `joined`."""

    places: list[int]  # their positions in the panel
    first: PairwiseMachine
    joined: PairwiseMachine


class Panel:
    """Machines that are scored in one kernel product, where each alone would be mostly overhead."""

    def __init__(self, machines: Sequence[PairwiseMachine]) -> None:
        places_by_kind: dict[object, list[int]] = {}
        for place, machine in enumerate(machines):
            if machine.kernel.name == "linear" or len(machine.classes) == 1:
                places_by_kind[place] = [place]  # It has no vectors to join with others.
            else:
                kind = (machine.kernel, machine.classes.tobytes())
                places_by_kind.setdefault(kind, []).append(place)
        self.count = len(machines)
        self._groups = []
        for places in places_by_kind.values():
            alike = [machines[place] for place in places]
            self._groups.append(_Alike(places, alike[0], _joined(alike)))

    def decisions(self, X: np.ndarray) -> Iterator[tuple[list[int], PairwiseMachine, slice, np.ndarray]]:
        """Yield the decision values, for one group of like machines and one block of rows at a time.

        Each item has the machines' positions, the first of those machines, the block, and the values. The values have a
        column for each pair of classes, and a line for each row and machine, with the machine changing fastest.
        """
        for places, first, joined in self._groups:
            block_rows = max(_MIN_BLOCK_ROWS, _DECISIONS_PER_BLOCK // max(len(joined.intercept), 1))
            for start in range(0, len(X), block_rows):
                block = slice(start, start + block_rows)
                values = joined.decision(X[block])
                yield places, first, block, values.reshape(len(values) * len(places), len(first.intercept))

    def accuracies(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each machine's weighted accuracy."""
        correct = np.zeros(self.count)
        for places, first, block, decisions in self.decisions(X):
            predicted = first.winners(decisions).reshape(-1, len(places))
            correct[places] += weights[block] @ (predicted == y[block, None])
        return np.minimum(correct / weights.sum(), 1)


def _joined(machines: list[PairwiseMachine]) -> PairwiseMachine:
    """Return one machine that has the vectors of all, and their pairs side by side."""
    first = machines[0]
    n_pairs = len(machines[0].intercept)
    if len(machines) == 1:
        return first
    coef = SparseRows(
        np.append(0, np.cumsum(np.concatenate([np.diff(machine.coef.starts) for machine in machines]))),
        np.concatenate([machine.coef.columns + place * n_pairs for place, machine in enumerate(machines)]),
        np.concatenate([machine.coef.values for machine in machines]),
        len(machines) * n_pairs,
    )
    vectors = np.vstack([machine.vectors for machine in machines])
    intercepts = np.concatenate([machine.intercept for machine in machines])
    return PairwiseMachine(first.kernel, first.classes, vectors, coef, intercepts)
