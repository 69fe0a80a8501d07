"""A site's half of the landmark SVM.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks. A tile is the kernel values of some rows at all landmarks. Where `NO_DOMINANT_ROW`
applies, each patient's share of the sums is capped. The cap is no lower than the `hidden_pulls`, which the other sites'
patients hide, if the rules judge the masked total.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.gradient_shares import NO_DOMINANT_ROW
from dsml_flower.methods.svm.landmark.hinge import ClassView, class_sums
from dsml_flower.methods.svm.landmark.levelled import Members, levelled_sums
from dsml_flower.methods.svm.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.site.cluster_means import cluster_means_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.cores import parallel_map
from dsml_flower.trainers.tiles import KernelTiles


@handles(Cluster)
def cluster(request: Cluster, rows: Rows) -> Means:
    """Cluster each class's rows, and send the means."""
    clusters = cluster_means_of(rows, request.wanted)
    return Means(**clusters._asdict(), levels_shares=NO_DOMINANT_ROW.applies(rows.site.policy))


class _ClassSums(NamedTuple):
    view: ClassView
    losses: np.ndarray
    gradient: np.ndarray


@handles(HingeGradient)
def hinge_gradient(request: HingeGradient, rows: Rows) -> HingeSums:
    """Sum each pair's loss along the step, and its gradient at the end, one class of rows at a time."""
    pairs = Pairs(request.sizes)
    device = KernelTiles(request.kernel, request.landmarks)
    basis_key = hashlib.sha256(repr(request.kernel).encode() + request.landmarks.tobytes()).digest()
    shapes = request.shapes(rows.schema)
    loss = np.zeros(shapes["loss"])
    gradient = np.zeros(shapes["gradient"])

    policy = rows.site.policy
    patient_numbers = rows.table.patient_numbers
    hidden_pulls = np.zeros(loss.shape[1])
    if rows.on_totals and request.hidden_pulls:
        hidden_pulls[:] = request.hidden_pulls

    def sum_class(label: int) -> _ClassSums:
        """Sum over the site's rows of one class."""
        row_indices = np.flatnonzero(rows.y == label)
        view = ClassView(pairs, label, request.coef, device)

        def tiles() -> Iterator[tuple[np.ndarray, Any]]:
            """Yield some rows' indices and their kernel values, which are kept for later trips."""
            return device.of(
                rows.X, row_indices, lambda start, compute: rows.remember((basis_key, label, start), compute)
            )

        if not NO_DOMINANT_ROW.applies(policy):
            weighted_tiles = ((tile, device.send(rows.weights[indices])) for indices, tile in tiles())
            return _ClassSums(view, *class_sums(view, weighted_tiles, request.knee, device))
        patients = None if patient_numbers is None else patient_numbers[rows.training_indices[row_indices]]
        members = Members(lambda: (tile for _, tile in tiles()), rows.weights[row_indices], patients)
        return _ClassSums(view, *levelled_sums(view, members, request.knee, policy, hidden_pulls, device))

    with device.working():
        for sums in parallel_map(sum_class, np.unique(rows.y).tolist()):
            loss[:, sums.view.pair_indices] += sums.losses
            gradient[sums.view.entries] += sums.gradient
    return HingeSums(rows=len(rows.y), loss=loss, gradient=gradient)
