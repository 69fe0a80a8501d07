"""The smoothed hinge loss of the landmark SVM.

With the slack s = max(0, 1 - y f), a row's loss is s^2 up to s = `knee`, and goes straight on from there.
Under a policy, a row on the safe side of the margin has such a loss too, but a smaller one.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dsml_flower.methods.svm.landmark.pairs import Pairs

if TYPE_CHECKING:
    from dsml_flower.trainers.tiles import KernelTiles

# Of a step. The loss changes its curvature along one, so the whole step often overshoots.
LENGTHS = np.array([0.03, 0.1, 0.3, 0.6, 1.0])


def row_terms(slack: Any, knees: Any, safe_side: float) -> tuple[Any, Any]:
    """Each row's loss and pull. `slack` is negative on the safe side, whose rows have the weight `safe_side`.

    The arrays are NumPy's or a card's.
    """
    wrong = slack.clip(min=0)
    capped = wrong.clip(max=knees)
    losses, pulls = capped * (2 * wrong - capped), 2 * capped
    if safe_side:
        safe = wrong - slack
        capped = safe.clip(max=knees)
        losses, pulls = losses + safe_side * capped * (2 * safe - capped), pulls - 2 * safe_side * capped
    return losses, pulls


def along_step(before: Any, after: Any, factors: Any, knees: Any, safe_side: float = 0.0) -> tuple[list[Any], Any]:
    """From the rows' margins at both ends: the summed loss at each of `LENGTHS`, and each row's pull at the end."""
    losses, change = [], after - before
    for length in LENGTHS.tolist():
        row_losses, pulls = row_terms(1 - before - length * change, knees, safe_side)
        losses.append(factors @ row_losses)
    return losses, pulls


def weighted(weights: np.ndarray, knee: float) -> tuple[np.ndarray, np.ndarray]:
    """The factor of each row's loss, and its knee. A weight multiplies C, on which the study's own `knee` depends."""
    knees = 1 + weights * (knee - 1)
    return weights * knee / knees, knees


class ClassView:
    """The pairs that one class is in, with their coefficients at the start of a step and at its end.

    It adds up their gradient. `places` are those pairs' among all, and `entries` their coefficients'.
    """

    def __init__(self, pairs: Pairs, own: int, coef: np.ndarray, on: "KernelTiles") -> None:
        self.places, self._blocks = pairs.seen_from(own)
        self._on = on
        last = pairs.starts[self.places + 1] - 1
        self.entries = np.concatenate([*(block.entries.T.ravel() for block in self._blocks), last])
        self.sides = np.where(np.arange(len(self.places)) < own, -1.0, 1.0)
        self._parts = [on.send(coef.T[entries].reshape(len(entries), -1).T.copy()) for _, _, entries in self._blocks]
        self._intercepts = on.send(coef.T[last].ravel())
        self._gradients = [0 * part[::2] for part in self._parts]
        self._pulls = on.send(np.zeros(len(self.places)))

    def decisions(self, tile: Any) -> Any:
        """For the rows of a tile of kernel values: each pair's at both ends of the step, side by side."""
        decisions = 0 * tile[:, :1] + self._intercepts
        for (group, served, _), part in zip(self._blocks, self._parts, strict=True):
            decisions[:, 2 * served.start : 2 * served.stop] += self._on.times(tile, group, part)
        return decisions

    def add_to_gradient(self, pulls: Any, tile: Any) -> None:
        self._pulls += pulls.sum(0)
        for (group, served, _), gradient in zip(self._blocks, self._gradients, strict=True):
            self._on.add_rows(gradient, pulls[:, served], tile, group)

    def gradient(self) -> np.ndarray:
        return self._on.fetch([part.ravel() for part in (*self._gradients, self._pulls)])


def class_sums(
    view: ClassView, tiles: Iterable[tuple[Any, Any]], knee: float, on: "KernelTiles"
) -> tuple[np.ndarray, np.ndarray]:
    """The losses (lengths, pairs) and the gradient of one class's rows.

    tiles: kernel values (rows, landmarks), with those rows' weights. They come from `on`.
    """
    signs = on.send(view.sides)
    losses = [0 * signs for _ in LENGTHS]
    for tile, weights in tiles:
        decisions = view.decisions(tile)
        factors, knees = weighted(weights, knee)
        along, pulls = along_step(signs * decisions[:, ::2], signs * decisions[:, 1::2], factors, knees[:, None])
        losses = [total + part for total, part in zip(losses, along, strict=True)]
        view.add_to_gradient(pulls * -factors[:, None] * signs, tile)
    return on.fetch(losses).reshape(len(LENGTHS), -1), view.gradient()
