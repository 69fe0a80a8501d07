"""The smoothed hinge loss of the landmark SVM.

With the slack s = max(0, 1 - y f), a row's loss is s^2 up to s = `knee`, and goes straight on from there.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dsml_flower.methods.landmark.pairs import Pairs

if TYPE_CHECKING:
    from dsml_flower.trainers.tiles import KernelTiles

# Of a step. The loss changes its curvature along one, so the whole step often overshoots.
LENGTHS = np.array([0.03, 0.1, 0.3, 0.6, 1.0])


def along_step(before: Any, after: Any, factors: Any, knees: Any) -> tuple[list[Any], Any]:
    """From the rows' margins at both ends: the summed loss at each of `LENGTHS`, and each row's pull at the end.

    The arrays are NumPy's or a card's.
    """
    losses, change = [], after - before
    for length in LENGTHS.tolist():
        slack = (1 - before - length * change).clip(min=0)
        capped = slack.clip(max=knees)
        losses.append(factors @ (capped * (2 * slack - capped)))
    return losses, 2 * capped


def weighted(weights: np.ndarray, knee: float) -> tuple[np.ndarray, np.ndarray]:
    """The factor of each row's loss, and its knee. A weight multiplies C, on which the study's own `knee` depends."""
    knees = 1 + weights * (knee - 1)
    return weights * knee / knees, knees


def class_sums(
    pairs: Pairs, own: int, tiles: Iterable[tuple[Any, Any]], coef: np.ndarray, knee: float, on: "KernelTiles"
) -> tuple[np.ndarray, np.ndarray, list[Any], list[Any]]:
    """Of the rows of class `own`: the places of its pairs and of their coefficients, and the losses and gradient there.

    tiles: kernel values (rows, landmarks), with those rows' weights. They come from `on`.
    coef: all pairs' coefficients, at the start of a step and at its end.
    """
    (places, blocks), send = pairs.seen_from(own), on.send
    last, sides = pairs.starts[places + 1] - 1, np.where(np.arange(len(places)) < own, -1.0, 1.0)
    parts = [send(coef.T[entries].reshape(len(entries), -1).T.copy()) for _, _, entries in blocks]
    intercepts, signs = send(coef.T[last].ravel()), send(sides)
    losses, pulls, gradients = [0 * signs for _ in LENGTHS], 0 * signs, [0 * part[::2] for part in parts]
    for values, weights in tiles:
        decisions = 0 * weights[:, None] + intercepts
        for (group, served, _), part in zip(blocks, parts, strict=True):
            decisions[:, 2 * served.start : 2 * served.stop] += on.times(values, group, part)
        factors, knees = weighted(weights, knee)
        along, pull = along_step(signs * decisions[:, ::2], signs * decisions[:, 1::2], factors, knees[:, None])
        losses, pull = [a + b for a, b in zip(losses, along, strict=True)], pull * -factors[:, None] * signs
        pulls += pull.sum(0)
        for (group, served, _), gradient in zip(blocks, gradients, strict=True):
            on.add_rows(gradient, pull[:, served], values, group)
    entries = np.concatenate([*(entries.T.ravel() for _, _, entries in blocks), last])
    return places, entries, losses, [one.ravel() for one in (*gradients, pulls)]
