"""The smoothed hinge loss of the landmark SVM.

With the slack s = max(0, 1 - y f), a row's loss is s^2 up to s = `knee`, and goes straight on from there.
Under a policy, a row on the safe side of the margin has such a loss too, but a smaller one.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks. Each trip evaluates the loss at several fractions of one step of the coefficients.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dsml_flower.methods.svm.landmark.pairs import Pairs

if TYPE_CHECKING:
    from dsml_flower.trainers.tiles import KernelTiles

# The fractions of a step at which the loss is evaluated. Its curvature changes on the way, so the whole step often
# overshoots.
STEP_FRACTIONS = np.array([0.03, 0.1, 0.3, 0.6, 1.0])


def row_terms(slack: Any, knees: Any, safe_side: float) -> tuple[Any, Any]:
    """Return each row's loss, and its pull: the derivative of that loss by the slack.

    `slack` is negative on the safe side, whose rows have the weight `safe_side`. The arrays are NumPy's or a GPU's.
    """
    violation = slack.clip(min=0)
    capped = violation.clip(max=knees)
    losses = capped * (2 * violation - capped)
    pulls = 2 * capped
    if safe_side:
        clearance = violation - slack
        capped = clearance.clip(max=knees)
        losses = losses + safe_side * capped * (2 * clearance - capped)
        pulls = pulls - 2 * safe_side * capped
    return losses, pulls


def along_step(before: Any, after: Any, factors: Any, knees: Any, safe_side: float = 0.0) -> tuple[list[Any], Any]:
    """Return the summed loss at each of `STEP_FRACTIONS` along a step, and each row's pull at its end.

    `before` and `after` are the rows' margins, y f, at the two ends.
    """
    change = after - before
    losses = []
    for length in STEP_FRACTIONS.tolist():
        row_losses, pulls = row_terms(1 - before - length * change, knees, safe_side)
        losses.append(factors @ row_losses)
    return losses, pulls


def weighted(weights: np.ndarray, knee: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor of each row's loss, and its knee.

    A weight multiplies C, on which both depend. A weight of 1 gives the factor 1 and `knee`, and any weight multiplies
    the row's largest pull, 2 * factor * knee, by itself.
    """
    knees = 1 + weights * (knee - 1)
    return weights * knee / knees, knees


class ClassView:
    """The pairs that one class is in, with their coefficients at the start of a step and at its end.

    It adds up their gradient. `pair_indices` locates these pairs among all, and `entries` their coefficients.
    A tile is the kernel values (rows, landmarks) of some rows. `0 * array` makes zeros on that array's device.
    """

    def __init__(self, pairs: Pairs, label: int, coef: np.ndarray, device: "KernelTiles") -> None:
        self._device = device
        self.pair_indices, self._blocks = pairs.seen_from(label)
        intercept_entries = pairs.starts[self.pair_indices + 1] - 1
        block_entries = [block.entries.T.ravel() for block in self._blocks]
        self.entries = np.concatenate([*block_entries, intercept_entries])
        # The first class of a pair is its positive one, and this class comes second in its first `label` pairs.
        self.signs = np.where(np.arange(len(self.pair_indices)) < label, -1.0, 1.0)

        self._block_coefs = []  # Each has two rows for a pair: the start of the step, and its end.
        for block in self._blocks:
            by_landmark = coef.T[block.entries].reshape(len(block.entries), -1)
            self._block_coefs.append(device.send(by_landmark.T.copy()))
        self._intercepts = device.send(coef.T[intercept_entries].ravel())
        self._block_gradients = [0 * block_coef[::2] for block_coef in self._block_coefs]
        self._intercept_gradient = device.send(np.zeros(len(self.pair_indices)))

    def decisions(self, tile: Any) -> Any:
        """Return each pair's decision values for a tile's rows, with the two ends of the step side by side."""
        decisions = 0 * tile[:, :1] + self._intercepts
        for block, block_coef in zip(self._blocks, self._block_coefs, strict=True):
            columns = slice(2 * block.pairs.start, 2 * block.pairs.stop)
            decisions[:, columns] += self._device.times(tile, block.landmarks, block_coef)
        return decisions

    def add_to_gradient(self, derivatives: Any, tile: Any) -> None:
        """Add a tile's rows, given the derivatives (rows, pairs) of their losses by their decision values."""
        self._intercept_gradient += derivatives.sum(0)
        for block, gradient in zip(self._blocks, self._block_gradients, strict=True):
            self._device.add_rows(gradient, derivatives[:, block.pairs], tile, block.landmarks)

    def gradient(self) -> np.ndarray:
        """Return the gradient so far, in the order of `entries`."""
        return self._device.fetch([part.ravel() for part in (*self._block_gradients, self._intercept_gradient)])


def class_sums(
    view: ClassView, tiles: Iterable[tuple[Any, Any]], knee: float, device: "KernelTiles"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses (lengths, pairs) and the gradient of one class's rows.

    tiles: kernel values (rows, landmarks), with those rows' weights. Both are on `device`.
    """
    signs = device.send(view.signs)
    losses = [0 * signs for _ in STEP_FRACTIONS]
    for tile, weights in tiles:
        decisions = view.decisions(tile)
        margins_before = signs * decisions[:, ::2]
        margins_after = signs * decisions[:, 1::2]
        factors, knees = weighted(weights, knee)
        tile_losses, pulls = along_step(margins_before, margins_after, factors, knees[:, None])
        losses = [total + part for total, part in zip(losses, tile_losses, strict=True)]
        view.add_to_gradient(pulls * -factors[:, None] * signs, tile)
    return device.fetch(losses).reshape(len(STEP_FRACTIONS), -1), view.gradient()
