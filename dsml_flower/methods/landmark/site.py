"""A site's half of the landmark SVM."""

import hashlib
from typing import Any

import numpy as np

from dsml_flower.methods.landmark.hinge import class_sums
from dsml_flower.methods.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.methods.landmark.pairs import Pairs
from dsml_flower.site.cluster_means import cluster_means_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.system.cores import parallel_map
from dsml_flower.trainers.tiles import KernelTiles


@handles(Cluster)
def cluster(request: Cluster, rows: Rows) -> Means:
    clusters = cluster_means_of(rows, request.wanted)
    return Means(**clusters._asdict())


@handles(HingeGradient)
def hinge_gradient(request: HingeGradient, rows: Rows) -> HingeSums:
    pairs, tiles = Pairs(request.sizes), KernelTiles(request.kernel, request.landmarks)
    key = hashlib.sha256(repr(request.kernel).encode() + request.landmarks.tobytes()).digest()
    loss, gradient = (np.zeros(shape) for shape in request.shapes(rows.schema).values())

    def of_class(own: int) -> tuple[Any, ...]:
        members = np.flatnonzero(rows.y == own)
        values = tiles.of(rows.X, members, lambda start, compute: rows.remember((key, own, start), compute))
        weighed = ((tile, tiles.send(rows.weights[part])) for part, tile in values)
        places, entries, losses, gradients = class_sums(pairs, own, weighed, request.coef, request.knee, tiles)
        return places, entries, tiles.fetch(losses), tiles.fetch(gradients)

    with tiles.working():
        for places, entries, losses, gradients in parallel_map(of_class, np.unique(rows.y).tolist()):
            loss[:, places] += losses.reshape(len(loss), -1)
            gradient[entries] += gradients
    return HingeSums(rows=len(rows.y), loss=loss, gradient=gradient)
