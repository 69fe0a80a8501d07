"""One class's sums under a policy. They take two passes, since no row's share is known before all rows' margins are.

To "level" is to cap each patient's share of a sum, so that no sum is a few patients'. A row's pull is the derivative of
its loss by its decision value.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.gradient_shares import NO_DOMINANT_ROW, SAFE_SIDE_WEIGHT
from dsml_flower.disclosure.policy import Policy
from dsml_flower.methods.svm.landmark.hinge import STEP_FRACTIONS, ClassView, row_terms, weighted

if TYPE_CHECKING:
    from dsml_flower.trainers.tiles import KernelTiles


class Members(NamedTuple):
    """A site's rows of one class."""

    tiles: Callable[[], Iterable[Any]]  # their kernel values, in the same order at each call
    weights: np.ndarray
    patient_numbers: np.ndarray | None


def levelled_sums(
    view: ClassView, members: Members, knee: float, policy: Policy, hidden_pulls: np.ndarray, device: "KernelTiles"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses (step fractions, pairs) and the gradient of one class's rows, with each share capped.

    knee: the slack at which the loss turns from square to straight.
    hidden_pulls: for each pair of classes, a pull that the other sites' patients hide, which is therefore not cut.
    """
    decisions = device.fetch([view.decisions(tile) for tile in members.tiles()])
    before = view.signs * decisions[:, ::2]  # The margins at the start of the step.
    after = view.signs * decisions[:, 1::2]
    factors, knees = weighted(members.weights[:, None], knee)
    allowed = hidden_pulls[view.pair_indices]

    losses = []
    for length in STEP_FRACTIONS:
        row_losses, pulls = row_terms(1 - before - length * (after - before), knees, SAFE_SIDE_WEIGHT)
        levelled = NO_DOMINANT_ROW.levelled_losses(factors * row_losses, members.patient_numbers, policy, allowed)
        losses.append(levelled.sum(axis=0))
    # The last fraction is the whole step, so these are the pulls at its end.
    pulls = NO_DOMINANT_ROW.levelled_pulls(factors * pulls, members.patient_numbers, policy, allowed)

    start = 0
    for tile in members.tiles():
        view.add_to_gradient(device.send(-view.signs * pulls[start : start + len(tile)]), tile)
        start += len(tile)
    return np.array(losses), view.gradient()
