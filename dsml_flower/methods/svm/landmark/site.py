"""A site's half of the landmark SVM."""

import hashlib
from collections.abc import Iterator
from typing import Any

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
    clusters = cluster_means_of(rows, request.wanted)
    return Means(**clusters._asdict(), levels_shares=NO_DOMINANT_ROW.applies(rows.site.policy))


@handles(HingeGradient)
def hinge_gradient(request: HingeGradient, rows: Rows) -> HingeSums:
    pairs, tiles = Pairs(request.sizes), KernelTiles(request.kernel, request.landmarks)
    key = hashlib.sha256(repr(request.kernel).encode() + request.landmarks.tobytes()).digest()
    loss, gradient = (np.zeros(shape) for shape in request.shapes(rows.schema).values())

    policy, patient_numbers = rows.site.policy, rows.table.patient_numbers
    hidden_pulls = np.zeros(loss.shape[1])
    if rows.on_totals and request.hidden_pulls:
        hidden_pulls[:] = request.hidden_pulls

    def of_class(own: int) -> tuple[ClassView, np.ndarray, np.ndarray]:
        members, view = np.flatnonzero(rows.y == own), ClassView(pairs, own, request.coef, tiles)

        def values() -> Iterator[tuple[np.ndarray, Any]]:
            return tiles.of(rows.X, members, lambda start, compute: rows.remember((key, own, start), compute))

        if not NO_DOMINANT_ROW.applies(policy):
            weighed = ((tile, tiles.send(rows.weights[part])) for part, tile in values())
            return view, *class_sums(view, weighed, request.knee, tiles)
        patients = None if patient_numbers is None else patient_numbers[rows.kept[members]]
        of_the_class = Members(lambda: (tile for _, tile in values()), rows.weights[members], patients)
        return view, *levelled_sums(view, of_the_class, request.knee, policy, hidden_pulls, tiles)

    with tiles.working():
        for view, losses, gradients in parallel_map(of_class, np.unique(rows.y).tolist()):
            loss[:, view.places] += losses
            gradient[view.entries] += gradients
    return HingeSums(rows=len(rows.y), loss=loss, gradient=gradient)
